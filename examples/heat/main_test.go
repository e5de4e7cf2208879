package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// reference solves a plate of 13×11 for 20 steps, without tiles.
func reference() (cells []float64) {
	var u [15][13]float64
	for j := range u[0] {
		u[0][j] = 1
	}
	for range 20 {
		v := u
		for i := 1; i <= 13; i++ {
			for j := 1; j <= 11; j++ {
				u[i][j] += 0.2 * (v[i-1][j] + v[i+1][j] + v[i][j-1] + v[i][j+1] - 4*v[i][j])
			}
		}
	}
	for i := 1; i <= 13; i++ {
		cells = append(cells, u[i][1:12]...)
	}
	return cells
}

func TestSameFileForAnyNumberOfRanks(t *testing.T) {
	program := testjob.Build(t, ".")
	var first []byte
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		for _, ranks := range []int{1, 4, 6} {
			path := filepath.Join(t.TempDir(), "heat.bin")
			l.MustRun(t, testjob.Job{Ranks: ranks, Command: []string{program, "-rows=13", "-columns=11", "-steps=20", "-o", path}})
			file, err := os.ReadFile(path)
			require.NoError(t, err)
			if first == nil {
				first = file
				cells := make([]float64, len(file)/8)
				_, err = binary.Decode(file, binary.NativeEndian, cells)
				require.NoError(t, err)
				require.InDeltaSlice(t, reference(), cells, 1e-12)
			}
			require.Equal(t, first, file, "%d ranks", ranks)
		}
	})
}
