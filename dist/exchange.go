package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/gpu"
	"github.com/lockstep/lockstep/mpi"
)

// Values that can stand for a rank. They are those of package mpi.
const (
	AnySource = mpi.AnySource // in StartRecv: whichever member sends first
	NoPeer    = mpi.ProcNull  // as any source or dest: nothing is sent or received
)

// A Transfer is one message of an [Group.Exchange]. [To] and [From] make one.
type Transfer struct {
	buf  Buffer
	peer int
	send bool
	made bool // not the zero Transfer
}

// To returns the transfer that sends buf to dest.
func To(dest int, buf Buffer) Transfer { return Transfer{buf, dest, true, true} }

// From returns the transfer that receives buf from source.
func From(source int, buf Buffer) Transfer { return Transfer{buf, source, false, true} }

// Send sends buf to dest. It may block until dest receives it. The messages from
// one rank to another keep their order, and never mix with collectives. One that is
// never received gets a warning at Close or Finalize.
func (g *Group) Send(ctx context.Context, buf Buffer, dest int) error {
	return g.transfer(ctx, control.Send, To(dest, buf))
}

// Recv fills buf with the next message from source, which must have the same type
// and length.
func (g *Group) Recv(ctx context.Context, buf Buffer, source int) error {
	return g.transfer(ctx, control.Recv, From(source, buf))
}

// Exchange makes all the transfers together, so that ranks that send to each other
// cannot deadlock. Transfers with the same peer and direction keep their order. A
// rank may send to itself if it receives that message in the same Exchange.
//
// On NCCL, device messages both to and from a peer need an Exchange on that peer too.
func (g *Group) Exchange(ctx context.Context, transfers ...Transfer) error {
	return g.transfer(ctx, control.Exchange, transfers...)
}

func (g *Group) transfer(ctx context.Context, c control.Call, transfers ...Transfer) error {
	// The header of a message is only recorded, and never compared.
	h, invalid, cuda := control.Header{Call: c}, g.checkTransfers(transfers), false
	for _, t := range transfers {
		h.Type, h.Count = cmp.Or(h.Type, elem.TypeIn(t.buf)), h.Count+int64(t.buf.Len())
		if c != control.Exchange {
			h.Root, h.Digest = int32(t.peer), elem.RecordSize(t.buf)
		}
		if elem.NeedsCUDA(t.buf) {
			cuda, invalid = true, g.inner().CheckOnDevice(ctx, invalid, t.buf)
		}
	}
	return g.inner().Call(ctx, &h, invalid, func() error {
		var err error
		if cuda {
			err = g.exchangeOnDevice(transfers)
		} else {
			err = g.exchangeOnHost(transfers)
		}
		if err != nil {
			return err
		}
		return pairWithSelf(transfers, g.Rank(), func(to, from Transfer) error { return g.core.Device.Copy(from.buf, to.buf) })
	})
}

func (g *Group) exchangeOnHost(transfers []Transfer) error {
	g.transfers = g.transfers[:0]
	for _, t := range transfers {
		if t.peer != g.Rank() && t.peer != NoPeer {
			g.transfers = append(g.transfers, t.message().Transfer())
		}
	}
	defer clear(g.transfers) // do not keep the caller's buffers alive
	return g.core.Engine.Exchange(g.transfers)
}

func (g *Group) exchangeOnDevice(transfers []Transfer) error {
	messages := make([]gpu.Message, 0, len(transfers))
	for _, t := range transfers {
		if t.peer != NoPeer {
			messages = append(messages, t.message())
		}
	}
	return g.core.Device.Exchange(messages)
}

func (t Transfer) message() gpu.Message {
	return gpu.Message{Buffer: t.buf, Peer: t.peer, Send: t.send}
}

func (g *Group) checkTransfers(transfers []Transfer) error {
	for _, t := range transfers {
		role := "source"
		if t.send {
			role = "dest"
		}
		if !t.made {
			return errors.New("a transfer is the zero Transfer; make each with To or From")
		}
		if err := firstError(g.checkPeer(role, t.peer), elem.Fault(t.buf)); err != nil {
			return err
		}
	}
	return firstError(checkReceivesApart(transfers), pairWithSelf(transfers, g.Rank(), func(to, from Transfer) error {
		if sent, expected := to.message().Shape(), from.message().Shape(); !sent.Fits(expected) {
			return fmt.Errorf("this rank sends itself %v but expects %v; give both the same type and length", sent, expected)
		}
		return nil
	}))
}

// pairWithSelf calls each with the messages that a rank sends itself, in order.
func pairWithSelf(transfers []Transfer, rank int, each func(to, from Transfer) error) error {
	next := func(i int, send bool) int {
		for i < len(transfers) && (transfers[i].peer != rank || transfers[i].send != send) {
			i++
		}
		return i
	}
	to, from := next(0, true), next(0, false)
	for ; to < len(transfers) && from < len(transfers); to, from = next(to+1, true), next(from+1, false) {
		if err := each(transfers[to], transfers[from]); err != nil {
			return err
		}
	}
	if to < len(transfers) || from < len(transfers) {
		return fmt.Errorf("the peer, %d, is this rank itself, so the call could never end; put its To and its From in one Exchange", rank)
	}
	return nil
}

// checkReceivesApart checks that no buffer overlaps one that is being received.
func checkReceivesApart(transfers []Transfer) error {
	if len(transfers) < 2 {
		return nil
	}
	// Sweep them in the order of their addresses.
	var few [32]int
	order := few[:0]
	for i, t := range transfers {
		if t.buf.Len() > 0 && t.peer != NoPeer {
			order = append(order, i)
		}
	}
	distance := func(a, b int) int {
		offset, _ := elem.Overlap(transfers[a].buf, transfers[b].buf)
		return offset
	}
	slices.SortFunc(order, func(a, b int) int { return distance(b, a) })
	for k, furthest := 1, 0; k < len(order); k++ {
		a, b := order[furthest], order[k]
		reach := elem.SizeOf(transfers[a].buf) - distance(a, b) // beyond b's start
		if reach > 0 && (!transfers[a].send || !transfers[b].send) {
			return fmt.Errorf("the buffers of transfers %d and %d overlap; give each From memory of its own", min(a, b), max(a, b))
		}
		if elem.SizeOf(transfers[b].buf) > reach {
			furthest = k
		}
	}
	return nil
}
