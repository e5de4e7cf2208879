package disttest

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/mpi"
)

// A session is a rank's connection to the others, apart from dist: a test may break its
// groups or finalize, and the ranks must still agree on how it went.
type session struct {
	rank, size       int
	localRank, nodes int
	store            netip.AddrPort // hosted by the parent, or by rank 0
	token            string
	world            *mpi.Comm // nil without MPI
	endsMPI          bool

	turn   sync.Mutex             // held by the Run that has dist
	active atomic.Pointer[string] // its test's name
	broken atomic.Pointer[string] // why no further Run can work
}

func newSession(place cluster.Placement) (*session, error) {
	s := &session{rank: place.Rank, size: place.Size, localRank: place.Rank, nodes: 1, token: env.StoreToken.Get()}
	if !place.PMI {
		return s, nil
	}
	if !mpi.Initialized() {
		// A site may give every step a PMI, whether or not an MPI is installed.
		if _, err := mpi.Library(); err != nil && place.Launcher == cluster.Slurm {
			return s, nil // the ranks meet without it
		}
		if err := startMPI(); err != nil {
			return nil, err
		}
		s.endsMPI = true
	}
	s.world = mpi.World()
	return s, nil
}

func (s *session) close() error {
	if s.endsMPI && s.broken.Load() == nil && !mpi.Finalized() {
		return mpi.Finalize()
	}
	return nil
}

// A table is the part of the store that belongs to one call of Run, or to the end of Main.
type table struct {
	client *store.Client
	prefix string
}

// storeLimit bounds what needs only the store, and no other rank.
const storeLimit = time.Minute

func tableName(test string, repetition, call int) string {
	hash := sha256.Sum256([]byte(test))
	return fmt.Sprintf("%x-%d-%d", hash[:16], repetition, call)
}

func openTable(address netip.AddrPort, token, name string) (table, error) {
	ctx, cancel := context.WithTimeout(context.Background(), storeLimit)
	defer cancel()
	client, err := store.Dial(ctx, address.String(), token)
	return table{client, "disttest/" + name + "/"}, err
}

func (s *session) table(name string) (table, error) { return openTable(s.store, s.token, name) }

func (b table) close() { _ = b.client.Close() } // all that was sent has been answered

func (b table) key(topic string, rank int) string { return fmt.Sprint(b.prefix, topic, "/", rank) }

func publish[T any](b table, topic string, rank int, value T) error {
	ctx, cancel := context.WithTimeout(context.Background(), storeLimit)
	defer cancel()
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return b.client.Set(ctx, b.key(topic, rank), text)
}

// await returns what rank has published, or nil if that has not come when ctx ends.
func await[T any](ctx context.Context, b table, topic string, rank int) (*T, error) {
	text, err := b.client.Get(ctx, b.key(topic, rank))
	if err != nil && ctx.Err() != nil {
		late, cancel := context.WithTimeout(context.Background(), storeLimit)
		defer cancel()
		if published, err := b.client.Check(late, b.key(topic, rank)); !published {
			return nil, err
		}
		text, err = b.client.Get(late, b.key(topic, rank))
	}
	if err != nil {
		return nil, err
	}
	value := new(T)
	return value, json.Unmarshal(text, value)
}

// collect is await for ranks 0 to count-1. It also lists those that have not published.
func collect[T any](ctx context.Context, b table, topic string, count int) (values []*T, missing []int, err error) {
	for rank := range count {
		value, err := await[T](ctx, b, topic, rank)
		if err != nil {
			return nil, nil, err
		}
		values = append(values, value)
		if value == nil {
			missing = append(missing, rank)
		}
	}
	return values, missing, nil
}

// decide returns the first proposal that any rank has made on a topic.
func (b table) decide(topic string, rank int, proposal error) error {
	ctx, cancel := context.WithTimeout(context.Background(), storeLimit)
	defer cancel()
	text := []byte(`""`)
	if proposal != nil {
		text, _ = json.Marshal(proposal.Error()) // a string cannot fail
	}
	if _, err := b.client.CompareSet(ctx, b.key(topic, rank), nil, text); err != nil {
		return err
	}
	decided, err := await[string](ctx, b, topic, rank)
	return asError(decided, err)
}

func asError(text *string, err error) error {
	if err == nil && text != nil && *text != "" {
		return errors.New(*text)
	}
	return err
}
