package remote

import (
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

// arbitrateFor is how long a rank waits for an arbiter before it goes by the next.
const arbitrateFor = time.Second

// An ending is the state of the choice of the one rank that prints the job's error.
type ending struct {
	reporter int          // the first that asked this rank, or -1
	answers  map[int]bool // by arbiter, on this rank's own claim
	endedBy  int          // the rank that has called End, or -1
}

// ClaimReport reports whether this rank is the first of the job to call it. It asks a
// few ranks, spread over the job, and goes by the lowest that answers.
func (a *Agent) ClaimReport() bool {
	arbiters, e := control.Arbiters(len(a.hosts)), &a.ending
	a.mu.Lock()
	for _, rank := range arbiters {
		if rank == a.rank {
			e.answers[rank] = e.grantTo(rank)
		} else {
			a.send(a.connTo(rank), (&message{Kind: claim}).encode())
		}
	}
	a.mu.Unlock()

	granted := true
	a.until(arbitrateFor, func() bool {
		if e.endedBy >= 0 {
			granted = false
			return true
		}
		settled := true
		for _, rank := range arbiters {
			if answer, answered := e.answers[rank]; answered {
				granted = answer
				break
			}
			settled = settled && a.gone[rank]
		}
		return settled
	})
	return granted
}

// End tells every other rank that the job's error has been printed.
func (a *Agent) End() {
	text := (&message{Kind: end}).encode()
	a.mu.Lock()
	for rank := range a.hosts {
		if rank != a.rank {
			a.send(a.connTo(rank), text)
		}
	}
	a.mu.Unlock()
	a.flush(1500 * time.Millisecond)
}

// Ended returns another rank that has called End, or -1.
func (a *Agent) Ended() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.ending.endedBy
}

func (a *Agent) handleEnding(l *peerConn, m *message) {
	switch e := &a.ending; {
	case m.Kind == claim && e.grantTo(l.rank):
		a.send(l, (&message{Kind: grant}).encode())
	case m.Kind == claim:
		a.send(l, (&message{Kind: deny}).encode())
	case m.Kind != end:
		e.answers[l.rank] = m.Kind == grant
	default:
		e.endedBy = l.rank
	}
}

func (e *ending) grantTo(rank int) bool {
	if e.reporter < 0 && e.endedBy < 0 {
		e.reporter = rank
	}
	return e.reporter == rank
}
