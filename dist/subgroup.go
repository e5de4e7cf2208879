package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
)

// NewGroup makes a group of the given ranks of g, in that order: with [3, 1], rank
// 3 of g is rank 0 of the new group. All members of g call it with the same ranks,
// also those that are left out.
func (g *Group) NewGroup(ctx context.Context, ranks []int, opts ...Option) (*Group, error) {
	s, invalid := g.childSettings(opts)
	h := control.Header{Call: control.NewGroup, Digest: control.Digest(ranks)}
	return g.makeGroup(ctx, h, firstError(invalid, g.checkRankList(ranks)), func() (*Group, error) {
		return g.spawn(ranks, s, "")
	})
}

// Split makes a group for each color among the members of g, and returns this
// rank's. Its members are ordered by key, and then by their rank in g. A rank with
// a negative color joins none, and gets an empty group.
func (g *Group) Split(ctx context.Context, color, key int, opts ...Option) (*Group, error) {
	type choice struct{ color, key int }
	s, invalid := g.childSettings(opts)
	return g.makeGroup(ctx, control.Header{Call: control.Split}, invalid, func() (*Group, error) {
		choices, err := allGatherRecords(g, choice{color, key})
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
		return g.spawn(members, s, "")
	})
}

func (g *Group) makeGroup(ctx context.Context, h control.Header, invalid error, build func() (*Group, error)) (*Group, error) {
	var child *Group
	err := g.call(ctx, &h, firstError(invalid, g.checkRoomForGroup()), func() (err error) {
		child, err = build()
		return err
	})
	if err == nil && child == nil { // outside g, and so outside its subgroups
		child = &Group{job: g.job, rank: -1, label: "[]"}
	}
	return child, err
}

func (g *Group) childSettings(opts []Option) (settings, error) {
	if g == nil {
		return settings{}, nil
	}
	return g.settings.forGroup(opts)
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
