package shm

import (
	"encoding/binary"
	"time"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// A single-copy transfer reads another process with process_vm_readv. No rank ever writes to
// another's private memory. Yama, seccomp or a container may forbid the call, and some
// mappings do not allow it. The first failure on any rank turns it off for the group.

// An identity names a process. A PID alone can pass to another process, so the rank also
// keeps a random nonce in its memory.
type identity struct {
	pid     int
	nonce   uint64
	nonceAt uintptr
}

type singleCopy struct {
	nonce   uint64
	seen    [8]byte // a peer's nonce
	active  bool    // the current call uses it, and began at since
	since   time.Time
	peers   []peerState // by rank
	refused bool        // all members agree on this
}

type peerState struct {
	read     bool // in the current call
	verified bool // its nonce has been read once
}

const (
	// maxRead bounds one system call, which Go's scheduler cannot interrupt.
	maxRead = 2 << 20
	// pidReuse is far less than it takes for a process to end and its PID to be reused.
	pidReuse = 100 * time.Millisecond
)

// readProcess fills dst from an address in a process, and reports whether it could.
func readProcess(dst []byte, pid int, address uintptr) bool {
	for len(dst) > 0 {
		size := min(len(dst), maxRead)
		if !linux.ReadProcess(dst[:size], pid, address) {
			return false
		}
		dst, address = dst[size:], address+uintptr(size)
	}
	return true
}

// verifyPeers reports whether the PIDs that the current call read have been the peers' own
// all along. It spares the others, or a scatter would make a system call for each pair of ranks.
func (m *Transport) verifyPeers() bool {
	p := &m.singleCopy
	brief := time.Since(p.since) < pidReuse
	for i := range p.peers {
		peer, id := &p.peers[i], &m.zeroCopy.descriptors[i].identity
		due := peer.read && (!peer.verified || !brief)
		peer.read = false
		if !due {
			continue
		}
		ok := readProcess(p.seen[:], id.pid, id.nonceAt)
		if !ok || binary.NativeEndian.Uint64(p.seen[:]) != id.nonce {
			return false
		}
		peer.verified = true
	}
	return true
}
