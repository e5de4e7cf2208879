package tagged

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
)

// MaxUnfinished is how many messages an endpoint may have under way. With eagerBudget it bounds
// the memory of a flood, on its sender and on its receiver.
const MaxUnfinished = 1 << 18

// A Config describes a member's place in its group.
type Config struct {
	Monitor *control.Monitor
	// Shared has Size(len(Local)) bytes, which start as zeros and stay mapped until Close. Local
	// lists the members that use it, in rising order. Both are nil if this member shares none.
	Shared []byte
	Local  []int
	// Comm reaches the other members. The endpoint owns it. It is nil if there are none.
	Comm       backend.Comm
	Spins      int // polls before a waiter yields its CPU
	SingleCopy bool
	OnFailure  func()
}

// An Endpoint is one member's end of a group's tagged messages. Any goroutine may use it.
type Endpoint struct {
	cfg        Config
	rank, size int
	node       node
	local      int            // this member's index in node
	process    *process       // nil without a node
	failed     *atomic.Uint32 // the status table's signal
	nonce      uint64

	mu         sync.Mutex
	peers      []*peer        // by member; each is nil until it is used
	active     []*peer        // those that may have something to do
	wildcards  queue[message] // receives from AnySource that have not matched
	posted     uint64         // receives so far
	arrived    uint64         // messages so far that found no receive
	turn       int            // who is first to be heard for a wildcard
	unfinished int
	spare      []*message
	err        error // why no message can start
	closed     bool

	waiters    int
	background bool // its goroutine runs
}

// New returns the endpoint of a member.
func New(c Config) *Endpoint {
	group := c.Monitor.Config()
	e := &Endpoint{cfg: c, rank: group.Member, size: len(group.Ranks), failed: c.Monitor.Table().Signals().Failed}
	if c.Shared != nil {
		e.node, e.local = node{c.Shared, len(c.Local)}, slices.Index(c.Local, e.rank)
		e.process = e.node.process(e.local)
	}
	if c.Comm != nil { // each poll may be a system call
		e.cfg.Spins /= 50
	}
	return e
}

// ErrClosed is the error of a message that is started after Close.
var ErrClosed = errors.New("the group is closed")

// TrySend sends a message if that can be finished at once, and reports whether it has.
func (e *Endpoint) TrySend(data []byte, shape control.Message, dest, tag int) (sent bool) {
	e.mu.Lock()
	if !e.closed && e.err == nil && e.failed.Load() == 0 {
		p := e.peer(dest)
		sent = p.inMemory && p.sends.empty() && p.mayBeEager(len(data)) && p.putEager(data, shape, int32(tag))
	}
	e.mu.Unlock()
	return sent
}

// Start starts a message, and makes r, which is new, its request.
func (e *Endpoint) Start(ctx context.Context, r *Request, t *Transfer) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed || e.err != nil || e.failed.Load() != 0 || e.unfinished == MaxUnfinished {
		if err := e.refusal(); err != nil {
			return err
		}
	}
	m := e.newMessage(ctx, t)
	r.message = m
	if t.Send {
		p := e.activate(t.Peer)
		p.sends.push(m)
		p.transmit()
	} else {
		e.post(m)
	}
	if !e.background && e.unfinished > 0 {
		e.startBackground()
	}
	return nil
}

// refusal returns why no message can start, or nil.
func (e *Endpoint) refusal() error {
	if e.closed {
		return ErrClosed
	}
	if e.adoptFailure() {
		return fmt.Errorf("the group is unusable after an earlier failure: %w", e.err)
	}
	if e.unfinished == MaxUnfinished {
		return fmt.Errorf("this rank has %d unfinished tagged messages on the group, which is the limit; Wait for some, and check that its peers receive them", MaxUnfinished)
	}
	return nil
}

// advance moves every message on as far as it can without waiting, and reports whether any moved.
func (e *Endpoint) advance() (moved bool) {
	for i := 0; i < e.size && !e.wildcards.empty(); i++ {
		e.turn++ // so that one busy sender does not starve the rest
		if e.turn >= e.size {
			e.turn = 0
		}
		moved = e.peer(e.turn).receive() || moved
	}
	for i := 0; i < len(e.active); {
		p := e.active[i]
		moved = p.receive() || moved
		moved = p.transmit() || moved
		if e.err != nil { // which has emptied the list
			return true
		}
		if p.busy() {
			i++
			continue
		}
		last := len(e.active) - 1
		p.active, e.active[i] = false, e.active[last]
		e.active = e.active[:last]
	}
	return moved
}

// unfinishedMessages returns all of them.
func (e *Endpoint) unfinishedMessages() []*message {
	all := slices.Clone(e.wildcards.all())
	for _, p := range e.active {
		all = p.appendUnfinished(all)
	}
	return all
}

// fail ends all messages with err, and bars further ones.
func (e *Endpoint) fail(err error) {
	if e.process != nil {
		e.process.withdrawn.Store(true)
	}
	for _, m := range e.unfinishedMessages() {
		m.finish(err)
	}
	for _, p := range e.active {
		p.work = work{}
	}
	e.err, e.active, e.wildcards = err, nil, queue[message]{}
	if !e.closed {
		e.cfg.OnFailure()
	}
}

// Leftovers are the messages that a program has forgotten.
type Leftovers struct {
	Unfinished []control.Tagged
	Unreceived []control.Tagged // as far as they have arrived; each is given as its receive
}

// Close ends the unfinished messages. It waits for no other rank.
func (e *Endpoint) Close() (left Leftovers, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return left, nil
	}
	e.closed = true
	if e.err == nil {
		left = e.leftovers()
	}
	if e.unfinished > 0 {
		e.fail(e.cfg.Monitor.TaggedCutShort())
	}
	return left, e.closeComm()
}

func (e *Endpoint) leftovers() (left Leftovers) {
	e.advance()
	for i, member := range e.cfg.Local {
		if e.node.process(i).started.Load() {
			p := e.peer(member)
			for n := 0; n < ringSlots && p.receiveOne(); {
				n++
			}
		}
	}
	for _, m := range e.unfinishedMessages() {
		left.Unfinished = append(left.Unfinished, m.describe())
	}
	for member, p := range e.peers {
		if p == nil {
			continue
		}
		for _, a := range p.unexpected.all() {
			left.Unreceived = append(left.Unreceived, control.Tagged{Call: control.StartRecv, Peer: member, Tag: int(a.tag)})
		}
	}
	return left
}

func (e *Endpoint) closeComm() error {
	var links []*networkLink
	idle := true
	for _, p := range e.peers {
		if p != nil && !p.inMemory {
			l := p.link.(*networkLink)
			links, idle = append(links, l), l.idle() && idle
		}
	}
	e.peers = nil
	switch {
	case e.cfg.Comm == nil:
		return nil
	case idle:
		return e.cfg.Comm.Close()
	}
	return backend.Abandon(e.cfg.Comm, func() {
		for _, l := range links {
			l.release()
		}
	})
}
