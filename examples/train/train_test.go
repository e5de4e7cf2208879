package main

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestTrainingOnFashionMNIST(t *testing.T) {
	if _, err := os.Stat(defaultData); err != nil {
		testjob.Unavailable(t, "Debian's dataset-fashion-mnist is not installed")
	}
	program, dir, l := testjob.Build(t, "."), t.TempDir(), testjob.Launchers(t)[0]
	train := func(l testjob.Launcher, ranks int) (accuracy float64, checkpoint []byte) {
		path := filepath.Join(t.TempDir(), "model")
		out := l.MustRun(t, testjob.Job{Ranks: ranks, Command: []string{program, "-cache", dir, "-checkpoint", path}, Timeout: 5 * time.Minute})
		last := regexp.MustCompile(`\ntest accuracy: (0\.\d{4})\n$`).FindStringSubmatch(out)
		require.NotNil(t, last, out)
		accuracy, err := strconv.ParseFloat(last[1], 64)
		require.NoError(t, err)
		checkpoint, err = os.ReadFile(path)
		require.NoError(t, err)
		return accuracy, checkpoint
	}

	sixteen, first := train(l, 16)
	_, second := train(l, 16)
	four, _ := train(l, 4)
	one, _ := train(testjob.Launcher{}, 1)
	t.Log("accuracy with 1, 4 and 16 ranks:", one, four, sixteen)
	require.GreaterOrEqual(t, sixteen, 0.85)
	require.InDelta(t, min(one, four, sixteen), max(one, four, sixteen), 0.005)
	require.True(t, bytes.Equal(first, second), "two runs wrote different checkpoints")
}

// Stored checkpoints must stay readable, so this layout changes only with the version.
func TestCheckpointLayout(t *testing.T) {
	m, path := newModel(), filepath.Join(t.TempDir(), "new", "model")
	m.weights.first.w.Data[1], m.weights.second.b[classes-1] = 1, -2
	require.NoError(t, writeCheckpoint(path, m, 5))
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Len(t, file, 28+4*101770)
	require.Equal(t, "LOCKSTEP\x01\x00\x00\x00\x05\x00\x00\x00\x10\x03\x00\x00\x80\x00\x00\x00\x0a\x00\x00\x00", string(file[:28]))
	require.Equal(t, "\x00\x00\x80\x3f", string(file[32:36]))
	require.Equal(t, "\x00\x00\x00\xc0", string(file[len(file)-4:]))
}

func TestGradientsMatchDifferences(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	data := dataset{images: make([]byte, 3*pixels), labels: []byte{0, 7, 9}}
	for i := range data.images {
		data.images[i] = byte(rng.Uint32())
	}
	m, examples := newModel(), []int{0, 1, 2}
	m.randomize(1)
	var announced []float32 // the layers as they were when they were said to be final
	loss := func() float64 {
		announced = nil
		loss, err := m.backpropagate(data, examples, func(layer int) error {
			announced = slices.Concat(m.gradients.backward()[layer].all, announced)
			return nil
		})
		require.NoError(t, err)
		return loss
	}
	loss()
	gradients := slices.Clone(m.gradients.all)
	require.Equal(t, gradients, announced)

	// A stride that reaches both matrices and both rows of biases.
	for i, stride := len(gradients)-1, 1; i >= 0; i, stride = i-stride, stride+3 {
		const h = 1e-3
		w := m.weights.all[i]
		m.weights.all[i] = w + h
		above := loss()
		m.weights.all[i] = w - h
		below := loss()
		m.weights.all[i] = w
		require.InDelta(t, (above-below)/(2*h), gradients[i], 0.003+0.02*math.Abs(float64(gradients[i])), "weight %d", i)
	}
}

func idx(items []byte, words ...uint32) []byte {
	file, _ := binary.Append(nil, binary.BigEndian, words) // it fails only on types of no fixed size
	return append(file, items...)
}

func TestLoad(t *testing.T) {
	folder, cache := t.TempDir(), t.TempDir()
	put := func(name string, content []byte) {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
	}
	failure := func() error {
		_, err := load(folder, cache, "x")
		return err
	}
	require.ErrorContains(t, failure(), "install Debian's dataset-fashion-mnist")

	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(idx(make([]byte, 2*pixels), 0x803, 2, side, side))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	put("x-images-idx3-ubyte.gz", packed.Bytes()[:packed.Len()-3])
	require.ErrorContains(t, failure(), "unexpected EOF")
	left, err := os.ReadDir(cache)
	require.NoError(t, err)
	require.Empty(t, left, "a failed unpacking leaves nothing in the cache")

	put("x-images-idx3-ubyte.gz", packed.Bytes())
	for want, labels := range map[string][]byte{
		"not the expected kind":      []byte("<html>Not Found</html>"),
		"announces 2 items":          idx([]byte{1}, 0x801, 2),
		"hold 2 images but 1 labels": idx([]byte{1}, 0x801, 1),
		"include 10":                 idx([]byte{1, 10}, 0x801, 2),
	} {
		put("x-labels-idx1-ubyte", labels)
		require.ErrorContains(t, failure(), want)
	}
	put("x-labels-idx1-ubyte", idx([]byte{1, 9}, 0x801, 2))
	d, err := load(folder, cache, "x")
	require.NoError(t, err)
	require.Equal(t, dataset{make([]byte, 2*pixels), []byte{1, 9}}, d)
}

func FuzzParseIDX(f *testing.F) {
	f.Add(idx([]byte{1, 2, 3, 4}, 0x803, 1, 2, 2))
	f.Add(idx(nil, 0x803, math.MaxUint32, 2, 2))
	f.Fuzz(func(t *testing.T, file []byte) {
		if items, err := parseIDX(file, 2, 2); err == nil {
			require.Equal(t, file, idx(items, 0x803, uint32(len(items)/4), 2, 2))
		}
	})
}
