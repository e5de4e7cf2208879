package dist_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// These rows leave the world usable. Each runs on four ranks, in every setting.

func floats(n int) dist.Buffer { return dist.Slice(make([]float32, n)) }

// as requires that err is an E, and returns it.
func as[E error](t *testing.T, err error) E {
	t.Helper()
	e, ok := errors.AsType[E](err)
	require.True(t, ok, "%v is no %T", err, e)
	return e
}

func groupOf(t *testing.T, world *dist.Group, ranks []int, opts ...dist.Option) *dist.Group {
	t.Helper()
	g, err := world.NewGroup(ctx, ranks, opts...)
	require.NoError(t, err)
	return g
}

func mismatchRow(t *testing.T, world *dist.Group) {
	usual := func(g *dist.Group) error { return g.Reduce(ctx, floats(1024), dist.Sum, 0) }
	oddCalls := map[string]func(g *dist.Group) error{
		"Broadcast(float32×1024, root 0)":      func(g *dist.Group) error { return g.Broadcast(ctx, floats(1024), 0) },
		"AllReduce(float32×1000000, Sum)":      func(g *dist.Group) error { return g.AllReduce(ctx, floats(1e6), dist.Sum) },
		"Reduce(float32×1, Sum, root 0)":       func(g *dist.Group) error { return g.Reduce(ctx, floats(1), dist.Sum, 0) },
		"Reduce(float32×1000000, Sum, root 0)": func(g *dist.Group) error { return g.Reduce(ctx, floats(1e6), dist.Sum, 0) },
		"Reduce(float32×1024, Max, root 0)":    func(g *dist.Group) error { return g.Reduce(ctx, floats(1024), dist.Max, 0) },
		"Reduce(float32×1024, Sum, root 3)":    func(g *dist.Group) error { return g.Reduce(ctx, floats(1024), dist.Sum, 3) },
		"Reduce(int32×1024, Sum, root 0)": func(g *dist.Group) error {
			return g.Reduce(ctx, dist.Slice(make([]int32, 1024)), dist.Sum, 0)
		},
	}
	for _, odd := range slices.Sorted(maps.Keys(oddCalls)) {
		g, call := copyOf(t, world), usual
		if g.Rank() == 3 {
			call = oddCalls[odd]
		}
		err := call(g)
		require.Equal(t, []int{3}, as[*dist.MismatchError](t, err).Ranks)
		require.ErrorContains(t, err, "dist: call #1 differs: ranks 0-2 called Reduce(float32×1024, Sum, root 0), rank 3 called "+odd)
		require.ErrorIs(t, g.Barrier(ctx), err, "later calls fail with the first cause")
	}

	_, err := copyOf(t, world).NewGroup(ctx, []int{world.Rank() / 2})
	require.ErrorAs(t, err, new(*dist.MismatchError))

	counts := [][]int{{1, 1, 2, 0}, {1, 1, 0, 2}}[world.Rank()/3]
	require.ErrorAs(t, copyOf(t, world).AllGatherV(ctx, floats(4), counts, floats(counts[world.Rank()])), new(*dist.MismatchError))

	ones, expected := []int{1, 1, 1, 1}, []int{1, 1, 1, 1}
	if world.Rank() == 2 {
		expected = []int{1, 0, 1, 2}
	}
	err = copyOf(t, world).AllToAllV(ctx, floats(4), expected, floats(4), ones)
	require.Equal(t, []int{1, 2}, as[*dist.MismatchError](t, err).Ranks)
	require.ErrorContains(t, err, "rank 1 sent float32×1, but rank 2 expects float32×0")

	buffer := floats
	if world.Rank() == 2 {
		buffer = func(n int) dist.Buffer { return dist.Slice(make([]int32, n)) }
	}
	err = copyOf(t, world).AllToAllV(ctx, buffer(4), ones, buffer(4), ones)
	require.ErrorContains(t, err, "ranks 0, 1, 3 called AllToAllV(float32), rank 2 called AllToAllV(int32)")
}

