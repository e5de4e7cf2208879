package gpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/scratch"
	"github.com/lockstep/lockstep/ncclbind"
)

// Two ranks cannot make their group's communicator alone, so until it has one, device
// messages are staged. After that a device message sends only its shape on the host
// engine, in its turn among the host's messages, and its data through NCCL. The receiver
// checks the shape before NCCL sees its half, and hears from the sender again afterwards.

// A Message is memory to send to a member, or to receive from it.
type Message struct {
	Buffer elem.Buffer
	Peer   int
	Send   bool
}

// Transfer returns the message as the host engine takes it. Its buffer must be on the host.
func (m Message) Transfer() engine.Transfer {
	return engine.Transfer{Peer: m.Peer, Send: m.Send, Shape: m.Shape(), Data: elem.Bytes(m.Buffer)}
}

// Shape returns the type and length of the message.
func (m Message) Shape() control.Message { return control.ShapeOf(m.Buffer) }

// Exchange is the body of a call in which a message needs CUDA. For a message to this rank
// itself it only waits for the buffer's stream.
func (q *Queue) Exchange(messages []Message) error {
	defer q.abortIfFailed()
	for _, m := range messages {
		if err := q.follow(m.Buffer); err != nil {
			return err
		}
	}
	// This waits for no peer. One whose short message is buffered may leave meanwhile,
	// which a later wait would take for a loss.
	if err := q.wait([]int{}); err != nil {
		return err
	}
	messages = slices.DeleteFunc(messages, func(m Message) bool { return m.Peer == q.host.Rank() })
	if q.comm == nil {
		return q.exchangeStaged(messages)
	}
	// Batch k has the k-th message to and from each peer. So a peer that takes its
	// messages one call at a time is never asked for the second before it has the first.
	var batches [][]Message
	earlier := map[Message]int{}
	for _, m := range messages {
		direction := Message{Peer: m.Peer, Send: m.Send}
		k := earlier[direction]
		earlier[direction]++
		if k == len(batches) {
			batches = append(batches, nil)
		}
		batches[k] = append(batches[k], m)
	}
	for _, batch := range batches {
		if err := q.exchangeBatch(batch); err != nil {
			return err
		}
	}
	return nil
}

func (q *Queue) exchangeBatch(batch []Message) error {
	var transfers []engine.Transfer
	var onDevice []Message
	var peers []int
	ways := map[int]byte{} // by peer: 2 if device messages go in both directions
	for _, m := range batch {
		if !elem.OnDevice(m.Buffer) || m.Buffer.Len() == 0 {
			transfers = append(transfers, m.Transfer())
			continue
		}
		onDevice, peers = append(onDevice, m), append(peers, m.Peer)
		ways[m.Peer]++
	}
	sendersWays := make([]byte, len(onDevice))
	for i, m := range onDevice {
		sendersWays[i] = ways[m.Peer]
		transfers = append(transfers, m.notice(sendersWays[i:i+1]))
	}
	if err := q.host.Exchange(transfers); err != nil || onDevice == nil {
		return err
	}
	for i, m := range onDevice {
		if sendersWays[i] != ways[m.Peer] {
			return q.fail(q.errOneWay(m.Peer, ways[m.Peer] == 2))
		}
	}
	slices.Sort(peers)
	if err := q.complete(slices.Compact(peers), func() (err error) {
		for i := 0; i < len(onDevice) && err == nil; i++ {
			err = q.enqueueMessage(onDevice[i])
		}
		return err
	}); err != nil {
		return err
	}
	// An aborted receive can end its send too. A member posts its failure before it aborts.
	if q.monitor.Failed() {
		return q.fail(errors.New("a member gave up while the messages were under way"))
	}
	// An aborted send can end its receive without the data, and between hosts ahead of
	// the news. So a sender says that its kernel is complete. One that aborted never does.
	transfers = transfers[:0]
	for _, m := range onDevice {
		transfers = append(transfers, m.notice(nil))
	}
	return q.host.Exchange(transfers)
}

// notice returns a transfer on the host engine that has the shape of a device message.
func (m Message) notice(data []byte) engine.Transfer {
	shape := m.Shape()
	shape.Device = true
	return engine.Transfer{Peer: m.Peer, Send: m.Send, Shape: shape, Data: data}
}

// errOneWay is the error of two ranks of which only one has messages in both directions. NCCL
// connects all of a launch's paths before it starts any, so each would wait for the other.
func (q *Queue) errOneWay(peer int, isThisRank bool) error {
	ranks := q.monitor.Config().Ranks
	both, one := ranks[peer], ranks[q.host.Rank()]
	if isThisRank {
		both, one = one, both
	}
	return fmt.Errorf("rank %d sends to and receives from rank %d in one Exchange, but rank %[2]d takes those messages one at a time, "+
		"on which NCCL can deadlock; use an Exchange on both ranks, or Send and Recv on both", both, one)
}

func (q *Queue) enqueueMessage(m Message) error {
	buf, err := wrap[byte](q.device, m.Buffer)
	switch {
	case err != nil:
		return err
	case m.Send:
		return ncclbind.Send(inGroup, q.comm, buf, m.Peer, q.stream)
	}
	return ncclbind.Recv(inGroup, q.comm, buf, m.Peer, q.stream)
}

func (q *Queue) exchangeStaged(messages []Message) (err error) {
	rooms, copies := make([]scratch.Buffer, len(messages)), make([]elem.Buffer, len(messages))
	var transfers []engine.Transfer
	for i, m := range messages {
		defer rooms[i].Release()
		copies[i] = q.hostCopy(m.Buffer, &rooms[i])
		transfers = append(transfers, Message{copies[i], m.Peer, m.Send}.Transfer())
		if m.Send && err == nil {
			err = q.Copy(copies[i], m.Buffer)
		}
	}
	if err == nil {
		err = q.host.Exchange(transfers)
	}
	for i, m := range messages {
		if !m.Send && err == nil {
			err = q.Copy(m.Buffer, copies[i])
		}
	}
	return err
}
