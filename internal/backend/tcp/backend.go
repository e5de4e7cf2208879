package tcp

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/net/mesh"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// Name is the backend's name.
const Name = "tcp"

// lingerLimit is how long Close waits for peers that take no more of what was sent to them.
const lingerLimit = 2 * time.Second

// A Backend is one rank's connections.
type Backend struct {
	mesh  *mesh.Mesh
	place backend.Place
	met   atomic.Bool // the mesh knows every rank's address

	open  context.Context // ends with Close
	close context.CancelFunc
	tasks sync.WaitGroup
	waker waker // the background's

	mu          sync.Mutex
	peers       []*peer // only grows
	peerOf      map[int]*peer
	openGroups  map[groupKey]bool
	generations map[uint64]uint16 // how many Comms each id has had
}

func newBackend(m *mesh.Mesh, place backend.Place) *Backend {
	b := &Backend{mesh: m, place: place, peerOf: map[int]*peer{}, openGroups: map[groupKey]bool{}, generations: map[uint64]uint16{}}
	b.open, b.close = context.WithCancel(context.Background())
	m.Handle(mesh.Data, func(rank int, conn net.Conn) {
		if !b.spawn(func() { b.peer(rank).accept(conn) }) {
			_ = conn.Close()
		}
	})
	b.tasks.Go(b.serveUnpolled)
	return b
}

// Over returns the backend of a job that has met in another way. It then owns m, which must
// know every rank's address.
func Over(m *mesh.Mesh, place backend.Place) *Backend {
	b := newBackend(m, place)
	b.met.Store(true)
	return b
}

// Name implements backend.Backend.
func (*Backend) Name() string { return Name }

// Place implements backend.Bootstrap.
func (b *Backend) Place() backend.Place { return b.place }

// Mesh returns the mesh, which other services may use until Close.
func (b *Backend) Mesh() *mesh.Mesh { return b.mesh }

// CloseWaitsForAll implements backend.Bootstrap.
func (*Backend) CloseWaitsForAll() bool { return false }

// Connect implements backend.Backend. It needs no word with the other ranks. The Comm is
// also a backend.Exchanger and Canceler, and a control.Sleeper.
func (b *Backend) Connect(_ context.Context, ranks []int, id uint32) (backend.Comm, error) {
	if !slices.Contains(ranks, b.place.Rank) {
		return nil, fmt.Errorf("rank %d is not a member of the group; only members call Connect", b.place.Rank)
	}
	return b.connect(ranks, id), nil
}

func (b *Backend) connect(ranks []int, id uint32) *comm {
	c := &comm{backend: b, ranks: ranks, links: make([]*link, len(ranks))}
	c.key.id = uint64(control.Digest(ranks))<<32 | uint64(id)
	b.mu.Lock()
	defer b.mu.Unlock()
	c.key.generation = b.generations[c.key.id]
	b.generations[c.key.id]++
	b.openGroups[c.key] = true
	return c
}

// closeGroup has a group's frames discarded from now on, and returns the peers that may
// have a link of it.
func (b *Backend) closeGroup(group groupKey) []*peer {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.openGroups, group)
	return b.peers
}

// isClosed tells a group that is over from one that is open or yet to come.
func (b *Backend) isClosed(group groupKey) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	ahead := int16(group.generation - b.generations[group.id]) // the counts wrap around
	return b.open.Err() != nil || ahead < 0 && !b.openGroups[group]
}

func (b *Backend) peer(rank int) *peer {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.peerOf[rank]
	if p == nil {
		p = &peer{backend: b, rank: rank, links: map[groupKey]*link{}}
		b.peerOf[rank] = p
		b.peers = append(b.peers, p)
	}
	return p
}

func (b *Backend) allPeers() []*peer {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.peers
}

// spawn runs task in a goroutine that Close waits for, unless Close has begun.
func (b *Backend) spawn(task func()) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open.Err() != nil {
		return false
	}
	b.tasks.Go(task)
	return true
}

// Close implements backend.Backend. It ends unfinished operations, and waits until the
// peers' kernels have what finished ones sent: closing a socket may reset its connection.
func (b *Backend) Close() error {
	b.mu.Lock()
	b.close()
	b.mu.Unlock()
	b.waker.wake()
	err := b.mesh.Close()
	b.tasks.Wait()

	peers := b.allPeers()
	undelivered := func() (bytes int) {
		for _, p := range peers {
			bytes += p.closeIfDelivered()
		}
		return bytes
	}
	for left := undelivered(); left > 0; {
		before := left
		moved := poll.For(lingerLimit, func() bool {
			left = undelivered()
			return left != before
		})
		if !moved {
			break
		}
	}
	for _, p := range peers {
		p.mu.Lock()
		p.fail(errBackendClosed)
		p.mu.Unlock()
	}
	return err
}
