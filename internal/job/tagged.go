package job

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine/tagged"
	"github.com/lockstep/lockstep/internal/gpu"
)

// newEndpoint follows transport, which has left a Comm for it if the group needs one.
func (p *plan) newEndpoint(c choice) *tagged.Endpoint {
	g := p.group
	cfg := tagged.Config{
		Monitor: g.Monitor, Comm: p.taggedComm, Spins: p.tuning.Spins, SingleCopy: p.tuning.SingleCopyFrom > 0,
		OnFailure: func() { g.job.failed.Store(true) },
	}
	if len(p.local) > 1 && (c.library == nil || c.shm) {
		cfg.Shared, cfg.Local = g.segment.Bytes()[p.taggedAt:], p.local
	}
	return tagged.New(cfg)
}

// GPU returns the job's.
func (g *Group) GPU() *gpu.GPU { return g.job.gpu }

// TaggedError returns the error of a tagged message that could not start, for the given reason.
func (g *Group) TaggedError(c control.Call, reason error) error {
	if g.Tagged == nil || g.state.Load() == closed || errors.Is(reason, tagged.ErrClosed) {
		return g.unavailable(c)
	}
	return fmt.Errorf("dist: %v on group %s, rank %d: %w", c, g.label, g.Ranks[g.Rank], reason)
}

// closeTagged is part of stop.
func (g *Group) closeTagged() {
	if g.Tagged == nil {
		return
	}
	// The error would be that of a second handle on the Comm, which the engine closes.
	g.taggedLeftovers, _ = g.Tagged.Close()
}

func (g *Group) warnOfTagged() {
	warn := func(messages []control.Tagged, format string) {
		if len(messages) == 0 {
			return
		}
		var names []string
		for _, t := range messages[:min(len(messages), maxNamed)] {
			names = append(names, g.Monitor.Config().Describe(t))
		}
		count := countOf(len(messages), "tagged message", "tagged messages")
		slog.Warn(fmt.Sprintf("dist: on group %s, rank %d "+format, g.label, g.Ranks[g.Rank], count, listSome(names, len(messages))))
	}
	warn(g.taggedLeftovers.Unfinished, "left %s unfinished: %s; call Wait on each Work, and first cancel a receive that is no longer needed")
	warn(g.taggedLeftovers.Unreceived, "never received %s, which needed %s; check that both sides give the same tag")
}