func messageMismatchRow(t *testing.T, world *dist.Group) {
	for _, sent := range []int{3, 1e6} {
		switch g := copyOf(t, world); g.Rank() {
		case 0:
			if err := g.Send(ctx, floats(sent), 1); sent > 3 {
				require.ErrorAs(t, err, new(*dist.MismatchError))
			}
		case 1:
			buf := []float32{0, 0, 7}
			err := g.Recv(ctx, dist.Slice(buf[:2]), 0)
			require.Equal(t, []int{0, 1}, as[*dist.MismatchError](t, err).Ranks)
			require.ErrorContains(t, err, "but rank 1 expects float32×2")
			require.EqualValues(t, 7, buf[2])
		}
	}
}

func badArgumentRow(t *testing.T, world *dist.Group) {
	for _, carriesOn := range []bool{false, true} {
		g := copyOf(t, world)
		if g.Rank() != 1 {
			err := g.Broadcast(ctx, floats(1), 0)
			require.Equal(t, []int{1}, as[*dist.MismatchError](t, err).Ranks)
			require.ErrorContains(t, err, "root 9 is out of range")
			continue
		}
		require.ErrorContains(t, g.Broadcast(ctx, floats(1), 9), "root 9 is out of range")
		if carriesOn { // and must not be paired with the call that it skipped
			require.ErrorAs(t, g.Broadcast(ctx, floats(1), 0), new(*dist.MismatchError))
		}
	}

	if g := copyOf(t, world); g.Rank() == 0 {
		require.ErrorContains(t, g.Send(ctx, floats(1), 9), "dest 9 is out of range")
	} else if g.Rank() == 1 {
		require.ErrorContains(t, as[*dist.MismatchError](t, g.Recv(ctx, floats(1), 0)), "dest 9 is out of range")
	}
}

