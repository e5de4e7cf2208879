//go:build race

package shm

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/mem/segment"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// The race detector ignores mapped memory, and the accesses of C and assembly. So these
// tests put the transport and its regions in Go slices, and fold and copy in Go. The status
// table stays mapped, where its atomics order nothing in the detector's eyes.

// heapPages returns size bytes of Go's heap that start on a page.
func heapPages(size int) []byte {
	mem := make([]byte, size+os.Getpagesize())
	skip := -addressOf(mem) % uintptr(os.Getpagesize())
	return mem[skip:][:size]
}

// shareHeap gives the group one more region. It has no window, and so must not be closed.
func (g *group) shareHeap(size int) {
	stride := segment.PageAlign(size)
	all := heapPages(len(g.members) * stride)
	for rank, p := range g.members {
		r := &Region{own: all[rank*stride:][:stride], all: all, stride: stride, table: &p.transport.regions, users: 1}
		r.Register()
		p.regions = append(p.regions, r)
	}
}

func TestRandomProgramsOnTheHeap(t *testing.T) {
	t.Cleanup(elem.UsePortableKernel())
	rapid.Check(t, func(t *rapid.T) {
		ranks, tuning := drawRanks(t), drawTuning(t)
		tuning.StreamFrom = 0 // streaming stores are in assembly
		g := newGroupOn(t, ranks, tuning, heapPages(Size(ranks, tuning)))
		defer func() {
			for _, p := range g.members {
				p.regions = nil
			}
			g.close(t)
		}()
		g.drawDomains(t)
		if rapid.Bool().Draw(t, "regions") {
			g.shareHeap(64 << 10)
			g.shareHeap(64 << 10)
		}
		require.NoError(t, g.perform(g.drawProgram(t)...))
	})
}

// The chain is changed to announce each chunk before it folds it. Only the kernel and the
// copies touch the memory in that race, so this also shows that the detector sees those.
func TestAWeakenedSynchronisationIsCaught(t *testing.T) {
	const fold, announce = "c.fold(folded)\n", "own.folded.Store(c.base + uint64(folded+1))\n"
	original, err := filepath.Abs("chain.go")
	require.NoError(t, err)
	source, err := os.ReadFile(original)
	require.NoError(t, err)
	require.Contains(t, string(source), fold)
	// The later store goes too, since it would order the fold after all.
	const store = "own.folded.Store(c.base + uint64(folded))\n"
	require.Contains(t, string(source), store)
	weakened := strings.NewReplacer(fold, announce+fold, store, "\n").Replace(string(source))

	dir := t.TempDir()
	changed, overlayFile := filepath.Join(dir, "chain.go"), filepath.Join(dir, "overlay.json")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(changed, []byte(weakened), 0o600))
	require.NoError(t, os.WriteFile(overlayFile, replacements, 0o600))
	program := testjob.BuildTests(t, ".", "-overlay="+overlayFile)

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	child := exec.CommandContext(ctx, program, "-test.run=^TestRandomProgramsOnTheHeap$", "-rapid.nofailfile")
	child.Env = append(os.Environ(), "GORACE=halt_on_error=1")
	out, err := child.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "WARNING: DATA RACE")
	require.Contains(t, string(out), "(*chain).fold")
}
