package dist

import (
	"context"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/gpu"
)

// Each collective comes here, with its header and the result of its checks, if one of
// its buffers needs CUDA.

// reduceOnDevice is AllReduce and Reduce. root is a rank or engine.Everyone.
func (g *Group) reduceOnDevice(ctx context.Context, h control.Header, invalid error, buf Buffer, root int) error {
	h.Device = elem.OnDevice(buf) && gpu.Reduces(h.Type, h.Op)
	c := deviceCall{header: h, invalid: invalid, src: buf}
	if root == engine.Everyone || root == g.Rank() {
		c.dst = buf
	}
	return g.callOnDevice(ctx, c,
		func() error { return g.device.queue.Reduce(&h, buf, buf) },
		func(_, buf Buffer) error { return g.engine.Reduce(elem.Bytes(buf), h.Type, h.Op, root) })
}

// reduceManyOnDevice is AllReduceMany: one launch on NCCL, or else buffer by buffer.
func (g *Group) reduceManyOnDevice(ctx context.Context, h control.Header, invalid error, bufs []Buffer) error {
	h.Device = g.Backend() == ncclBackend && h.Count > 0 && gpu.Reduces(h.Type, h.Op)
	return g.call(ctx, &h, g.checkOnDevice(invalid, bufs...), func() error {
		defer g.abortIfFailed()
		all, err := g.everywhere(!slices.ContainsFunc(bufs, func(b Buffer) bool { return !offHost(b) }))
		if err == nil && all && h.Device {
			return g.launch(func() error { return g.device.queue.ReduceMany(&h, bufs) }, bufs...)
		}
		for i := 0; i < len(bufs) && err == nil; i++ {
			err = g.stage(bufs[i], bufs[i], func(buf, _ Buffer) error { return g.engine.Reduce(elem.Bytes(buf), h.Type, h.Op, engine.Everyone) })
		}
		return err
	})
}

func (g *Group) reduceScatterOnDevice(ctx context.Context, h control.Header, invalid error, dst, src Buffer) error {
	h.Device = offHost(dst) && offHost(src) && gpu.Reduces(h.Type, h.Op)
	return g.callOnDevice(ctx, deviceCall{header: h, invalid: invalid, dst: dst, src: src},
		func() error { return g.device.queue.Reduce(&h, dst, src) },
		func(dst, src Buffer) error {
			return g.engine.ReduceScatter(elem.Bytes(dst), elem.Bytes(src), h.Type, h.Op)
		})
}

func (g *Group) broadcastOnDevice(ctx context.Context, h control.Header, invalid error, buf Buffer, root int) error {
	h.Device = elem.OnDevice(buf)
	c := deviceCall{header: h, invalid: invalid, dst: buf}
	if root == g.Rank() {
		c.dst, c.src = Buffer{}, buf
	}
	return g.callOnDevice(ctx, c,
		func() error { return g.device.queue.Broadcast(buf, root) },
		func(dst, src Buffer) error { return g.engine.Broadcast(either(dst, src), root) })
}

func (g *Group) allGatherOnDevice(ctx context.Context, h control.Header, invalid error, dst, src Buffer) error {
	h.Device = offHost(dst) && offHost(src)
	return g.callOnDevice(ctx, deviceCall{header: h, invalid: invalid, dst: dst, src: src},
		func() error { return g.device.queue.AllGather(dst, src) },
		func(dst, src Buffer) error { return g.gatherEqual(dst, src, engine.Everyone) })
}

func (g *Group) allGatherVOnDevice(ctx context.Context, h control.Header, invalid error, dst Buffer, counts []int, src Buffer) error {
	// src may be empty, and so cannot speak for the rank.
	h.Device = elem.OnDevice(dst)
	return g.callOnDevice(ctx, deviceCall{header: h, invalid: invalid, dst: dst, src: src, wary: true},
		func() error {
			var from gpu.Part
			return g.device.queue.Shuffle(dst, src, func(peer int) (gpu.Part, gpu.Part) {
				from = next(from, counts[peer])
				return from, gpu.Part{End: src.Len()}
			})
		},
		func(dst, src Buffer) error { return g.gatherUneven(dst, counts, src, engine.Everyone) })
}

// next returns the part of n elements that follows p.
func next(p gpu.Part, n int) gpu.Part { return gpu.Part{First: p.End, End: p.End + n} }

// rooted returns what a rank exchanges with peer in a Gather or a Scatter of n elements
// a rank: a part of the root's long buffer, and its own shard.
func (g *Group) rooted(peer, root, n int) (long, shard gpu.Part) {
	if g.rank == root {
		long = gpu.Part{First: peer * n, End: (peer + 1) * n}
	}
	if peer == root {
		shard.End = n
	}
	return long, shard
}

func (g *Group) gatherOnDevice(ctx context.Context, h control.Header, invalid error, dst, src Buffer, root int) error {
	h.Device = elem.OnDevice(src)
	if root != g.Rank() {
		dst = Buffer{}
	}
	return g.callOnDevice(ctx, deviceCall{header: h, invalid: invalid, dst: dst, src: src, wary: true},
		func() error {
			return g.device.queue.Shuffle(dst, src, func(peer int) (from, to gpu.Part) { return g.rooted(peer, root, src.Len()) })
		},
		func(dst, src Buffer) error { return g.gatherEqual(dst, src, root) })
}

func (g *Group) scatterOnDevice(ctx context.Context, h control.Header, invalid error, dst, src Buffer, root int) error {
	h.Device = elem.OnDevice(dst)
	if root != g.Rank() {
		src = Buffer{}
	}
	return g.callOnDevice(ctx, deviceCall{header: h, invalid: invalid, dst: dst, src: src, wary: true},
		func() error {
			return g.device.queue.Shuffle(dst, src, func(peer int) (from, to gpu.Part) {
				to, from = g.rooted(peer, root, dst.Len())
				return from, to
			})
		},
		func(dst, src Buffer) error { return g.engine.Scatter(elem.Bytes(dst), elem.Bytes(src), root) })
}

func (g *Group) allToAllOnDevice(ctx context.Context, h control.Header, invalid error, dst, src Buffer) error {
	h.Device = offHost(dst) && offHost(src)
	return g.callOnDevice(ctx, deviceCall{header: h, invalid: invalid, dst: dst, src: src},
		func() error { return g.device.queue.AllToAll(dst, src) }, g.allToAllEqual)
}

// allToAllVOnDevice is the body of an AllToAllV in which some member has a buffer that
// needs CUDA. all sums up the members' tallies.
func (g *Group) allToAllVOnDevice(all tally, dst Buffer, dstCounts []int, src Buffer, srcCounts []int) error {
	defer g.abortIfFailed()
	if !g.device.nccl || all.onHost || all.longest == 0 {
		return g.stage(dst, src, func(dst, src Buffer) error { return g.allToAllUneven(dst, dstCounts, src, srcCounts, all.longest) })
	}
	return g.launch(func() error {
		var from, to gpu.Part
		return g.device.queue.Shuffle(dst, src, func(peer int) (gpu.Part, gpu.Part) {
			from, to = next(from, dstCounts[peer]), next(to, srcCounts[peer])
			return from, to
		})
	}, dst, src)
}
