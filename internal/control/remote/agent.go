package remote

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// A Dialer connects to the Agent of a world rank. Its error matches
// syscall.ECONNREFUSED only if that rank no longer listens.
type Dialer func(ctx context.Context, rank int) (net.Conn, error)

// An Agent is one rank's end of the job's control. Any goroutine may use it.
type Agent struct {
	rank  int
	hosts []string // by world rank
	dial  Dialer

	detector *control.Detector

	open  context.Context // ends with Close
	close context.CancelFunc
	tasks sync.WaitGroup

	// mu guards the rest, and all of the agent's connections and tables.
	mu     sync.Mutex
	conns  map[*peerConn]struct{}
	dialed map[int]*peerConn // by world rank
	gone   map[int]bool
	probe  Prober // may be nil
	tables map[uint64]*Table
	// closed holds the final status in the latest groups that were released.
	closed     [256]*message
	nextClosed int
	ending     ending
	questions  uint64 // asked so far
}

// New returns the agent of a rank, in a job with one host name for each rank.
func New(rank int, hosts []string, dial Dialer) *Agent {
	a := &Agent{
		rank: rank, hosts: hosts, dial: dial,
		conns: map[*peerConn]struct{}{}, dialed: map[int]*peerConn{}, gone: map[int]bool{}, tables: map[uint64]*Table{},
		ending: ending{reporter: -1, answers: map[int]bool{}, endedBy: -1},
	}
	a.detector = control.NewDetector(rank, hosts, a.askDetector)
	a.open, a.close = context.WithCancel(context.Background())
	a.tasks.Go(a.dropIdleConns)
	return a
}

// Serve answers a connection from another rank's agent, until it closes.
func (a *Agent) Serve(rank int, conn net.Conn) {
	l := &peerConn{rank: rank, conn: conn}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open.Err() != nil || rank < 0 || rank >= len(a.hosts) {
		a.drop(l)
		return
	}
	a.conns[l] = struct{}{}
	a.tasks.Go(func() { a.read(l) })
}

// Close gives what is queued a moment to leave, and then closes all connections.
func (a *Agent) Close() {
	a.flush(200 * time.Millisecond)
	a.mu.Lock()
	a.close()
	for l := range a.conns {
		a.drop(l)
	}
	a.mu.Unlock()
	a.tasks.Wait()
}

// handle acts on a valid message that came over l.
func (a *Agent) handle(l *peerConn, m *message) {
	b := a.tables[m.Group]
	switch {
	case m.Kind == ask && b == nil:
		a.send(l, a.finalStatus(m.Group).encode())
	case m.Kind == ask:
		b.watchers[l] = struct{}{}
		a.send(l, b.statusUpdate().encode())
	case m.Kind == relayAsk && b != nil:
		b.relay(l, m.Ranks)
	case m.Kind == update && b != nil:
		b.hear(m)
	case m.Kind == question, m.Kind == answer:
		a.handleQuestion(l, m)
	case m.Kind >= claim:
		a.handleEnding(l, m)
	}
}

// finalStatus returns this rank's news in a group that it does not have open. Without
// a record it has either closed it long ago or is still making it.
func (a *Agent) finalStatus(group uint64) *message {
	for _, m := range a.closed {
		if m != nil && m.Group == group {
			return m
		}
	}
	return &message{Kind: update, Group: group, Reports: []report{{a.rank, control.Status{Presence: control.Left}}}}
}

// until polls done, with mu held, for at most limit.
func (a *Agent) until(limit time.Duration, done func() bool) {
	poll.For(limit, func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return done() || a.open.Err() != nil
	})
}
