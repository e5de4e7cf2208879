package tcp

import "github.com/lockstep/lockstep/internal/backend"

// A link is one group's traffic with one peer. The peer's lock guards it.
type link struct {
	peer  *peer
	group groupKey
	waker *waker // the Comm's; nil until that uses the link

	// A channel has posted receives or early messages, never both.
	posted     [backend.Channels]queue[*request]
	early      [backend.Channels]queue[*earlyMessage]
	unanswered queue[*request] // written, and waiting for their receipts

	unfinished   int // requests
	messagesSent int // the program's
	err          error

	lastPoll uint64 // the exchange's poll that last advanced it; only the Comm's caller uses it
}

// start starts m as r. With sendFollows, writing is left to the next start.
func (l *link) start(r *request, m *backend.Message, ch backend.Channel, sendFollows bool) {
	r.header = header{group: l.group, size: len(m.Data), channel: ch}
	r.link, r.data, r.written = l, m.Data, 0
	r.done.Store(false)

	p := l.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	l.unfinished++
	switch {
	case l.err != nil:
		r.finish(l.err)
		return
	case m.Send:
		p.startSend(r)
	default:
		p.startReceive(r)
	}
	if p.socket == nil {
		p.dialFor(m)
	} else if !sendFollows {
		p.flush()
	}
}

// advance moves the connection's data, for all groups, as far as this one needs.
func (l *link) advance() {
	p := l.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flush()
	// What follows this group's messages stays in the kernel, where it holds back its
	// sender, and from where it may yet go straight to its receive.
	for range callsPerTurn {
		if l.unfinished == 0 {
			break
		}
		p.polls++
		if !p.read() {
			break
		}
	}
	p.answer()
}

// close ends the link's requests, lets go of their memory, and drops its early messages.
func (l *link) close(err error) {
	p := l.peer
	l.err = err
	p.withdrawSends(l, err)
	p.abandonFrame(l, err)
	l.failWaiting(err)
	for ch := range l.early {
		for l.early[ch].len() > 0 {
			p.release(l.early[ch].pop())
		}
	}
	delete(p.links, l.group)
}

// failWaiting ends the requests that wait for a frame from the peer.
func (l *link) failWaiting(err error) {
	finishAll(&l.unanswered, err)
	for ch := range l.posted {
		finishAll(&l.posted[ch], err)
	}
}
