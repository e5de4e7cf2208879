package mpi

import (
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/mem/scratch"
)

// A call is one exported operation on its way through the checks and into the
// library. It lives on the stack. It keeps the first error, and once it has one
// it no longer reaches the library, so an operation reads as a list of steps.
//
// The same steps serve an operation's blocking and nonblocking forms. In the
// second there is a request, and the buffers are pinned. The steps never store a
// buffer, or the blocking form would force its caller's buffers onto the heap.
type call struct {
	name    string
	comm    *Comm
	unit    *unit
	request *Request
	err     error
	types   []handle     // datatypes to free when the operation is complete
	checked *checkedCall // nil unless checking
}

// placeholder keeps the checks of a call that has already failed harmless.
var placeholder = &Comm{size: 1}

// begin starts a blocking call on elements of type T.
func begin[T any](c *Comm, name string) call {
	err := c.usable()
	if err == nil {
		u := unitOf(reflect.TypeFor[T]())
		if err = u.err; err == nil {
			k := call{name: name, comm: c, unit: u}
			if checking && !c.checked.exempt {
				k.checked = newCheckedCall(name, c, reflect.TypeFor[T]())
			}
			return k
		}
	}
	return call{name: name, comm: placeholder, unit: &scalars[reflect.Uint8], err: err}
}

// beginStarted starts a nonblocking call that writes dst and reads src.
func beginStarted[T any](c *Comm, name string, dst, src []T) call {
	k := begin[T](c, name)
	k.request = &Request{name: name, dst: memory(dst)}
	k.request.pin(memory(dst))
	k.request.pin(memory(src))
	if k.checked != nil {
		k.checked.buffers.src = memory(src)
		k.checked.locate() // while the stack is shallow
	}
	return k
}

func (k *call) failed() bool { return k.err != nil }

func (k *call) check(err error) {
	if k.err == nil {
		k.err = err
	}
}

func (k *call) failf(format string, a ...any) {
	if k.err == nil {
		k.err = fmt.Errorf(format, a...)
	}
}

// do calls f, unless the call has failed.
func (k *call) do(f *function, args ...arg) {
	k.doStatus(f, nil, args...)
}

// create calls f, whose last argument receives the handle of a new object.
func (k *call) create(f *function, args ...arg) (h handle) {
	k.do(f, append(args, ref(&h))...)
	return h
}

// retire marks an object as freed and runs free, for only one of several goroutines
// that try at once. The others get refusal. If free fails, the object stays usable.
func (k *call) retire(freed *atomic.Bool, refusal error, free func()) {
	if k.failed() {
		return
	}
	if freed.Swap(true) {
		k.err = refusal
		return
	}
	free()
	if k.failed() {
		freed.Store(false)
	}
}

// forms are the blocking and nonblocking functions of an operation.
type forms struct{ blocking, started *function }

func declareForms(blocking, started string) forms { return forms{declare(blocking), declare(started)} }

// issue calls the form of f that suits the call.
func (k *call) issue(f forms, args ...arg) {
	if k.request == nil {
		k.do(f.blocking, args...)
		return
	}
	var h handle
	var all [13]arg
	n := len(args)
	for i := range n {
		all[i] = args[i] // the built-in copy would make the buffers escape
	}
	all[n] = ref(&h)
	k.do(f.started, all[:n+1]...)
	if k.err == nil {
		k.request.handles = append(k.request.handles, h)
	}
}

// end finishes a blocking call.
func (k *call) end() error {
	if k.err == nil && k.types == nil && k.checked == nil {
		return nil
	}
	if k.checked != nil {
		k.endChecked()
	}
	k.check(freeTypes(k.types))
	return named(k.name, k.err)
}

// endStarted finishes the start of a nonblocking call.
func (k *call) endStarted() (*Request, error) {
	r := k.request
	r.types = k.types
	if k.checked != nil {
		k.agree()
		r.checked = k.checked
	}
	if len(r.handles) > 0 && !k.comm.borrowed {
		r.comm = k.comm
		r.comm.requests.Add(1)
	}
	if k.err == nil {
		if r.checked != nil {
			r.checked.track()
		}
		pending.add(r)
		return r, nil
	}
	r.finish = nil
	if len(r.handles) > 0 || r.checked != nil && r.checked.agreement != nil {
		pending.add(r) // the library has the buffers for the parts that did start
	} else {
		r.release()
		r.releaseStaging()
	}
	return nil, named(k.name, k.err)
}

func (k *call) count(b []byte) int { return len(b) / k.unit.size }
func (k *call) datatype() arg      { return k.unit.datatype.arg() }
func (k *call) on() arg            { return word(k.comm.handle) }

// rank checks a root or target.
func (k *call) rank(role string, rank int) arg {
	if rank < 0 || rank >= k.comm.peers() {
		k.failf("%s %d is not a rank of the communicator, which has 0 to %d", role, rank, k.comm.peers()-1)
	}
	return word(rank)
}

// length checks that b has n elements.
func (k *call) length(role string, b []byte, n int, why string) {
	if len(b) != n*k.unit.size {
		k.failf("%s has %d elements and needs %d (%s)", role, k.count(b), n, why)
	}
}

// apart checks that dst and src share no memory.
func (k *call) apart(dst, src []byte, remedy string) {
	if overlap(dst, src) {
		k.failf("dst and src overlap; %s", remedy)
	}
}

// The uses of scratch memory that one call can have at once.
const (
	forArrays = iota
	forRows
	scratchUses
)

// maxScratch is the most that a communicator keeps for each use.
const maxScratch = 4 << 20

// scratch returns n aligned bytes, of any content, that last until the operation
// is complete. Only collectives use it: those on one communicator never run at once.
func (k *call) scratch(use, n int) []byte {
	if !session.cachesOff && !k.failed() {
		return k.stagingMemory(use, n)
	}
	if k.request == nil && n <= len(k.comm.scratch[use]) {
		return k.comm.scratch[use][:n]
	}
	b := memory(make([]uint64, (n+7)/8))[:n]
	if k.request != nil {
		k.request.pin(b)
	} else if n <= maxScratch {
		k.comm.scratch[use] = b
	}
	return b
}

// stagingMemory is scratch in memory whose registration a library may cache.
func (k *call) stagingMemory(use, n int) []byte {
	r := k.request
	if r == nil {
		return k.comm.staging[use].Reserve(n)
	}
	r.staging = append(r.staging, scratch.Staging{})
	return r.staging[len(r.staging)-1].Reserve(n)
}
