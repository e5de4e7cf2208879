package etcd

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// A Store is nodelauncher.KeyValues. It stays with one member of the cluster until a call fails,
// and then takes the next. The client's own balancer would go on sending calls to a member that is
// frozen or cut off.
type Store struct {
	endpoints []string
	next      int
	client    *clientv3.Client
}

// New returns a store that connects at its first call. Each endpoint is a host and a port.
func New(endpoints []string) *Store { return &Store{endpoints: endpoints} }

func (s *Store) use(ctx context.Context, call func(ctx context.Context) error) (err error) {
	endpoint := s.endpoints[s.next]
	if s.client == nil {
		s.client, err = clientv3.New(clientv3.Config{Endpoints: []string{endpoint}, Logger: zap.NewNop()})
	}
	if err == nil {
		err = call(clientv3.WithRequireLeader(ctx))
	}
	if err != nil {
		_ = s.Close() // err says more
		s.next = (s.next + 1) % len(s.endpoints)
		return fmt.Errorf("etcd at %s: %w", endpoint, err)
	}
	return nil
}

// Get returns nil for a key that is absent.
func (s *Store) Get(ctx context.Context, key string) (value []byte, err error) {
	err = s.use(ctx, func(ctx context.Context) error {
		reply, err := s.client.Get(ctx, key)
		if err == nil && len(reply.Kvs) > 0 {
			value = reply.Kvs[0].Value
		}
		return err
	})
	return value, err
}

// Set stores value under key.
func (s *Store) Set(ctx context.Context, key string, value []byte) error {
	return s.use(ctx, func(ctx context.Context) error {
		_, err := s.client.Put(ctx, key, string(value))
		return err
	})
}

// CompareSet stores desired if key holds expected, or is absent and expected is nil.
func (s *Store) CompareSet(ctx context.Context, key string, expected, desired []byte) (stored bool, err error) {
	holds := clientv3.Compare(clientv3.Value(key), "=", string(expected))
	if expected == nil {
		holds = clientv3.Compare(clientv3.CreateRevision(key), "=", 0)
	}
	err = s.use(ctx, func(ctx context.Context) error {
		reply, err := s.client.Txn(ctx).If(holds).Then(clientv3.OpPut(key, string(desired))).Commit()
		stored = err == nil && reply.Succeeded
		return err
	})
	return stored, err
}

// Close ends the connection.
func (s *Store) Close() error {
	if s.client == nil {
		return nil
	}
	defer func() { s.client = nil }()
	return s.client.Close()
}
