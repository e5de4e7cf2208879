//go:build cgo && linux

package ucc

/*
#cgo nocallback lockstep_ucc_message
#cgo nocallback lockstep_ucc_poll
#include "bridge.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/lockstep/lockstep/internal/backend"
)

type result = C.struct_lockstep_ucc_result

// An operation that fails stays pending, and its memory pinned, for good.
type operation struct {
	t      *team
	last   result
	before C.uint64_t // the failures of the process when it started
	pinner runtime.Pinner
}

// UCX connects in a team's first operations, and may pick a device such as docker0.
const unreachable = "a peer has died or cannot be reached; if it lives, set UCX_NET_DEVICES to a device that all hosts can reach, and check UCX_TLS"

var errClosed = errors.New("ucc: the group is closed")

func (t *team) Send(data []byte, dest int, ch backend.Channel) (backend.Operation, error) {
	return t.message(data, t.rank, dest, ch)
}

// Recv may set buf[0] to 0 if the message is empty.
func (t *team) Recv(buf []byte, source int, ch backend.Channel) (backend.Operation, error) {
	return t.message(buf, source, t.rank, ch)
}

func (t *team) message(data []byte, from, to int, ch backend.Channel) (backend.Operation, error) {
	if from == to {
		return nil, errors.New("ucc: a rank cannot send to itself")
	}
	if len(data) == 0 {
		data = make([]byte, 1) // UCC skips an empty broadcast
	}
	return t.start(func(o *operation) result {
		return C.lockstep_ucc_message(t.handle, t.tag(ch), o.pin(data), C.size_t(len(data)), C.int(from), C.int(to))
	})
}

func (t *team) tag(ch backend.Channel) C.int { return C.int(t.salt*int(backend.Channels) + int(ch)) }

func (t *team) start(post func(o *operation) result) (backend.Operation, error) {
	process.Lock()
	defer process.Unlock()
	if t.handle == nil {
		return nil, errClosed
	}
	o := &operation{t: t, before: C.lockstep_ucc_failures()}
	t.pending[o] = true
	o.last = post(o)
	return o, nil
}

// pin returns the address of data, which UCC may use until o is done.
func (o *operation) pin(data []byte) unsafe.Pointer {
	if len(data) == 0 {
		return nil
	}
	o.pinner.Pin(&data[0])
	return unsafe.Pointer(&data[0])
}

func (o *operation) Poll() (bool, error) {
	process.Lock()
	defer process.Unlock()
	if o.last.status > C.ABI_OK {
		o.last = C.lockstep_ucc_poll(o.last.request)
	}
	switch {
	case o.last.status < C.ABI_OK:
		return false, fmt.Errorf("ucc: %w; %s", statusError(o.last.status), unreachable)
	case o.last.failures != o.before:
		// UCC does not say whose transfer it was, so all that were under way fail.
		return false, fmt.Errorf("ucc: %s; %s", C.GoString(C.lockstep_ucc_last_failure()), unreachable)
	case o.last.status > C.ABI_OK:
		return false, nil
	}
	o.pinner.Unpin()
	delete(o.t.pending, o)
	select {
	case finished <- struct{}{}:
	default:
	}
	return true, nil
}
