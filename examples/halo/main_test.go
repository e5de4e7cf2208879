package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// reference advances a grid of 13×11 by 20 steps, without tiles.
func reference() (cells []float64) {
	var u [13][11]float64
	for i := range u {
		for j := range u[i] {
			u[i][j] = float64((i*i + 3*j) % 17)
		}
	}
	for range 20 {
		v := u
		for i := range u {
			for j := range u[i] {
				u[i][j] = 0.3*v[i][j] + 0.25*v[(i+12)%13][j] + 0.1*v[(i+1)%13][j] + 0.2*v[i][(j+10)%11] + 0.15*v[i][(j+1)%11]
			}
		}
	}
	for i := range u {
		cells = append(cells, u[i][:]...)
	}
	return cells
}

func TestPeriodicDimensionsOfOneTwoAndThreeRanks(t *testing.T) {
	program := testjob.Build(t, ".")
	for ranks, tiles := range map[int]string{1: "1×1", 2: "1×2", 3: "1×3", 4: "2×2", 6: "2×3"} {
		path := filepath.Join(t.TempDir(), "halo.bin")
		out := testjob.Direct.MustRun(t, testjob.Job{Ranks: ranks, Command: []string{program, "-rows=13", "-columns=11", "-steps=20", "-o", path}})
		require.Contains(t, out, tiles)
		file, err := os.ReadFile(path)
		require.NoError(t, err)
		cells := make([]float64, 13*11)
		_, err = binary.Decode(file, binary.NativeEndian, cells)
		require.NoError(t, err)
		require.InDeltaSlice(t, reference(), cells, 1e-12, "%d ranks", ranks)
	}
}
