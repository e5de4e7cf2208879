package network

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// In the direct algorithms each block goes straight from its sender to its receiver, so no
// byte travels twice. Blocks are cut into segments, and a step carries one segment to and
// from each of some peers. A member sends to the ranks after it and receives from those
// before it, so that no receiver gets all senders at once.

const (
	// maxSegment keeps a segment in the cache until it is folded.
	maxSegment = 1 << 20
	// stagedStep is about what a rank hands to a library in one step, unless that would make
	// segments shorter than minStagedSegment. It keeps the staging memory in the cache. And at
	// 400 Mbit/s, steps of 3.5 MiB use 63% of the link's rate, where these use over 90%.
	stagedStep, minStagedSegment = 320 << 10, 40 << 10
	// maxPeers bounds the messages that are under way at once, unless a fold needs all.
	maxPeers = 64
)

// A schedule cuts a direct call into steps.
type schedule struct {
	segment int // bytes
	peers   int // in one step
	batches int // steps for one segment of every block
	steps   int
}

func (t *Transport) newSchedule(longest, peers int) schedule {
	s := schedule{peers: min(peers, t.size-1)}
	s.segment = min(longest, maxSegment, engine.Share(engine.NetworkChunk(s.peers+1), s.peers+1))
	if t.canceler == nil {
		segments := max(longest/max(stagedStep/s.peers, minStagedSegment), 1) // equal ones, with no short rest
		s.segment = min(s.segment, engine.Share(longest, segments))
	}
	s.batches = (t.size - 1 + s.peers - 1) / s.peers
	if longest > 0 {
		s.steps = (longest + s.segment - 1) / s.segment * s.batches
	}
	return s
}

// at returns the offset of step k within each block, and the range of its peers' distances.
func (t *Transport) at(s *schedule, k int) (offset, nearest, beyond int) {
	nearest = 1 + k%s.batches*s.peers
	return k / s.batches * s.segment, nearest, min(nearest+s.peers, t.size)
}

func (t *Transport) after(distance int) int  { return (t.rank + distance) % t.size }
func (t *Transport) before(distance int) int { return (t.rank - distance + t.size) % t.size }

// sendSegments lists the sends of step k. Unless r is personal, all peers get the same block.
func (t *Transport) sendSegments(s *schedule, k int, r *engine.Route, src *engine.Blocks) {
	offset, nearest, beyond := t.at(s, k)
	var staging, staged []byte
	for distance := nearest; distance < beyond && engine.Includes(r.From, t.rank); distance++ {
		peer := t.after(distance)
		if !engine.Includes(r.To, peer) {
			continue
		}
		if staging == nil {
			staging = t.reserve(&t.out[k%2], s.peers*s.segment)
		}
		if r.PerReceiver || staged == nil {
			segment := engine.Clip(src.Of(peer), offset, s.segment)
			staged = t.stage(segment, engine.Clip(staging, (distance-nearest)*s.segment, s.segment))
			copyUnlessSame(staged, segment)
		}
		t.send(peer, staged)
	}
}

// Direct implements engine.Network.
func (t *Transport) Direct(r engine.Route, dst, src engine.Blocks) error {
	s := t.newSchedule(r.Block, maxPeers)
	receives := engine.Includes(r.To, t.rank)
	// eachArrival calls use with each segment that step k receives, and the memory it arrives in.
	eachArrival := func(k int, use func(peer int, segment, staged []byte)) {
		offset, nearest, beyond := t.at(&s, k)
		for distance := nearest; distance < beyond && receives; distance++ {
			if peer := t.before(distance); engine.Includes(r.From, peer) {
				staging := t.reserve(&t.in[k%2], s.peers*s.segment)
				segment := engine.Clip(dst.Of(peer), offset, s.segment)
				use(peer, segment, t.stage(segment, engine.Clip(staging, (distance-nearest)*s.segment, s.segment)))
			}
		}
	}
	err := t.pipeline(s.steps, func(k int) {
		eachArrival(k, func(peer int, _, staged []byte) { t.receive(peer, staged) })
		t.sendSegments(&s, k, &r, &src)
	}, func(k int) {
		eachArrival(k, func(_ int, segment, staged []byte) { copyUnlessSame(segment, staged) })
	})
	if err == nil && receives && engine.Includes(r.From, t.rank) {
		copy(dst.Of(t.rank), src.Of(t.rank))
	}
	return err
}

// DirectReduceScatter implements engine.Network. A segment is folded while the next arrives.
func (t *Transport) DirectReduceScatter(dst []byte, src engine.Blocks, longest int, r elem.Reduction) error {
	s := t.newSchedule(longest, t.size)
	route := engine.Route{From: engine.Everyone, To: engine.Everyone, PerReceiver: true}
	operandsOf := func(k int) (result []byte, rows *elem.Rows) {
		result = engine.Clip(dst, k*s.segment, s.segment)
		t.rows = elem.Rows{
			Data: t.in[k%2].Reserve(t.size * len(result)), Stride: len(result), Count: t.size,
			Own: engine.Clip(src.Of(t.rank), k*s.segment, s.segment), OwnIndex: t.rank,
		}
		return result, &t.rows
	}
	return t.pipeline(s.steps, func(k int) {
		result, rows := operandsOf(k)
		for distance := 1; distance < t.size; distance++ {
			t.receive(t.before(distance), rows.Row(t.before(distance), len(result)))
		}
		t.sendSegments(&s, k, &route, &src)
	}, func(k int) {
		result, rows := operandsOf(k)
		r.Fold(result, nil, rows)
	})
}
