package disttest_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/disttest"
)

func TestMain(m *testing.M) { disttest.Main(m) }

func TestCheckpoint(t *testing.T) {
	path := filepath.Join(disttest.SharedDir(t), "checkpoint")
	disttest.Run(t, 0, func(t *testing.T, world *dist.Group) {
		sum, err := dist.AllReduceScalar(t.Context(), world, byte(world.Rank()), dist.Sum)
		require.NoError(t, err)
		if world.Rank() == 0 {
			require.NoError(t, os.WriteFile(path, []byte{sum}, 0o600))
		}
	})
	saved, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, []byte{0 + 1 + 2 + 3}, saved)
}

func ExampleRun() {
	// The body of a test function, in a package whose TestMain calls disttest.Main.
	_ = func(t *testing.T) {
		disttest.Run(t, 4, func(t *testing.T, world *dist.Group) {
			sum, err := dist.AllReduceScalar(t.Context(), world, 1, dist.Sum)
			require.NoError(t, err)
			require.Equal(t, 4, sum)
		}, dist.WithBackend("shm"))
	}
}
