package tcp

import (
	"bytes"
	"math"
	"sync"

	"github.com/lockstep/lockstep/internal/backend"
)

// If a process exits with unread data, or data comes after that, the kernel resets the
// connection and drops what it has not transmitted. So a send is done only once it has
// been transmitted. Asking costs a system call, which a collective's messages are spared
// until uncheckedLimit bytes have been written: so few fit TCP's initial window.
const uncheckedLimit = 12 << 10

// outbound is the sending half of a connection.
type outbound struct {
	frames   queue[*request] // to be written; only the first may be partly so
	inKernel queue[*request] // written, and perhaps not transmitted

	// Bytes since the connection was made. owed ends with the last frame that its sender
	// takes for delivered.
	written, transmitted, owed int64

	receiptsDue bool // frames has gained a receipt since the last write
	stalled     bool // the last flush left frames, and the background has been told
}

func (p *peer) startSend(r *request) {
	if p.err != nil {
		r.finish(p.err)
		return
	}
	asks := r.size > eagerLimit && r.channel != backend.Collectives
	if r.channel == backend.Messages {
		r.link.messagesSent++
		asks = asks || r.link.messagesSent%backlog == 0
	}
	if asks {
		r.kind = messageWithReceipt
	}
	r.encode(&r.encoded)
	p.out.frames.push(r)
}

// queueReceipt queues the answer to a message, if it asks for one.
func (p *peer) queueReceipt(message header) {
	if message.kind != messageWithReceipt || p.err != nil {
		return
	}
	r := spareReceipts.Get().(*request)
	r.header, r.written = message, 0
	r.kind = receipt
	r.encode(&r.encoded)
	p.out.frames.push(r)
	p.out.receiptsDue = true
}

var spareReceipts = sync.Pool{New: func() any { return new(request) }}

// answer writes the receipts that reading has queued.
func (p *peer) answer() {
	if p.out.receiptsDue {
		p.flush()
	}
}

// takeReceipt ends the oldest send that h answers.
func (l *link) takeReceipt(h header) {
	found := false
	l.unanswered.remove(func(r *request) bool {
		if found || r.channel != h.channel || r.size != h.size {
			return false
		}
		found = true
		r.finish(nil)
		return true
	})
}

// flush writes what the kernel will take, and ends the sends that are done.
func (p *peer) flush() {
	if p.socket == nil {
		return
	}
	out := &p.out
	out.receiptsDue = false
	for calls, room := 0, true; room && calls < callsPerTurn && out.frames.len() > 0; calls++ {
		var err error
		room, err = p.write()
		if err != nil {
			p.readSome(math.MaxInt) // what the peer sent before it left
			p.fail(err)
			return
		}
	}
	p.finishTransmitted()
	stalled := out.frames.len() > 0
	if stalled && !out.stalled {
		p.backend.waker.wake() // perhaps nobody polls for the rest
	}
	out.stalled = stalled
}

// write makes one system call, and reports whether the kernel may take more.
func (p *peer) write() (room bool, err error) {
	out := &p.out
	for _, r := range out.frames.all() {
		headerWritten := min(r.written, headerSize)
		if !p.socket.add(r.encoded[headerWritten:]) || !p.socket.add(r.data[r.written-headerWritten:]) {
			break
		}
	}
	n, room, err := p.socket.write()
	for n > 0 {
		r := out.frames.first()
		frameSize := headerSize + len(r.data)
		part := min(n, frameSize-r.written)
		n -= part
		r.written += part
		out.written += int64(part)
		if r.written == frameSize {
			out.wrote(out.frames.pop())
		}
	}
	return room, err
}

// wrote passes on a frame whose last byte has just been written.
func (out *outbound) wrote(r *request) {
	switch {
	case r.kind == receipt:
		out.owed = out.written
		spareReceipts.Put(r)
	case r.link == nil:
	case r.kind == messageWithReceipt:
		r.link.unanswered.push(r)
	case r.channel != backend.Messages && out.written-out.transmitted <= uncheckedLimit:
		out.owed = out.written
		r.finish(nil)
	default:
		r.end = out.written
		out.inKernel.push(r)
	}
}

// finishTransmitted ends the sends that have left the kernel.
func (p *peer) finishTransmitted() {
	out := &p.out
	if out.inKernel.len() == 0 {
		return
	}
	out.transmitted = out.written - int64(p.socket.unsent())
	for out.inKernel.len() > 0 && out.inKernel.first().end <= out.transmitted {
		r := out.inKernel.pop()
		out.owed = max(out.owed, r.end)
		r.finish(nil)
	}
}

// withdrawSends ends a link's sends. A frame that has begun must be completed, or the
// peer would take the next for its rest. So a copy of that rest takes its place.
func (p *peer) withdrawSends(l *link, err error) {
	if frames := p.out.frames.all(); len(frames) > 0 && frames[0].link == l && frames[0].written > 0 {
		r := frames[0]
		headerWritten := min(r.written, headerSize)
		frames[0] = &request{encoded: r.encoded, written: headerWritten, data: bytes.Clone(r.data[r.written-headerWritten:])}
		r.finish(err)
	}
	withdraw := func(r *request) bool {
		ours := r.link == l
		if ours {
			r.finish(err)
		}
		return ours
	}
	p.out.frames.remove(withdraw)
	p.out.inKernel.remove(withdraw)
}

// undelivered returns how many bytes the peer's kernel must yet take before it has every
// finished send and every receipt. Nobody needs the rest of a withdrawn send for its own sake.
func (p *peer) undelivered() int {
	out := &p.out
	owed, end := out.owed, out.written
	for _, r := range out.frames.all() {
		end += int64(headerSize + len(r.data) - r.written)
		if r.kind == receipt {
			owed = end
		}
	}
	acknowledged := out.written - int64(p.socket.unacknowledged())
	return int(max(owed-acknowledged, 0))
}
