package remote

import (
	"bufio"
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

const (
	dialLimit = 3 * time.Second
	// idleAfter is how long a connection outlives its use.
	idleAfter = 30 * time.Second
	// queueLimit is how many messages may wait for a rank that does not read.
	queueLimit = 4096
)

// A peerConn is a connection to another rank, with a queue in front, so that a frozen
// rank never blocks a sender. The methods that take no lock need the agent's.
type peerConn struct {
	rank    int
	conn    net.Conn // nil while it is being dialed
	queue   net.Buffers
	writing bool
	dropped bool
	usedAt  time.Time

	unanswered map[uint64]chan *control.Answer // by question
}

// connTo returns the connection on which this rank asks another, and dials it if need be.
func (a *Agent) connTo(rank int) *peerConn {
	l := a.dialed[rank]
	if l == nil {
		l = a.redial(rank)
	}
	l.usedAt = time.Now()
	return l
}

func (a *Agent) redial(rank int) *peerConn {
	l := &peerConn{rank: rank, dropped: a.gone[rank] || a.open.Err() != nil}
	if !l.dropped {
		a.conns[l], a.dialed[rank] = struct{}{}, l
		a.tasks.Go(func() {
			if a.connect(l) {
				a.read(l)
			}
		})
	}
	return l
}

func (a *Agent) connect(l *peerConn) bool {
	ctx, cancel := context.WithTimeout(a.open, dialLimit)
	defer cancel()
	conn, err := a.dial(ctx, l.rank)
	a.mu.Lock()
	defer a.mu.Unlock()
	if errors.Is(err, syscall.ECONNREFUSED) {
		a.gone[l.rank] = true
	}
	l.conn = conn
	if err != nil || l.dropped {
		a.drop(l)
		return false
	}
	a.startWriting(l)
	return true
}

func (a *Agent) read(l *peerConn) {
	lines := bufio.NewScanner(l.conn)
	lines.Buffer(make([]byte, 512), messageLimit)
	for lines.Scan() {
		m := decode(lines.Bytes(), len(a.hosts))
		if m == nil {
			break
		}
		a.mu.Lock()
		if !l.dropped {
			a.handle(l, m)
		}
		a.mu.Unlock()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	watched := a.dialed[l.rank] == l && time.Since(l.usedAt) < time.Second
	a.drop(l)
	if watched {
		a.redial(l.rank) // to see whether the rank is gone
	}
}

func (a *Agent) send(l *peerConn, text []byte) {
	if l.dropped || len(l.queue) >= queueLimit {
		a.drop(l)
		return
	}
	l.queue = append(l.queue, text)
	a.startWriting(l)
}

func (a *Agent) startWriting(l *peerConn) {
	if l.conn != nil && l.queue != nil && !l.writing {
		l.writing = true
		a.tasks.Go(func() { a.write(l) })
	}
}

func (a *Agent) write(l *peerConn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for l.queue != nil {
		batch := l.queue
		l.queue = nil
		a.mu.Unlock()
		_, _ = batch.WriteTo(l.conn) // the reader sees a broken connection too, after what has arrived
		a.mu.Lock()
	}
	l.writing = false
}

// drop closes l and forgets it. Doing so twice is harmless.
func (a *Agent) drop(l *peerConn) {
	l.dropped, l.queue = true, nil
	l.failQuestions()
	if l.conn != nil {
		_ = l.conn.Close() // nothing more is wanted from it
	}
	delete(a.conns, l)
	if a.dialed[l.rank] == l {
		delete(a.dialed, l.rank)
		return
	}
	for _, b := range a.tables {
		delete(b.watchers, l)
	}
}

// flush waits until all that is queued has been written, for at most limit.
func (a *Agent) flush(limit time.Duration) {
	a.until(limit, func() bool {
		for l := range a.conns {
			if l.writing || l.queue != nil {
				return false
			}
		}
		return true
	})
}

func (a *Agent) dropIdleConns() {
	for tick := time.Tick(idleAfter); ; {
		select {
		case <-a.open.Done():
			return
		case <-tick:
		}
		a.mu.Lock()
		for _, l := range a.dialed {
			if time.Since(l.usedAt) > idleAfter {
				a.drop(l)
			}
		}
		a.mu.Unlock()
	}
}
