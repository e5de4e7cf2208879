package tagged

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// A receiver on the sender's node reads an announced message with process_vm_readv. Where the
// system forbids that, it has this message and all later ones streamed.

// A process is how a member shows itself to its node. A PID alone can pass to another process,
// so the member also keeps a random nonce in its memory.
type process struct {
	pid     int
	nonce   uint64
	nonceAt uintptr
	// started follows the fields above, and comes before the member's first packet.
	started atomic.Bool
	// withdrawn comes before the member gives the buffers of unfinished sends back to its program.
	withdrawn atomic.Bool
	// senders counts the goroutines that wait for a send which is not eager. It is only a hint.
	senders atomic.Int32
	_       [linePair - 36]byte
}

const (
	// maxRead bounds one system call, which Go's scheduler cannot interrupt.
	maxRead = 2 << 20
	// pidReuse is far less than it takes for a process to end and its PID to be reused.
	pidReuse = 100 * time.Millisecond
)

// addressOf is for another process, and is never turned back into a pointer here. What it
// is given has escaped to the heap, where Go moves nothing.
func addressOf[T any](first *T) uintptr { return uintptr(unsafe.Pointer(first)) }

func (e *Endpoint) showProcess() {
	e.nonce = rand.Uint64()
	e.process.pid, e.process.nonce, e.process.nonceAt = os.Getpid(), e.nonce, addressOf(&e.nonce)
	e.process.started.Store(true)
}

// read reads the next part of m from the peer's memory, and reports whether it could.
func (p *peer) read(m *message) bool {
	part := m.data[m.moved:min(m.moved+maxRead, len(m.data))]
	if !linux.ReadProcess(part, p.process.pid, m.address+uintptr(m.moved)) || !p.verify() || p.process.withdrawn.Load() {
		return false
	}
	m.moved += len(part)
	return true
}

// verify reports whether the peer's PID is still its own.
func (p *peer) verify() bool {
	if time.Since(p.verifiedAt) < pidReuse {
		return true
	}
	p.verifiedAt = time.Now()
	return linux.ReadProcess(p.word[:], p.process.pid, p.process.nonceAt) && binary.NativeEndian.Uint64(p.word[:]) == p.process.nonce
}