func lateRow(t *testing.T, world *dist.Group) {
	const timeout = 200 * time.Millisecond
	host, err := os.Hostname()
	require.NoError(t, err)
	hosts, err := dist.AllGatherObjects(ctx, world, host)
	require.NoError(t, err)
	// The group's order differs from the world's, whose ranks the error names.
	g, data := groupOf(t, world, []int{1, 0, 3, 2}, dist.WithTimeout(timeout)), []int{1}
	require.NoError(t, world.Barrier(ctx))
	if start := time.Now(); world.Rank() == 2 {
		err := g.AllReduce(ctx, dist.Slice(data), dist.Sum)
		require.WithinRange(t, time.Now(), start.Add(timeout), start.Add(timeout+2*time.Second))
		require.Equal(t, []int{0, 1, 3}, as[*dist.TimeoutError](t, err).Missing)
		require.ErrorContains(t, err, fmt.Sprintf("AllReduce #1 on group [1, 0, 3, 2] timed out after 200ms: ranks 0, 1, 3 (%s) never arrived",
			strings.Join(slices.Compact(hosts[:2]), ", ")))
	}
	require.NoError(t, world.Barrier(ctx))
	require.ErrorAs(t, g.AllReduce(ctx, dist.Slice(data), dist.Sum), new(*dist.TimeoutError))

	g = copyOf(t, world)
	if g.Rank() == 0 {
		soon, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		err := g.Recv(soon, dist.Slice(data), 1)
		require.Equal(t, []int{1}, as[*dist.TimeoutError](t, err).Missing)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
	require.NoError(t, world.Barrier(ctx))
	if g.Rank() == 1 {
		_ = g.Send(ctx, dist.Slice([]int{9}), 0) // it may not have heard yet
	}
	require.NoError(t, world.Barrier(ctx))
	require.NoError(t, world.Barrier(ctx))
	require.Equal(t, []int{1}, data, "nothing writes to the buffer of a call that has failed")
}

func cancelRow(t *testing.T, world *dist.Group) {
	fastest := time.Hour // of three, since a busy machine can stop any process for longer
	for range 3 {
		g := copyOf(t, world)
		mine, cancel := context.WithCancel(ctx)
		canceled := make(chan time.Time, 1)
		if g.Rank() == 1 {
			time.AfterFunc(100*time.Millisecond, func() { canceled <- time.Now(); cancel() })
		}
		if g.Rank() < 3 {
			err := g.Barrier(mine)
			require.ErrorIs(t, err, context.Canceled)
			require.ErrorContains(t, err, "was given up by rank 1")
		}
		cancel()
		if g.Rank() == 1 {
			fastest = min(fastest, time.Since(<-canceled))
		}
	}
	require.True(t, world.Rank() != 1 || fastest < 100*time.Millisecond, fastest)
}

func closedRow(t *testing.T, world *dist.Group) {
	for _, collective := range []bool{false, true} {
		g, got := copyOf(t, world), []int{0}
		switch {
		case g.Rank() == 0:
			if !collective {
				require.NoError(t, g.Send(ctx, dist.Slice([]int{7}), 1))
			}
			require.NoError(t, g.Close())
		case collective:
			err := g.Barrier(ctx)
			require.Equal(t, 0, as[*dist.PeerLostError](t, err).Rank)
			require.ErrorContains(t, err, "has already closed the group or finalized")
		case g.Rank() == 1:
			require.NoError(t, g.Recv(ctx, dist.Slice(got), 0), "what was sent before still arrives")
			require.Equal(t, 7, got[0])
			require.Equal(t, 0, as[*dist.PeerLostError](t, g.Recv(ctx, dist.Slice(got), 0)).Rank)
		}
	}
}

func goroutinesRow(t *testing.T, world *dist.Group) {
	if g := copyOf(t, world); g.Rank() == 0 {
		// Rank 1 never sends, so whichever call is first stays in the group.
		results := make(chan error)
		for range 2 {
			go func() { results <- g.Recv(ctx, floats(1), 1) }()
		}
		require.ErrorContains(t, <-results, "while another goroutine is in a call on it")
		require.NoError(t, g.Close())
		require.ErrorContains(t, <-results, "was cut short")
	}

	var wg sync.WaitGroup
	totals, errs := make([]int, 3), make([]error, 3)
	for i, g := range []*dist.Group{copyOf(t, world), copyOf(t, world), copyOf(t, world)} {
		wg.Go(func() {
			for range 10 {
				total, err := dist.AllReduceScalar(ctx, g, i, dist.Sum)
				totals[i], errs[i] = totals[i]+total, errors.Join(errs[i], err)
			}
		})
	}
	wg.Wait()
	require.NoError(t, errors.Join(errs...))
	require.Equal(t, []int{0, 40, 80}, totals)
}

// A treacherous context runs a function whenever a call looks at it.
type treacherous struct {
	context.Context
	onErr func()
}

func (c treacherous) Err() error {
	c.onErr()
	return nil
}

func panicRow(t *testing.T, world *dist.Group) {
	g := copyOf(t, world)
	if g.Rank() == 0 {
		require.Panics(t, func() { _ = g.Barrier(treacherous{ctx, func() { panic("boom") }}) })
	}
	require.ErrorContains(t, g.Barrier(ctx), "it panicked")
	require.NoError(t, g.Close())
}

// quietRow has the three ways of waiting side by side: for an executor, to send and to receive.
func quietRow(t *testing.T, world *dist.Group) {
	pair := groupOf(t, world, []int{0, 1})
	c, err := coordinator.Get()
	require.NoError(t, err)
	large := floats(1 << 18)
	require.NoError(t, world.Barrier(ctx))
	least := make(chan float64)
	go func() { least <- leastLoad(4) }()
	switch world.Rank() {
	case 0:
		require.NoError(t, c.In(pair).PriorityExecution(ctx, 0, func() error { time.Sleep(time.Second); return nil }))
		require.NoError(t, world.Exchange(ctx, dist.From(3, floats(1<<18)), dist.To(2, large)))
	case 1:
		require.NoError(t, c.In(pair).PriorityExecution(ctx, 0, func() error { return nil }))
	case 2:
		require.NoError(t, world.Recv(ctx, large, 0))
	case 3:
		require.NoError(t, world.Send(ctx, large, 0))
	}
	require.Less(t, <-least, testjob.QuietLoad())
}

func TestCloseEndsALoopOfCallsThatNeverWait(t *testing.T) {
	world, err := dist.Init(ctx)
	require.NoError(t, err)
	g, closed := copyOf(t, world), make(chan error)
	// Close starts inside the first call, and is still asleep when the second begins.
	require.NoError(t, g.Barrier(treacherous{ctx, func() {
		go func() { closed <- g.Close() }()
		time.Sleep(200 * time.Millisecond)
	}}))
	require.Error(t, g.Barrier(ctx))
	require.NoError(t, <-closed)
	require.NoError(t, dist.Finalize())
}
