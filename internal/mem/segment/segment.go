// Package segment shares memory among the processes of one node.
//
// A segment is a memfd, which has no name in any file system: it disappears with
// its last holder, even after kill -9, and the size of /dev/shm does not limit
// it. Peers open it through /proc, which the kernel allows only to the same user,
// or else ask its creator for it.
// Pages cost nothing until they are touched.
package segment

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// A Ticket is what a peer needs to attach. It holds no pointers, so it can
// travel as bytes, and is good while the creator has the segment open.
type Ticket struct {
	PID, FD int32
	Token   [16]byte // the name of the creator's socket, and then a secret
}

func (t Ticket) name() string { return fmt.Sprintf("lockstep-%x", t.Token) }

// A Segment is one holder's mapping of the shared memory.
type Segment struct {
	fd    int
	mem   []byte
	token [16]byte // zero unless this holder is the creator
}

// Create makes a segment of size bytes, all zero.
func Create(size int) (*Segment, Ticket, error) {
	t := Ticket{PID: int32(os.Getpid())}
	_, _ = rand.Read(t.Token[:]) // it never fails
	copy(t.Token[:], socketName())
	fd, err := linux.Memfd(t.name())
	if err != nil {
		return nil, Ticket{}, err
	}
	if err := prepare(fd, size); err != nil {
		return nil, Ticket{}, errors.Join(err, unix.Close(fd))
	}
	t.FD = int32(fd)
	s, err := mapFile(fd, size)
	if err == nil {
		s.token = t.Token
		offer(t.Token, fd)
	}
	return s, t, err
}

func prepare(fd, size int) error {
	if err := unix.Fchmod(fd, 0o600); err != nil {
		return os.NewSyscallError("fchmod", err)
	}
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		return os.NewSyscallError("ftruncate", err)
	}
	// Shrinking a mapped file would turn accesses into SIGBUS.
	return linux.SealSize(fd)
}

// Attach maps the segment that t describes, which must have the given size.
func Attach(t Ticket, size int) (*Segment, error) {
	fd, err := openThroughProc(t)
	if err != nil {
		var refusal error
		if fd, refusal = receive(t); refusal != nil {
			return nil, fmt.Errorf("%w, and asking its creator failed too: %v", err, refusal) //nolint:errorlint // the first is the cause
		}
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Size != int64(size) {
		err = errors.Join(err, fmt.Errorf("the shared memory holds %d bytes, not %d; do all ranks run the same build?", stat.Size, size))
		return nil, errors.Join(err, unix.Close(fd))
	}
	return mapFile(fd, size)
}

func openThroughProc(t Ticket) (fd int, err error) {
	// In another PID namespace the same numbers can name any file at all, and
	// opening some files has effects. So look before opening.
	path := fmt.Sprintf("/proc/%d/fd/%d", t.PID, t.FD)
	target, err := os.Readlink(path)
	if err != nil {
		return 0, err
	}
	if !strings.HasPrefix(target, "/memfd:"+t.name()) {
		return 0, fmt.Errorf("%s is not this job's shared memory", path)
	}
	if fd, err = unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0); err != nil {
		return 0, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

func mapFile(fd, size int) (*Segment, error) {
	mem, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("mmap", err), unix.Close(fd))
	}
	// Both are advice. A core dump would touch every page, and a forked child
	// would keep the segment alive.
	_ = linux.Madvise(mem, linux.DontDump)
	_ = linux.Madvise(mem, linux.DontFork)
	return &Segment{fd: fd, mem: mem}, nil
}

// Bytes returns the memory, which is valid until Close.
func (s *Segment) Bytes() []byte { return s.mem }

// Lock tells the other holders that this one is present under an index. It takes
// a file lock, which the kernel frees when the process ends in any way.
func (s *Segment) Lock(index int) error {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(index), Len: 1}
	return os.NewSyscallError("fcntl", linux.SetLock(uintptr(s.fd), &lock))
}

// Locked reports whether another holder has locked index. In doubt it says yes.
func (s *Segment) Locked(index int) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(index), Len: 1}
	return linux.GetLock(uintptr(s.fd), &lock) != nil || lock.Type != unix.F_UNLCK
}

// Close frees this holder's lock and unmaps the memory.
func (s *Segment) Close() error {
	withdraw(s.token)
	return errors.Join(os.NewSyscallError("munmap", unix.Munmap(s.mem)), os.NewSyscallError("close", unix.Close(s.fd)))
}

// Discard gives back the pages of mem, a page-aligned part of a segment. They
// read as zeros afterwards, for every holder.
func Discard(mem []byte) {
	// A failure costs only memory.
	_ = linux.Madvise(mem, linux.Remove)
}

// PageAlign rounds size up to whole pages.
func PageAlign(size int) int {
	page := os.Getpagesize()
	return (size + page - 1) / page * page
}

// Populate gives pages to mem, a page-aligned part of a segment, and changes no
// contents. Linux takes them from the memory nearest to the caller.
func Populate(mem []byte) {
	// Before Linux 5.14 this fails, and the first writer of each page decides.
	_ = linux.Madvise(mem, linux.PopulateWrite)
}
