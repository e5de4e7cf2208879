package mpi

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
)

// Before a collective first reaches the library, its ranks add up a fingerprint of their
// arguments. Only if the sum shows a difference do they tell each other more. A nonblocking one
// cannot wait for that, so it starts to gather everything, and its request looks at the result.

// A fingerprint sums to size × call and to 0, if all ranks agree.
type fingerprint struct {
	call    uint64
	balance uint64 // a hash of each transfer, added by its sender and subtracted by its receiver
}

// A transfer is a block of a collective whose counts vary.
type transfer struct{ peer, bytes int }

// An agreement is the comparison of a nonblocking collective.
type agreement struct {
	handle handle
	all    []entry // by rank
	pin    runtime.Pinner
	done   bool
	err    error
}

type entry struct {
	fingerprint
	summary summary
}

// The first step that knows a size notes it: later ones may be parts of the call's algorithm.
func (k *call) sizing() bool {
	c := k.checked
	if c == nil || c.sized || c.agreed || k.failed() {
		return false
	}
	c.sized = true
	return true
}

// noteSize notes the bytes that each rank has.
func (k *call) noteSize(bytes int) {
	if k.checked != nil && k.sizing() {
		k.checked.bytes = bytes
	}
}

// noteList notes numbers that all ranks give alike.
func (k *call) noteList(list []int) {
	if k.checked != nil && k.sizing() {
		k.checked.list = append([]int{}, list...)
	}
}

func (k *call) noteRoot(root int) {
	if c := k.checked; c != nil && !c.agreed {
		c.root = optional{root, true}
	}
}

func (k *call) noteTilings(dst, src *tiling) {
	if !k.sizing() {
		return
	}
	c := k.checked
	var into, from cursor
	for rank := range k.comm.peers() {
		_, received := dst.next(&into)
		_, sent := src.next(&from)
		c.receives = append(c.receives, transfer{rank, received * k.unit.size})
		c.sends = append(c.sends, transfer{rank, sent * k.unit.size})
	}
}

// noteParts takes nil sources or dests for all ranks.
func (k *call) noteParts(into []part, sources []int, from []part, dests []int) {
	if k.sizing() {
		k.checked.receives, k.checked.sends = transfers(into, sources), transfers(from, dests)
	}
}

func (k *call) noteGrid(dims []int) {
	if k.checked != nil {
		k.checked.shapeOnly = true
		k.noteList(dims)
	}
}

// noteEdges notes each edge of a graph as a transfer of one element.
func (k *call) noteEdges(sources, dests []int) {
	if k.checked != nil {
		k.checked.shapeOnly = true
		one := []part{{size: k.unit.size}}
		k.noteParts(slices.Repeat(one, len(sources)), sources, slices.Repeat(one, len(dests)), dests)
	}
}

func transfers(parts []part, peers []int) []transfer {
	list := []transfer{}
	for i, p := range parts {
		if peers == nil {
			list = append(list, transfer{i, p.size})
		} else if peers[i] != ProcNull {
			list = append(list, transfer{peers[i], p.size})
		}
	}
	return list
}

func (c *checkedCall) describe(list []transfer, direction string) string {
	var words []string
	for _, t := range list {
		if t.bytes > 0 || len(list) != c.comm.size {
			words = append(words, fmt.Sprintf("%d %s %d", t.bytes/int(c.element.Size()), direction, t.peer))
		}
	}
	return "[" + strings.Join(words, ", ") + "]"
}

func (c *checkedCall) fingerprint() (f fingerprint) {
	// A Datatype's method matches the function, and ranks may spell a file's name differently.
	name, _, _ := strings.Cut(strings.TrimPrefix(c.name, "Datatype."), " ")
	for i := range len(name) {
		f.call = f.call*131 + uint64(name[i])
	}
	if c.sized {
		f.call = mix(mix(f.call, int(kindOf(c.element))), c.bytes)
	}
	for _, x := range c.list {
		f.call = mix(f.call, x)
	}
	f.call = mix(mix(mix(f.call, c.root.value), int(c.op)), int(c.operand))
	for _, t := range c.sends {
		f.balance += mix(mix(mix(1, c.comm.rank), t.peer), t.bytes)
	}
	for _, t := range c.receives {
		f.balance -= mix(mix(mix(1, t.peer), c.comm.rank), t.bytes)
	}
	return f
}

