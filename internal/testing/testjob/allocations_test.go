package testjob

import (
	"testing"

	"github.com/stretchr/testify/require"
)

var kept *[64]byte

func TestAllocationsCountsOnlyWhatRecurs(t *testing.T) {
	const runs = 10
	for _, c := range []struct {
		name   string
		inCall func(call int) int
		want   int
	}{
		{"one in every call", func(int) int { return 1 }, 1},
		{"two in every other call", func(call int) int { return call % 2 * 2 }, 1},
		{"a burst in the first count", func(call int) int { return map[int]int{5: 100}[call] }, 0},
		{"bursts in the later counts", func(call int) int { return map[int]int{15: 100, 25: 100}[call] }, 0},
	} {
		call := 0
		require.Equal(t, c.want, Allocations(runs, func() {
			for range c.inCall(call) {
				kept = new([64]byte)
			}
			call++
		}), c.name)
		require.Equal(t, 3*(runs+1), call, c.name)
	}
}
