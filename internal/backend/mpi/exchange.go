//go:build cgo && linux

package mpi

/*
#cgo CFLAGS: -O2 -Wall -Wextra -Werror -Wno-unused-parameter
#cgo noescape lockstep_exchange_advance
#cgo nocallback lockstep_exchange_advance
#include "exchange.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/native/dl"
	"github.com/lockstep/lockstep/internal/native/mpigate"
	"github.com/lockstep/lockstep/internal/native/pace"
	"github.com/lockstep/lockstep/mpi"
)

// An exchange starts and tests several messages in one call into C. A request of package
// mpi for each would add a quarter to a small call between two hosts.
type exchange struct {
	state    C.struct_lockstep_exchange
	messages []C.struct_lockstep_message
	pinned   []*byte // the last byte of each buffer, which its sub-slices have in common
	pins     runtime.Pinner
	err      error // once the library has failed, the requests are not touched again
}

// exchanges holds each exchange until it is closed, which one that has failed never is:
// the library may still write to its buffers.
var exchanges sync.Map

// function finds one of MPI's functions as package mpi does, through any profiler.
func function(name string) C.uintptr_t { return C.uintptr_t(dl.Library{}.Symbol(name)) }

// blankExchange returns an exchange that knows the library and has no messages. MPI must be running.
func blankExchange() (*exchange, error) {
	state := C.struct_lockstep_exchange{
		isend: function("MPI_Isend"), irecv: function("MPI_Irecv"), test: function("MPI_Test"),
		cancel: function("MPI_Cancel"), test_cancelled: function("MPI_Test_cancelled"),
	}
	// The handle of the predefined byte depends on the ABI, so ask a vector what it is made of.
	vector, err := mpi.Vector[byte](2, 1, 2)
	if err != nil {
		return nil, err
	}
	err = call("MPI_Type_get_contents", func() C.int {
		return C.lockstep_exchange_element(function("MPI_Type_get_contents"), C.uintptr_t(vector.Handle()), &state.byte)
	})
	return &exchange{state: state}, errors.Join(err, vector.Free())
}

// clone returns a blank exchange's copy, which must be closed.
func (e *exchange) clone() *exchange {
	own := &exchange{state: e.state}
	exchanges.Store(own, nil)
	return own
}

// call runs C code that calls MPI at ThreadMultiple, and keeps Finalize away meanwhile.
func call(name string, f func() C.int) error {
	state := mpigate.Enter()
	defer mpigate.Leave()
	if state&mpigate.Closed != 0 {
		return fmt.Errorf("mpi: %s: %w", name, mpi.ErrFinalized)
	}
	code := f()
	if code == 0 {
		return nil
	}
	text, length := make([]C.char, 8192), C.int(0) // more than any MPI_MAX_ERROR_STRING
	C.lockstep_exchange_describe(function("MPI_Error_string"), code, &text[0], &length)
	return fmt.Errorf("mpi: %w", &mpi.Error{Function: name, Code: int(code), Text: C.GoStringN(&text[0], length)})
}

// start starts messages, which Poll then finishes.
func (e *exchange) start(c *mpi.Comm, messages []backend.Message, ch backend.Channel) error {
	if !e.finished() {
		return errors.New("mpi: an exchange was started before the last one was done")
	}
	e.pin(messages)
	e.messages = e.messages[:0]
	for _, m := range messages {
		// The buffer is pinned, so its address may travel as a number.
		address := uintptr(unsafe.Pointer(unsafe.SliceData(m.Data)))
		raw := C.struct_lockstep_message{data: C.uintptr_t(address), bytes: C.int(len(m.Data)), peer: C.int(m.Peer)}
		if m.Send {
			raw.send = 1
		}
		e.messages = append(e.messages, raw)
	}
	e.state.comm, e.state.tag = C.uintptr_t(c.Handle()), C.int(ch)
	e.state.count, e.state.started, e.state.done = C.int(len(messages)), 0, 0
	_, err := e.Poll()
	return err
}

// pin pins the buffers of messages in place of the last ones, unless those include them all.
func (e *exchange) pin(messages []backend.Message) {
	last := func(m backend.Message) *byte { return &m.Data[:cap(m.Data)][cap(m.Data)-1] }
	unpinned := func(m backend.Message) bool { return len(m.Data) > 0 && !slices.Contains(e.pinned, last(m)) }
	if !slices.ContainsFunc(messages, unpinned) {
		return
	}
	e.pins.Unpin()
	clear(e.pinned)
	e.pinned = e.pinned[:0]
	for _, m := range messages {
		if unpinned(m) {
			e.pins.Pin(last(m))
			e.pinned = append(e.pinned, last(m))
		}
	}
}

func (e *exchange) finished() bool { return e.state.done == e.state.count }

// Poll implements backend.Operation.
func (e *exchange) Poll() (bool, error) {
	if e.finished() || e.err != nil {
		return e.err == nil, e.err
	}
	pace.Call(pace.UnknownSize)
	e.err = call("MPI_Isend, MPI_Irecv or MPI_Test", func() C.int { return C.lockstep_exchange_advance(&e.state, &e.messages[0]) })
	return e.finished(), e.err
}

// withdraw cancels the unfinished receives. Poll reports a failure.
func (e *exchange) withdraw() {
	if !e.finished() && e.err == nil {
		e.err = call("MPI_Cancel", func() C.int { return C.lockstep_exchange_withdraw(&e.state, &e.messages[0]) })
	}
}

// unreceived returns the sends that e has ever started, less the messages that it has received.
func (e *exchange) unreceived() int64 { return int64(e.state.unreceived) }

// close lets go of a finished exchange.
func (e *exchange) close() {
	e.pins.Unpin()
	exchanges.Delete(e)
}
