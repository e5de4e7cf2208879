package mpi

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sort"
)

// A file has two pointers, which count bytes of the view: one for each rank, which this package
// keeps, and one that the ranks share, which the library keeps.

var (
	mpiFileReadShared        = declare("MPI_File_read_shared")
	mpiFileWriteShared       = declare("MPI_File_write_shared")
	mpiFileSeekShared        = declare("MPI_File_seek_shared")
	mpiFileGetPositionShared = declare("MPI_File_get_position_shared")
)

// Read is a [ReadAt] at this rank's file pointer, which it moves past what it read.
//
// It stands for MPI_File_read.
func Read[T any](f *File, buf []T) (int, error) {
	k, file := beginFile[T](f, "Read")
	return k.readOn(f, file, mpiFileReadAt, memory(buf))
}

// ReadAll is a [ReadAtAll] at this rank's file pointer.
//
// It stands for MPI_File_read_all.
func ReadAll[T any](f *File, buf []T) (int, error) {
	k, file := beginFile[T](f, "ReadAll")
	defer k.reserve().release()
	return k.readOn(f, file, mpiFileReadAtAll, memory(buf))
}

// Write is a [WriteAt] at this rank's file pointer, which it moves past what it wrote.
//
// It stands for MPI_File_write.
func Write[T any](f *File, data []T) error {
	k, file := beginFile[T](f, "Write")
	return k.writeOn(f, file, mpiFileWriteAt, memory(data))
}

// WriteAll is a [WriteAtAll] at this rank's file pointer.
//
// It stands for MPI_File_write_all.
func WriteAll[T any](f *File, data []T) error {
	k, file := beginFile[T](f, "WriteAll")
	defer k.reserve().release()
	return k.writeOn(f, file, mpiFileWriteAtAll, memory(data))
}

func (k *call) readOn(f *File, file arg, how *function, buf []byte) (int, error) {
	if k.failed() {
		return 0, k.end()
	}
	size := int64(len(buf))
	n, err := k.read(f, file, how, buf, f.position.Add(size)-size)
	f.position.Add(int64(n*k.unit.size) - size)
	return n, err
}

func (k *call) writeOn(f *File, file arg, how *function, data []byte) error {
	if k.failed() {
		return k.end()
	}
	size := int64(len(data))
	err := k.write(f, file, how, data, f.position.Add(size)-size)
	if err != nil {
		f.position.Add(-size)
	}
	return err
}

// Seek moves this rank's file pointer as [io.Seeker] does, and returns where it is.
//
// It stands for MPI_File_seek and MPI_File_get_position.
func (f *File) Seek(offset int64, whence int) (int64, error) {
	k, file := beginFile[byte](f, "Seek")
	if k.failed() {
		return 0, k.end()
	}
	at := k.seek(f, file, f.position.Load(), offset, whence)
	if k.failed() {
		return 0, k.end()
	}
	f.position.Store(at)
	return at, nil
}

// seek returns where a pointer goes from here.
func (k *call) seek(f *File, file arg, here, offset int64, whence int) int64 {
	switch whence {
	case io.SeekStart:
	case io.SeekCurrent:
		offset += here
	case io.SeekEnd:
		offset += k.endOfView(f, file)
	default:
		k.failf("whence %d is none of io.SeekStart, io.SeekCurrent and io.SeekEnd", whence)
	}
	if offset < 0 {
		k.failf("offset %d is out of range", offset)
	}
	return offset
}

// endOfView returns how many bytes of the view lie inside the file.
func (k *call) endOfView(f *File, file arg) int64 {
	var end int64
	k.do(mpiFileGetSize, file, ref(&end))
	if k.failed() || f.emptyView.Load() {
		return 0
	}
	return int64(sort.Search(int(end), func(offset int) bool {
		at := int64(math.MaxInt64)
		k.do(mpiFileByteOffset, file, word(offset), ref(&at))
		return at >= end
	}))
}

// seekToEnd is append mode. It is collective.
func (f *File) seekToEnd() error {
	size, err := f.Size()
	err = errors.Join(err, f.comm.Barrier()) // no rank writes before all have the size
	if err != nil || size == 0 {
		return err
	}
	f.position.Store(size)
	_, err = f.SeekShared(size, io.SeekStart)
	return err
}

// ReadShared is a [ReadAt] of at most 1 GiB at the file pointer that the ranks share, so that no two
// calls read the same bytes. All ranks must have the same view.
//
// It is MPI_File_read_shared.
func ReadShared[T any](f *File, buf []T) (int, error) {
	k, file := beginFile[T](f, "ReadShared")
	k.permitted(f, os.O_WRONLY, "reading", len(memory(buf)), 0)
	n := k.transferShared(file, mpiFileReadShared, memory(buf)) / k.unit.size
	if n > 0 {
		k.check(k.uncounted(f, file))
	}
	if k.failed() {
		return 0, k.end()
	}
	if n < len(buf) {
		return n, io.EOF
	}
	return n, nil
}

