package disttest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
)

// A verdict says how the body ended on one rank.
type verdict struct {
	Failed, Skipped bool
	Order           int64 // among the verdicts; a rank that fails because of another comes later
	Host            string
}

// byOrder returns the ranks whose verdicts match, the earliest first.
func byOrder(verdicts []*verdict, match func(*verdict) bool) (ranks []int) {
	for rank, v := range verdicts {
		if v != nil && match(v) {
			ranks = append(ranks, rank)
		}
	}
	slices.SortFunc(ranks, func(a, b int) int { return cmp.Compare(verdicts[a].Order, verdicts[b].Order) })
	return ranks
}

func failed(v *verdict) bool  { return v.Failed }
func skipped(v *verdict) bool { return v.Skipped && !v.Failed }

// summarize says which rank failed or skipped first, if any did, as told to rank me.
func summarize(verdicts []*verdict, me int) (failure, skip string) {
	failures, skips := byOrder(verdicts, failed), byOrder(verdicts, skipped)
	if skips != nil {
		skip = fmt.Sprintf("rank %d skipped the test", skips[0])
	}
	if failures == nil {
		return "", skip
	}
	first := failures[0]
	failure = fmt.Sprintf("rank %d (%s) failed", first, verdicts[first].Host)
	if len(failures) > 1 {
		failure += " first, and then " + control.NameRanks(slices.Sorted(slices.Values(failures[1:])))
	}
	if skips != nil && verdicts[skips[0]].Order < verdicts[first].Order {
		return failure + "; before that " + skip + ", which all ranks must do if they need each other", skip
	}
	if me >= 0 && me != first {
		failure += fmt.Sprintf("; see the output of rank %d", first)
	}
	return failure, skip
}
