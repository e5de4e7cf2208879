package linux

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Check returns an error unless this is Linux.
func Check() error { return nil }

// A CPUSet is the CPUs that a thread may run on.
type CPUSet = unix.CPUSet

// Affinity is sched_getaffinity.
func Affinity(pid int, set *CPUSet) error { return unix.SchedGetaffinity(pid, set) }

// SetAffinity is sched_setaffinity.
func SetAffinity(pid int, set *CPUSet) error { return unix.SchedSetaffinity(pid, set) }

// Yield is sched_yield. The raw form hides the call from Go's scheduler, which would
// otherwise start a thread to stand in for this one.
func Yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Nanosleep blocks the thread for d, or until a signal.
func Nanosleep(d time.Duration) {
	span := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&span, nil)
}

// The futex operations, in the forms that work between processes.
const (
	futexWait = 0
	futexWake = 1
)

// FutexWait blocks while word has the given value, until [FutexWake], the timeout or a signal.
func FutexWait(word *atomic.Uint32, value uint32, timeout time.Duration) {
	span := unix.NsecToTimespec(int64(timeout))
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(value), uintptr(unsafe.Pointer(&span)), 0, 0)
}

// FutexWake wakes one waiter. It never blocks, so Go's scheduler need not know.
func FutexWake(word *atomic.Uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, 1)
}

// DieWithParent has the kernel kill a child when the thread that starts it ends.
func DieWithParent(attr *syscall.SysProcAttr) *syscall.SysProcAttr {
	attr.Pdeathsig = syscall.SIGKILL
	return attr
}

// TotalMemory returns the bytes of memory and swap.
func TotalMemory() (int, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return int((info.Totalram + info.Totalswap) * uint64(info.Unit)), err
}

// ReadProcess fills dst, which is not empty, from an address in a process, and reports
// whether it could. It is process_vm_readv.
func ReadProcess(dst []byte, pid int, address uintptr) bool {
	local, remote := unix.Iovec{Base: &dst[0], Len: uint64(len(dst))}, unix.RemoteIovec{Base: address, Len: len(dst)}
	// The raw form spares the hand-over of this thread's P. Like a copy, the call waits
	// for nothing but memory.
	n, _, errno := unix.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(pid),
		uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
	return errno == 0 && int(n) == len(dst)
}

// Memfd makes a file that has no name in any file system, and that no child inherits.
func Memfd(name string) (fd int, err error) {
	fd, err = unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	return fd, os.NewSyscallError("memfd_create", err)
}

// SealSize fixes the size of a [Memfd] for good.
func SealSize(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	return os.NewSyscallError("fcntl", err)
}

// Advice for [Madvise].
const (
	DontDump      = unix.MADV_DONTDUMP
	DontFork      = unix.MADV_DONTFORK
	HugePage      = unix.MADV_HUGEPAGE
	PopulateWrite = unix.MADV_POPULATE_WRITE
	Remove        = unix.MADV_REMOVE
)

// Madvise is madvise.
func Madvise(mem []byte, advice int) error { return unix.Madvise(mem, advice) }

// SetLock sets a lock that belongs to the open file, and not to the process. It is F_OFD_SETLK.
func SetLock(fd uintptr, lock *unix.Flock_t) error {
	return unix.FcntlFlock(fd, unix.F_OFD_SETLK, lock)
}

// GetLock is F_OFD_GETLK.
func GetLock(fd uintptr, lock *unix.Flock_t) error {
	return unix.FcntlFlock(fd, unix.F_OFD_GETLK, lock)
}

// Pipe makes a pipe that no child inherits.
func Pipe() (ends [2]int, err error) {
	err = unix.Pipe2(ends[:], unix.O_CLOEXEC)
	return ends, os.NewSyscallError("pipe2", err)
}

// SignalWhenReady has the kernel send a signal to a process group whenever fd becomes ready.
func SignalWhenReady(fd, group int, signal unix.Signal) error {
	for _, call := range [][2]int{{unix.F_SETOWN, -group}, {unix.F_SETSIG, int(signal)}, {unix.F_SETFL, unix.O_ASYNC}} {
		if _, err := unix.FcntlInt(uintptr(fd), call[0], call[1]); err != nil {
			return os.NewSyscallError("fcntl", err)
		}
	}
	return nil
}

// Unread returns how many bytes wait in a pipe, or 0 if the kernel does not say.
func Unread(fd int) int { return count(fd, unix.TIOCINQ) }

// Unsent is [Unread] for the bytes written to a socket that the kernel has not yet transmitted.
func Unsent(fd int) int { return count(fd, unix.SIOCOUTQNSD) }

// Unacknowledged is [Unread] for the bytes written to a socket that the peer's kernel may lack.
func Unacknowledged(fd int) int { return count(fd, unix.SIOCOUTQ) }

func count(fd int, request uintptr) int {
	var n int32
	// The kernel writes one C int, during the call.
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&n)))
	return int(n)
}

// IsTerminal reports whether fd is a terminal.
func IsTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}

// UnlockTerminal takes an open /dev/ptmx, and returns the number of its other end in /dev/pts.
func UnlockTerminal(fd int) (uint32, error) {
	if err := unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0); err != nil {
		return 0, err
	}
	return unix.IoctlGetUint32(fd, unix.TIOCGPTN)
}

// SetUserTimeout breaks a TCP connection when data stays unacknowledged for d.
func SetUserTimeout(fd int, d time.Duration) error {
	return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(d.Milliseconds()))
}

// Eventfd makes a nonblocking eventfd that no child inherits.
func Eventfd() (fd int, err error) { return unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK) }

// Ppoll is poll with a precise timeout, or none for nil.
func Ppoll(set []unix.PollFd, timeout *unix.Timespec) (ready int, err error) {
	return unix.Ppoll(set, timeout, nil)
}

// Epoll returns a file that is readable while a descriptor in set is ready. Go's network
// poller watches it.
func Epoll(set []unix.PollFd) (*os.File, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	for _, entry := range set {
		// POLLIN and POLLOUT have the values of their EPOLL namesakes.
		if err := unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, int(entry.Fd), &unix.EpollEvent{Events: uint32(entry.Events)}); err != nil {
			return nil, errors.Join(err, unix.Close(fd))
		}
	}
	// NewFile hands only a nonblocking descriptor to the network poller.
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "epoll"), nil
}
