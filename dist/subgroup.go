package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/job"
	"github.com/lockstep/lockstep/internal/settings"
)

// NewGroup makes a group of the given ranks of g, in that order: with [3, 1], rank
// 3 of g is rank 0 of the new group. All members of g call it with the same ranks,
// also those that are left out.
func (g *Group) NewGroup(ctx context.Context, ranks []int, opts ...Option) (*Group, error) {
	s, invalid := settings.ForGroup(g.inner().Settings, opts)
	h := control.Header{Call: control.NewGroup, Digest: control.Digest(ranks)}
	return g.makeGroup(ctx, h, firstError(invalid, g.checkRankList(ranks)), func() (*job.Group, error) {
		return g.core.NewGroup(ranks, s, "")
	})
}

// Split makes a group for each color among the members of g, and returns this
// rank's. Its members are ordered by key, and then by their rank in g. A rank with
// a negative color joins none, and gets an empty group.
func (g *Group) Split(ctx context.Context, color, key int, opts ...Option) (*Group, error) {
	type choice struct{ color, key int }
	s, invalid := settings.ForGroup(g.inner().Settings, opts)
	return g.makeGroup(ctx, control.Header{Call: control.Split}, invalid, func() (*job.Group, error) {
		choices, err := control.AllGatherValues(g.core.Engine, choice{color, key})
		if err != nil {
			return nil, err
		}
		var members []int
		for rank, c := range choices {
			if color >= 0 && c.color == color {
				members = append(members, rank)
			}
		}
		slices.SortStableFunc(members, func(a, b int) int { return cmp.Compare(choices[a].key, choices[b].key) })
		return g.core.NewGroup(members, s, "")
	})
}

func (g *Group) makeGroup(ctx context.Context, h control.Header, invalid error, build func() (*job.Group, error)) (*Group, error) {
	child := g.inner().NoGroup() // what a non-member of g gets
	err := g.inner().Call(ctx, &h, firstError(invalid, g.inner().CheckRoom()), func() (err error) {
		child, err = build()
		return err
	})
	if err != nil {
		return nil, err
	}
	return groupOn(child), nil
}

func (g *Group) checkRankList(ranks []int) error {
	if len(ranks) == 0 {
		return errors.New("the list of ranks is empty; a group needs at least one")
	}
	seen := make([]bool, g.Size())
	for _, rank := range ranks {
		if err := g.checkRank("rank", rank); err != nil {
			return err
		}
		if seen[rank] {
			return fmt.Errorf("rank %d is listed twice; list each member once", rank)
		}
		seen[rank] = true
	}
	return nil
}
