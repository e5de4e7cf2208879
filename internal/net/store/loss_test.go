package store_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/net/store"
)

func TestARankThatGivesUpIsNamed(t *testing.T) {
	eachStore(t, func(t *testing.T, cfg store.Config) {
		ctx := within(t, time.Minute)
		for _, quitter := range []int{0, 2} {
			for rank, err := range together(3, func(rank int) error {
				c := as(cfg, rank, 3)
				c.Protocol = 2
				s, err := store.Join(ctx, c)
				if err != nil {
					return err
				}
				if rank == quitter {
					return s.Abandon(errors.New("disk full"))
				}
				if loss := s.AwaitLoss(ctx); loss != nil {
					err = loss
				}
				return errors.Join(err, s.Close())
			}) {
				if launcherWatches := cfg.Environ != nil; rank == quitter || launcherWatches {
					require.NoError(t, err)
					continue
				}
				var loss *store.LostError
				require.ErrorAs(t, err, &loss)
				require.Equal(t, quitter, loss.Rank)
				require.ErrorContains(t, err, "has failed: disk full")
			}
		}
	})
}

func TestABrokenConnectionStaysAnError(t *testing.T) {
	ctx, server := within(t, time.Minute), listen(t, "127.0.0.1:0", "")
	client, err := store.Dial(ctx, server.Addr().String(), "")
	require.NoError(t, err)
	require.NoError(t, server.Close())
	for range 2 {
		_, err = client.Get(ctx, "key")
		require.ErrorContains(t, err, "lost the store")
	}
	require.NoError(t, client.Close())
}

// A Config without a protocol acts as the builds of protocol 1 do.
func TestProtocolsDiffer(t *testing.T) {
	eachStore(t, func(t *testing.T, cfg store.Config) {
		for _, protocols := range [][3]int{{2, 2, 0}, {2, 3, 2}, {0, 0, 2}} {
			var ranks []store.Config
			for rank, protocol := range protocols {
				cfg.Protocol = protocol
				ranks = append(ranks, as(cfg, rank, 3))
			}
			failures(within(t, time.Minute), t, ranks, "the builds differ", "has protocol 2")
		}
	})
}
