package control

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A pollingGroup simulates ranks that make small calls of log n steps. In each step a rank
// sends to one peer, and waits for another's message as Await does with a Poll.
type pollingGroup struct {
	clocks     []time.Duration // by rank
	sleepAfter func(waited time.Duration) time.Duration
	random     *rand.Rand
}

const (
	simulatedPoll    = 4 * time.Millisecond // that of a rank between nodes
	simulatedLatency = 50 * time.Microsecond
)

// call makes one call on all ranks, and returns how often they slept.
func (g *pollingGroup) call() (sleeps int) {
	ranks := len(g.clocks)
	for distance := 1; distance < ranks; distance *= 2 {
		sentAt := slices.Clone(g.clocks)
		for rank, start := range sentAt {
			sender := (rank + distance) % ranks
			needed := max(sentAt[sender]+simulatedLatency-start, 0)
			waited := min(needed, simulatedPoll)
			for waited < needed {
				overslept := time.Duration(g.random.Int64N(int64(200 * time.Microsecond)))
				waited += min(g.sleepAfter(waited), checkEvery) + overslept
				sleeps++
			}
			g.clocks[rank] = start + waited
		}
	}
	return sleeps
}

// lastCallWithSleep returns the number of the last of 100 calls in which any rank slept, if one
// rank is late for the first.
func lastCallWithSleep(ranks int, late time.Duration, sleepAfter func(time.Duration) time.Duration) (last int) {
	g := pollingGroup{make([]time.Duration, ranks), sleepAfter, rand.New(rand.NewPCG(1, 2))}
	g.clocks[0] = late
	for call := 1; call <= 100; call++ {
		if g.call() > 0 {
			last = call
		}
	}
	return last
}

func TestPollersRecoverFromALateRank(t *testing.T) {
	for _, ranks := range []int{2, 9, 16, 100, 1024} {
		for _, late := range []time.Duration{30 * time.Millisecond, time.Second, time.Minute} {
			last := lastCallWithSleep(ranks, late, sleepAfter)
			require.Positive(t, last, "a long wait sleeps")
			require.LessOrEqual(t, last, 10, "%d ranks, of which one was %v late", ranks, late)
		}
	}
}

// This shows that the simulation can tell. With sleeps of twice the time slept so far, each
// delay causes a longer one.
func TestLongSleepsFeedEachOther(t *testing.T) {
	doubling := func(waited time.Duration) time.Duration { return max(500*time.Microsecond, 2*(waited-simulatedPoll)) }
	require.Equal(t, 100, lastCallWithSleep(16, 30*time.Millisecond, doubling))
}
