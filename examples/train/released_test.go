package main

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// readReleased reads, as docs/training.md describes it, the checkpoint that a released
// build wrote after one epoch on 2 ranks. The file never changes.
func readReleased(t *testing.T) (file []byte, m *model) {
	t.Helper()
	file, err := os.ReadFile("testdata/version1.bin")
	require.NoError(t, err)
	rest := bytes.NewReader(file)
	var header checkpointHeader
	require.NoError(t, binary.Read(rest, binary.LittleEndian, &header))
	require.Equal(t, checkpointHeader{Magic: [8]byte([]byte("LOCKSTEP")), Version: 1, Epochs: 1, Inputs: 784, Hidden: 128, Classes: 10}, header)
	m = newModel()
	for _, l := range []layer{m.weights.first, m.weights.second} {
		require.NoError(t, binary.Read(rest, binary.LittleEndian, l.w.Data))
		require.NoError(t, binary.Read(rest, binary.LittleEndian, l.b))
	}
	require.Zero(t, rest.Len())
	return file, m
}

func TestReleasedCheckpointOpensWhole(t *testing.T) {
	released, m := readReleased(t)
	path := filepath.Join(t.TempDir(), "model")
	require.NoError(t, writeCheckpoint(path, m, 1))
	saved, err := os.ReadFile(path)
	require.NoError(t, err)
	require.True(t, bytes.Equal(released, saved), "the same weights are now saved as other bytes")
}

func TestReleasedCheckpointClassifiesAsItDid(t *testing.T) {
	if _, err := os.Stat(defaultData); err != nil {
		testjob.Unavailable(t, "Debian's dataset-fashion-mnist is not installed")
	}
	_, m := readReleased(t)
	test, err := load(defaultData, t.TempDir(), "t10k")
	require.NoError(t, err)
	examples := make([]int, test.len())
	for i := range examples {
		examples[i] = i
	}
	mistakes := make([]int, classes)
	for example, guess := range m.classify(test, examples) {
		if label := test.label(example); guess != label {
			mistakes[label]++
		}
	}
	// The released build printed these. Another CPU may round a near tie the other way.
	require.InDeltaSlice(t, []int{228, 51, 359, 130, 228, 89, 381, 99, 50, 54}, mistakes, 1)
}
