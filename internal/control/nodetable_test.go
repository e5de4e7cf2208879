package control

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A timerSleeper sleeps in simulated time.
type timerSleeper struct{}

func (timerSleeper) PollFor() time.Duration { return 0 }
func (timerSleeper) Sleep(d time.Duration)  { time.Sleep(d) }

func TestWaitersShareTheirProbes(t *testing.T) {
	const size, late, lateFor = 192, 77, 2 * time.Second
	// Mapped, as in a job: a member stores its position without a barrier, which the race detector would report.
	mem, err := unix.Mmap(-1, 0, NodeTableSize(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANON)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(mem)) }()
	synctest.Test(t, func(t *testing.T) {
		members := make([]int, size)
		for i := range members {
			members[i] = i
		}
		start := time.Now()
		var probes atomic.Int64
		alive := func(entry int) bool {
			probes.Add(1)
			return entry != late || time.Since(start) < lateFor
		}
		errs := make([]error, size)
		var waiters sync.WaitGroup
		for member := range size {
			if member == late {
				continue
			}
			waiters.Go(func() {
				time.Sleep(time.Duration(member) * time.Millisecond) // so that their scans do not coincide
				m := NewMonitor(Config{Member: member, Ranks: members, Timeout: time.Hour}, NewNodeTable(mem, member, size, members, alive))
				begun := m.Begin(context.Background(), &Header{Call: Barrier}, nil)
				errs[member] = errors.Join(begun, m.Await(func() bool { return false }, timerSleeper{}, nil))
			})
		}
		waiters.Wait()
		took := time.Since(start)
		for member, err := range errs {
			if member != late {
				var lost *PeerLostError
				require.ErrorAs(t, err, &lost)
				require.Equal(t, late, lost.Rank)
			}
		}
		require.Greater(t, took, lateFor)
		require.Less(t, took, lateFor+time.Second)
		perSecond := float64(probes.Load()) / size / took.Seconds()
		t.Logf("each member was probed %.0f times a second", perSecond)
		require.LessOrEqual(t, perSecond, 51.0, "whatever the number of waiters")
	})
}
