package tagged

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/native/progress"
)

const (
	checkEvery = 40 * time.Millisecond
	// leastLag is how long what a departed peer sent is given to arrive.
	leastLag = 3 * checkEvery
	// blameWithin is how long the status table has to explain a link that has broken.
	blameWithin = 3 * time.Second
)

// silence is what the checks know of a peer that is needed and sends nothing. Its times are counted
// in checks, so that a time in which this process did not run is not held against the peer.
type silence struct {
	traffic             uint64 // packets both ways, at the latest check
	departed, brokenFor time.Duration
}

// A checker looks for a reason to give up on an endpoint's messages.
type checker struct {
	*Endpoint
	start   time.Time
	checked time.Duration // when, since start
}

func (c *checker) due() bool { return time.Since(c.start)-c.checked >= checkEvery }

func (c *checker) check() {
	c.checked = time.Since(c.start)
	progress.Advance() // even a finished send may still be queued in MPI
	if c.adoptFailure() {
		return
	}
	c.withdrawCanceled()
	err := c.checkPeers()
	if err == nil {
		err = c.checkMessages()
	}
	if err != nil {
		c.fail(err)
	}
}

// adoptFailure ends all messages if the group has failed, and reports whether it has.
func (e *Endpoint) adoptFailure() bool {
	if e.err == nil && e.failed.Load() != 0 {
		if err := e.cfg.Monitor.PostedError(); err != nil {
			e.fail(err)
		}
	}
	return e.err != nil
}

// withdrawCanceled ends the receives that were canceled before they matched. No peer knows of them.
func (c *checker) withdrawCanceled() {
	withdraw := func(m *message) bool {
		if !errors.Is(m.ctx.Err(), context.Canceled) {
			return false
		}
		m.finish(c.cfg.Monitor.TaggedWithdrawn(m.describe(), control.ContextError(m.ctx)))
		return true
	}
	c.wildcards.removeIf(withdraw)
	for _, p := range c.active {
		p.posted.removeIf(withdraw)
	}
}

// checkMessages looks at contexts and deadlines. The group's timeout runs from a message's first Wait.
func (c *checker) checkMessages() error {
	monitor := c.cfg.Monitor
	for _, m := range c.unfinishedMessages() {
		if m.waited && m.since == 0 {
			m.since = c.checked
		}
		switch err := control.ContextError(m.ctx); {
		case errors.Is(err, context.DeadlineExceeded):
			return monitor.TaggedTimeout(m.describe(), true)
		case err != nil && !m.unmatched():
			return monitor.TaggedCanceled(m.describe(), err)
		case m.waited && c.checked-m.since >= monitor.Config().Timeout:
			return monitor.TaggedTimeout(m.describe(), false)
		}
	}
	return nil
}

// checkPeers looks for a peer that is needed and has departed. A wildcard needs any one of them,
// so it goes on while one is left, unless another is known to have ended without a word.
func (c *checker) checkPeers() error {
	var silent []int
	wildcard := !c.wildcards.empty()
	for _, p := range c.peers {
		switch {
		case p == nil || p.member == c.rank:
		case p.traffic != p.packets+p.heard || !p.busy() && !wildcard:
			p.silence = silence{traffic: p.packets + p.heard}
		default:
			silent = append(silent, p.member)
		}
	}
	if silent == nil {
		return nil
	}
	monitor, lost := c.cfg.Monitor, 0
	monitor.Table().Watch(c.checked, silent)
	for _, member := range silent {
		p, status := c.peers[member], monitor.Table().Status(member)
		if status.HostSilence > 0 {
			if err := monitor.TaggedSilence(c.needing(p).describe(), member, &status); err != nil {
				return err
			}
		}
		if status.Presence >= control.Left {
			p.departed += checkEvery
		} else {
			p.departed = 0
		}
		if p.link.broken() != nil {
			p.brokenFor += checkEvery
		}
		if p.departed <= max(status.Lag, leastLag) {
			if p.departed == 0 && p.brokenFor > blameWithin {
				return monitor.TaggedBroken(c.needing(p).describe(), p.link.broken())
			}
			continue
		}
		lost++
		if p.busy() || lost == c.size-1 || status.Presence == control.Gone && status.Final {
			return monitor.TaggedLost(c.needing(p).describe(), member, &status)
		}
	}
	return nil
}

// needing returns a message that needs p.
func (c *checker) needing(p *peer) *message {
	if p.busy() {
		return p.appendUnfinished(nil)[0]
	}
	return c.wildcards.first()
}
