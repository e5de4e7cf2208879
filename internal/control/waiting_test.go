package control

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAnotherGoroutineSeesAWait(t *testing.T) {
	m := NewMonitor(Config{Ranks: []int{4, 7, 9}, Timeout: time.Minute}, NewPrivateTable(0, 3))
	for call, peers := range map[Call][]int{Barrier: nil, Recv: {9}} {
		var seen Wait
		looking := Go(func() error {
			for waits := false; !waits; time.Sleep(time.Millisecond) {
				seen, waits = m.Waiting()
			}
			return nil
		})
		require.NoError(t, m.Begin(t.Context(), &Header{Call: call}, nil))
		require.NoError(t, m.Await(looking.Done, Poll(0), []int{2}))
		m.End()

		require.Equal(t, call, seen.Header.Call)
		require.Equal(t, m.Entered(), seen.Seq)
		require.ElementsMatch(t, peers, seen.Peers)
		require.GreaterOrEqual(t, seen.Waited, checkEvery)
		require.Contains(t, seen.Site, "waiting_test.go:")
		_, waits := m.Waiting()
		require.False(t, waits)
	}
}
