package mpi

import (
	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/native/progress"
	"github.com/lockstep/lockstep/mpi"
)

// A comm uses only nonblocking calls, so that its caller can give up on them.
type comm struct {
	c          *mpi.Comm
	unreceived int64 // sends less receives
	releases   *releases
	exchange   *exchange         // nil below ThreadMultiple
	oneByOne   backend.Exchanger // for what exchange cannot take
}

func (b *Backend) newComm(mpiComm *mpi.Comm) *comm {
	c := &comm{c: mpiComm, releases: &b.releases}
	c.oneByOne = backend.ExchangerOf(struct{ backend.Messenger }{c}) // the struct hides c's own Exchange
	if b.blank != nil {
		c.exchange = b.blank.clone()
	}
	return c
}

func (c *comm) Send(data []byte, dest int, ch backend.Channel) (backend.Operation, error) {
	c.count(true)
	return started(mpi.Isend(c.c, data, dest, int(ch)))
}

func (c *comm) Recv(buf []byte, source int, ch backend.Channel) (backend.Operation, error) {
	c.count(false)
	return started(mpi.Irecv(c.c, buf, source, int(ch)))
}

// EagerLimit implements backend.EagerLimiter. It is that of Open MPI 4 and 5 over TCP, 64 KiB
// with their header, where a handshake costs most. Other networks and libraries have lower ones.
func (*comm) EagerLimit() int { return 60 << 10 }

func (c *comm) count(send bool) {
	if send {
		c.unreceived++
	} else {
		c.unreceived--
	}
}

func (c *comm) Close() error {
	c.exchange.close()
	defer c.releases.advance()
	return c.releases.begin(c.c, c.unreceived)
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
