package main

import (
	"context"
	"slices"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/mpi"
)

func (t *trial[T]) distCall(ctx context.Context, g *dist.Group) call[T] {
	op, counts := t.op.dist, slices.Repeat([]int{t.count}, t.ranks)
	if t.pieces > 1 {
		return func(s *slot[T], _ int) error { return g.AllReduceMany(ctx, s.pieces, op) }
	}
	if t.pair {
		return t.pairCall(
			func(s *slot[T], _ int) error { return g.Send(ctx, s.src.Buffer, 1-t.rank) },
			func(s *slot[T], _ int) error { return g.Recv(ctx, s.dst.Buffer, 1-t.rank) })
	}
	return map[string]call[T]{
		"allreduce":     func(s *slot[T], _ int) error { return g.AllReduce(ctx, s.dst.Buffer, op) },
		"broadcast":     func(s *slot[T], root int) error { return g.Broadcast(ctx, s.dst.Buffer, root) },
		"reduce":        func(s *slot[T], root int) error { return g.Reduce(ctx, s.dst.Buffer, op, root) },
		"allgather":     func(s *slot[T], _ int) error { return g.AllGather(ctx, s.dst.Buffer, s.src.Buffer) },
		"allgatherv":    func(s *slot[T], _ int) error { return g.AllGatherV(ctx, s.dst.Buffer, counts, s.src.Buffer) },
		"reducescatter": func(s *slot[T], _ int) error { return g.ReduceScatter(ctx, s.dst.Buffer, s.src.Buffer, op) },
		"gather":        func(s *slot[T], root int) error { return g.Gather(ctx, s.dst.Buffer, s.src.Buffer, root) },
		"scatter":       func(s *slot[T], root int) error { return g.Scatter(ctx, s.dst.Buffer, s.src.Buffer, root) },
		"alltoall":      func(s *slot[T], _ int) error { return g.AllToAll(ctx, s.dst.Buffer, s.src.Buffer) },
		"alltoallv":     func(s *slot[T], _ int) error { return g.AllToAllV(ctx, s.dst.Buffer, counts, s.src.Buffer, counts) },
		"barrier":       func(*slot[T], int) error { return g.Barrier(ctx) },
		"sendrecv": func(s *slot[T], _ int) error {
			return g.Exchange(ctx, dist.To(t.next(), s.src.Buffer), dist.From(t.previous(), s.dst.Buffer))
		},
	}[t.name]
}

func (t *trial[T]) mpiCall() call[T] {
	c, op, layout := mpi.World(), t.op.mpi, mpi.Layout{Counts: slices.Repeat([]int{t.count}, t.ranks)}
	if t.pair {
		return t.pairCall(
			func(s *slot[T], _ int) error { return mpi.Send(c, s.src.host, 1-t.rank, 0) },
			func(s *slot[T], _ int) error {
				_, err := mpi.Recv(c, s.dst.host, 1-t.rank, 0)
				return err
			})
	}
	return map[string]call[T]{
		"allreduce":     func(s *slot[T], _ int) error { return mpi.Allreduce(c, s.dst.host, s.dst.host, op) },
		"broadcast":     func(s *slot[T], root int) error { return mpi.Bcast(c, s.dst.host, root) },
		"reduce":        func(s *slot[T], root int) error { return mpi.Reduce(c, s.dst.host, s.dst.host, op, root) },
		"allgather":     func(s *slot[T], _ int) error { return mpi.Allgather(c, s.dst.host, s.src.host) },
		"allgatherv":    func(s *slot[T], _ int) error { return mpi.Allgatherv(c, s.dst.host, layout, s.src.host) },
		"reducescatter": func(s *slot[T], _ int) error { return mpi.ReduceScatter(c, s.dst.host, s.src.host, op) },
		"gather":        func(s *slot[T], root int) error { return mpi.Gather(c, s.dst.host, s.src.host, root) },
		"scatter":       func(s *slot[T], root int) error { return mpi.Scatter(c, s.dst.host, s.src.host, root) },
		"alltoall":      func(s *slot[T], _ int) error { return mpi.Alltoall(c, s.dst.host, s.src.host) },
		"alltoallv":     func(s *slot[T], _ int) error { return mpi.Alltoallv(c, s.dst.host, layout, s.src.host, layout) },
		"barrier":       func(*slot[T], int) error { return c.Barrier() },
		"sendrecv": func(s *slot[T], _ int) error {
			_, err := mpi.Sendrecv(c, s.dst.host, t.previous(), 0, s.src.host, t.next(), 0)
			return err
		},
	}[t.name]
}

// pairCall returns this rank's part in latency or bandwidth. The stream of the
// latter needs no reply: the slowest rank's time includes the last delivery.
func (t *trial[T]) pairCall(send, recv call[T]) call[T] {
	first, second := send, recv
	if t.rank == 1 {
		first, second = recv, send
	}
	switch {
	case t.rank > 1:
		return func(*slot[T], int) error { return nil }
	case t.name == "bandwidth":
		return first
	}
	return func(s *slot[T], root int) error {
		if err := first(s, root); err != nil {
			return err
		}
		return second(s, root)
	}
}
