package main

import (
	"context"
	"slices"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/mpi"
)

func (m *measurement[T]) distCall(ctx context.Context, g *dist.Group) call[T] {
	op, counts := m.op.dist, slices.Repeat([]int{m.count}, m.ranks)
	if m.pieces > 1 {
		return func(s *bufferSet[T], _ int) error { return g.AllReduceMany(ctx, s.pieces, op) }
	}
	if m.name == "bibw" && m.rank < 2 {
		return func(s *bufferSet[T], _ int) error {
			return g.Exchange(ctx, dist.To(1-m.rank, s.src.Buffer), dist.From(1-m.rank, s.dst.Buffer))
		}
	}
	if m.name == "tagged" {
		wait := func(w *dist.Work, err error) error {
			if err != nil {
				return err
			}
			return w.Wait(ctx)
		}
		return m.pairCall(
			func(s *bufferSet[T], _ int) error { return wait(g.StartSend(ctx, s.src.Buffer, 1-m.rank, 0)) },
			func(s *bufferSet[T], _ int) error { return wait(g.StartRecv(ctx, s.dst.Buffer, 1-m.rank, 0)) })
	}
	if m.pair {
		return m.pairCall(
			func(s *bufferSet[T], _ int) error { return g.Send(ctx, s.src.Buffer, 1-m.rank) },
			func(s *bufferSet[T], _ int) error { return g.Recv(ctx, s.dst.Buffer, 1-m.rank) })
	}
	return map[string]call[T]{
		"allreduce":     func(s *bufferSet[T], _ int) error { return g.AllReduce(ctx, s.dst.Buffer, op) },
		"broadcast":     func(s *bufferSet[T], root int) error { return g.Broadcast(ctx, s.dst.Buffer, root) },
		"reduce":        func(s *bufferSet[T], root int) error { return g.Reduce(ctx, s.dst.Buffer, op, root) },
		"scan":          func(s *bufferSet[T], _ int) error { return g.Scan(ctx, s.dst.Buffer, op) },
		"allgather":     func(s *bufferSet[T], _ int) error { return g.AllGather(ctx, s.dst.Buffer, s.src.Buffer) },
		"allgatherv":    func(s *bufferSet[T], _ int) error { return g.AllGatherV(ctx, s.dst.Buffer, counts, s.src.Buffer) },
		"reducescatter": func(s *bufferSet[T], _ int) error { return g.ReduceScatter(ctx, s.dst.Buffer, s.src.Buffer, op) },
		"gather":        func(s *bufferSet[T], root int) error { return g.Gather(ctx, s.dst.Buffer, s.src.Buffer, root) },
		"scatter":       func(s *bufferSet[T], root int) error { return g.Scatter(ctx, s.dst.Buffer, s.src.Buffer, root) },
		"alltoall":      func(s *bufferSet[T], _ int) error { return g.AllToAll(ctx, s.dst.Buffer, s.src.Buffer) },
		"alltoallv": func(s *bufferSet[T], _ int) error {
			return g.AllToAllV(ctx, s.dst.Buffer, counts, s.src.Buffer, counts)
		},
		"barrier": func(*bufferSet[T], int) error { return g.Barrier(ctx) },
		"sendrecv": func(s *bufferSet[T], _ int) error {
			return g.Exchange(ctx, dist.To(m.next(), s.src.Buffer), dist.From(m.previous(), s.dst.Buffer))
		},
	}[m.name]
}

func (m *measurement[T]) mpiCall() call[T] {
	c, op, layout := mpi.World(), m.op.mpi, mpi.Layout{Counts: slices.Repeat([]int{m.count}, m.ranks)}
	if m.name == "bibw" && m.rank < 2 {
		return func(s *bufferSet[T], _ int) error {
			_, err := mpi.Sendrecv(c, s.dst.host, 1-m.rank, 0, s.src.host, 1-m.rank, 0)
			return err
		}
	}
	if m.pair {
		return m.pairCall(
			func(s *bufferSet[T], _ int) error { return mpi.Send(c, s.src.host, 1-m.rank, 0) },
			func(s *bufferSet[T], _ int) error {
				_, err := mpi.Recv(c, s.dst.host, 1-m.rank, 0)
				return err
			})
	}
	return map[string]call[T]{
		"allreduce":     func(s *bufferSet[T], _ int) error { return mpi.Allreduce(c, s.dst.host, s.dst.host, op) },
		"broadcast":     func(s *bufferSet[T], root int) error { return mpi.Bcast(c, s.dst.host, root) },
		"reduce":        func(s *bufferSet[T], root int) error { return mpi.Reduce(c, s.dst.host, s.dst.host, op, root) },
		"scan":          func(s *bufferSet[T], _ int) error { return mpi.Scan(c, s.dst.host, s.dst.host, op) },
		"allgather":     func(s *bufferSet[T], _ int) error { return mpi.Allgather(c, s.dst.host, s.src.host) },
		"allgatherv":    func(s *bufferSet[T], _ int) error { return mpi.Allgatherv(c, s.dst.host, layout, s.src.host) },
		"reducescatter": func(s *bufferSet[T], _ int) error { return mpi.ReduceScatter(c, s.dst.host, s.src.host, op) },
		"gather":        func(s *bufferSet[T], root int) error { return mpi.Gather(c, s.dst.host, s.src.host, root) },
		"scatter":       func(s *bufferSet[T], root int) error { return mpi.Scatter(c, s.dst.host, s.src.host, root) },
		"alltoall":      func(s *bufferSet[T], _ int) error { return mpi.Alltoall(c, s.dst.host, s.src.host) },
		"alltoallv":     func(s *bufferSet[T], _ int) error { return mpi.Alltoallv(c, s.dst.host, layout, s.src.host, layout) },
		"barrier":       func(*bufferSet[T], int) error { return c.Barrier() },
		"sendrecv": func(s *bufferSet[T], _ int) error {
			_, err := mpi.Sendrecv(c, s.dst.host, m.previous(), 0, s.src.host, m.next(), 0)
			return err
		},
	}[m.name]
}

// pairCall returns this rank's part in latency or bandwidth. The stream of the
// latter needs no reply: the slowest rank's time includes the last delivery.
func (m *measurement[T]) pairCall(send, recv call[T]) call[T] {
	first, second := send, recv
	if m.rank == 1 {
		first, second = recv, send
	}
	switch {
	case m.rank > 1:
		return func(*bufferSet[T], int) error { return nil }
	case m.name == "bandwidth":
		return first
	}
	return func(s *bufferSet[T], root int) error {
		if err := first(s, root); err != nil {
			return err
		}
		return second(s, root)
	}
}
