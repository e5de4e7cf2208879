package disttest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
)

// An outcome says how the body ended on one rank.
type outcome struct {
	Failed, Skipped bool
	Order           int64 // among the outcomes; a rank that fails because of another comes later
	Host            string
}

// byOrder returns the ranks whose outcomes match, the earliest first.
func byOrder(outcomes []*outcome, match func(*outcome) bool) (ranks []int) {
	for rank, v := range outcomes {
		if v != nil && match(v) {
			ranks = append(ranks, rank)
		}
	}
	slices.SortFunc(ranks, func(a, b int) int { return cmp.Compare(outcomes[a].Order, outcomes[b].Order) })
	return ranks
}

func failed(v *outcome) bool  { return v.Failed }
func skipped(v *outcome) bool { return v.Skipped && !v.Failed }

// summarize says which rank failed or skipped first, if any did, as told to rank me.
func summarize(outcomes []*outcome, me int) (failure, skip string) {
	failures, skips := byOrder(outcomes, failed), byOrder(outcomes, skipped)
	if skips != nil {
		skip = fmt.Sprintf("rank %d skipped the test", skips[0])
	}
	if failures == nil {
		return "", skip
	}
	first := failures[0]
	failure = fmt.Sprintf("rank %d (%s) failed", first, outcomes[first].Host)
	if len(failures) > 1 {
		failure += " first, and then " + control.NameRanks(slices.Sorted(slices.Values(failures[1:])))
	}
	if skips != nil && outcomes[skips[0]].Order < outcomes[first].Order {
		return failure + "; before that " + skip + ", which all ranks must do if they need each other", skip
	}
	if me >= 0 && me != first {
		failure += fmt.Sprintf("; see the output of rank %d", first)
	}
	return failure, skip
}
