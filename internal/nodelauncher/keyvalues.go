package nodelauncher

import (
	"bytes"
	"context"
	"errors"
	"net"
	"syscall"

	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// KeyValues is a store that can hold a job's roster. Its calls run one at a time, and it
// connects again after an error.
type KeyValues interface {
	// Get returns nil for a key that is absent.
	Get(ctx context.Context, key string) ([]byte, error)
	Set(ctx context.Context, key string, value []byte) error
	// CompareSet stores desired if key holds expected, or is absent and expected is nil.
	CompareSet(ctx context.Context, key string, expected, desired []byte) (stored bool, err error)
	Close() error
}

// builtinStore is KeyValues on package store.
type builtinStore struct {
	address string
	client  *store.Client
}

func (s *builtinStore) use(ctx context.Context, call func() error) (err error) {
	if s.client == nil {
		if s.client, err = store.Dial(ctx, s.address, env.StoreToken.Get()); err != nil {
			return err
		}
	}
	if err = call(); err != nil {
		_ = s.Close() // it is broken already
	}
	return err
}

func (s *builtinStore) Get(ctx context.Context, key string) (value []byte, err error) {
	// The store's Get would wait. This changes nothing, and gives absent back for a key that is.
	absent := []byte("?")
	err = s.use(ctx, func() (err error) {
		value, err = s.client.CompareSet(ctx, key, absent, absent)
		return err
	})
	if bytes.Equal(value, absent) {
		value = nil
	}
	return value, err
}

func (s *builtinStore) Set(ctx context.Context, key string, value []byte) error {
	return s.use(ctx, func() error { return s.client.Set(ctx, key, value) })
}

func (s *builtinStore) CompareSet(ctx context.Context, key string, expected, desired []byte) (stored bool, err error) {
	err = s.use(ctx, func() error {
		value, err := s.client.CompareSet(ctx, key, expected, desired)
		stored = bytes.Equal(value, desired)
		return err
	})
	return stored, err
}

func (s *builtinStore) Close() error {
	if s.client == nil {
		return nil
	}
	defer func() { s.client = nil }()
	return s.client.Close()
}

// allRefuse reports whether the store's hosts answer, and say that it does not run. Silence
// may instead mean that this host is cut off, and can join again later.
func allRefuse(ctx context.Context, endpoints []string) bool {
	for _, endpoint := range endpoints {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", endpoint)
		if err == nil {
			_ = conn.Close() // nothing was sent
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return false
		}
	}
	return true
}
