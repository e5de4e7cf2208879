package mpi

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"os"
)

// ReadAt fills buf from offset, and returns the number of elements read. If the
// file ends first, the error is [io.EOF].
//
// It is MPI_File_read_at.
func ReadAt[T any](f *File, buf []T, offset int64) (int, error) {
	k, file := beginFile[T](f, "ReadAt")
	return k.read(f, file, mpiFileReadAt, memory(buf), offset)
}

// ReadAtAll is a [ReadAt] that all ranks call, each with its own buffer and offset,
// so that the library can merge their accesses.
//
// It is MPI_File_read_at_all.
func ReadAtAll[T any](f *File, buf []T, offset int64) (int, error) {
	k, file := beginFile[T](f, "ReadAtAll")
	defer k.reserve().release()
	return k.read(f, file, mpiFileReadAtAll, memory(buf), offset)
}

// WriteAt writes data at offset.
//
// It is MPI_File_write_at.
func WriteAt[T any](f *File, data []T, offset int64) error {
	k, file := beginFile[T](f, "WriteAt")
	return k.write(f, file, mpiFileWriteAt, memory(data), offset)
}

// WriteAtAll is a [WriteAt] that all ranks call, as with [ReadAtAll].
//
// It is MPI_File_write_at_all.
func WriteAtAll[T any](f *File, data []T, offset int64) error {
	k, file := beginFile[T](f, "WriteAtAll")
	defer k.reserve().release()
	return k.write(f, file, mpiFileWriteAtAll, memory(data), offset)
}

var errEmptyView = errors.New("this rank's view of the file has no elements")

func (k *call) permitted(f *File, forbidden int, verb string, size int, offset int64) {
	if offset < 0 || offset > int64(math.MaxInt-size) {
		k.failf("offset %d is out of range", offset)
	}
	if !k.failed() && forbidden == os.O_RDONLY && size > 0 && f.emptyView.Load() {
		k.check(errEmptyView)
	}
	if !k.failed() && f.flag&accessModes == forbidden {
		k.check(fmt.Errorf("the file was not opened for %s: %w", verb, fs.ErrPermission))
	}
}

// warnInsideElement catches an offset that counts elements, as MPI's do after MPI_File_set_view.
func (k *call) warnInsideElement(f *File, offset int64) {
	if k.failed() {
		return
	}
	if size := f.viewElement.Load(); size != 0 && offset%size != 0 && f.viewElement.CompareAndSwap(size, 0) {
		slog.Warn(fmt.Sprintf("mpi: %s: offset %d is inside one of the view's %d-byte elements; offsets count bytes here, "+
			"where those of MPI count the view's elements, so element %d is at offset %d", k.name, offset, size, offset, offset*size))
	}
}

func (k *call) read(f *File, file arg, how *function, buf []byte, offset int64) (int, error) {
	k.permitted(f, os.O_WRONLY, "reading", len(buf), offset)
	k.warnInsideElement(f, offset)
	present := k.present(f, file, len(buf), offset)
	k.transfer(file, how, buf[:present], offset)
	if k.failed() {
		return 0, k.end()
	}
	if present < len(buf) {
		return present / k.unit.size, io.EOF
	}
	return k.count(buf), nil
}

// present returns how many of size bytes at offset are whole elements inside the
// file. Libraries count what they were asked for, in a collective read or a view,
// and not what was there.
func (k *call) present(f *File, file arg, size int, offset int64) int {
	if k.failed() || f.emptyView.Load() {
		return 0
	}
	var end int64
	k.do(mpiFileGetSize, file, ref(&end))
	inside := func(count int) bool {
		var last int64
		k.do(mpiFileByteOffset, file, word(offset+int64(count*k.unit.size)-1), ref(&last))
		return last < end
	}
	lo, hi := 0, size/k.unit.size // the answer is from lo to hi
	for mid := hi; lo < hi && !k.failed(); mid = (lo + hi + 1) / 2 {
		if inside(mid) {
			lo = mid
		} else {
			hi = mid - 1
		}
	}
	return lo * k.unit.size
}

func (k *call) write(f *File, file arg, how *function, data []byte, offset int64) error {
	k.permitted(f, os.O_RDONLY, "writing", len(data), offset)
	k.warnInsideElement(f, offset)
	k.transfer(file, how, data, offset)
	return k.end()
}

func (k *call) transfer(file arg, how *function, buf []byte, offset int64) {
	rounds := (len(buf) + pieceBytes - 1) / pieceBytes
	if how == mpiFileReadAtAll || how == mpiFileWriteAtAll {
		k.do(mpiReductions[reachAll].blocking, inPlace.arg(), ref(&rounds), word(1), typeInt64.arg(), opMax.arg(), k.on())
	}
	short := false
	for ; rounds > 0 && !k.failed(); rounds-- {
		n := min(len(buf), pieceBytes)
		var raw rawStatus
		k.doStatus(how, &raw, file, word(offset), out(buf[:n]), word(n), typeByte.arg(), ref(&raw))
		short = short || raw.size() < n
		buf, offset = buf[n:], offset+int64(n)
	}
	if short {
		k.check(errShortTransfer)
	}
}
