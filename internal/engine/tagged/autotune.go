package tagged

import (
	"math/bits"
	"time"
)

// Between cores that share a cache, streaming a message beats reading it from the sender's memory,
// since both cores copy at once. Between others it is several times slower. A hypervisor can move
// the cores at any time, so the receiver times both ways, and now and then tries the slower again.
// Streaming needs the sender's CPU, so it is an option only while the sender waits.

const (
	sizeClasses = 12 // each twice the one before, from shortOnNode
	trials      = 3  // messages that go the slower way; the fastest counts
	// Between two sets of trials lie as many messages as have come so far, within these, since
	// the first ones meet cold caches.
	minInterval, maxInterval = 16, 512
)

type way uint8

const (
	byReading way = iota
	byStreaming
)

// A choice is the state of one peer and size class.
type choice struct {
	perByte  [2]float64 // nanoseconds, by way; 0 if it has not been timed
	messages int
	trialsAt int // the message with which the latest or the next trials begin
	trying   way
}

// A timing is the clock of the one message from a peer that is being timed.
type timing struct {
	choice *choice
	way    way
	began  time.Time
}

// chooseWay decides how an announced message on this node travels, and starts its clock.
func (p *peer) chooseWay(m *message) way {
	if len(m.data) <= shortOnNode || p.process.senders.Load() == 0 || !p.receiving.empty() || p.timed != nil {
		return byReading
	}
	if p.choices == nil {
		p.choices = new([sizeClasses]choice)
	}
	c := &p.choices[min(bits.Len(uint(len(m.data)/shortOnNode)), sizeClasses)-1]
	p.timed, p.timing = m, timing{c, c.next(), time.Now()}
	return p.timing.way
}

func (c *choice) next() way {
	best := byReading
	if streaming := c.perByte[byStreaming]; streaming > 0 && streaming < c.perByte[byReading] {
		best = byStreaming
	}
	c.messages++
	switch trial := c.messages - max(c.trialsAt, trials+1); {
	case trial < 0:
		return best
	case trial == 0:
		c.trying = byReading + byStreaming - best
		c.perByte[c.trying] = 0
	case trial == trials-1:
		c.trialsAt = c.messages + min(max(c.messages, minInterval), maxInterval)
	}
	return c.trying
}

// record lets one slow message raise the estimate only a little.
func (c *choice) record(w way, perByte float64) {
	if c.perByte[w] > 0 {
		perByte = min(perByte, c.perByte[w]*1.25)
	}
	c.perByte[w] = perByte
}

// stopClock follows the last byte of a receive.
func (p *peer) stopClock(m *message) {
	if p.timed == m {
		p.timed = nil
		p.timing.choice.record(p.timing.way, float64(time.Since(p.timing.began))/float64(len(m.data)))
	}
}
