package job

import (
	"fmt"
	"log/slog"
	"sync"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine/shm"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/mem/segment"
)

// SharesMemory reports whether the group moves its data through shared memory alone.
func (g *Group) SharesMemory() bool { return g.shm != nil }

// NewRegion is part of a call on a group that SharesMemory. It returns a region with size
// bytes for each member, or nil on all members if any cannot map it.
func (g *Group) NewRegion(size int) (*shm.Region, error) {
	var (
		s       *segment.Segment
		ticket  segment.Ticket
		region  *shm.Region
		failure error
		fault   *control.Fault
	)
	size = g.shm.RegionSize(size)
	if g.Rank == 0 {
		s, ticket, failure = segment.Create(size)
	}
	err := g.Engine.Broadcast(record.Of(&ticket), 0)
	if err == nil && g.Rank != 0 {
		s, failure = segment.Attach(ticket, size)
	}
	if err == nil && s != nil {
		region, failure = g.shm.NewRegion(s)
	}
	if err == nil {
		fault, err = control.FirstFault(g.Engine, failure)
	}
	if err == nil && fault == nil {
		region.Register()
		return region, nil
	}
	if err == nil && fault.Member == g.Rank {
		warnNotShared.Do(func() {
			slog.Warn(fmt.Sprintf("dist: Shared returns ordinary memory, which is slower, because rank %d cannot share it: %v", g.Ranks[g.Rank], failure))
		})
	}
	if region != nil {
		region.Close()
	} else if s != nil {
		_ = s.Close() // that fails only for a mapping or a file that is not open
	}
	return nil, err
}

var warnNotShared sync.Once
