package sampler

import "fmt"

// A Sampler describes the batches of a data set. Its methods panic if Len or Batch is
// less than 1. They use no memory beyond their results, whatever Len is.
//
// The order depends only on Len, Seed and the epoch, and is the same in every release.
type Sampler struct {
	Len, Batch int // Batch counts over all ranks; an epoch's last batch may be shorter
	Seed       uint64
	Shuffle    bool // each epoch has an order of its own
}

// StepsPerEpoch returns the number of batches in an epoch.
func (s Sampler) StepsPerEpoch() int64 {
	if s.Len < 1 || s.Batch < 1 {
		panic(fmt.Sprintf("sampler: Len is %d and Batch is %d; both must be at least 1", s.Len, s.Batch))
	}
	return int64((s.Len-1)/s.Batch + 1)
}

// Indices returns a rank's part of a step's batch. Steps count from 0, through all epochs.
// The parts of ranks 0 to size-1, one after another, are the batch. They differ in length by
// at most 1, and may be empty. So sum over samples, and divide by the length of the batch.
func (s Sampler) Indices(step int64, rank, size int) []int {
	if step < 0 {
		panic(fmt.Sprintf("sampler: the step is %d; steps count from 0", step))
	}
	steps := s.StepsPerEpoch()
	epoch, first := step/steps, int(step%steps)*s.Batch
	lo, hi := Share(min(s.Batch, s.Len-first), rank, size)
	order := newPermutation(s.Len, s.Seed, epoch)
	indices := make([]int, hi-lo)
	for i := range indices {
		indices[i] = first + lo + i
		if s.Shuffle {
			indices[i] = order.at(indices[i])
		}
	}
	return indices
}

// Share returns the bounds of a rank's part of n items, as for an evaluation: from lo up to,
// and not including, hi. The first n%size ranks have one item more than the others.
func Share(n, rank, size int) (lo, hi int) {
	if n < 0 || rank < 0 || rank >= size {
		panic(fmt.Sprintf("sampler: there is no share of %d items for rank %d of %d; ranks run from 0 to one less than the size", n, rank, size))
	}
	start := func(rank int) int { return rank*(n/size) + min(rank, n%size) }
	return start(rank), start(rank + 1)
}
