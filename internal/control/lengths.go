package control

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/lockstep/lockstep/internal/elem"
)

// The header of an AllReduceMany has only a digest of the buffers' lengths. When digests
// differ, the members search for the first buffer that does, by bisection. Their different
// calls may have left a transport's buffers out of step, so they take only barriers, and
// tell each other numbers in the Count of the headers that every barrier compares.

// A listsError holds the headers of members that all called AllReduceMany, with different
// lists. The group has not failed yet.
type listsError struct{ headers []Header }

func (*listsError) Error() string { return "dist: the lists of AllReduceMany differ" }

// onlyListsDiffer reports whether headers are of one AllReduceMany, apart from its buffers'
// lengths and memory.
func onlyListsDiffer(headers []Header) bool {
	first, typ := headers[0], elem.None
	for _, h := range headers {
		if typ == elem.None {
			typ = h.Type
		}
		if h.Call != AllReduceMany || h.Seq != first.Seq || h.Op != first.Op || h.Type != typ && h.Type != elem.None {
			return false
		}
	}
	return true
}

// ExplainLists must be given every error of an AllReduceMany. If the members' lists differ,
// it ends the call with the first buffer that does. barrier is the engine's.
func (m *Monitor) ExplainLists(cause error, barrier func() error, bufs []elem.Buffer) error {
	if _, differ := errors.AsType[*listsError](cause); !differ {
		return cause
	}
	s := listSearch{monitor: m, barrier: barrier}
	const missing = -1
	lengths := make([]int64, slices.Max(s.allGather(int64(len(bufs)))))
	digests := make([]int64, len(lengths)) // each of the lengths up to there
	var digest uint64
	for i := range lengths {
		lengths[i] = missing
		if i < len(bufs) {
			lengths[i] = int64(bufs[i].Len())
		}
		digest = Mix(digest + uint64(lengths[i]) + 2)
		digests[i] = int64(digest)
	}
	index := sort.Search(len(digests), func(i int) bool { return len(slices.Compact(s.allGather(digests[i]))) > 1 })
	if index == len(lengths) {
		return s.explainMemory(bufs)
	}
	return s.fail(s.allGather(lengths[index]), fmt.Sprint("buffer ", index), "all members must pass the same lengths in the same order",
		func(length int64) string {
			if length == missing {
				return "is missing"
			}
			return fmt.Sprint("has length ", length)
		})
}

// A listSearch keeps the first error of its barriers, and takes none after that.
type listSearch struct {
	monitor *Monitor
	barrier func() error
	err     error
}

// allGather returns every member's number, or only this one's if all are equal.
func (s *listSearch) allGather(mine int64) []int64 {
	if s.err != nil {
		return []int64{mine}
	}
	h := &s.monitor.Header
	*h = Header{Call: AllReduceMany, Seq: h.Seq, Count: mine}
	err := s.barrier()
	lists, differ := errors.AsType[*listsError](err)
	if !differ {
		s.err = err
		return []int64{mine}
	}
	all := make([]int64, len(lists.headers))
	for member, h := range lists.headers {
		all[member] = h.Count
	}
	return all
}

// explainMemory ends a call whose lengths are all equal.
func (s *listSearch) explainMemory(bufs []elem.Buffer) error {
	onDevice := int64(0)
	if slices.ContainsFunc(bufs, elem.NeedsCUDA) {
		onDevice = 1
	}
	return s.fail(s.allGather(onDevice), "the list", "if one member's list has device memory, every member's must",
		func(onDevice int64) string { return []string{"has only host memory", "has device memory"}[onDevice] })
}

// fail ends the call with what the subject is like on each member.
func (s *listSearch) fail(values []int64, subject, rule string, describe func(int64) string) error {
	if s.err != nil {
		return s.err
	}
	m := s.monitor
	distinct, holders, odd := partition(values)
	var parts []string
	for _, value := range distinct {
		parts = append(parts, describe(value)+" on "+NameRanks(m.cfg.world(holders[value]...)))
	}
	return m.fail(&Failure{
		Kind: Mismatched, Ranks: m.cfg.world(odd...),
		Text: fmt.Sprintf("dist: call #%d differs: in AllReduceMany, %s %s; on group %s, %s", m.seq, subject, List(parts), m.cfg.Label, rule),
	})
}
