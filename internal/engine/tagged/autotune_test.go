package tagged

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheQuickerWayTakesNearlyAllMessages(t *testing.T) {
	var c choice
	for _, costs := range [][2]float64{{1, 6}, {2, 1}, {1, 1.5}} { // as the cores move
		var taken [2]int
		for range 5000 {
			way := c.next()
			c.record(way, costs[way])
			taken[way]++
		}
		slower := byStreaming
		if costs[byReading] > costs[byStreaming] {
			slower = byReading
		}
		require.Positive(t, taken[slower], "it is still tried")
		require.Less(t, taken[slower], maxInterval+100)
	}
}
