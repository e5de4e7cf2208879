package mpi

import (
	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/native/progress"
	"github.com/lockstep/lockstep/mpi"
)

// A comm uses only nonblocking calls, so that its caller can give up on them.
type comm struct {
	c        *mpi.Comm
	counts   counts
	releases *releases
	exchange *exchange         // nil below ThreadMultiple
	oneByOne backend.Exchanger // for what exchange cannot take
}

func (b *Backend) newComm(mpiComm *mpi.Comm) *comm {
	c := &comm{c: mpiComm, releases: &b.releases}
	c.oneByOne = backend.ExchangerOf(struct{ backend.Messenger }{c}) // the struct hides c's own Exchange
	if b.blank != nil {
		c.exchange = &exchange{state: b.blank.state}
		exchanges.Store(c.exchange, nil)
	}
	return c
}

func (c *comm) AllGather(dst, src []byte) (backend.Operation, error) {
	c.counts.collectives++
	return started(mpi.Iallgather(c.c, dst, src))
}

func (c *comm) Broadcast(buf []byte, root int) (backend.Operation, error) {
	c.counts.collectives++
	return started(mpi.Ibcast(c.c, buf, root))
}

func (c *comm) AllToAll(dst, src backend.Blocks) (backend.Operation, error) {
	c.counts.collectives++
	return started(mpi.Ialltoallv(c.c,
		dst.Data, mpi.Layout{Counts: dst.Sizes, Offsets: dst.Offsets},
		src.Data, mpi.Layout{Counts: src.Sizes, Offsets: src.Offsets}))
}

func (c *comm) Send(data []byte, dest int, ch backend.Channel) (backend.Operation, error) {
	c.counts.addMessage(true)
	return started(mpi.Isend(c.c, data, dest, int(ch)))
}

func (c *comm) Recv(buf []byte, source int, ch backend.Channel) (backend.Operation, error) {
	c.counts.addMessage(false)
	return started(mpi.Irecv(c.c, buf, source, int(ch)))
}

func (c *comm) Close() error {
	c.exchange.close()
	defer c.releases.advance()
	return c.releases.begin(c.c, c.counts)
}

type operation struct{ r *mpi.Request }

func started(r *mpi.Request, err error) (backend.Operation, error) {
	if err == nil {
		progress.Polled.Add(1)
	}
	return operation{r}, err
}

func (o operation) Poll() (bool, error) {
	_, done, err := o.r.Test()
	if done || err != nil {
		progress.Polled.Add(-1)
	}
	return done, err
}
