package dist

import (
	"slices"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/gpu"
	"github.com/lockstep/lockstep/internal/mem/scratch"
)

// Two ranks cannot make their group's communicator alone, so until it has one, device
// messages are staged. After that a device message sends only its shape on the host
// engine, in its turn among the host's messages, and its data through NCCL. The receiver
// checks the shape before NCCL sees its half.

// exchangeOnDevice is the body of a call in which a transfer needs CUDA.
func (g *Group) exchangeOnDevice(transfers []Transfer) error {
	defer g.abortIfFailed()
	q := g.device.queue
	for _, t := range transfers {
		if err := q.Follow(t.buf); err != nil {
			return err
		}
	}
	// This waits for no peer. One whose short message is buffered may leave meanwhile,
	// which a later wait would take for a loss.
	if err := q.Wait([]int{}); err != nil {
		return err
	}
	if !q.Connected() {
		return g.exchangeStaged(transfers)
	}

	// Round k has the k-th transfer to and from each peer. So a peer that takes its
	// messages one call at a time is never asked for the second before it has the first.
	rounds, lanes := make([]int, len(transfers)), map[[2]int]int{}
	for i, t := range transfers {
		lane := [2]int{t.peer}
		if t.send {
			lane[1] = 1
		}
		rounds[i] = lanes[lane]
		lanes[lane]++
	}
	for round := range slices.Max(rounds) + 1 {
		if err := g.exchangeRound(transfers, rounds, round); err != nil {
			return err
		}
	}
	return pairWithSelf(transfers, g.rank, func(to, from Transfer) error { return q.Copy(from.buf, to.buf) })
}

func (g *Group) exchangeRound(transfers []Transfer, rounds []int, round int) error {
	d := &g.device
	g.transfers, d.messages, d.peers = g.transfers[:0], d.messages[:0], d.peers[:0]
	for i, t := range transfers {
		if rounds[i] != round || t.peer == g.rank {
			continue
		}
		onHost := engine.Transfer{Peer: t.peer, Send: t.send, Shape: t.shape()}
		if elem.OnDevice(t.buf) && t.buf.Len() > 0 {
			onHost.Shape.Device = true
			d.messages, d.peers = append(d.messages, gpu.Message{Buffer: t.buf, Peer: t.peer, Send: t.send}), append(d.peers, t.peer)
		} else {
			onHost.Data = elem.Bytes(t.buf)
		}
		g.transfers = append(g.transfers, onHost)
	}
	defer clear(g.transfers) // do not keep the caller's buffers alive
	if err := g.engine.Exchange(g.transfers); err != nil || len(d.messages) == 0 {
		return err
	}
	slices.Sort(d.peers)
	return d.queue.Exchange(d.messages, slices.Compact(d.peers))
}

func (g *Group) exchangeStaged(transfers []Transfer) error {
	staged, rooms := slices.Clone(transfers), make([]scratch.Buffer, len(transfers))
	for i, t := range transfers {
		defer rooms[i].Release()
		staged[i].buf = g.standIn(t.buf, &rooms[i])
		if !t.send {
			continue
		}
		if err := g.copyIfStaged(t.buf, staged[i].buf, t.buf); err != nil {
			return err
		}
	}
	err := g.exchange(staged)
	for i, t := range transfers {
		if err == nil && !t.send {
			err = g.copyIfStaged(t.buf, t.buf, staged[i].buf)
		}
	}
	return err
}