// doChecked is doStatus while checking.
func (k *call) doChecked(f *function, raw *rawStatus, args []arg) {
	// Some ranks make datatypes before they know the call's sizes.
	if !strings.HasPrefix(f.name, "MPI_Type_") {
		k.agree()
	}
	if k.failed() {
		return
	}
	waits.add(&k.checked.wait, k.checked)
	k.err = f.receive(raw, args...)
	waits.remove(&k.checked.wait)
	if n := k.checked.note; n != nil && k.failed() && !fromLibrary(k.err) {
		n.withdrawn = true
		_ = k.checked.postNote(*n) // at worst Finalize reports the message
	}
}

// agree compares a collective call with those of the other ranks, once.
func (k *call) agree() {
	c := k.checked
	if !c.collective || c.agreed || k.failed() {
		return
	}
	c.agreed = true
	if c.comm.size == 1 || c.comm.remote > 0 {
		return
	}
	if k.request != nil {
		k.err = c.startAgreement()
		return
	}
	own, on := c.fingerprint(), word(c.comm.handle)
	sum := own.call + own.balance // one word, as MPICH 4 takes twice as long over two
	k.do(mpiReductions[reachAll].blocking, inPlace.arg(), ref(&sum), word(1), typeUint64.arg(), opSum.arg(), on)
	if k.failed() || sum == own.call*uint64(c.comm.size) {
		return
	}
	all := c.entries()
	size := len(memory(all[:1]))
	k.do(mpiAllgather.blocking, inPlace.arg(), word(size), typeByte.arg(), out(all), word(size), typeByte.arg(), on)
	k.check(disagreement(all))
}

// entries returns room for every rank's entry, with this rank's in it.
func (c *checkedCall) entries() []entry {
	c.locate()
	all := make([]entry, c.comm.size)
	all[c.comm.rank] = c.entry()
	return all
}

// entry spares a loop the formatting of the same summary over and over. The call has reserved its communicator.
func (c *checkedCall) entry() entry {
	f, shared := c.fingerprint(), &c.comm.checked
	if c.sends != nil || c.receives != nil { // different ones can have the same balance
		return entry{f, c.summary()}
	}
	key := summaryKey{f, c.name, c.site, c.element, shared.name.Load()}
	s, found := shared.summaries[key]
	if !found {
		if shared.summaries == nil || len(shared.summaries) == maxSummaries {
			shared.summaries = map[summaryKey]*summary{}
		}
		s = new(c.summary())
		shared.summaries[key] = s
	}
	return entry{f, *s}
}

// A summaryKey is all that a summary depends on.
type summaryKey struct {
	fingerprint
	name, site string
	element    reflect.Type
	commName   *string
}

const maxSummaries = 64

func disagreement(all []entry) error {
	var balance uint64
	for _, e := range all {
		balance += e.balance
	}
	fault := "the ranks' collective calls differ:"
	if !slices.ContainsFunc(all, func(e entry) bool { return e.call != all[0].call }) {
		if balance == 0 {
			return nil
		}
		fault = "a rank sends another count than its peer receives:"
	}
	texts := make([]string, len(all))
	for rank := range all {
		texts[rank] = goString(all[rank].summary[:])
	}
	return errors.New(fault + byRanks(texts))
}

func (c *checkedCall) startAgreement() error {
	a := &agreement{all: c.entries()}
	size := len(memory(a.all[:1]))
	a.pin.Pin(&a.all[0])
	err := mpiAllgather.started.call(inPlace.arg(), word(size), typeByte.arg(), out(a.all), word(size), typeByte.arg(),
		word(c.comm.handle), ref(&a.handle))
	if err != nil {
		a.pin.Unpin()
		return err
	}
	c.comm.requests.Add(1)
	c.agreement = a
	return nil
}

// settleAgreement reports whether the ranks are known to agree. If they do not, the
// operation may never complete, so its request stays pending and goes on giving the error.
func (c *checkedCall) settleAgreement(block bool) (bool, error) {
	a := c.agreement
	if a == nil {
		return true, nil
	}
	if !a.done {
		var raw rawStatus
		var err error
		complete := int32(1)
		if block {
			err = mpiWait.call(ref(&a.handle), ref(&raw))
		} else {
			err = mpiTest.call(ref(&a.handle), ref(&complete), ref(&raw))
		}
		if err != nil || complete == 0 {
			return false, err
		}
		a.pin.Unpin()
		a.done, a.err, a.all = true, errors.Join(disagreement(a.all), c.comm.dropReference()), nil
	}
	return a.err == nil, a.err
}
