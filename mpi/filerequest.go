package mpi

import (
	"errors"
	"os"
)

var (
	mpiFileIreadAt     = forms{started: declare("MPI_File_iread_at")}
	mpiFileIreadAtAll  = forms{started: declare("MPI_File_iread_at_all")}
	mpiFileIwriteAt    = forms{started: declare("MPI_File_iwrite_at")}
	mpiFileIwriteAtAll = forms{started: declare("MPI_File_iwrite_at_all")}

	mpiFileIreadShared  = forms{started: declare("MPI_File_iread_shared")}
	mpiFileIwriteShared = forms{started: declare("MPI_File_iwrite_shared")}
)

var errShortTransfer = errors.New("the library moved fewer bytes than it was given; the disk may be full, or the file have shrunk")

// IreadAt starts a [ReadAt]. The status counts the elements read, which are fewer than buf has,
// with no error, if the file ended there when the call was made.
//
// It is MPI_File_iread_at.
func IreadAt[T any](f *File, buf []T, offset int64) (*Request, error) {
	k, file := beginFileStarted(f, "IreadAt", buf)
	return k.startRead(f, file, mpiFileIreadAt, memory(buf), offset)
}

// IreadAtAll starts a [ReadAtAll] of at most 1 GiB, with a status as in [IreadAt].
//
// It is MPI_File_iread_at_all, and stands for MPI_File_read_at_all_begin.
func IreadAtAll[T any](f *File, buf []T, offset int64) (*Request, error) {
	k, file := beginFileStarted(f, "IreadAtAll", buf)
	defer k.reserve().release()
	k.onePiece(memory(buf))
	return k.startRead(f, file, mpiFileIreadAtAll, memory(buf), offset)
}

// IwriteAt starts a [WriteAt].
//
// It is MPI_File_iwrite_at.
func IwriteAt[T any](f *File, data []T, offset int64) (*Request, error) {
	k, file := beginFileStarted(f, "IwriteAt", data)
	return k.startWrite(f, file, mpiFileIwriteAt, memory(data), offset)
}

// IwriteAtAll starts a [WriteAtAll] of at most 1 GiB.
//
// It is MPI_File_iwrite_at_all, and stands for MPI_File_write_at_all_begin.
func IwriteAtAll[T any](f *File, data []T, offset int64) (*Request, error) {
	k, file := beginFileStarted(f, "IwriteAtAll", data)
	defer k.reserve().release()
	k.onePiece(memory(data))
	return k.startWrite(f, file, mpiFileIwriteAtAll, memory(data), offset)
}

// Iread is an [IreadAt] at this rank's file pointer, which it moves at once.
//
// It stands for MPI_File_iread.
func Iread[T any](f *File, buf []T) (*Request, error) {
	k, file := beginFileStarted(f, "Iread", buf)
	return k.startOn(f, memory(buf), func(offset int64) (*Request, error) {
		return k.startRead(f, file, mpiFileIreadAt, memory(buf), offset)
	})
}

// IreadAll is an [IreadAtAll] at this rank's file pointer.
//
// It stands for MPI_File_iread_all and MPI_File_read_all_begin.
func IreadAll[T any](f *File, buf []T) (*Request, error) {
	k, file := beginFileStarted(f, "IreadAll", buf)
	defer k.reserve().release()
	k.onePiece(memory(buf))
	return k.startOn(f, memory(buf), func(offset int64) (*Request, error) {
		return k.startRead(f, file, mpiFileIreadAtAll, memory(buf), offset)
	})
}

// Iwrite is an [IwriteAt] at this rank's file pointer, which it moves at once.
//
// It stands for MPI_File_iwrite.
func Iwrite[T any](f *File, data []T) (*Request, error) {
	k, file := beginFileStarted(f, "Iwrite", data)
	return k.startOn(f, memory(data), func(offset int64) (*Request, error) {
		return k.startWrite(f, file, mpiFileIwriteAt, memory(data), offset)
	})
}

// IwriteAll is an [IwriteAtAll] at this rank's file pointer.
//
// It stands for MPI_File_iwrite_all and MPI_File_write_all_begin.
func IwriteAll[T any](f *File, data []T) (*Request, error) {
	k, file := beginFileStarted(f, "IwriteAll", data)
	defer k.reserve().release()
	k.onePiece(memory(data))
	return k.startOn(f, memory(data), func(offset int64) (*Request, error) {
		return k.startWrite(f, file, mpiFileIwriteAtAll, memory(data), offset)
	})
}

// IreadShared starts a [ReadShared], and moves the shared pointer at once. The status counts the
// elements read, which are fewer than buf has, with no error, if the file ends first. On Open MPI
// it reads before it returns.
//
// It is MPI_File_iread_shared.
func IreadShared[T any](f *File, buf []T) (*Request, error) {
	k, file := beginFileStarted(f, "IreadShared", buf)
	k.permitted(f, os.O_WRONLY, "reading", len(memory(buf)), 0)
	if isOpenMPI() {
		// Open MPI 4 and 5 never complete a nonblocking read that meets the end of the file,
		// and this one's offset is not known beforehand.
		k.request.status.Count = k.transferShared(file, mpiFileReadShared, memory(buf)) / k.unit.size
	} else if k.startShared(f, file, mpiFileIreadShared, memory(buf)) {
		r, size := k.request, k.unit.size
		r.err = k.uncounted(f, file)
		r.finish = func() { r.status.Count -= (r.unmoved + size - 1) / size }
	}
	return k.endStarted()
}

