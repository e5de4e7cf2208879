package main

import (
	"cmp"
	"math"
	"slices"
)

// A pair has two times of one round, in µs.
type pair struct{ ours, baseline float64 }

func (p pair) ratio() float64 { return p.baseline / p.ours }

// An outcome is what a row measured against one baseline.
type outcome struct {
	ours, baseline entry
	pairs          []pair // at least one, sorted by ratio
}

func (o outcome) ratio() float64 { return middle(o.pairs).ratio() }

func byRatio[T interface{ ratio() float64 }](a, b T) int { return cmp.Compare(a.ratio(), b.ratio()) }

// middle returns the median. Of two it takes the lower, so that it is one that was measured.
func middle[T any](sorted []T) T { return sorted[(len(sorted)-1)/2] }

// outcomes returns, for each row that was measured, the outcome with the lowest median
// ratio. To choose the baseline in each round instead would pick the peers' luck.
func (l *layout) outcomes(s series) (all []outcome) {
	for _, r := range s.rows {
		var candidates []outcome
		for _, baseline := range r.baselines {
			if pairs := l.pairs(r.ours, baseline); pairs != nil {
				candidates = append(candidates, outcome{r.ours, baseline, pairs})
			}
		}
		if candidates != nil {
			all = append(all, slices.MinFunc(candidates, byRatio))
		}
	}
	return all
}

// pairs returns those of the rounds that timed both entries.
func (l *layout) pairs(ours, baseline entry) (all []pair) {
	for round, micros := range l.times[ours] {
		if other, ok := l.times[baseline][round]; ok {
			all = append(all, pair{micros, other})
		}
	}
	slices.SortFunc(all, byRatio)
	return all
}

func geometricMean(outcomes []outcome) float64 {
	var logs float64
	for _, o := range outcomes {
		logs += math.Log(o.ratio())
	}
	return math.Exp(logs / float64(len(outcomes)))
}
