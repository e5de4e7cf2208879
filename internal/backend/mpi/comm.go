package mpi

import (
	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/mpi"
)

// A comm uses only nonblocking calls, so that its caller can give up on them.
type comm struct{ c *mpi.Comm }

var _ backend.Messenger = comm{}

func (c comm) AllGather(dst, src []byte) (backend.Operation, error) {
	return started(mpi.Iallgather(c.c, dst, src))
}

func (c comm) Broadcast(buf []byte, root int) (backend.Operation, error) {
	return started(mpi.Ibcast(c.c, buf, root))
}

func (c comm) AllToAll(dst, src backend.Blocks) (backend.Operation, error) {
	return started(mpi.Ialltoallv(c.c,
		dst.Data, mpi.Layout{Counts: dst.Sizes, Offsets: dst.Offsets},
		src.Data, mpi.Layout{Counts: src.Sizes, Offsets: src.Offsets}))
}

func (c comm) Send(data []byte, dest int) (backend.Operation, error) {
	return started(mpi.Isend(c.c, data, dest, 0))
}

func (c comm) Recv(buf []byte, source int) (backend.Operation, error) {
	return started(mpi.Irecv(c.c, buf, source, 0))
}

func (c comm) Close() error { return c.c.Free() }

type operation struct{ r *mpi.Request }

func started(r *mpi.Request, err error) (backend.Operation, error) { return operation{r}, err }

func (o operation) Poll() (bool, error) {
	_, done, err := o.r.Test()
	return done, err
}
