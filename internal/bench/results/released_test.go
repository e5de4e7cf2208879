package results

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// requireWithin requires that got has all that want has. A later format may add fields.
func requireWithin(t *testing.T, want, got any, path string) {
	t.Helper()
	switch want := want.(type) {
	case map[string]any:
		require.IsType(t, want, got, path)
		for name, value := range want {
			requireWithin(t, value, got.(map[string]any)[name], path+"."+name)
		}
	case []any:
		require.Len(t, got, len(want), path)
		for i, value := range want {
			requireWithin(t, value, got.([]any)[i], path)
		}
	default:
		require.Equal(t, want, got, path)
	}
}

// A released mpibench wrote these files, so they never change. Each holds its command.
func TestReleasedRunsOpenWhole(t *testing.T) {
	for name, want := range map[string]struct{ run, firstSeries string }{
		"all.json":    {"api dist, backend shm, ranks 2, nodes 1", "allreduce float sum"},
		"shared.json": {"api dist, backend shm, ranks 3, nodes 1, shared buffers, cold", "allreduce bfloat16 max"},
		"mpi.json":    {"api mpi, backend mpi, ranks 2, nodes 1", "allreduce float sum"},
	} {
		path := filepath.Join("testdata", "released", name)
		run, err := Read(path)
		require.NoError(t, err)
		require.Equal(t, want.run, run.String())
		require.Equal(t, want.firstSeries, run.Rows[0].String())

		// A field that was not read is missing when the run is saved again.
		original, err := os.ReadFile(path)
		require.NoError(t, err)
		saved, err := run.JSON()
		require.NoError(t, err)
		var before, after any
		require.NoError(t, json.Unmarshal(original, &before))
		require.NoError(t, json.Unmarshal(saved, &after))
		requireWithin(t, before, after, name)
	}
}
