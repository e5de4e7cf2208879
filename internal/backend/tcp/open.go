package tcp

import (
	"context"
	"fmt"
	"net/netip"
	"strconv"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/oob"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/net/mesh"
	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/net/ports"
	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/proc"
)

// Open connects the ranks that have met in a session. When it returns on any rank, all are
// done with the session's keys.
func Open(ctx context.Context, dir *store.Session) (*Backend, error) {
	rank, size := dir.Place()
	b, err := open(ctx, dir, rank, size)
	if err == nil {
		return b, nil
	}
	if b != nil {
		_ = b.Close() // err says more
	}
	return nil, err
}

func open(ctx context.Context, dir *store.Session, rank, size int) (*Backend, error) {
	token := mesh.NewToken()
	if rank == 0 {
		if err := dir.Set(ctx, "token", token[:]); err != nil {
			return nil, err
		}
	} else if err := get(ctx, dir, "token", &token); err != nil {
		return nil, err
	}
	at, err := listenAt(ctx, dir, rank, size)
	if err != nil {
		return nil, err
	}
	m, err := mesh.Listen(rank, token, at)
	if err != nil {
		return nil, err
	}
	b := newBackend(m, backend.Place{Rank: rank, Size: size, Node: -1})
	return b, b.exchangeAddresses(ctx, dir)
}

// listenAt returns the address to listen on, or zero for all of them.
func listenAt(ctx context.Context, dir *store.Session, rank, size int) (netip.Addr, error) {
	if at := dir.LocalAddr(); at.IsValid() {
		return at, nil
	}
	mine, at := proc.Identify().Network, netif.Loopback
	if err := dir.Set(ctx, "network/"+strconv.Itoa(rank), mine[:]); err != nil {
		return at, err
	}
	for peer := range size {
		var theirs proc.ID
		if err := get(ctx, dir, "network/"+strconv.Itoa(peer), &theirs); err != nil || theirs != mine {
			return netip.Addr{}, err
		}
	}
	return at, nil
}

// exchangeAddresses reads from the store only the addresses of the few peers that an all-gather
// sends to, and gets the rest from that all-gather. Otherwise the server's work would
// grow with the square of the ranks. When it returns on any rank, all have done their Gets.
func (b *Backend) exchangeAddresses(ctx context.Context, dir *store.Session) error {
	rank, size := b.place.Rank, b.place.Size
	mine := b.mesh.Address()
	if err := dir.Set(ctx, "address/"+strconv.Itoa(rank), record.Of(&mine)); err != nil {
		return err
	}
	for _, peer := range oob.AllGatherReceivers(rank, size) {
		var theirs mesh.Address
		if err := get(ctx, dir, "address/"+strconv.Itoa(peer), &theirs); err != nil {
			return err
		}
		b.mesh.SetPeer(peer, theirs)
	}

	everyone := make([]int, size)
	for i := range everyone {
		everyone[i] = i
	}
	c := b.connect(everyone, meetingID)
	watched, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := dir.OnLoss(func(*store.LostError) { cancel() })
	all, err := mesh.GatherAddresses(oob.New(watched, c, rank, everyone), mine)
	stop()
	if err != nil {
		return dir.Explain(fmt.Errorf("some have not connected to each other: %w; if a firewall is in the way, %s", err, ports.Remedy()))
	}
	b.mesh.SetPeers(all)
	b.met.Store(true)
	return c.Close()
}

// meetingID is that of the Comm that is used only here.
const meetingID = 1<<32 - 1

func get[T mesh.Token | mesh.Address | proc.ID](ctx context.Context, dir *store.Session, key string, value *T) error {
	got, err := dir.Get(ctx, key)
	if into := record.Of(value); err == nil && (copy(into, got) != len(into) || len(got) > len(into)) {
		return fmt.Errorf("the store holds %d bytes for %s, not %d; do all ranks run the same build?", len(got), key, len(into))
	}
	return err
}
