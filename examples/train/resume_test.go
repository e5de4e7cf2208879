package main

import (
	"bytes"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestAStoppedJobEndsWithTheSameWeights(t *testing.T) {
	tr := trial{command: []string{
		testjob.Build(t, "."), "-data", writeNoise(t), "-cache", t.TempDir(), "-epochs", "10", "-batch", "8", "-rate", "0.01", "-checkpoint",
	}}
	two := testjob.Job{Ranks: 2}
	whole, out := tr.run(t, testjob.Direct, two)
	require.NotContains(t, out, "\r", "progress is only for a terminal")

	tr.command = slices.Insert(tr.command, 1, "-resume", t.TempDir())
	export := filepath.Join(t.TempDir(), "model")
	ranks := testjob.Start(t, testjob.Job{Ranks: 2, Command: slices.Concat(tr.command, []string{export})})
	ranks[0].Await(t, "epoch 1 of")
	require.NoError(t, ranks[1].Signal(syscall.SIGTERM))
	for _, rank := range ranks {
		require.Zero(t, rank.Wait(t).ExitCode, rank.Output())
	}
	require.Contains(t, ranks[0].Output(), "stopped; the same command goes on")
	require.FileExists(t, export)

	other := testjob.Launcher{}.Run(t, testjob.Job{Command: slices.Concat(tr.command, []string{export, "-batch", "9"})})
	require.Contains(t, other.Output, "the job began with -epochs 10 -batch 8 -seed 1")
	resumed, out := tr.run(t, testjob.Direct, two)
	require.Contains(t, out, "resuming from")
	require.True(t, bytes.Equal(whole, resumed), out)
}