// IwriteShared starts a [WriteShared], and moves the shared pointer at once.
//
// It is MPI_File_iwrite_shared.
func IwriteShared[T any](f *File, data []T) (*Request, error) {
	k, file := beginFileStarted(f, "IwriteShared", data)
	k.permitted(f, os.O_RDONLY, "writing", len(memory(data)), 0)
	k.startShared(f, file, mpiFileIwriteShared, memory(data))
	return k.endStarted()
}

// startShared reports whether it has given the library an access.
func (k *call) startShared(f *File, file arg, how forms, buf []byte) bool {
	k.onePiece(buf)
	if k.failed() || len(buf) == 0 {
		return false
	}
	k.expectTransfer(f, buf)
	k.issue(how, file, out(buf), word(len(buf)), typeByte.arg())
	return !k.failed()
}

// IreadOrdered starts a [ReadOrdered] of at most 1 GiB, with a status as in [IreadAt]. It
// returns once all ranks have called it.
//
// It does the work of MPI_File_read_ordered_begin.
func IreadOrdered[T any](f *File, buf []T) (*Request, error) {
	k, file := beginFileStarted(f, "IreadOrdered", buf)
	defer k.reserve().release()
	k.onePiece(memory(buf))
	k.permitted(f, os.O_WRONLY, "reading", len(memory(buf)), 0)
	return k.startRead(f, file, mpiFileIreadAtAll, memory(buf), k.takeTurn(file, len(memory(buf))))
}

// IwriteOrdered starts a [WriteOrdered] of at most 1 GiB. It returns once all ranks have called it.
//
// It does the work of MPI_File_write_ordered_begin.
func IwriteOrdered[T any](f *File, data []T) (*Request, error) {
	k, file := beginFileStarted(f, "IwriteOrdered", data)
	defer k.reserve().release()
	k.onePiece(memory(data))
	k.permitted(f, os.O_RDONLY, "writing", len(memory(data)), 0)
	return k.startWrite(f, file, mpiFileIwriteAtAll, memory(data), k.takeTurn(file, len(memory(data))))
}

// startOn starts an access at this rank's file pointer, and moves that past what the access will move.
func (k *call) startOn(f *File, buf []byte, start func(offset int64) (*Request, error)) (*Request, error) {
	if k.failed() {
		return k.endStarted()
	}
	size := int64(len(buf))
	r, err := start(f.position.Add(size) - size)
	moved := 0
	if err == nil {
		moved = r.status.Count * k.unit.size
	}
	f.position.Add(int64(moved) - size)
	return r, err
}

func beginFileStarted[T any](f *File, name string, buf []T) (call, arg) {
	k, file := beginFile[T](f, name)
	k.request = &Request{name: name}
	k.request.pin(memory(buf))
	return k, file
}

// onePiece is for an access that cannot be split: the ranks cannot agree on its rounds
// without waiting, or it must be atomic.
func (k *call) onePiece(buf []byte) {
	if len(buf) > pieceBytes {
		k.failf("the slice has %d bytes, and this call takes %d; use several smaller ones", len(buf), pieceBytes)
	}
}

// idle checks what the standard asks before a file's view or size changes, or it is closed.
func (k *call) idle(f *File) {
	if !k.failed() && f.requests.Load() > 0 {
		k.failf("%d nonblocking accesses to the file are under way; wait for them first", f.requests.Load())
	}
}

func (k *call) startRead(f *File, file arg, how forms, buf []byte, offset int64) (*Request, error) {
	k.permitted(f, os.O_WRONLY, "reading", len(buf), offset)
	k.warnInsideElement(f, offset)
	return k.startTransfer(f, file, how, buf[:k.present(f, file, len(buf), offset)], offset)
}

func (k *call) startWrite(f *File, file arg, how forms, data []byte, offset int64) (*Request, error) {
	k.permitted(f, os.O_RDONLY, "writing", len(data), offset)
	k.warnInsideElement(f, offset)
	return k.startTransfer(f, file, how, data, offset)
}

// expectTransfer makes the call's request one that must move all of buf.
func (k *call) expectTransfer(f *File, buf []byte) {
	r := k.request
	r.file, r.unmoved, r.status.Count = f, len(buf), k.count(buf)
	f.requests.Add(1)
	r.finish = func() {
		if r.unmoved > 0 {
			r.err = errShortTransfer
		}
	}
}

func (k *call) startTransfer(f *File, file arg, how forms, buf []byte, offset int64) (*Request, error) {
	if k.failed() {
		return k.endStarted()
	}
	k.expectTransfer(f, buf)
	collective := how == mpiFileIreadAtAll || how == mpiFileIwriteAtAll
	for first := collective; first || len(buf) > 0 && !k.failed(); first = false {
		n := min(len(buf), pieceBytes)
		k.issue(how, file, word(offset), out(buf[:n]), word(n), typeByte.arg())
		buf, offset = buf[n:], offset+int64(n)
	}
	return k.endStarted()
}
