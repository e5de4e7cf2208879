package tcp

import (
	"context"
	"net"
	"sync"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/pairwise"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/net/mesh"
)

// Name is the backend's name.
const Name = "tcp"

// A Backend is one rank's connections.
type Backend struct {
	mesh  *mesh.Mesh
	place backend.Place

	open  context.Context // ends with Close
	close context.CancelFunc
	tasks sync.WaitGroup

	mu      sync.Mutex // guards these, and all that they lead to
	senders map[int]*sender
	inboxes map[int]*inbox
}

func newBackend(m *mesh.Mesh, place backend.Place) *Backend {
	b := &Backend{mesh: m, place: place, senders: map[int]*sender{}, inboxes: map[int]*inbox{}}
	b.open, b.close = context.WithCancel(context.Background())
	m.Handle(mesh.Data, func(rank int, conn net.Conn) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.open.Err() != nil {
			_ = conn.Close()
			return
		}
		b.tasks.Go(func() { b.receive(rank, conn) })
	})
	return b
}

// Name implements backend.Backend.
func (*Backend) Name() string { return Name }

// Place implements backend.Bootstrap.
func (b *Backend) Place() backend.Place { return b.place }

// Mesh returns the mesh, which other services may use until Close.
func (b *Backend) Mesh() *mesh.Mesh { return b.mesh }

// Collective implements backend.Bootstrap.
func (*Backend) Collective() bool { return false }

// Connect implements backend.Backend. It needs no word with the other ranks.
func (b *Backend) Connect(_ context.Context, ranks []int, id uint32) (backend.Comm, error) {
	return b.connect(ranks, id), nil
}

// Close implements backend.Backend. The kernel still delivers what has been sent.
func (b *Backend) Close() error {
	b.mu.Lock()
	b.close()
	b.mu.Unlock()
	err := b.mesh.Close()
	b.tasks.Wait()
	return err
}

// A comm is a group's share of the connections.
type comm struct {
	*pairwise.Comm
	changed chan struct{}
}

// Changed implements backend.Notifier.
func (c comm) Changed() <-chan struct{} { return c.changed }

func (b *Backend) connect(ranks []int, id uint32) comm {
	m := messenger{b, ranks, uint64(control.Digest(ranks))<<32 | uint64(id), make(chan struct{}, 1), map[int]int{}}
	member := 0
	for ranks[member] != b.place.Rank {
		member++
	}
	return comm{pairwise.New(m, member, len(ranks), func() error { return nil }), m.changed}
}

type messenger struct {
	b       *Backend
	ranks   []int
	comm    uint64
	changed chan struct{}
	sent    map[int]int // the program's messages, by member; only the Comm's caller uses it
}

func (m messenger) Send(data []byte, dest int, ch backend.Channel) (backend.Operation, error) {
	op := &operation{stream: stream{m.comm, ch}, data: data, receipt: len(data) > eagerLimit, changed: m.changed}
	if ch == backend.Messages {
		m.sent[dest]++
		op.receipt = op.receipt || m.sent[dest]%backlog == 0
	}
	m.b.send(op, m.ranks[dest])
	return op, nil
}

func (m messenger) Recv(buf []byte, source int, ch backend.Channel) (backend.Operation, error) {
	op := &operation{stream: stream{m.comm, ch}, data: buf, changed: m.changed}
	m.b.expect(op, m.ranks[source])
	return op, nil
}
