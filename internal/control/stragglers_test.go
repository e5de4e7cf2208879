package control

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAQueryEndsOnlyOnSteadyEvidence(t *testing.T) {
	// end returns the look at which a query is over, and who is stuck then.
	end := func(stuckAt func(look int) []int) (int, []int) {
		for q := (query{began: time.Now(), looks: 1}); ; q.looks++ {
			if q.over(q.began.Add(time.Duration(q.looks)*checkEvery), stuckAt(q.looks)) {
				return q.looks, q.stuck
			}
		}
	}
	const window = int(queryWindow/checkEvery) + 1
	look, stuck := end(func(int) []int { return []int{3} })
	require.Equal(t, window, look, "a frozen member costs no more time")
	require.Equal(t, []int{3}, stuck)

	_, stuck = end(func(look int) []int {
		if look == window { // the machine has stalled
			return []int{1, 2, 3}
		}
		return []int{3}
	})
	require.Equal(t, []int{3}, stuck)

	look, _ = end(func(look int) []int { return []int{look} })
	require.LessOrEqual(t, look, 3*window)
}

func TestAFailureThatIsBeingWrittenIsAwaited(t *testing.T) {
	table := NewPrivateTable(0, 1)
	table.head.state.Store(claimed)
	time.AfterFunc(50*time.Millisecond, func() { table.head.state.Store(posted) })
	require.NotNil(t, table.Failure())

	abandoned := NewPrivateTable(0, 1)
	abandoned.head.state.Store(claimed)
	require.Nil(t, abandoned.Failure())
}
