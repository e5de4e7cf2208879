package remote

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

// A Dialer connects to the Agent of a world rank. Its error matches
// syscall.ECONNREFUSED only if that rank no longer listens.
type Dialer func(ctx context.Context, rank int) (net.Conn, error)

// An Agent is one rank's end of the job's control. Any goroutine may use it.
type Agent struct {
	rank  int
	hosts []string // by world rank
	dial  Dialer

	open  context.Context // ends with Close
	close context.CancelFunc
	tasks sync.WaitGroup

	// mu guards the rest, and all of the agent's lines and tables.
	mu     sync.Mutex
	lines  map[*line]struct{}
	dialed map[int]*line // by world rank
	gone   map[int]bool
	tables map[uint64]*Table
	// closed holds the last words in the latest groups that were released.
	closed     [256]*message
	nextClosed int
	ending     ending
}

// New returns the agent of a rank, in a job with one host name for each rank.
func New(rank int, hosts []string, dial Dialer) *Agent {
	a := &Agent{
		rank: rank, hosts: hosts, dial: dial,
		lines: map[*line]struct{}{}, dialed: map[int]*line{}, gone: map[int]bool{}, tables: map[uint64]*Table{},
		ending: ending{speaker: -1, verdicts: map[int]bool{}, ender: -1},
	}
	a.open, a.close = context.WithCancel(context.Background())
	a.tasks.Go(a.dropIdleLines)
	return a
}

// Serve answers a connection from another rank's agent, until it closes.
func (a *Agent) Serve(rank int, conn net.Conn) {
	l := &line{rank: rank, conn: conn}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open.Err() != nil || rank < 0 || rank >= len(a.hosts) {
		a.drop(l)
		return
	}
	a.lines[l] = struct{}{}
	a.tasks.Go(func() { a.read(l) })
}

// Close gives what is queued a moment to leave, and then closes all connections.
func (a *Agent) Close() {
	a.flush(200 * time.Millisecond)
	a.mu.Lock()
	a.close()
	for l := range a.lines {
		a.drop(l)
	}
	a.mu.Unlock()
	a.tasks.Wait()
}

// handle acts on a valid message that came over l.
func (a *Agent) handle(l *line, m *message) {
	b := a.tables[m.Group]
	switch {
	case m.Kind == ask && b == nil:
		a.send(l, a.lastWords(m.Group).encode())
	case m.Kind == ask:
		b.watchers[l] = struct{}{}
		a.send(l, b.news().encode())
	case m.Kind == survey && b != nil:
		b.relay(l, m.Ranks)
	case m.Kind == news && b != nil:
		b.hear(m)
	case m.Kind >= claim:
		a.handleEnding(l, m)
	}
}

// lastWords returns this rank's news in a group that it does not have open. Without
// a record it has either closed it long ago or is still making it.
func (a *Agent) lastWords(group uint64) *message {
	for _, m := range a.closed {
		if m != nil && m.Group == group {
			return m
		}
	}
	return &message{Kind: news, Group: group, Reports: []report{{a.rank, control.Status{Presence: control.Left}}}}
}

// until polls done, with mu held, for at most limit.
func (a *Agent) until(limit time.Duration, done func() bool) {
	for start, pause := time.Now(), time.Millisecond; ; pause = min(2*pause, 16*time.Millisecond) {
		a.mu.Lock()
		over := done() || a.open.Err() != nil
		a.mu.Unlock()
		if over || time.Since(start) >= limit {
			return
		}
		time.Sleep(pause)
	}
}
