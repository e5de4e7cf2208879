//go:build gloo && cgo && linux

package gloo

/*
#cgo nocallback lockstep_gloo_start
#cgo nocallback lockstep_gloo_poll
#include "shim.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/lockstep/lockstep/internal/backend"
)

// A messenger is one member's end of a mesh.
type messenger struct {
	rank  int
	ranks []int // in the world

	mu      sync.Mutex
	mesh    *C.lockstep_gloo_mesh // nil once closed
	pending map[*message]bool

	releaseShared func() // of the Comm that Share returned, if that was abandoned
}

// A message that fails stays pending, and its memory pinned, until the mesh is closed.
type message struct {
	c      *messenger
	peer   int
	ticket C.uint64_t
	pinner runtime.Pinner
}

// unclosed maps each messenger to its library, until either is closed. One that is
// abandoned may still have memory pinned, and Gloo may still write to it.
var unclosed sync.Map

var errClosed = errors.New("gloo: the group is closed")

func (c *messenger) Send(data []byte, dest int, ch backend.Channel) (backend.Operation, error) {
	return c.start(true, data, dest, ch)
}

func (c *messenger) Recv(buf []byte, source int, ch backend.Channel) (backend.Operation, error) {
	return c.start(false, buf, source, ch)
}

func (c *messenger) start(send bool, data []byte, peer int, ch backend.Channel) (backend.Operation, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.mesh == nil {
		return nil, errClosed
	}
	if peer == c.rank {
		return nil, errors.New("gloo: a rank has no socket to itself")
	}
	m := &message{c: c, peer: peer}
	var memory unsafe.Pointer // Gloo's thread uses it until the message is done
	if len(data) > 0 {
		memory = unsafe.Pointer(&data[0])
		m.pinner.Pin(memory)
	}
	c.pending[m] = true
	result := C.lockstep_gloo_start(c.mesh, C.bool(send), C.int(peer), C.int(ch), memory, C.size_t(len(data)))
	m.ticket = result.ticket
	return m, m.failure(result)
}

func (m *message) Poll() (bool, error) {
	c := m.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.mesh == nil {
		return false, errClosed
	}
	result := C.lockstep_gloo_poll(c.mesh, m.ticket)
	if result.done {
		m.pinner.Unpin()
		delete(c.pending, m)
	}
	return bool(result.done), m.failure(result)
}

func (m *message) failure(result C.lockstep_gloo_result) error {
	if err := takeError(result.error); err != nil {
		return fmt.Errorf("gloo: lost the connection to rank %d: %w", m.c.ranks[m.peer], err)
	}
	return nil
}

// Abandon implements backend.Abandoner. Closing the sockets ends Gloo's use of all memory.
func (c *messenger) Abandon(release func()) error {
	defer release()
	return c.Close()
}

func (c *messenger) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	C.lockstep_gloo_close(c.mesh)
	c.mesh = nil
	for m := range c.pending {
		m.pinner.Unpin()
	}
	clear(c.pending)
	unclosed.Delete(c)
	if release := c.releaseShared; release != nil {
		c.releaseShared = nil
		release()
	}
	return nil
}

// A shared is a second handle on a messenger, which leaves the closing to the first.
type shared struct{ *messenger }

// Share implements backend.Comm.
func (c *messenger) Share() backend.Comm { return shared{c} }

func (shared) Close() error { return nil }

func (s shared) Abandon(release func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releaseShared = release
	return nil
}
