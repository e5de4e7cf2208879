package conformance

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
)

func waitAll(t *testing.T, works ...*dist.Work) {
	t.Helper()
	for _, w := range works {
		require.NoError(t, w.Wait(ctx))
	}
}

func neighbours(g *dist.Group) (left, right int) {
	return (g.Rank() + g.Size() - 1) % g.Size(), (g.Rank() + 1) % g.Size()
}

func requireReceived(t *testing.T, w *dist.Work, source, n int) {
	t.Helper()
	gotSource, gotN := w.Received()
	require.Equal(t, [2]int{source, n}, [2]int{gotSource, gotN})
}

// The sizes are those at which a message changes its ways: in a slot, eager on a node, a packet
// between nodes, one read of a peer's memory.
func TestReceiveSendWait(t *testing.T) {
	g := fresh(t)
	left, right := neighbours(g)
	for i, n := range around([]int{88, 4 << 10, 16 << 10, 60<<10 - 32, 2 << 20}) {
		spare := i % 3
		dst, check := guarded(t, n+spare)
		require.NoError(t, on(t, g).with(func(b []dist.Buffer) error {
			recv := must(g.StartRecv(ctx, b[0], left, i))
			waitAll(t, must(g.StartSend(ctx, b[1], right, i)), recv)
			requireReceived(t, recv, left, n)
			return nil
		}, dist.Slice(dst), dist.Slice(words(g.Rank(), i, n))))
		same(t, append(words(left, i, n), slices.Repeat([]uint32{guard}, spare)...), dst, "StartRecv")
		check()
	}
}

// On a node these are enough for the receiver to try both of its ways.
func TestManyLongMessagesOfOneSize(t *testing.T) {
	g := fresh(t)
	left, right := neighbours(g)
	dst := make([]uint32, 20_000)
	for i := range 12 {
		recv := must(g.StartRecv(ctx, dist.Slice(dst), left, 0))
		waitAll(t, must(g.StartSend(ctx, dist.Slice(words(g.Rank(), i, len(dst))), right, 0)), recv)
		same(t, words(left, i, len(dst)), dst, "StartRecv")
	}
}

func TestAWorkKeepsItsResultWhileLaterMessagesRun(t *testing.T) {
	g := fresh(t)
	left, right := neighbours(g)
	var receives []*dist.Work
	var otherWaiters sync.WaitGroup
	defer otherWaiters.Wait()
	for n := range 20 {
		latest := must(g.StartRecv(ctx, dist.Slice(make([]uint32, 20)), left, 0))
		receives = append(receives, latest)
		otherWaiters.Go(func() { assert.NoError(t, latest.Wait(ctx)) })
		// The send comes before any check, so that a failure leaves no waiter without its message.
		require.NoError(t, must(g.StartSend(ctx, dist.Slice(words(g.Rank(), 0, n)), right, 0)).WaitOnStream(ctx, 0))
		for earlier, w := range receives[:n] {
			require.NoError(t, w.Wait(ctx))
			requireReceived(t, w, left, earlier)
		}
		require.NoError(t, latest.WaitOnStream(ctx, 0))
		requireReceived(t, latest, left, n)
	}
}

// The messages are several times what a receiver keeps, so the later ones stay with their sender.
func TestTagsMatchInAnyOrderAndKeepTheirOwn(t *testing.T) {
	const tags, perTag = 150, 3
	g := fresh(t)
	left, right := neighbours(g)
	count := func(tag, k int) int { return []int{1000, 0, 5, 17_000}[(tag+k)%4] }
	var sends []*dist.Work
	for k := range perTag {
		for tag := range tags {
			sends = append(sends, must(g.StartSend(ctx, dist.Slice(words(g.Rank()*perTag+k, tag, count(tag, k))), right, tag)))
		}
	}
	dst := make([]uint32, 17_000)
	for tag := tags - 1; tag >= 0; tag-- {
		for k := range perTag {
			recv := must(g.StartRecv(ctx, dist.Slice(dst), left, tag))
			waitAll(t, recv)
			_, n := recv.Received()
			same(t, words(left*perTag+k, tag, count(tag, k)), dst[:n], "StartRecv")
		}
	}
	waitAll(t, sends...)
}

func TestAnySource(t *testing.T) {
	const rounds = 3
	g := fresh(t)
	count := func(rank, round int) int { return 1 + rank + 5000*round }
	var sends []*dist.Work
	for round := range rounds {
		sends = append(sends, must(g.StartSend(ctx, dist.Records(particles(g.Rank(), round, count(g.Rank(), round))), 0, 7)))
	}
	seen, dst := make([]int, g.Size()), make([]particle, count(g.Size(), rounds))
	for i := 0; g.Rank() == 0 && i < rounds*g.Size(); i++ {
		recv := must(g.StartRecv(ctx, dist.Records(dst), dist.AnySource, 7))
		waitAll(t, recv)
		source, n := recv.Received()
		sameParticles(t, particles(source, seen[source], count(source, seen[source])), dst[:n], "StartRecv")
		seen[source]++
	}
	waitAll(t, sends...)
	require.NoError(t, g.Barrier(ctx))
}

