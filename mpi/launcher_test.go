package mpi

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist/cluster"
)

func TestStrayTorchVariablesDoNotMatter(t *testing.T) {
	before, err := cluster.Detect(os.Environ())
	require.NoError(t, err)
	for _, entry := range []string{"MASTER_PORT=none", "LOCAL_RANK=-1", "RANK=3"} {
		key, value, _ := strings.Cut(entry, "=")
		t.Setenv(key, value)
		job, err := detectLauncher()
		require.NoError(t, err)
		require.Equal(t, before.Launcher, job.Launcher)
		require.Equal(t, before.Size, job.Size)
	}
	if before.Launcher == cluster.None {
		t.Setenv("WORLD_SIZE", "4")
		_, err := detectLauncher()
		require.Error(t, err, "a process that claims to be one of four must not run alone")
	}
}
