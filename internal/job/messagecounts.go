package job

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/record"
)

// messageCounts are this rank's messages on the groups that it has left, less those that have
// had their warning. Their memory does not grow with the number of groups.
type messageCounts struct {
	mu      sync.Mutex
	peers   map[int]*peerMessages // by world rank
	invalid bool                  // a group has failed
}

type peerMessages struct {
	sent, received tally
	latest         []lastSent // of the last keptGroups groups
}

const keptGroups = 32

// A tally counts messages, and sums a hash of each one's group. So if two tallies differ by
// messages of one group, the difference tells which. It holds no pointers.
type tally struct {
	count  int64
	groups uint64
}

func (t *tally) add(group uint64, count int64) {
	t.count += count
	t.groups += uint64(count) * control.Mix(group)
}

// A lastSent is the last message to a peer on a group.
type lastSent struct {
	group uint64
	label string
	shape control.Message
}

func (c *messageCounts) invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.invalid = true
}

func (c *messageCounts) add(g *Group, warnedOf []engine.Unreceived) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for member, rank := range g.Ranks {
		if sent := g.Engine.Begun(member, true); sent > 0 {
			p := c.peer(rank)
			p.sent.add(g.ID, int64(sent))
			if len(p.latest) == keptGroups {
				p.latest = slices.Delete(p.latest, 0, 1)
			}
			p.latest = append(p.latest, lastSent{g.ID, g.label, g.Engine.LastSent(member)})
		}
		if received := g.Engine.Begun(member, false); received > 0 {
			c.peer(rank).received.add(g.ID, int64(received))
		}
	}
	for _, m := range warnedOf {
		if m.To == g.Rank {
			c.peer(g.Ranks[m.From]).received.add(g.ID, 1)
		} else {
			c.peer(g.Ranks[m.To]).sent.add(g.ID, -1)
		}
	}
}

func (c *messageCounts) peer(rank int) *peerMessages {
	if c.peers == nil {
		c.peers = map[int]*peerMessages{}
	}
	if c.peers[rank] == nil {
		c.peers[rank] = new(peerMessages)
	}
	return c.peers[rank]
}

// compareMessageCounts is the body of Finalize's barrier. Only if the job has sent more
// than it has received does it take a second step, in which each sender finds its share.
func (j *Job) compareMessageCounts() error {
	c, e := &j.messages, j.service.Engine
	c.mu.Lock()
	defer c.mu.Unlock()
	var totals struct{ unreceived, invalid int64 }
	if c.invalid {
		totals.invalid = 1
	}
	for _, p := range c.peers {
		totals.unreceived += p.sent.count - p.received.count
	}
	err := e.Reduce(record.Of(&totals), elem.Int64, elem.Sum, engine.Everyone)
	if err != nil || totals.unreceived == 0 || totals.invalid > 0 {
		return err
	}

	size, block := len(j.service.Ranks), len(record.Of(&tally{}))
	ours, theirs := make([]tally, size), make([]tally, size)
	for rank, p := range c.peers {
		ours[rank] = p.received
	}
	if err := e.AllToAll(engine.Equal(record.Bytes(theirs), block), engine.Equal(record.Bytes(ours), block), block); err != nil {
		return err
	}
	for rank, received := range theirs {
		if p := c.peers[rank]; p != nil && p.sent.count > received.count {
			p.warn(j.service.Rank, rank, received)
		}
	}
	return nil
}

// warn tells of the messages that were sent beyond those received.
func (p *peerMessages) warn(from, to int, received tally) {
	missing := p.sent.count - received.count
	where, what := "", fmt.Sprintf("from rank %d to rank %d", from, to)
	for _, last := range p.latest {
		explained := received
		explained.add(last.group, missing)
		if explained == p.sent { // messages keep their order, so the last is among the missing
			where, what = "on group "+last.label+", ", fmt.Sprint(last.shape, " ", what)
		}
	}
	if where != "" && missing > 1 {
		what = "..., " + what
	}
	warnOfUnreceived(where, int(missing), what)
}

func warnOfUnreceived(where string, count int, what string) {
	slog.Warn(fmt.Sprintf("dist: %s%s never received: %s; match each Send with a Recv", where, countOf(count, "message was", "messages were"), what))
}
