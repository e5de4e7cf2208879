package gpu

import (
	"cmp"
	"context"
	"errors"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/ncclbind"
)

// inGroup is the context of calls inside Comm.Start, which never wait.
var inGroup = context.Background()

// run starts calls as one group, and waits for them.
func (q *Queue) run(peers []int, calls func() error) error {
	if err := q.comm.Start(calls); err != nil {
		return q.fail(err)
	}
	return q.Wait(peers)
}

type bytes = ncclbind.Buffer[byte]

func (q *Queue) move(dst, src elem.Buffer, call func(to, from bytes) error) error {
	to, from, err := wrapBoth[byte](q.device, dst, src)
	if err != nil {
		return q.fail(err)
	}
	return q.run(nil, func() error { return call(to, from) })
}

// Broadcast copies root's buf to all.
func (q *Queue) Broadcast(buf elem.Buffer, root int) error {
	return q.move(buf, buf, func(to, from bytes) error { return ncclbind.Broadcast(inGroup, q.comm, to, from, root, q.stream) })
}

// AllGather puts each member's src in dst, in rank order.
func (q *Queue) AllGather(dst, src elem.Buffer) error {
	return q.move(dst, src, func(to, from bytes) error { return ncclbind.AllGather(inGroup, q.comm, to, from, q.stream) })
}

// AllToAll puts part j of rank i's src in part i of rank j's dst.
func (q *Queue) AllToAll(dst, src elem.Buffer) error {
	return q.move(dst, src, func(to, from bytes) error { return ncclbind.AllToAll(inGroup, q.comm, to, from, q.stream) })
}

// Shuffle is the collectives that NCCL lacks, made of messages. For each peer, parts
// returns the part of dst that comes from it and the part of src that goes to it, in
// elements. Either may be empty.
func (q *Queue) Shuffle(dst, src elem.Buffer, parts func(peer int) (from, to Part)) error {
	size := cmp.Or(elem.TypeIn(src), elem.TypeIn(dst)).Size()
	return q.move(dst, src, func(all, mine bytes) (err error) {
		for peer := 0; peer < q.comm.Size() && err == nil; peer++ {
			from, to := parts(peer)
			in, out := all.Sub(from.First*size, from.End*size), mine.Sub(to.First*size, to.End*size)
			if peer == q.comm.Rank() {
				err = ncclbind.Copy(in, out, q.stream) // nothing where it is in place
				continue
			}
			if out.Len() > 0 {
				err = ncclbind.Send(inGroup, q.comm, out, peer, q.stream)
			}
			if in.Len() > 0 && err == nil {
				err = ncclbind.Recv(inGroup, q.comm, in, peer, q.stream)
			}
		}
		return err
	})
}

// A Part is a range of elements.
type Part struct{ First, End int }

// A Message is device memory to send to another member, or to receive from it.
type Message struct {
	Buffer elem.Buffer
	Peer   int
	Send   bool
}

// Exchange completes the messages, which are with the given peers.
func (q *Queue) Exchange(messages []Message, peers []int) error {
	err := q.run(peers, func() error {
		for _, m := range messages {
			call := ncclbind.Recv[byte]
			if m.Send {
				call = ncclbind.Send[byte]
			}
			buf, err := wrap[byte](q.device, m.Buffer)
			if err == nil {
				err = call(inGroup, q.comm, buf, m.Peer, q.stream)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	// An aborted send can end its receive without the data. A member posts its failure
	// before it aborts.
	if err == nil && q.monitor.Failed() {
		return q.fail(errors.New("a member gave up while the messages were under way"))
	}
	return err
}
