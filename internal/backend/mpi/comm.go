package mpi

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/native/progress"
	"github.com/lockstep/lockstep/mpi"
)

// A comm uses only nonblocking calls, so that its caller can give up on them.
type comm struct {
	c        *mpi.Comm
	releases *releases

	// There are no exchanges below ThreadMultiple.
	blank     *exchange
	exchange  *exchange   // for Exchange
	exchanges []*exchange // that one, and those of the singles
	spare     []*single

	// What an exchange cannot take goes through package mpi.
	oneByOne backend.Exchanger
	requests map[*request]struct{} // unfinished
	balance  int64                 // of all requests: sends that were started, less messages received

	releaseShared func() // of the comm that Share returned, once that is closed
}

func (b *Backend) newComm(mpiComm *mpi.Comm) *comm { return newComm(mpiComm, &b.releases, b.blank) }

func newComm(mpiComm *mpi.Comm, all *releases, blank *exchange) *comm {
	c := &comm{c: mpiComm, releases: all, blank: blank, requests: map[*request]struct{}{}}
	c.oneByOne = backend.ExchangerOf(struct{ backend.Messenger }{c}) // the struct hides c's own Exchange
	if c.blank != nil {
		c.exchange = c.newExchange()
	}
	return c
}

func (c *comm) newExchange() *exchange {
	e := c.blank.clone()
	c.exchanges = append(c.exchanges, e)
	return e
}

// needsRequest reports whether an exchange cannot take m.
func (c *comm) needsRequest(m backend.Message) bool {
	return c.blank == nil || len(m.Data) > math.MaxInt32 || m.Peer < 0 || m.Peer >= c.c.Size()
}

// Exchange implements backend.Exchanger.
func (c *comm) Exchange(messages []backend.Message, ch backend.Channel) (backend.Operation, error) {
	if c.blank == nil || slices.ContainsFunc(messages, c.needsRequest) {
		return c.oneByOne.Exchange(messages, ch)
	}
	return c.exchange, c.exchange.start(c.c, messages, ch)
}

func (c *comm) Send(data []byte, dest int, ch backend.Channel) (backend.Operation, error) {
	return c.start(backend.Message{Peer: dest, Send: true, Data: data}, ch)
}

func (c *comm) Recv(buf []byte, source int, ch backend.Channel) (backend.Operation, error) {
	return c.start(backend.Message{Peer: source, Data: buf}, ch)
}

// start prefers an exchange also because mpi.Irecv pays to guard against a message that is
// too long, which none of ours is.
func (c *comm) start(m backend.Message, ch backend.Channel) (backend.Operation, error) {
	if c.needsRequest(m) {
		return c.startRequest(m, ch)
	}
	if len(c.spare) == 0 {
		c.spare = append(c.spare, &single{c, c.newExchange()})
	}
	last := len(c.spare) - 1
	s := c.spare[last]
	c.spare = c.spare[:last]
	return s, s.exchange.start(c.c, []backend.Message{m}, ch)
}

// A single is an exchange of one message.
type single struct {
	comm     *comm
	exchange *exchange
}

func (s *single) Poll() (bool, error) {
	done, err := s.exchange.Poll()
	if done {
		s.comm.spare = append(s.comm.spare, s)
	}
	return done, err
}

// A request is a message that goes through package mpi.
type request struct {
	operation
	comm *comm
	send bool
}

func (c *comm) startRequest(m backend.Message, ch backend.Channel) (backend.Operation, error) {
	start := mpi.Irecv[byte]
	if m.Send {
		start = mpi.Isend[byte]
	}
	op, err := started(start(c.c, m.Data, m.Peer, int(ch)))
	if err != nil {
		return nil, err
	}
	if m.Send {
		c.balance++
	}
	r := &request{op, c, m.Send}
	c.requests[r] = struct{}{}
	return r, nil
}

func (r *request) Poll() (bool, error) {
	status, done, err := r.test()
	if done || err != nil {
		delete(r.comm.requests, r)
	}
	if done && !r.send && !status.Cancelled {
		r.comm.balance--
	}
	return done, err
}

// EagerLimit implements backend.EagerLimiter. It is that of Open MPI 4 and 5 over TCP, 64 KiB
// with their header, where a handshake costs most. Other networks and libraries have lower ones.
func (*comm) EagerLimit() int { return 60 << 10 }

// Probe implements backend.Prober. A library may need several calls to take in what has arrived.
func (c *comm) Probe(ch backend.Channel) (source int, found bool) {
	const tries = 4
	for range tries {
		if status, found, err := mpi.Iprobe[byte](c.c, mpi.AnySource, int(ch)); found && err == nil {
			return status.Source, true
		}
	}
	return 0, false
}

// unreceived returns the sends that this member has started, less the messages that it has received.
func (c *comm) unreceived() int64 {
	n := c.balance
	for _, e := range c.exchanges {
		n += e.unreceived()
	}
	return n
}

// pollAll reports whether all messages are finished.
func (c *comm) pollAll() (bool, error) {
	finished := true
	for _, e := range c.exchanges {
		done, err := e.Poll()
		if err != nil {
			return false, err
		}
		finished = finished && done
	}
	for r := range c.requests {
		if _, err := r.Poll(); err != nil {
			return false, err
		}
	}
	return finished && len(c.requests) == 0, nil
}

func (c *comm) Close() error { return c.Abandon(func() {}) }

// Abandon implements backend.Abandoner. MPI can cancel only receives. The sends end when
// their receivers discard them; see release.
func (c *comm) Abandon(release func()) error {
	for _, e := range c.exchanges {
		e.withdraw()
	}
	for r := range c.requests {
		if !r.send {
			_ = r.r.Cancel() // at worst it stays posted, and its memory is kept
		}
	}
	defer c.releases.advance()
	return c.releases.begin(c, func() {
		for _, e := range c.exchanges {
			e.close()
		}
		if c.releaseShared != nil {
			c.releaseShared()
		}
		release()
	})
}

// An operation is a request of package mpi that this package polls.
type operation struct{ r *mpi.Request }

func started(r *mpi.Request, err error) (operation, error) {
	if err == nil {
		progress.Polled.Add(1)
	}
	return operation{r}, err
}

func (o operation) test() (mpi.Status, bool, error) {
	status, done, err := o.r.Test()
	if done || err != nil {
		progress.Polled.Add(-1)
	}
	return status, done, err
}

func (o operation) Poll() (bool, error) {
	_, done, err := o.test()
	return done, err
}
