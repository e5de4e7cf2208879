package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestItMergesAKilledJobOfAReleasedBuild(t *testing.T) {
	const released = "../../internal/control/trace/testdata/released/killed"
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "ranks"), os.DirFS(filepath.Join(released, "ranks"))))
	summary, err := os.ReadFile(filepath.Join(released, "summary.txt"))
	require.NoError(t, err)
	out, err := exec.CommandContext(t.Context(), testjob.Build(t, "."), dir).CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Equal(t, string(summary)+"\nOpen "+filepath.Join(dir, "trace.json")+" in Perfetto.\n", string(out))
}
