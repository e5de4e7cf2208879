package tcp

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/backend"
)

var (
	errGroupClosed   = errors.New("the group is closed")
	errBackendClosed = errors.New("backend tcp is closed")
)

// A comm is a group's share of the connections. One goroutine at a time uses it.
type comm struct {
	backend *Backend
	key     groupKey
	ranks   []int
	closed  bool

	links []*link // by member; nil until used
	used  []*link

	exchange exchange
	spare    []*single

	// Of Sleep.
	waker    waker
	awaited  []*link
	pollSet  []unix.PollFd
	quietFor time.Duration // slept since an operation last started or a socket was ready
}

// Send implements backend.Messenger.
func (c *comm) Send(data []byte, dest int, ch backend.Channel) (backend.Operation, error) {
	return c.startSingle(backend.Message{Peer: dest, Send: true, Data: data}, ch)
}

// Recv implements backend.Messenger.
func (c *comm) Recv(buf []byte, source int, ch backend.Channel) (backend.Operation, error) {
	return c.startSingle(backend.Message{Peer: source, Data: buf}, ch)
}

func (c *comm) startSingle(m backend.Message, ch backend.Channel) (backend.Operation, error) {
	if err := c.check(&m); err != nil {
		return nil, err
	}
	if len(c.spare) == 0 {
		c.spare = append(c.spare, &single{comm: c})
	}
	last := len(c.spare) - 1
	s := c.spare[last]
	c.spare = c.spare[:last]
	c.quietFor = 0
	c.link(m.Peer).start(&s.request, &m, ch, false)
	return s, nil
}

// Exchange implements backend.Exchanger.
func (c *comm) Exchange(messages []backend.Message, ch backend.Channel) (backend.Operation, error) {
	for i := range messages {
		if err := c.check(&messages[i]); err != nil {
			return nil, err
		}
	}
	e := &c.exchange
	if slices.ContainsFunc(e.pending, func(r *request) bool { return !r.done.Load() }) {
		return nil, errors.New("the group's previous exchange is unfinished; poll it until it is done")
	}
	if len(e.requests) < len(messages) {
		e.requests = make([]request, len(messages))
	}
	e.pending, c.quietFor = e.pending[:0], 0
	for i := range messages {
		m, r := &messages[i], &e.requests[i]
		// A run of sends to one peer shares a system call.
		sendFollows := i+1 < len(messages) && messages[i+1].Send && messages[i+1].Peer == m.Peer
		c.link(m.Peer).start(r, m, ch, sendFollows)
		e.pending = append(e.pending, r)
	}
	return e, nil
}

func (c *comm) check(m *backend.Message) error {
	switch {
	case c.closed:
		return errGroupClosed
	case m.Peer < 0 || m.Peer >= len(c.ranks) || c.ranks[m.Peer] == c.backend.place.Rank:
		return fmt.Errorf("peer %d is not another member of this group of %d", m.Peer, len(c.ranks))
	case m.Send && len(m.Data) > sizeLimit:
		return fmt.Errorf("a message has %d bytes, and the limit is %d; send it in pieces", len(m.Data), sizeLimit)
	}
	return nil
}

func (c *comm) link(member int) *link {
	if c.links[member] == nil {
		c.links[member] = c.backend.peer(c.ranks[member]).join(c.key, &c.waker)
		c.used = append(c.used, c.links[member])
	}
	return c.links[member]
}

// Share implements backend.Comm. The second comm is the next generation of the same group.
func (c *comm) Share() backend.Comm { return c.backend.connect(c.ranks, uint32(c.key.id)) }

// Probe implements backend.Prober.
func (c *comm) Probe(ch backend.Channel) (source int, found bool) {
	for _, p := range c.backend.allPeers() {
		if p.hasEarly(c.key, ch) {
			return slices.Index(c.ranks, p.rank), true
		}
	}
	return 0, false
}

// Cancel implements backend.Canceler.
func (c *comm) Cancel() {
	if c.closed {
		return
	}
	c.closed = true
	// Not only the used links: a peer may have sent what was never asked for.
	for _, p := range c.backend.closeGroup(c.key) {
		p.mu.Lock()
		if l := p.links[c.key]; l != nil {
			l.close(errGroupClosed)
		}
		p.mu.Unlock()
	}
}

// Close implements backend.Comm.
func (c *comm) Close() error {
	c.Cancel()
	return nil
}
