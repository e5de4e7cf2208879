// Package tcptest connects ranks that are goroutines of one test.
package tcptest

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/tcp"
	"github.com/lockstep/lockstep/internal/net/store"
)

// Join returns the backend of one rank, once it has met the others.
func Join(ctx context.Context, cfg store.Config) (*tcp.Backend, error) {
	session, err := store.Join(ctx, cfg)
	if err != nil {
		return nil, err
	}
	b, err := tcp.Open(ctx, session)
	return b, errors.Join(err, session.Close())
}

// Open returns the backends of a job's ranks, which close with the test.
func Open(t testing.TB, ranks int) []*tcp.Backend {
	t.Helper()
	url := "file://" + filepath.Join(t.TempDir(), "store")
	backends, errs := make([]*tcp.Backend, ranks), make([]error, ranks)
	var wg sync.WaitGroup
	for rank := range ranks {
		wg.Go(func() {
			backends[rank], errs[rank] = Join(t.Context(), store.Config{URL: url, Rank: rank, Size: ranks})
		})
	}
	wg.Wait()
	require.NoError(t, errors.Join(errs...))
	t.Cleanup(func() {
		for _, b := range backends {
			_ = b.Close() // the test may have closed it
		}
	})
	return backends
}
