package mpi

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// A File is a file that the ranks of a communicator have opened together. Elements
// are stored as they are in memory. Offsets count bytes, of the file or of this
// rank's view of it.
type File struct {
	handle handle
	comm   *Comm // a duplicate, on which collective calls agree on their rounds
	flag   int
	closed atomic.Bool

	gappedView atomic.Bool
	emptyView  atomic.Bool  // the view has no elements, which the library is not told
	position   atomic.Int64 // this rank's file pointer
	requests   atomic.Int64 // those that are not complete

	viewElement atomic.Int64 // its size; 0 with no view, or once an offset has been warned of
}

var (
	mpiFileOpen         = declare("MPI_File_open")
	mpiFileClose        = declare("MPI_File_close")
	mpiFileSync         = declare("MPI_File_sync")
	mpiFileGetSize      = declare("MPI_File_get_size")
	mpiFileSetSize      = declare("MPI_File_set_size")
	mpiFileGetInfo      = declare("MPI_File_get_info")
	mpiFilePreallocate  = declare("MPI_File_preallocate")
	mpiFileSetAtomicity = declare("MPI_File_set_atomicity")
	mpiFileGetAtomicity = declare("MPI_File_get_atomicity")
	mpiFileSetView      = declare("MPI_File_set_view")
	mpiFileByteOffset   = declare("MPI_File_get_byte_offset")
	mpiFileReadAt       = declare("MPI_File_read_at")
	mpiFileReadAtAll    = declare("MPI_File_read_at_all")
	mpiFileWriteAt      = declare("MPI_File_write_at")
	mpiFileWriteAtAll   = declare("MPI_File_write_at_all")
)

const accessModes = os.O_RDONLY | os.O_WRONLY | os.O_RDWR

// OpenFile opens a file on all ranks of c. The flag is as for [os.OpenFile]: one of
// O_RDONLY, O_WRONLY and O_RDWR, and with the last two any of O_CREATE, O_EXCL,
// O_TRUNC and O_APPEND. As in MPI, O_APPEND only starts both file pointers at the end:
// [WriteShared] and [WriteOrdered] append, and [WriteAt] writes where it is told. It is collective.
//
// It is MPI_File_open.
func OpenFile(c *Comm, name string, flag int, info Info) (*File, error) {
	k := begin[byte](c, "OpenFile "+name)
	defer k.reserve().release()
	k.needsIntra()
	mode := k.fileMode(flag)
	if name == "" || strings.Contains(name, "\x00") {
		k.failf("%q is no file name", name)
	}
	if !k.failed() && len(name) > longestFileName(k.comm.size) {
		k.failf("%s crashes on a name of more than %d bytes; use a relative path, or a link to the folder",
			libraryName(), longestFileName(k.comm.size))
	}
	f := &File{flag: flag}
	hints := k.newInfo(info)
	k.do(mpiFileOpen, k.on(), text(name), word(mode), word(hints), ref(&f.handle))
	k.freeInfo(hints)
	if k.failed() {
		explainOpen(k.err, name, flag)
		if fromLibrary(k.err) && strings.Contains(name, ":") && !isOpenMPI() {
			k.err = fmt.Errorf("%w; the library may take what precedes a colon for a type of file system, so put one such as ufs: or nfs: first", k.err)
		}
		return nil, k.end()
	}
	if flag&os.O_TRUNC != 0 {
		k.do(mpiFileSetSize, word(f.handle), word(0))
	}
	// Besides, no rank leaves this before all have truncated.
	var h handle
	err := mpiCommDup.call(k.on(), ref(&h)) // also after a failure, as the other ranks are in it
	if err == nil {
		f.comm, err = adopt(h, (*function).call)
	}
	if err == nil {
		err = f.comm.Barrier()
	}
	if err == nil && flag&os.O_APPEND != 0 {
		err = f.seekToEnd()
	}
	k.check(err)
	if k.failed() {
		return nil, errors.Join(k.end(), mpiFileClose.call(ref(&f.handle)), f.comm.Free())
	}
	return f, nil
}

