package conformance

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
)

// The sizes at which a message changes its ways: in a channel, in a backend's first
// piece, in a piece of the ring, in the ring, in a backend's later piece.
var messageCounts = around([]int{352, 4000, 32 << 10, 256 << 10, 4000 + 1<<20})

func TestSendAndRecv(t *testing.T) {
	g := fresh(t)
	me, peer := g.Rank(), g.Rank()^1
	if peer == g.Size() {
		require.ErrorContains(t, on(t, g).Send(ctx, dist.Buffer{}, me), "this rank itself")
		return
	}
	for _, n := range messageCounts {
		dst, check := guarded(t, n)
		if me < peer {
			require.NoError(t, on(t, g).Send(ctx, dist.Slice(words(me, n, n)), peer))
		}
		require.NoError(t, on(t, g).Recv(ctx, dist.Slice(dst), peer))
		if me > peer {
			require.NoError(t, on(t, g).Send(ctx, dist.Slice(words(me, n, n)), peer))
		}
		same(t, words(peer, n, n), dst, "Recv")
		check()
	}
	// A burst keeps its order.
	for i := range 50 {
		x := []int{i}
		if me < peer {
			require.NoError(t, on(t, g).Send(ctx, dist.Slice(x), peer))
		} else {
			require.NoError(t, on(t, g).Recv(ctx, dist.Slice(x), peer))
		}
		require.Equal(t, i, x[0])
	}
}

func TestExchangeAroundARing(t *testing.T) {
	g := fresh(t)
	left, right := (g.Rank()+g.Size()-1)%g.Size(), (g.Rank()+1)%g.Size()
	for _, n := range messageCounts {
		dst, check := guarded(t, n)
		require.NoError(t, on(t, g).Exchange(ctx, to(right, dist.Slice(words(g.Rank(), 0, n))), from(left, dist.Slice(dst))))
		same(t, words(left, 0, n), dst, "Exchange")
		check()
		require.NoError(t, g.Barrier(ctx)) // collectives do not mix with messages
	}
}

func TestExchangeWithEveryone(t *testing.T) {
	g, counts := fresh(t), []int{70_000, 3, 0, 2000}
	var transfers []transfer
	var want, got [][]uint32
	for peer := range g.Size() { // all sends come first, and this rank is among the peers
		for k, n := range counts {
			transfers = append(transfers, to(peer, dist.Slice(words(g.Rank(), peer*4+k, n))))
		}
	}
	for k, n := range counts {
		for peer := range g.Size() {
			want, got = append(want, words(peer, g.Rank()*4+k, n)), append(got, make([]uint32, n))
			transfers = append(transfers, from(peer, dist.Slice(got[len(got)-1])))
		}
	}
	require.NoError(t, on(t, g).Exchange(ctx, transfers...))
	for i := range want {
		same(t, want[i], got[i], "Exchange")
	}
	require.NoError(t, on(t, g).Exchange(ctx))
}