func TestTheOlderOfTwoReceivesMatches(t *testing.T) {
	g := fresh(t)
	left, right := neighbours(g)
	got := make([]int, 4)
	var works []*dist.Work
	for i, source := range []int{left, dist.AnySource, dist.AnySource, left} {
		works = append(works, must(g.StartRecv(ctx, dist.Slice(got[i:i+1]), source, 0)))
	}
	for i := range got {
		works = append(works, must(g.StartSend(ctx, dist.Slice([]int{i}), right, 0)))
	}
	waitAll(t, works...)
	require.Equal(t, []int{0, 1, 2, 3}, got)
	require.NoError(t, g.Barrier(ctx))
}

// Rank 0 is in other calls for as long as its long messages are under way.
func TestTaggedMessagesMoveOnTheirOwn(t *testing.T) {
	const n = 300_000
	g := fresh(t)
	left, right := neighbours(g)
	dst, plain := make([]uint32, n), []int{0}
	works := []*dist.Work{must(g.StartRecv(ctx, dist.Slice(dst), left, 0)), must(g.StartSend(ctx, dist.Slice(words(g.Rank(), 0, n)), right, 0))}
	if g.Rank() != 0 {
		waitAll(t, works...)
	}
	require.NoError(t, g.Exchange(ctx, dist.To(right, dist.Slice([]int{g.Rank()})), dist.From(left, dist.Slice(plain))))
	require.NoError(t, g.Barrier(ctx))
	waitAll(t, works...)
	same(t, words(left, 0, n), dst, "StartRecv")
	require.Equal(t, left, plain[0])
}

func TestTaggedMessagesFromSeveralGoroutines(t *testing.T) {
	g := fresh(t)
	left, right := neighbours(g)
	var wg sync.WaitGroup
	for tag := range 3 {
		wg.Go(func() {
			for i := range 10 {
				n := i * i * 200
				dst := make([]uint32, n)
				recv, send := must(g.StartRecv(ctx, dist.Slice(dst), left, tag)), must(g.StartSend(ctx, dist.Slice(words(tag, i, n)), right, tag))
				assert.NoError(t, recv.Wait(ctx))
				assert.NoError(t, send.Wait(ctx))
				assert.True(t, slices.Equal(words(tag, i, n), dst))
			}
		})
	}
	for range 10 {
		require.Equal(t, g.Size(), must(dist.AllReduceScalar(ctx, g, 1, dist.Sum)))
	}
	wg.Wait()
}

func TestAReceiveCanBeWithdrawn(t *testing.T) {
	g := fresh(t)
	left, right := neighbours(g)
	first, second := []int{-1}, []int{-1}
	unwanted, cancel := context.WithCancel(ctx)
	recv := must(g.StartRecv(unwanted, dist.Slice(first), left, 0))
	brief, stop := context.WithTimeout(ctx, time.Millisecond)
	defer stop()
	require.ErrorContains(t, recv.Wait(brief), "goes on")
	cancel()
	require.ErrorIs(t, recv.Wait(ctx), context.Canceled)
	requireReceived(t, recv, dist.NoPeer, 0)
	require.NoError(t, g.Barrier(ctx))
	waitAll(t, must(g.StartRecv(ctx, dist.Slice(second), left, 0)), must(g.StartSend(ctx, dist.Slice([]int{5}), right, 0)))
	require.Equal(t, []int{-1, 5}, append(first, second...))
}

func TestNoPeer(t *testing.T) {
	g := fresh(t)
	left, right := neighbours(g)
	if g.Rank() == 0 {
		left = dist.NoPeer
	}
	if right == 0 {
		right = dist.NoPeer
	}
	got := []int{-1}
	require.NoError(t, on(t, g).Exchange(ctx, to(right, dist.Slice([]int{g.Rank()})), from(left, dist.Slice(got))))
	require.NoError(t, on(t, g).Send(ctx, dist.Slice(got), dist.NoPeer))
	require.NoError(t, on(t, g).Recv(ctx, dist.Slice(got), dist.NoPeer))
	recv := must(g.StartRecv(ctx, dist.Slice(got), dist.NoPeer, 0))
	waitAll(t, recv, must(g.StartSend(ctx, dist.Slice(got), dist.NoPeer, 0)))
	requireReceived(t, recv, dist.NoPeer, 0)
	require.Equal(t, g.Rank()-1, got[0])
}

func TestBadTaggedMessages(t *testing.T) {
	g, buf := fresh(t), dist.Slice([]int{1})
	ended, cancel := context.WithCancel(ctx)
	cancel()
	require.ErrorContains(t, second(g.StartSend(ctx, buf, g.Size(), 0)), "out of range")
	require.ErrorContains(t, second(g.StartRecv(ctx, buf, -1, 0)), "source -1 is out of range")
	require.ErrorContains(t, second(g.StartSend(ctx, buf, dist.AnySource, 0)), "only StartRecv")
	require.ErrorContains(t, second(g.StartRecv(ctx, buf, 0, -1)), "tag -1 is out of range")
	require.ErrorContains(t, second(g.StartRecv(ctx, buf.Sub(0, 2), 0, 0)), "Sub(0, 2)")
	require.ErrorIs(t, second(g.StartSend(ended, buf, 0, 0)), context.Canceled)
	require.NoError(t, g.Barrier(ctx))
	require.NoError(t, g.Close())
	require.ErrorContains(t, second(g.StartSend(ctx, buf, 0, 0)), "after Close")
}
