package job

import (
	"errors"

	"github.com/lockstep/lockstep/internal/control"
)

// AbandonJob makes the calls on all groups of g's job fail, and Finalize wait for no other
// rank. Any goroutine may call it.
func (g *Group) AbandonJob() {
	j := g.job
	j.failed.Store(true)
	j.mu.Lock()
	defer j.mu.Unlock()
	for open := range j.groups {
		if open.Monitor != nil {
			open.Monitor.Interrupt()
		}
	}
}

// LostAMember reports whether a world has failed in a way that other members might cure, which a
// mismatch or a timeout is not. err is what the program has made of it, and speaks for subgroups.
func (g *Group) LostAMember(err error) bool {
	if f := g.Monitor.Table().Failure(); f != nil {
		return f.Kind != control.Mismatched && f.Kind != control.TimedOut
	}
	_, lost := errors.AsType[*control.PeerLostError](err)
	_, mismatched := errors.AsType[*control.MismatchError](err)
	_, late := errors.AsType[*control.TimeoutError](err)
	return lost || g.job.failed.Load() && !mismatched && !late
}
