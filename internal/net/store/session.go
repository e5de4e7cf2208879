package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"sync"

	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// A Session is one rank's access to keys that only the ranks who joined with it
// share. Its calls run one at a time.
type Session struct {
	mu sync.Mutex
	rendezvous
	cfg       Config
	at        location
	leads     bool
	zeroLeads bool
	server    *Server // if this rank is the host
	local     netip.Addr

	watched, announced bool      // see presence
	self, leader       LostError // what is said if this rank, or the leader, ends
	followers          int64     // for whom the leader keeps the store
}

// Join returns once all ranks have joined. If they cannot, it tells each rank that
// came why, which may take a few seconds beyond ctx. Ranks that never came are named
// by a [*MissingError].
//
// The leader serves the store or creates the file, unless its launcher has a store. It
// is rank 0, except in a Slurm step whose first host does not have that rank.
func Join(ctx context.Context, cfg Config) (*Session, error) {
	l, err := parseURL(cfg.URL)
	if err != nil {
		return nil, err
	}
	s := &Session{rendezvous: rendezvous{prefix: cfg.prefix(l)}, cfg: cfg, at: l, followers: int64(cfg.Size - 1)}
	s.watched = l.path != "" || !cfg.agentServes(l)
	s.leads, s.zeroLeads = cfg.leader(l)
	switch {
	case l == location{}:
		err = errors.New("env:// must be resolved to an address first")
	case cfg.Size < 1 || cfg.Size > maxSize || cfg.Rank < 0 || cfg.Rank >= cfg.Size:
		err = fmt.Errorf("there is no rank %d of %d; a world has 1 to %d ranks, counted from 0", cfg.Rank, cfg.Size, maxSize)
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	default:
		err = s.join(ctx, cfg, l)
	}
	if err == nil {
		return s, nil
	}
	if _, lost := errors.AsType[*LostError](err); lost {
		return nil, errors.Join(s.named(err), s.Abandon(err))
	}
	s.followers = 0 // the outcome has told them all
	return nil, errors.Join(s.named(err), s.Close())
}

func (s *Session) join(ctx context.Context, cfg Config, l location) error {
	late, cancel := extend(ctx, 2*grace)
	defer cancel()
	host, _ := os.Hostname() // only for messages
	part := s.follow
	if s.leads {
		part = s.lead
	}
	for retry := (backoff{}); ; {
		me := entry{Rank: cfg.Rank, Size: cfg.Size, Process: fmt.Sprintf("pid %d on %s", os.Getpid(), host)}
		me.Protocol, s.self = cfg.Protocol, LostError{Rank: me.Rank, Process: me.Process}
		var v outcome
		err := s.connect(ctx, cfg, l, &me)
		if err == nil {
			v, err = part(ctx, late, me)
		} else if !s.leads {
			err = s.withoutLeader(ctx, err)
		}
		if !errors.Is(err, errNoRendezvous) {
			if s.local.IsLoopback() && v.Outward.IsValid() {
				s.local = cmp.Or(netif.Toward(ctx, v.Outward.String()), v.Outward) // the store's address may only forward here
			}
			return err
		}
		if err := errors.Join(s.Close(), retry.pause(ctx)); err != nil {
			return s.withoutLeader(ctx, err)
		}
	}
}

func (s *Session) connect(ctx context.Context, cfg Config, l location, me *entry) (err error) {
	if l.path != "" {
		stop := cfg.waitingFor(func() string {
			return "rank 0 to create " + l.path + "; it has not been started, has already failed, or does not share that directory"
		})
		f, err := openFile(ctx, l.path, s.leads)
		stop()
		if errors.Is(err, errLost) && !s.leads {
			return errNoRendezvous
		}
		if err == nil {
			s.store, f.size = f, cfg.Size
		}
		return err
	}

	address, token := l.address(), env.StoreToken.In(cfg.Environ)
	if s.leads && !cfg.agentServes(l) {
		if s.server, err = Host(ctx, cfg); err != nil {
			return err
		}
		address = s.server.Addr().String()
	}
	var o obstacle
	stop := cfg.waitingFor(func() string { return cfg.describeDial(l, &o) })
	c, err := dial(ctx, address, token, &o)
	stop()
	if err != nil {
		return err
	}
	s.store, s.local = c, addrPort(c.conn.LocalAddr()).Addr()
	if reached := addrPort(c.conn.RemoteAddr()).Addr(); !reached.IsLoopback() {
		me.Reached = reached
	}
	switch {
	case token == "" || c.guarded:
	case !cfg.agentServes(l):
		return fmt.Errorf("this rank has a %s and the store has none; give all ranks the same, and each job its own port", env.StoreToken)
	case s.leads:
		warnUnguarded.Do(func() {
			slog.Warn("dist: torchrun's store serves anyone who can reach it, in spite of " + string(env.StoreToken))
		})
	}
	return nil
}

var warnUnguarded sync.Once

func (s *Session) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rendezvous at %s: %w", s.cfg.URL, err)
}

// use runs f on the store and on the name that key has there.
func (s *Session) use(doing, key string, f func(key string) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := os.ErrClosed
	if s.store != nil {
		err = s.blameLeader(f(s.key("data/" + key)))
	}
	if loss, lost := errors.AsType[*LostError](err); lost {
		s.self.Reason = cmp.Or(s.self.Reason, loss.Error()) // so that Close does not say that all went well
		return loss
	}
	if err != nil {
		return s.named(fmt.Errorf("%s %.100q: %w", doing, key, err))
	}
	return nil
}

// Set publishes value under key.
func (s *Session) Set(ctx context.Context, key string, value []byte) error {
	return s.use("setting", key, func(key string) error { return s.store.Set(ctx, key, value) })
}

// Get waits until a rank has set key, and returns its value.
func (s *Session) Get(ctx context.Context, key string) (value []byte, err error) {
	err = s.use("waiting for", key, func(key string) (err error) {
		value, err = s.store.Get(ctx, key)
		return err
	})
	return value, err
}

// LocalAddr returns an address of this host that the other ranks can reach. It is
// loopback only if all met over loopback, and zero if they met in a file.
func (s *Session) LocalAddr() netip.Addr { return s.local }

// Place returns this rank and the number of ranks.
func (s *Session) Place() (rank, size int) { return s.cfg.Rank, s.cfg.Size }

// Close leaves the session. On the leader it stops the server or removes the file, so
// the others must have done their Gets.
func (s *Session) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.withdraw()
	var errs []error
	if f, ok := s.store.(*file); ok && s.leads {
		errs = append(errs, f.remove())
	}
	if s.store != nil {
		errs = append(errs, s.store.Close())
	}
	if s.server != nil {
		errs = append(errs, s.server.Close())
	}
	s.store, s.server = nil, nil
	return s.named(errors.Join(errs...))
}