// longestFileName is finite for Open MPI 4 with its default components, one of which
// prints the name and a suffix into 256 bytes.
func longestFileName(ranks int) int {
	if !strings.HasPrefix(library.version, "Open MPI v4.") || os.Getenv("OMPI_MCA_io")+os.Getenv("OMPI_MCA_sharedfp") != "" {
		return math.MaxInt
	}
	return 255 - len(fmt.Sprint(".locktest.", ranks-1))
}

// explainOpen finds the cause where the library gave none. MPICH 5 tries to create
// a file on one rank, and hands the others a code that means nothing to them.
func explainOpen(err error, name string, flag int) {
	e, ok := errors.AsType[*Error](err)
	if !ok || e.cause != nil {
		return
	}
	if _, err := os.Stat(filepath.Dir(name)); errors.Is(err, fs.ErrNotExist) {
		e.cause = fs.ErrNotExist
	} else if _, err := os.Lstat(name); err == nil && flag&os.O_EXCL != 0 {
		e.cause = fs.ErrExist
	}
}

func (k *call) fileMode(flag int) (mode int) {
	const creation = os.O_CREATE | os.O_EXCL | os.O_TRUNC | os.O_APPEND
	switch {
	case k.failed():
		return 0
	case flag == os.O_RDONLY:
		return modeReadOnly.value
	case flag&^creation == os.O_WRONLY:
		mode = modeWriteOnly.value
	case flag&^creation == os.O_RDWR:
		mode = modeReadWrite.value
	default:
		k.failf("flag %#x is not O_RDONLY alone, or O_WRONLY or O_RDWR with any of O_CREATE, O_EXCL, O_TRUNC and O_APPEND", flag)
	}
	if flag&os.O_CREATE != 0 {
		mode |= modeCreate.value
		if flag&os.O_EXCL != 0 {
			mode |= modeExclusive.value
		}
	}
	return mode
}

func beginFile[T any](f *File, name string) (call, arg) {
	if f != nil && f.comm != nil && !f.closed.Load() {
		return begin[T](f.comm, name), word(f.handle)
	}
	k := beginLocal[T](name)
	if f == nil || f.comm == nil {
		k.failf("the file is nil; open one with OpenFile")
	}
	k.check(fs.ErrClosed)
	return k, arg{}
}

// SetView makes this rank see only the elements that d picks from an array that
// starts offset bytes into the file, as if they followed one another. Further
// arrays follow the first. The elements must be in rising order.
// A nil d picks everything. Both file pointers go back to 0.
// It is collective.
//
// Offsets into the view count bytes, where those of MPI count its elements. The first
// that falls inside an element gets a warning.
//
// It is MPI_File_set_view, with MPI_BYTE as the elementary type.
func SetView[T any](f *File, offset int64, d *Datatype[T]) error {
	k, file := beginFile[T](f, "SetView")
	defer k.reserve().release()
	if offset < 0 {
		k.failf("offset %d is out of range", offset)
	}
	picked := typeByte.arg()
	if d != nil {
		picked = d.arg(&k)
	}
	if d != nil && (d.unordered || d.interleaves()) {
		k.failf("a view must pick elements in rising order, also from one array to the next; sort its offsets, and reorder on the side of memory")
	}
	if d != nil && d.count == 0 && !k.failed() {
		picked = typeByte.arg() // libraries divide by its size
	}
	k.idle(f)
	k.do(mpiFileSetView, file, word(offset), typeByte.arg(), picked, text("native"), infoNull.arg())
	if !k.failed() {
		f.viewElement.Store(int64(k.unit.size))
		f.emptyView.Store(d != nil && d.count == 0)
		f.gappedView.Store(d != nil && d.count != d.extent)
		f.position.Store(0)
	}
	return k.end()
}

// Size returns the length of the file in bytes.
//
// It is MPI_File_get_size.
func (f *File) Size() (size int64, err error) {
	k, file := beginFile[byte](f, "Size")
	k.do(mpiFileGetSize, file, ref(&size))
	return size, k.end()
}