// uncounted returns an error if a read at the shared pointer may have met the end of a view with gaps.
// MPICH 4 and 5 then count what they were asked for, and the read's offset is not known.
func (k *call) uncounted(f *File, file arg) error {
	if k.failed() || !f.gappedView.Load() || isOpenMPI() {
		return nil
	}
	var at int64
	k.do(mpiFileGetPositionShared, file, ref(&at))
	if at <= k.endOfView(f, file) {
		return nil
	}
	return fmt.Errorf("the shared pointer has passed the end of a view with gaps, where %s cannot tell how much it read; use ReadOrdered", libraryName())
}

// WriteShared is a [WriteAt] of at most 1 GiB at the file pointer that the ranks share, so that no two
// calls write the same bytes. All ranks must have the same view.
//
// It is MPI_File_write_shared.
func WriteShared[T any](f *File, data []T) error {
	k, file := beginFile[T](f, "WriteShared")
	k.permitted(f, os.O_RDONLY, "writing", len(memory(data)), 0)
	if k.transferShared(file, mpiFileWriteShared, memory(data)) < len(memory(data)) {
		k.check(errShortTransfer)
	}
	return k.end()
}

func (k *call) transferShared(file arg, how *function, buf []byte) (moved int) {
	k.onePiece(buf)
	var raw rawStatus
	if len(buf) > 0 {
		k.doStatus(how, &raw, file, out(buf), word(len(buf)), typeByte.arg(), ref(&raw))
	}
	return raw.size()
}

// ReadOrdered is a [ReadShared], of any size, by each rank in rank order. It is collective.
//
// It does the work of MPI_File_read_ordered.
func ReadOrdered[T any](f *File, buf []T) (int, error) {
	k, file := beginFile[T](f, "ReadOrdered")
	defer k.reserve().release()
	k.permitted(f, os.O_WRONLY, "reading", len(memory(buf)), 0)
	return k.read(f, file, mpiFileReadAtAll, memory(buf), k.takeTurn(file, len(memory(buf))))
}

// WriteOrdered is a [WriteShared], of any size, by each rank in rank order. It is collective.
//
// It does the work of MPI_File_write_ordered.
func WriteOrdered[T any](f *File, data []T) error {
	k, file := beginFile[T](f, "WriteOrdered")
	defer k.reserve().release()
	k.permitted(f, os.O_RDONLY, "writing", len(memory(data)), 0)
	return k.write(f, file, mpiFileWriteAtAll, memory(data), k.takeTurn(file, len(memory(data))))
}

// takeTurn moves the shared pointer past every rank's size, and returns where this rank's bytes start.
func (k *call) takeTurn(file arg, size int) int64 {
	sizes := make([]int, k.comm.size)
	k.do(mpiAllgather.blocking, ref(&size), word(1), typeInt64.arg(), out(sizes), word(1), typeInt64.arg(), k.on())
	var here int64
	k.do(mpiFileGetPositionShared, file, ref(&here))
	k.seekShared(file, here+int64(sum(sizes)))
	return here + int64(sum(sizes[:k.comm.rank]))
}

// seekShared has barriers so that every rank sees the pointer before, and then after, it moves.
func (k *call) seekShared(file arg, to int64) {
	k.do(mpiBarrier.blocking, k.on())
	k.do(mpiFileSeekShared, file, word(to), seekStart.arg())
	k.do(mpiBarrier.blocking, k.on())
}

// SeekShared is [File.Seek] for the pointer that the ranks share. It is collective, and all give the
// same arguments.
//
// It is MPI_File_seek_shared.
func (f *File) SeekShared(offset int64, whence int) (int64, error) {
	k, file := beginFile[byte](f, "SeekShared")
	defer k.reserve().release()
	k.do(mpiBarrier.blocking, k.on()) // no rank is still at an earlier access
	var here int64
	k.do(mpiFileGetPositionShared, file, ref(&here))
	at := k.seek(f, file, here, offset, whence)
	k.seekShared(file, at)
	if k.failed() {
		return 0, k.end()
	}
	return at, nil
}

// PositionShared returns where the pointer that the ranks share is.
//
// It is MPI_File_get_position_shared.
func (f *File) PositionShared() (at int64, err error) {
	k, file := beginFile[byte](f, "PositionShared")
	k.do(mpiFileGetPositionShared, file, ref(&at))
	return at, k.end()
}
