package engine

import "github.com/lockstep/lockstep/internal/control"

var _ control.Collectives = (*Engine)(nil)

// Rank returns this member's rank.
func (e *Engine) Rank() int { return e.rank }

// Size returns the number of members.
func (e *Engine) Size() int { return e.size }

// AllGather puts every member's mine in all, in rank order.
func (e *Engine) AllGather(all, mine []byte) error {
	return e.Gather(Equal(all, len(mine)), mine, len(mine), Everyone)
}
