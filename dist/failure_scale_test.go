package dist_test

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

type footprint struct{ heap, descriptors, mappings, goroutines int }

func measureFootprint(t require.TestingT) footprint {
	runtime.GC()
	runtime.GC() // for pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	files, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return footprint{int(stats.HeapAlloc), len(files), strings.Count(string(maps), "\n"), runtime.NumGoroutine()}
}

// staysFlat runs step n times after a warm-up. The allowances are for what does not grow
// with n, such as new threads and a connection to each peer.
func staysFlat(t *testing.T, warmUp, n int, step func()) {
	t.Helper()
	for range warmUp {
		step()
	}
	before := measureFootprint(t)
	for range n {
		step()
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		after := measureFootprint(t)
		require.Less(t, after.heap-before.heap, 128<<10)
		require.Less(t, after.descriptors-before.descriptors, 8)
		require.Less(t, after.mappings-before.mappings, 64)
		require.Less(t, after.goroutines-before.goroutines, 12)
	}, 2*time.Second, 50*time.Millisecond)
}

func countRanks(t *testing.T, g *dist.Group) {
	n, err := dist.AllReduceScalar(ctx, g, 1, dist.Sum)
	require.NoError(t, err)
	require.Equal(t, g.Size(), n)
}

func TestGroupsAndJobsLeaveNothing(t *testing.T) {
	for name, c := range map[string]struct {
		groups, live, jobs int
		apart              bool
	}{"shared memory": {5000, 500, 200, false}, "sockets": {1000, 100, 30, true}} {
		t.Run(name, func(t *testing.T) {
			job := testjob.Self(t, 2)
			job.Timeout = 10 * time.Minute
			testjob.Direct.OnRanks(t, job, func() {
				if c.apart {
					refuseSegments(t)
				}
				var world *dist.Group
				join := func() {
					var err error
					world, err = dist.Init(ctx)
					require.NoError(t, err)
					countRanks(t, world)
				}
				join()
				staysFlat(t, 300, c.groups, func() {
					g := copyOf(t, world)
					countRanks(t, g)
					require.NoError(t, g.Close())
				})
				live := make([]*dist.Group, c.live)
				for i := range live {
					live[i] = copyOf(t, world)
				}
				for _, g := range live {
					countRanks(t, g)
				}
				require.NoError(t, dist.Finalize())
				staysFlat(t, 5, c.jobs, func() {
					join()
					require.NoError(t, dist.Finalize())
				})
			})
		})
	}
}

func TestSixtyFourRanks(t *testing.T) {
	testjob.Direct.OnRanks(t, testjob.Self(t, 64), func() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		row, err := world.Split(ctx, world.Rank()/8, 0)
		require.NoError(t, err)
		for _, g := range []*dist.Group{world, row} {
			data := make([]int32, 20_000)
			want := make([]int32, len(data))
			operand := func(rank, i int) int32 { return int32((rank + 1) * (i + rank*rank)) }
			for i := range data {
				data[i] = operand(g.Rank(), i)
				for rank := range g.Size() {
					want[i] += operand(rank, i)
				}
			}
			require.NoError(t, g.AllReduce(ctx, dist.Slice(data), dist.Sum))
			require.Equal(t, want, data)
			countRanks(t, g)
		}
		if g := copyOf(t, world, dist.WithTimeout(2*time.Second)); g.Rank()%20 != 0 {
			require.Equal(t, []int{0, 20, 40, 60}, as[*dist.TimeoutError](t, g.Barrier(ctx)).Missing)
		}
		require.NoError(t, world.Barrier(ctx))
		require.NoError(t, dist.Finalize())
	})
}

func TestATinyDevShmIsNoObstacle(t *testing.T) {
	job := testjob.Self(t, 2)
	if !testjob.IsRank() {
		job = job.On(testjob.NewHosts(t, 1))
		words := job.Hosts.Command(0, "mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", "/dev/shm")
		require.NoError(t, exec.CommandContext(t.Context(), words[0], words[1:]...).Run())
	}
	out := testjob.Direct.OnRanks(t, job, func() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		require.Equal(t, "shm", world.Backend())
		data := make([]int64, 2<<20)
		data[len(data)-1] = 3
		require.NoError(t, world.AllReduce(ctx, dist.Slice(data), dist.Sum))
		require.EqualValues(t, 6, data[len(data)-1])
		require.NoError(t, dist.Finalize())
	})
	require.NotContains(t, out, "WARN")
}

func TestWithoutControlDeadlinesServe(t *testing.T) {
	var l testjob.Launcher
	if !testjob.IsRank() {
		l = testjob.Launchers(t)[0]
	}
	out := l.OnRanks(t, testjob.Self(t, 2, "LOCKSTEP_SOCKET_IFNAME=none0").On(testjob.NewHosts(t, 2)), func() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		if g := copyOf(t, world, dist.WithTimeout(200*time.Millisecond)); g.Rank() == 0 {
			require.ErrorContains(t, as[*dist.TimeoutError](t, g.Barrier(ctx)), "so look among rank 1 (node2)")
		} else {
			time.Sleep(time.Second)
			_ = g.Barrier(ctx) // MPI cannot end before this has been matched
		}
		countRanks(t, world)
		require.NoError(t, dist.Finalize())
	})
	if !testjob.IsRank() {
		require.Contains(t, out, "a range that you name in LOCKSTEP_PORTS")
		require.Equal(t, 1, strings.Count(out, "will show only as a timeout"), out)
	}
}
