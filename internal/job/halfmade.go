package job

import (
	"errors"

	"github.com/lockstep/lockstep/internal/control"
)

// Members finish making a group at different times. So one can be in a call on the new group
// while another is still making it, or has given up because a third was lost.

// openEarly lets the other members ask about this one, from when it knows the group's id.
func (p *plan) openEarly() {
	if g := p.group; g.job.agent != nil {
		p.early = g.job.agent.OpenEarly(g.ID, g.Ranks, g.Rank)
	}
}

// closeEarly undoes openEarly, once the group has its status table.
func (p *plan) closeEarly() {
	if p.early != nil {
		p.early.HandOver()
		p.early = nil
	}
}

// giveUp releases a group that could not be made. First it tells the members that have
// finished why, or they would blame this one.
func (p *plan) giveUp(cause error) error {
	g, parent := p.group, p.parent.Monitor
	if g.Monitor != nil {
		parent.PassOn(g.Monitor.Table())
		g.stop()
		return errors.Join(cause, g.release())
	}
	// This member may not know whether the others have the segment, so it tells them both ways.
	if g.segment != nil {
		parent.PassOn(p.nodeTable())
	}
	if p.early != nil {
		parent.PassOn(p.early)
		p.early.Release()
	}
	return errors.Join(cause, g.release())
}

func (p *plan) nodeTable() *control.NodeTable {
	g := p.group
	return control.NewNodeTable(g.segment.Bytes(), g.Rank, len(g.Ranks), p.local, g.segment.Locked)
}
