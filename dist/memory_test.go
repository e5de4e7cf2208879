package dist_test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// sharedMemory returns the number of segments that this process has open, and the
// bytes that they take on the whole node.
func sharedMemory(t *testing.T) (segments, bytes int) {
	t.Helper()
	files, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	for _, f := range files {
		path := "/proc/self/fd/" + f.Name()
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "/memfd:lockstep-") {
			var stat unix.Stat_t
			require.NoError(t, unix.Stat(path, &stat))
			segments, bytes = segments+1, bytes+int(stat.Blocks)*512
		}
	}
	return segments, bytes
}

func TestSharedMemoryIsBounded(t *testing.T) {
	const ranks, mib = 4, 1 << 20
	inJob(t, ranks, nil, func(world *dist.Group) {
		usedAfter := func(g *dist.Group, size int) int {
			a, b := floats(size/4), floats(size/4)
			require.NoError(t, g.AllReduce(ctx, a, dist.Sum))
			require.NoError(t, g.AllToAll(ctx, a, b))
			require.NoError(t, g.Exchange(ctx, dist.To(g.Rank()^1, a), dist.From(g.Rank()^1, b)))
			require.NoError(t, world.Barrier(ctx))
			_, bytes := sharedMemory(t)
			require.NoError(t, world.Barrier(ctx))
			return bytes
		}
		require.Less(t, usedAfter(world, 16), ranks*16<<10, "an idle group holds a few pages a rank")
		used := usedAfter(world, 8*mib)
		require.LessOrEqual(t, used, ranks*2*mib)
		require.Equal(t, used, usedAfter(world, 32*mib), "it does not grow with the message")

		var groups []*dist.Group
		for range 20 {
			groups = append(groups, copyOf(t, world))
			require.Less(t, usedAfter(groups[len(groups)-1], 4*mib), 10*used, "idle groups give their pages back")
		}
		for _, g := range groups {
			require.NoError(t, g.Close())
		}
		segments, _ := sharedMemory(t)
		require.Equal(t, 2, segments, "those of the world and the node group")
	})
}

func TestWithoutSharedMemoryTheBackendServes(t *testing.T) {
	var l testjob.Launcher
	if !testjob.IsRank() {
		l = testjob.Launchers(t)[0]
	}
	out := l.OnRanks(t, testjob.Self(t, 3), func() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		// The kernel now refuses to size a segment.
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 4096, Max: unix.RLIM_INFINITY}))
		for range 2 {
			g := copyOf(t, world)
			require.Equal(t, "mpi", g.Backend())
			ranks, err := dist.AllGatherObjects(ctx, g, strconv.Itoa(g.Rank()))
			require.NoError(t, err)
			require.Equal(t, []string{"0", "1", "2"}, ranks)
		}
		require.NoError(t, dist.Finalize())
	})
	if !testjob.IsRank() {
		require.Len(t, regexp.MustCompile("WARN.*rank 0 cannot share memory: ftruncate").FindAllString(out, -1), 1, out)
	}
}
