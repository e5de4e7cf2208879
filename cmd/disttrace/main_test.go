package main

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/control/trace"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestItMergesARunningJob(t *testing.T) {
	program, dir := testjob.Build(t, "."), t.TempDir()
	out, err := exec.CommandContext(t.Context(), program, dir).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "holds no trace")

	w, err := trace.Create(dir, trace.Origin{Job: 1, Size: 2, Host: "node1"})
	require.NoError(t, err)
	out, err = exec.CommandContext(t.Context(), program, dir).CombinedOutput()
	require.NoError(t, err)
	require.Contains(t, string(out), "Nothing is here from rank 1.")
	require.FileExists(t, filepath.Join(dir, "trace.json"))
	require.NoError(t, w.Close())
}
