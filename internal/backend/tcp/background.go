package tcp

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// backgroundPause is how long the background stays away after it has met a connection
	// that callers poll. Meanwhile no packet wakes it.
	backgroundPause = 20 * time.Millisecond
	// backgroundLimit is how much early data of one peer stops the background from reading
	// more. It is above what a group's small messages can reach without a receipt.
	backgroundLimit = 64 << 20
)

// serveUnpolled moves the data of connections that nobody polls, until the backend closes.
// Otherwise a full socket would hold up all groups of a sender whose peer is in no call,
// or waits for somebody else.
func (b *Backend) serveUnpolled() {
	var watched []*peer
	var set []unix.PollFd
	pause := time.NewTimer(backgroundPause)
	defer pause.Stop()
	for b.open.Err() == nil {
		watched, set = watched[:0], set[:0]
		timeout := forever
		for _, p := range b.allPeers() {
			p.mu.Lock()
			if p.socket != nil {
				entry := p.pollEntry()
				if p.in.buffered >= backgroundLimit {
					entry.Events &^= unix.POLLIN
					timeout = backgroundPause
				}
				watched, set = append(watched, p), append(set, entry)
			}
			p.mu.Unlock()
		}
		set = b.waker.wait(set, timeout, ppoll)

		anyPolled := false
		for i, p := range watched {
			if p.serveIfUnpolled(set[i].Revents != 0) {
				anyPolled = true
			}
		}
		if anyPolled {
			pause.Reset(backgroundPause)
			select {
			case <-pause.C:
			case <-b.open.Done():
			}
		}
	}
}

// serveIfUnpolled advances a ready connection, unless a caller has polled it since the
// background last looked. It reports whether one has.
func (p *peer) serveIfUnpolled(ready bool) (polled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	polled = p.polls != p.pollsSeen
	p.pollsSeen = p.polls
	if ready && !polled {
		p.readSome(callsPerTurn)
		p.flush()
	}
	return polled
}
