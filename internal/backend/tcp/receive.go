package tcp

import "fmt"

// A header says where its payload goes, so it is read into a staging buffer, with up to
// so much of what follows. A small message thus takes one read and a copy, and the rest
// of a large one goes straight to its receive.
const stagingSize = 16 << 10

// inbound is the receiving half of a connection.
type inbound struct {
	staging  []byte // holds nothing between reads
	buffered int    // the memory of the early messages

	encoded    [headerSize]byte
	headerRead int // headerSize while a payload is read

	// The frame whose payload is being read. That goes to receive or to early, or else nowhere.
	frame       header
	payloadRead int
	link        *link
	receive     *request
	early       *earlyMessage
}

func (p *peer) startReceive(r *request) {
	l, in := r.link, &p.in
	if l.early[r.channel].len() == 0 {
		if p.err != nil {
			r.finish(p.err)
		} else {
			l.posted[r.channel].push(r)
		}
		return
	}
	m := l.early[r.channel].pop()
	if m == in.early {
		in.early = nil
		if in.receiveInto(r) {
			copy(r.data, m.buffer[:in.payloadRead])
		}
	} else {
		err := checkFit(m.size, r)
		if err == nil {
			copy(r.data, m.buffer[:m.size])
		}
		p.queueReceipt(m.header)
		r.finish(err)
	}
	p.release(m)
}

func checkFit(size int, r *request) error {
	if size > len(r.data) {
		return fmt.Errorf("a message of %d bytes came for a buffer of %d", size, len(r.data))
	}
	return nil
}

// receiveInto gives the current frame to r, or fails r if it does not fit.
func (in *inbound) receiveInto(r *request) bool {
	if err := checkFit(in.frame.size, r); err != nil {
		r.finish(err)
		return false
	}
	in.receive = r
	return true
}

// readSome reads until nothing is waiting, in at most so many system calls.
func (p *peer) readSome(calls int) {
	for calls > 0 && p.read() {
		calls--
	}
}

// read makes one system call, and reports whether more may be waiting.
func (p *peer) read() (more bool) {
	if p.socket == nil {
		return false
	}
	direct := p.destination(p.in.frame.size - p.in.payloadRead)
	p.socket.add(direct)
	p.socket.add(p.in.staging)
	n, more, err := p.socket.read()
	directRead := min(n, len(direct))
	if directRead > 0 {
		p.advancePayload(directRead)
	}
	if err == nil {
		err = p.parse(p.in.staging[:n-directRead])
	}
	if err != nil {
		p.fail(err)
		return false
	}
	return more
}

// destination returns where the payload's next n bytes go, or nil if nowhere.
func (p *peer) destination(n int) []byte {
	in := &p.in
	switch {
	case in.receive != nil:
		return in.receive.data[in.payloadRead:][:n]
	case in.early != nil:
		if in.payloadRead+n > len(in.early.buffer) {
			p.grow(in.early)
		}
		return in.early.buffer[in.payloadRead:][:n]
	}
	return nil
}

// parse takes the connection's next bytes, which may begin and end anywhere in a frame.
func (p *peer) parse(data []byte) error {
	in := &p.in
	for len(data) > 0 {
		if in.headerRead == headerSize {
			n := min(len(data), in.frame.size-in.payloadRead)
			copy(p.destination(n), data)
			data = data[n:]
			p.advancePayload(n)
			continue
		}
		n := copy(in.encoded[in.headerRead:], data)
		data = data[n:]
		in.headerRead += n
		if in.headerRead == headerSize {
			h, err := decodeHeader(&in.encoded)
			if err != nil {
				return err
			}
			p.beginFrame(h)
		}
	}
	return nil
}

func (p *peer) beginFrame(h header) {
	in, l := &p.in, p.link(h.group)
	if h.kind == receipt {
		if l != nil {
			l.takeReceipt(h)
		}
		in.headerRead = 0
		return
	}
	in.frame, in.payloadRead, in.link = h, 0, l
	switch {
	case l == nil:
	case l.posted[h.channel].len() > 0:
		in.receiveInto(l.posted[h.channel].pop())
	default:
		// Its receive is often posted before the next read, so a large buffer can wait.
		in.early = p.newEarlyMessage(h, min(h.size, stagingSize))
		l.early[h.channel].push(in.early)
	}
	p.advancePayload(0)
}

// advancePayload counts n bytes that have reached their destination, and ends the frame
// after its last.
func (p *peer) advancePayload(n int) {
	in := &p.in
	in.payloadRead += n
	if in.payloadRead < in.frame.size {
		return
	}
	small := in.frame.size <= eagerLimit
	switch {
	case in.early != nil:
		if small && in.link.early[in.frame.channel].len() <= backlog {
			p.queueReceipt(in.frame)
			in.early.kind = plainMessage
		}
	case in.link != nil || small: // a large message to a closed group is never taken
		p.queueReceipt(in.frame)
	}
	if in.receive != nil {
		in.receive.finish(nil)
	}
	in.headerRead, in.link, in.receive, in.early = 0, nil, nil, nil
}

// abandonFrame has the rest of the current frame discarded, if that is l's.
func (p *peer) abandonFrame(l *link, err error) {
	in := &p.in
	if in.link != l {
		return
	}
	if in.receive != nil {
		in.receive.finish(err)
	}
	if in.early != nil {
		l.early[in.frame.channel].remove(func(m *earlyMessage) bool { return m == in.early })
		p.release(in.early)
	}
	in.link, in.receive, in.early = nil, nil, nil
}
