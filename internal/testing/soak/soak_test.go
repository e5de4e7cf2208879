package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestMain(m *testing.M) {
	if text := os.Getenv(jobVariable); text != "" {
		os.Exit(rankMain(text))
	}
	os.Exit(m.Run())
}

func TestShortSoak(t *testing.T) {
	var out strings.Builder
	c := config{seed: 1, calls: 1200, faults: 12, limit: 2 * time.Minute}
	require.NoError(t, c.run(&out))
	require.Contains(t, out.String(), "1200 calls and 12 faults")
}

func TestShortSoakOverTCP(t *testing.T) {
	var out strings.Builder
	c := config{seed: 2, calls: 1500, faults: 15, limit: 2 * time.Minute, onlyTCP: true, hosts: 5}
	require.ErrorContains(t, c.run(&out), "-tcp needs hosts")
	c.onHost = testjob.NewHosts(t, c.hosts).Command
	require.NoError(t, c.run(&out))
	require.Equal(t, c.jobs(), strings.Count(out.String(), string(overTCP)), out.String())
	require.Contains(t, out.String(), "1500 calls and 15 faults")
}

func TestLeftoversAreFound(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, leftovers(dir))
	stray := exec.CommandContext(t.Context(), "sleep", "60")
	stray.Dir = dir
	require.NoError(t, stray.Start())
	require.ErrorContains(t, leftovers(dir), "left the process")
	require.NoError(t, stray.Process.Kill())
	require.Error(t, stray.Wait())
	require.NoError(t, os.WriteFile(filepath.Join(dir, "stray"), nil, 0o600))
	require.ErrorContains(t, leftovers(dir), "left the files")
}
