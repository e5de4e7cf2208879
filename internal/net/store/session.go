package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"sync"

	"github.com/lockstep/lockstep/internal/settings/env"
)

// A Session is one rank's access to keys that only the ranks who joined with it
// share. Its calls run one at a time.
type Session struct {
	mu sync.Mutex
	rendezvous
	url       string
	leads     bool
	zeroLeads bool
	server    *Server // if this rank is the host
	local     netip.Addr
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
	s := &Session{rendezvous: rendezvous{prefix: cfg.prefix(l)}, url: cfg.URL}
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
	if err != nil {
		return nil, errors.Join(s.named(err), s.Close())
	}
	return s, nil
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
		var v outcome
		err := s.connect(ctx, cfg, l, &me)
		if err == nil {
			v, err = part(ctx, late, me)
		} else if !s.leads {
			err = s.withoutLeader(ctx, err)
		}
		if !errors.Is(err, errNoRendezvous) {
			if s.local.IsLoopback() && v.Outward.IsValid() {
				s.local = v.Outward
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
		f, err := openFile(ctx, l.path, s.leads)
		if errors.Is(err, errLost) && !s.leads {
			return errNoRendezvous
		}
		if err == nil {
			s.store = f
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
	c, err := Dial(ctx, address, token)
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
	return fmt.Errorf("rendezvous at %s: %w", s.url, err)
}

// use runs f on the store and on the name that key has there.
func (s *Session) use(doing, key string, f func(key string) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := os.ErrClosed
	if s.store != nil {
		err = f(s.key("data/" + key))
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

// Close leaves the session. On the leader it stops the server or removes the file, so
// the others must have done their Gets.
func (s *Session) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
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
