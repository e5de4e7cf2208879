package mpi

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
)

// A Group is an ordered set of processes, from which to make a communicator. No
// call on a group involves another rank.
type Group struct {
	handle     handle
	rank, size int
	freed      atomic.Bool
}

var (
	mpiCommGroup           = declare("MPI_Comm_group")
	mpiGroupRank           = declare("MPI_Group_rank")
	mpiGroupSize           = declare("MPI_Group_size")
	mpiGroupIncl           = declare("MPI_Group_incl")
	mpiGroupExcl           = declare("MPI_Group_excl")
	mpiGroupUnion          = declare("MPI_Group_union")
	mpiGroupIntersection   = declare("MPI_Group_intersection")
	mpiGroupDifference     = declare("MPI_Group_difference")
	mpiGroupTranslateRanks = declare("MPI_Group_translate_ranks")
	mpiGroupCompare        = declare("MPI_Group_compare")
	mpiGroupFree           = declare("MPI_Group_free")
)

// Group returns the processes of c.
//
// It is MPI_Comm_group.
func (c *Comm) Group() (*Group, error) {
	k := begin[byte](c, "Group")
	return k.endGroup(k.create(mpiCommGroup, k.on()))
}

// beginLocal starts a call that has no communicator.
func beginLocal[T any](name string) call { return begin[T](Self(), name) }

func (k *call) endGroup(h handle) (*Group, error) {
	var rank, size int32
	k.do(mpiGroupRank, word(h), ref(&rank))
	k.do(mpiGroupSize, word(h), ref(&size))
	if k.failed() {
		return nil, k.end()
	}
	return &Group{handle: h, rank: max(int(rank), Undefined), size: int(size)}, nil
}

var errFreedGroup = fmt.Errorf("the group was %w", ErrFreed)

func (k *call) group(g *Group) arg {
	switch {
	case g == nil || g.handle == 0:
		k.check(errors.New("the group is nil; get one from Comm.Group"))
	case g.freed.Load():
		k.check(errFreedGroup)
	default:
		return word(g.handle)
	}
	return arg{}
}

// subgroup checks that g is part of the communicator, which libraries do not.
func (k *call) subgroup(g *Group) arg {
	group := k.group(g)
	var all, h handle
	k.do(mpiCommGroup, k.on(), ref(&all))
	if k.failed() {
		return group
	}
	k.do(mpiGroupDifference, group, word(all), ref(&h))
	if outsiders, err := k.endGroup(h); err == nil {
		if outsiders.size > 0 {
			k.failf("%d of the group's members are not in the communicator", outsiders.size)
		}
		k.check(outsiders.Free())
	}
	k.check(mpiGroupFree.call(ref(&all)))
	return group
}

func (k *call) members(g *Group, ranks []int, distinct bool) []int32 {
	list, seen := make([]int32, len(ranks)), make([]bool, g.Size())
	for i, rank := range ranks {
		switch {
		case rank < 0 || rank >= g.Size():
			k.failf("%d is not a rank of the group, which has %d members", rank, g.Size())
		case distinct && seen[rank]:
			k.failf("rank %d is listed twice", rank)
		default:
			list[i], seen[rank] = int32(rank), true
		}
	}
	return list
}

// Rank returns this process's rank in g, or [Undefined].
func (g *Group) Rank() int {
	if g == nil {
		return Undefined
	}
	return g.rank
}

// Size returns the number of members.
func (g *Group) Size() int {
	if g == nil {
		return 0
	}
	return g.size
}

// Incl returns the group of the given ranks of g, in that order.
//
// It is MPI_Group_incl.
func (g *Group) Incl(ranks []int) (*Group, error) { return g.pick("Incl", mpiGroupIncl, ranks) }

// Excl returns g without the given ranks.
//
// It is MPI_Group_excl.
func (g *Group) Excl(ranks []int) (*Group, error) { return g.pick("Excl", mpiGroupExcl, ranks) }

func (g *Group) pick(name string, f *function, ranks []int) (*Group, error) {
	k := beginLocal[byte](name)
	return k.endGroup(k.create(f, k.group(g), word(len(ranks)), in(k.members(g, ranks, true))))
}

// Union returns the members of g, followed by the rest of other.
//
// It is MPI_Group_union.
func (g *Group) Union(other *Group) (*Group, error) { return g.combine("Union", mpiGroupUnion, other) }

// Intersection returns the members of g that are in other.
//
// It is MPI_Group_intersection.
func (g *Group) Intersection(other *Group) (*Group, error) {
	return g.combine("Intersection", mpiGroupIntersection, other)
}

// Difference returns the members of g that are not in other.
//
// It is MPI_Group_difference.
func (g *Group) Difference(other *Group) (*Group, error) {
	return g.combine("Difference", mpiGroupDifference, other)
}

func (g *Group) combine(name string, f *function, other *Group) (*Group, error) {
	k := beginLocal[byte](name)
	return k.endGroup(k.create(f, k.group(g), k.group(other)))
}

// TranslateRanks returns the rank in other of each of the given ranks of g, or
// [Undefined] where there is none. [ProcNull] stays as it is.
//
// It is MPI_Group_translate_ranks.
func (g *Group) TranslateRanks(ranks []int, other *Group) ([]int, error) {
	k := beginLocal[byte]("TranslateRanks")
	members := slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return rank == ProcNull })
	raw := make([]int32, len(members))
	k.do(mpiGroupTranslateRanks, k.group(g), word(len(members)), in(k.members(g, members, false)), k.group(other), out(raw))
	if k.failed() {
		return nil, k.end()
	}
	translated := make([]int, len(ranks))
	for i, rank := range ranks {
		translated[i] = ProcNull
		if rank != ProcNull {
			translated[i], raw = max(int(raw[0]), Undefined), raw[1:]
		}
	}
	return translated, nil
}

// Compare tells how alike g and other are.
//
// It is MPI_Group_compare.
func (g *Group) Compare(other *Group) (Likeness, error) {
	k := beginLocal[byte]("Compare")
	var result int32
	k.do(mpiGroupCompare, k.group(g), k.group(other), ref(&result))
	if k.failed() {
		return Unequal, k.end()
	}
	return likeness(result), nil
}

// Free releases g. Communicators made from it are not affected.
//
// It is MPI_Group_free.
func (g *Group) Free() error {
	k := beginLocal[byte]("Free")
	h := handle(k.group(g).word)
	if !k.failed() {
		k.retire(&g.freed, errFreedGroup, func() {
			if h != groupEmpty.handle() {
				k.do(mpiGroupFree, ref(&h))
			}
		})
	}
	return k.end()
}
