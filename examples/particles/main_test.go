package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// Of 7 ranks, a fast particle passes two in a step.
func TestEveryParticleEndsWithItsOwner(t *testing.T) {
	program := testjob.Build(t, ".")
	for _, ranks := range []int{1, 2, 3, 7} {
		var want []byte
		counts := make([]int, ranks)
		for id := range 5000 {
			p := newParticle(id)
			for range 10 {
				p.move()
			}
			want = fmt.Appendln(want, id, p.position)
			counts[p.owner(ranks)]++
		}
		path := filepath.Join(t.TempDir(), "particles.txt")
		out := testjob.Direct.MustRun(t, testjob.Job{Ranks: ranks, Command: []string{program, "-count=5000", "-steps=10", "-o", path}})
		require.Contains(t, out, fmt.Sprint("the ranks hold ", counts))
		file, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, string(want), string(file), "%d ranks", ranks)
	}
}