// ByteOffset returns where in the file an offset into this rank's view lies.
//
// It is MPI_File_get_byte_offset.
func (f *File) ByteOffset(offset int64) (at int64, err error) {
	k, file := beginFile[byte](f, "ByteOffset")
	if offset < 0 {
		k.failf("offset %d is out of range", offset)
	}
	if !k.failed() && f.emptyView.Load() {
		k.check(errEmptyView)
	}
	k.do(mpiFileByteOffset, file, word(offset), ref(&at))
	return at, k.end()
}

// Group returns the processes that opened f.
//
// It stands for MPI_File_get_group.
func (f *File) Group() (*Group, error) {
	k, _ := beginFile[byte](f, "Group")
	return k.endGroup(k.create(mpiCommGroup, k.on()))
}

// Flag returns the flag that f was opened with.
//
// It stands for MPI_File_get_amode.
func (f *File) Flag() int {
	if f == nil {
		return 0
	}
	return f.flag
}

// Truncate sets the length of the file in bytes. It is collective.
//
// It is MPI_File_set_size.
func (f *File) Truncate(size int64) error {
	k, file := beginFile[byte](f, "Truncate")
	defer k.reserve().release()
	k.permitted(f, os.O_RDONLY, "writing", 0, size)
	k.idle(f)
	k.issue(mpiBarrier, k.on()) // no rank is still at an earlier access
	k.do(mpiFileSetSize, file, word(size))
	k.issue(mpiBarrier, k.on())
	return k.end()
}

// Preallocate sets storage aside for the first size bytes, and lengthens the file if it is
// shorter. It is collective.
//
// It is MPI_File_preallocate.
func (f *File) Preallocate(size int64) error {
	k, file := beginFile[byte](f, "Preallocate")
	defer k.reserve().release()
	k.permitted(f, os.O_RDONLY, "writing", 0, size)
	k.idle(f)
	k.issue(mpiBarrier, k.on()) // no rank is still at an earlier access
	k.do(mpiFilePreallocate, file, word(size))
	k.issue(mpiBarrier, k.on())
	return k.end()
}

// SetAtomicity says whether accesses that overlap happen one after another, and are seen by other
// ranks with no [File.Sync]. It is collective.
//
// It is MPI_File_set_atomicity.
func (f *File) SetAtomicity(on bool) error {
	k, file := beginFile[byte](f, "SetAtomicity")
	defer k.reserve().release()
	k.do(mpiFileSetAtomicity, file, word(truth(on)))
	return k.end()
}

// Atomicity returns what [File.SetAtomicity] last set.
//
// It is MPI_File_get_atomicity.
func (f *File) Atomicity() (bool, error) {
	k, file := beginFile[byte](f, "Atomicity")
	var on int32
	k.do(mpiFileGetAtomicity, file, ref(&on))
	return on != 0, k.end()
}

// Sync stores what the ranks have written, and lets each see the others' writes.
// It is collective.
//
// It is MPI_File_sync on both sides of a barrier.
func (f *File) Sync() error {
	k, file := beginFile[byte](f, "Sync")
	defer k.reserve().release()
	if !k.failed() && f.flag&accessModes != os.O_RDONLY {
		k.do(mpiFileSync, file)
		k.issue(mpiBarrier, k.on())
		k.do(mpiFileSync, file)
	}
	return k.end()
}

// Info returns the hints that are in force for f.
//
// It is MPI_File_get_info.
func (f *File) Info() (Info, error) {
	k, file := beginFile[byte](f, "Info")
	return k.endInfo(mpiFileGetInfo, file)
}

// Close closes f. When it returns, every rank has closed it. It is collective.
//
// It is MPI_File_close.
func (f *File) Close() error {
	k, file := beginFile[byte](f, "Close")
	if k.failed() {
		return k.end()
	}
	k.idle(f)
	h := handle(file.word)
	k.retire(&f.closed, fs.ErrClosed, func() { k.do(mpiFileClose, ref(&h)) })
	if !k.failed() {
		k.issue(mpiBarrier, k.on())
		k.check(f.comm.Free())
	}
	return k.end()
}
