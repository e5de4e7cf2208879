package dist_test

import (
	"context"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// onEachTransport runs body on 4 ranks in each way that a short message can go unreceived, and
// check on the job's warnings. On Gloo a Send waits for its receiver.
func onEachTransport(t *testing.T, body func(t *testing.T, world *dist.Group), check func(t *testing.T, warnings []string)) {
	run := func(name string, start func(t *testing.T) (testjob.Launcher, testjob.Job)) {
		t.Run(name, func(t *testing.T) {
			onRank := joined(t, func(world *dist.Group) { body(t, world) })
			if testjob.IsRank() {
				testjob.Launcher{}.OnRanks(t, testjob.Job{}, onRank)
				return
			}
			l, job := start(t)
			check(t, regexp.MustCompile(`WARN dist: .*never.*`).FindAllString(l.OnRanks(t, job, onRank), -1))
		})
	}
	hosts := testjob.NewHosts(t, 2)
	run("shm", func(t *testing.T) (testjob.Launcher, testjob.Job) { return testjob.Direct, testjob.Self(t, 4) })
	for _, w := range []way{overOpenMPI, overMPICH, overTCP, overUCC} {
		run(w.name, func(t *testing.T) (testjob.Launcher, testjob.Job) {
			l, prepared := w.prepare(t, func(...string) string { return "" })
			return l, testjob.Self(t, 4, prepared.Env...).On(hosts, 0, 1, 0, 1)
		})
	}
}

// requireOne requires that exactly one of the warnings has all the parts.
func requireOne(t *testing.T, warnings []string, parts ...string) {
	t.Helper()
	matches := 0
	for _, warning := range warnings {
		hasAll := true
		for _, part := range parts {
			hasAll = hasAll && strings.Contains(warning, part)
		}
		if hasAll {
			matches++
		}
	}
	require.Equal(t, 1, matches, "%q in:\n%s", parts, strings.Join(warnings, "\n"))
}

func TestAMessageThatIsNeverReceivedGetsAWarning(t *testing.T) {
	onEachTransport(t, func(t *testing.T, world *dist.Group) {
		send := func(g *dist.Group, from, to, count int) {
			if world.Rank() == from {
				require.NoError(t, g.Send(ctx, floats(count), to))
			}
		}
		// All of these are received.
		require.NoError(t, world.Exchange(ctx, dist.To(world.Rank()^1, floats(9)), dist.From(world.Rank()^1, floats(9))))

		// These come before their receivers close the group, within a host and between two.
		early := groupOf(t, world, []int{0, 1, 2, 3})
		send(early, 0, 2, 3)
		send(early, 0, 1, 4)
		require.NoError(t, world.Barrier(ctx))
		require.NoError(t, early.Close())

		// These come afterwards.
		late := groupOf(t, world, []int{0, 1, 2, 3})
		require.NoError(t, late.AllToAll(ctx, floats(4<<14), floats(4<<14))) // so that all are connected
		if world.Rank() != 1 {
			require.NoError(t, late.Close())
		}
		require.NoError(t, world.Barrier(ctx))
		send(late, 1, 3, 5)
		send(late, 1, 2, 6)
		require.NoError(t, late.Close())

		send(world, 3, 0, 7)
	}, func(t *testing.T, warnings []string) {
		requireOne(t, warnings, "1 message was never received", "group [0-3]", "float32×3", "from rank 0 to rank 2")
		requireOne(t, warnings, "1 message was never received", "group [0-3]", "float32×4", "from rank 0 to rank 1")
		requireOne(t, warnings, "never received", "group [0-3]", "float32×5", "from rank 1 to rank 3")
		requireOne(t, warnings, "never received", "group [0-3]", "float32×6", "from rank 1 to rank 2")
		requireOne(t, warnings, "1 message was never received", `group "world"`, "float32×7", "from rank 3 to rank 0")
		require.LessOrEqual(t, len(warnings), 5, warnings)
	})
}

func TestAWorkThatIsNeverWaitedForGetsAWarning(t *testing.T) {
	out := testjob.Direct.OnRanks(t, testjob.Self(t, 3), joined(t, func(world *dist.Group) {
		started := func(w *dist.Work, err error) *dist.Work {
			require.NoError(t, err)
			return w
		}
		for i := range 3000 {
			w := started(world.StartAllReduce(ctx, floats(1+i), dist.Sum))
			if world.Rank() != 1 || i != 2000 {
				require.NoError(t, w.Wait(ctx))
				require.NoError(t, w.Wait(ctx))
			}
		}
		buckets, err := dist.NewBuckets(world, []dist.Buffer{floats(1), floats(2)}, dist.Sum, 4)
		require.NoError(t, err)
		require.NoError(t, buckets.Wait(ctx))

		many := copyOf(t, world)
		for range 1100 {
			w := started(many.StartAllGather(ctx, floats(3), floats(1)))
			if world.Rank() != 2 {
				require.NoError(t, w.Wait(ctx))
			}
		}
		require.NoError(t, many.Barrier(ctx))
		require.NoError(t, many.Close())

		// Nobody joins these. A Wait that gives up has told the program so.
		cutShort, givenUp := groupOf(t, world, []int{0, 1}), groupOf(t, world, []int{1, 0})
		if world.Rank() == 0 {
			started(cutShort.StartAllReduce(ctx, floats(5), dist.Max))
			require.NoError(t, cutShort.Close())
			ended, cancel := context.WithCancel(ctx)
			cancel()
			require.Error(t, started(givenUp.StartAllReduce(ctx, floats(6), dist.Max)).Wait(ended))
			require.NoError(t, givenUp.Close())
		}
		require.NoError(t, world.Barrier(ctx))
	}))
	if testjob.IsRank() {
		return
	}
	warnings := regexp.MustCompile(`WARN dist: .*never.*`).FindAllString(out, -1)
	requireOne(t, warnings, `group "world", rank 1 never waited for 1 started call: StartAllReduce(float32×2001, Sum);`)
	requireOne(t, warnings, "rank 2 never waited for 1100 started calls: StartAllGather(float32×1), ", ", ...;")
	requireOne(t, warnings, "rank 0 never waited for 1 started call: StartAllReduce", "which failed", "cut short")
	require.Len(t, warnings, 3)
}
