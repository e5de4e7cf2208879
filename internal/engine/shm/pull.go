package shm

import (
	"encoding/binary"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// To pull is to copy from another process with process_vm_readv. No rank ever writes to
// another's private memory. Yama, seccomp or a container may forbid the call, and some
// mappings do not allow it. The first failure on any rank ends pulling in its group.

// An identity names a process. A PID alone can pass to another process, so the rank also
// keeps a random proof in its memory.
type identity struct {
	pid     int
	proof   uint64
	proofAt uintptr
}

type puller struct {
	proof   uint64
	seen    [8]byte // a peer's proof
	active  bool    // the current loan is by pulling, and began at since
	since   time.Time
	proved  bool // each peer's proof has been read once
	refused bool // all members agree on this
}

const (
	// mostPulled bounds one system call, which Go's scheduler cannot interrupt.
	mostPulled = 2 << 20
	// pidLife is far less than it takes for a process to end and its PID to come round.
	pidLife = 100 * time.Millisecond
)

// pull fills dst from an address in a process, and reports whether it could.
func pull(dst []byte, pid int, address uintptr) bool {
	for len(dst) > 0 {
		size := min(len(dst), mostPulled)
		local, remote := unix.Iovec{Base: &dst[0], Len: uint64(size)}, unix.RemoteIovec{Base: address, Len: size}
		// The raw form spares the hand-over of this thread's P. Like a copy, the call waits
		// for nothing but memory.
		n, _, errno := unix.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(pid),
			uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
		if errno != 0 || int(n) != size {
			return false
		}
		dst, address = dst[size:], address+uintptr(size)
	}
	return true
}

// readRightProcesses reports whether the PIDs of the current loan have been the peers' own
// all along.
func (m *Transport) readRightProcesses() bool {
	p := &m.puller
	if p.proved && time.Since(p.since) < pidLife {
		return true
	}
	for i := range m.loan.notes {
		id := &m.loan.notes[i].identity
		if i != m.rank && (!pull(p.seen[:], id.pid, id.proofAt) || binary.NativeEndian.Uint64(p.seen[:]) != id.proof) {
			return false
		}
	}
	p.proved = true
	return true
}
