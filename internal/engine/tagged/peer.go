package tagged

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/internal/control"
)

// eagerBudget is how much of one sender's eager messages a receiver may have to keep. Each counts
// for eagerOverhead more than its size.
const eagerBudget, eagerOverhead = 256 << 10, 128

// A peer is an endpoint's state for one member, which may be its own.
type peer struct {
	endpoint *Endpoint
	member   int
	link     link
	inMemory bool // the link is a ring
	active   bool

	maxEager, maxPayload int
	packets              uint64 // sent so far
	heard                uint64 // received so far
	spent, refunded      uint32 // eager bytes sent, and those of them that the peer has received
	freed                uint32 // the peer's eager bytes that have been received here
	lastID               uint32

	unexpected queue[arrival]
	work

	process    *process // nil unless its memory may be read
	verifiedAt time.Time
	word       [8]byte // an address or a nonce
	choices    *[sizeClasses]choice
	timing     timing

	silence
}

// work is a peer's unfinished messages. Each is in one of these places.
type work struct {
	sends     queue[message] // have sent nothing yet
	announced map[uint32]*message
	streaming queue[message]

	posted    queue[message] // receives that have not matched
	reading   queue[message]
	replying  queue[message]
	receiving queue[message] // wait for pieces
	timed     *message       // among the last three, or nil

	leaving queue[message] // are done when their last packet has left
}

func (e *Endpoint) peer(member int) *peer {
	if e.peers == nil || e.peers[member] == nil {
		e.addPeer(member)
	}
	return e.peers[member]
}

func (e *Endpoint) addPeer(member int) {
	if e.peers == nil {
		e.peers = make([]*peer, e.size)
	}
	p := &peer{endpoint: e, member: member, inMemory: true}
	switch local, shares := slices.BinarySearch(e.cfg.Local, member); {
	case shares:
		if !e.process.started.Load() {
			e.showProcess()
		}
		p.link = &ringLink{out: e.node.ring(e.local, local), in: e.node.ring(local, e.local)}
		if e.cfg.SingleCopy {
			p.process = e.node.process(local)
		}
	case member == e.rank:
		own := node{make([]byte, Size(1)), 1}.ring(0, 0)
		p.link = &ringLink{out: own, in: own}
	default:
		p.link, p.inMemory = &networkLink{comm: e.cfg.Comm, member: member}, false
	}
	p.maxEager, p.maxPayload = p.link.limits()
	e.peers[member] = p
}

// activate returns a peer that is about to get work.
func (e *Endpoint) activate(member int) *peer {
	p := e.peer(member)
	if !p.active {
		p.active, e.active = true, append(e.active, p)
	}
	return p
}

// expects reports whether a message needs a packet from the peer.
func (w *work) expects() bool {
	return !w.posted.empty() || !w.receiving.empty() || len(w.announced) > 0
}

// transmits reports whether a message can move without one.
func (w *work) transmits() bool {
	return !w.sends.empty() || !w.streaming.empty() || !w.reading.empty() || !w.replying.empty() || !w.leaving.empty()
}

func (w *work) busy() bool { return w.expects() || w.transmits() }

func (w *work) appendUnfinished(all []*message) []*message {
	for _, q := range []*queue[message]{&w.sends, &w.streaming, &w.posted, &w.reading, &w.replying, &w.receiving, &w.leaving} {
		all = append(all, q.all()...)
	}
	return slices.AppendSeq(all, maps.Values(w.announced))
}

func (p *peer) put(h header, payload []byte) bool {
	h.freed, h.size = p.freed, uint16(len(payload))
	if !p.link.put(h, payload) {
		return false
	}
	p.packets++
	return true
}

func eagerCost(size int) uint32 { return uint32(size + eagerOverhead) }

func (p *peer) mayBeEager(size int) bool {
	return size <= p.maxEager && p.spent-p.refunded+eagerCost(size) <= eagerBudget
}

func (p *peer) putEager(data []byte, shape control.Message, tag int32) bool {
	if !p.put(header{kind: eager, shape: shape, tag: tag}, data) {
		return false
	}
	p.spent += eagerCost(len(data))
	return true
}

// transmit does what needs no packet from the peer, and reports whether there was any.
func (p *peer) transmit() (moved bool) {
	if !p.transmits() {
		return false
	}
	before, read := p.packets, !p.reading.empty()
	if read {
		p.readFirst()
	}
	for !p.replying.empty() && p.reply(p.replying.first()) {
		p.replying.remove(0)
	}
	for !p.sends.empty() && p.open(p.sends.first()) {
		p.sends.remove(0)
	}
	for n := 0; n < ringSlots && !p.streaming.empty() && p.streamFirst(); {
		n++
	}
	sent := p.packets - uint64(p.link.unsent())
	for !p.leaving.empty() && p.leaving.first().number <= sent {
		p.leaving.remove(0).finish(nil)
		moved = true
	}
	return moved || read || p.packets != before
}

// leave finishes m once the latest packet has left.
func (p *peer) leave(m *message) {
	m.number = p.packets
	p.leaving.push(m)
}

// open sends a message's first packet, and reports whether there was room.
func (p *peer) open(m *message) bool {
	if p.mayBeEager(len(m.data)) {
		if !p.putEager(m.data, m.shape, m.tag) {
			return false
		}
		p.leave(m)
		return true
	}
	var address []byte
	if p.inMemory {
		address = binary.NativeEndian.AppendUint64(p.word[:0], uint64(addressOf(unsafe.SliceData(m.data))))
	}
	if !p.put(header{kind: announce, shape: m.shape, tag: m.tag, id: p.lastID + 1}, address) {
		return false
	}
	if p.announced == nil {
		p.announced = map[uint32]*message{}
	}
	p.lastID++
	p.announced[p.lastID] = m
	return true
}

// streamFirst sends a piece, and reports whether there was room.
func (p *peer) streamFirst() bool {
	m := p.streaming.first()
	size := p.maxPayload
	if p.inMemory { // the receiver copies one piece while the sender copies the next
		size = min(size, max(len(m.data)/4, shortOnNode))
	}
	part := m.data[m.moved:min(m.moved+size, len(m.data))]
	if !p.put(header{kind: piece}, part) {
		return false
	}
	m.moved += len(part)
	if m.moved == len(m.data) {
		p.leave(p.streaming.remove(0))
	}
	return true
}

func (p *peer) readFirst() {
	m := p.reading.first()
	switch {
	case p.process != nil && m.moved == 0 && p.chooseWay(m) == byStreaming:
		m.reply = clearing
	case p.process == nil || !p.read(m):
		p.process, m.moved, m.reply = nil, 0, clearing
	case m.moved == len(m.data):
		p.stopClock(m)
		m.reply = taken
	default:
		return
	}
	p.replying.push(p.reading.remove(0))
}

// reply answers the announcement that m has matched, and reports whether there was room.
func (p *peer) reply(m *message) bool {
	if !p.put(header{kind: m.reply, id: m.id}, nil) {
		return false
	}
	if m.reply == taken {
		p.leave(m)
	} else {
		p.receiving.push(m)
	}
	return true
}
