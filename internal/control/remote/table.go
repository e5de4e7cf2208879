package remote

import (
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

const (
	// never is the age of the status of a member that has not been heard from.
	never = 1000 * time.Hour
	// The time that data is given to arrive after its sender has gone.
	lagOnHost, lagOnNetwork = 400 * time.Millisecond, 2 * time.Second
)

// A Table is a control.StatusTable that reaches all members: those on its NodeTable
// through that, and the others through the Agent.
type Table struct {
	*control.NodeTable
	agent  *Agent
	id     uint64
	member int
	ranks  []int // by member

	left       bool
	refusal    control.Refusal
	badMessage string
	spread     bool // the failure has been passed on
	watchers   map[*peerConn]struct{}
	known      map[int]*peerState // by world rank
	watch      watch
}

// peerState is what this member has asked of another, and heard.
type peerState struct {
	status           control.Status
	heardAt, askedAt time.Time
	askedOn          *peerConn
	silence          silence
}

// Open returns the table of a member in a new group, whose id is the same on all
// members and unique in the job. node must stay mapped until Release.
func (a *Agent) Open(id uint64, ranks []int, member int, node *control.NodeTable) *Table {
	b := &Table{NodeTable: node, agent: a, id: id, member: member, ranks: ranks, watchers: map[*peerConn]struct{}{}, known: map[int]*peerState{}}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tables[id] = b
	return b
}

// Release leaves the group and lets go of the NodeTable.
func (b *Table) Release() {
	b.Leave()
	a := b.agent
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed[a.nextClosed] = b.statusUpdate()
	a.nextClosed = (a.nextClosed + 1) % len(a.closed)
	delete(a.tables, b.id)
}

// Refuse implements control.StatusTable.
func (b *Table) Refuse(r control.Refusal) {
	b.NodeTable.Refuse(r)
	b.agent.mu.Lock()
	defer b.agent.mu.Unlock()
	b.refusal = r
	b.refusal.Reason = r.Reason[:min(len(r.Reason), 1024)]
	b.tellWatchers()
}

// RefuseMessage implements control.StatusTable.
func (b *Table) RefuseMessage(reason string) {
	b.NodeTable.RefuseMessage(reason)
	b.agent.mu.Lock()
	defer b.agent.mu.Unlock()
	b.badMessage = reason[:min(len(reason), 1024)]
	b.tellWatchers()
}

// Leave implements control.StatusTable.
func (b *Table) Leave() {
	b.NodeTable.Leave()
	b.agent.mu.Lock()
	defer b.agent.mu.Unlock()
	if !b.left {
		b.left = true
		b.tellWatchers()
	}
}

// Post implements control.StatusTable. It gives the failure a moment to leave, since the
// program may exit as soon as it has the error.
func (b *Table) Post(f *control.Failure) {
	b.agent.mu.Lock()
	b.post(f)
	b.agent.mu.Unlock()
	if f.Kind == control.Canceled {
		b.agent.flush(10 * time.Millisecond)
	} else {
		b.agent.flush(100 * time.Millisecond)
	}
}

func (b *Table) post(f *control.Failure) {
	b.NodeTable.Post(f)
	if b.spread {
		return
	}
	b.spread = true
	m := b.statusUpdate()
	if m.Failure == nil { // a rank on this node is just writing its own
		m.Failure = f
	}
	text := m.encode()
	for l := range b.watchers {
		b.agent.send(l, text)
	}
	// Members on this node get it too. They can read it on the NodeTable, but only their
	// agents pass it on, and tell their watchers.
	for step := 1; step < len(b.ranks); step *= 2 {
		b.agent.send(b.agent.connTo(b.ranks[(b.member+step)%len(b.ranks)]), text)
	}
}

// Status implements control.StatusTable.
func (b *Table) Status(member int) control.Status {
	if b.Reaches(member) {
		return b.NodeTable.Status(member)
	}
	b.agent.mu.Lock()
	defer b.agent.mu.Unlock()
	return b.statusOf(b.ranks[member])
}

// statusOf returns what has been heard of a world rank.
func (b *Table) statusOf(rank int) control.Status {
	a, s := b.agent, control.Status{Presence: control.Present, Silence: never, Age: never}
	if rank == a.rank {
		return b.own()
	}
	k := b.known[rank]
	if k != nil && !k.heardAt.IsZero() {
		s = k.status
		s.Age = min(time.Since(k.heardAt)+1, never)
	}
	if k != nil {
		k.silence.addTo(&s)
	}
	if a.gone[rank] && !s.Final {
		s.Presence = control.Gone
	}
	if s.Presence == control.Present {
		return s
	}
	// One that does not know the group may be about to.
	s.Lag = lagOnNetwork
	if a.hosts[rank] == a.hosts[a.rank] && (s.Final || s.Presence == control.Gone) {
		s.Lag = lagOnHost
	}
	return s
}

func (b *Table) own() control.Status {
	s := control.Status{Presence: control.Present, Refusal: b.refusal, BadMessage: b.badMessage}
	s.Position, s.Silence = b.Own()
	if b.left {
		s.Presence, s.Final = control.Left, true
	}
	return s
}

func (b *Table) statusUpdate() *message {
	return &message{Kind: update, Group: b.id, Reports: []report{{b.agent.rank, b.own()}}, Failure: b.Failure()}
}

func (b *Table) tellWatchers() {
	if len(b.watchers) > 0 {
		text := b.statusUpdate().encode()
		for l := range b.watchers {
			b.agent.send(l, text)
		}
	}
}

func (b *Table) hear(m *message) {
	now := time.Now()
	for _, r := range m.Reports {
		// News can overtake older news on another connection, or through a relay.
		k, heardAt := b.of(r.Rank), now.Add(-r.Age)
		newer := !heardAt.Before(k.heardAt) && (r.Position == k.status.Position || r.Presence != control.Present)
		if !k.status.Final && (newer || r.Final || r.Position > k.status.Position) {
			r.Position = max(r.Position, k.status.Position)
			k.status, k.heardAt = r.Status, heardAt
		}
		if r.Presence == control.Gone {
			b.agent.gone[r.Rank] = true
		}
	}
	if m.Failure != nil {
		b.post(m.Failure)
	}
}

func (b *Table) of(rank int) *peerState {
	if b.known[rank] == nil {
		b.known[rank] = new(peerState)
	}
	return b.known[rank]
}

// ask asks a world rank for its news, and makes this member its watcher.
func (b *Table) ask(rank int) {
	k := b.of(rank)
	k.askedAt, k.askedOn = time.Now(), b.agent.connTo(rank)
	b.agent.send(k.askedOn, (&message{Kind: ask, Group: b.id}).encode())
}
