package trace

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// Rank 1 is last in each of four barriers. In a job that hangs, it never makes a fifth.
func writeJobWithOneLateRank(t *testing.T, dir string, hangs bool) {
	synctest.Test(t, func(t *testing.T) {
		writers, tracers := begin(t, dir, 1, "a", "a", "a")
		for seq := range uint64(4) {
			for _, rank := range []int{0, 2, 1} {
				tracers[rank].Begin(barrier, seq+1, "")
				time.Sleep(time.Second)
			}
			for _, tracer := range tracers {
				tracer.End(false)
			}
		}
		if hangs {
			tracers[0].Begin(barrier, 5, "")
			tracers[2].Begin(barrier, 5, "")
			time.Sleep(time.Minute)
		}
		for _, w := range writers {
			require.NoError(t, w.Flush())
			require.NoError(t, w.file.Close())
		}
	})
}

func TestAnyOneLineMayBeDamaged(t *testing.T) {
	for _, hangs := range []bool{false, true} {
		dir := t.TempDir()
		writeJobWithOneLateRank(t, dir, hangs)
		summary, _, err := Merge(dir)
		require.NoError(t, err)
		require.NotContains(t, summary, "Warning")
		whole := len(calls(t, dir))

		for rank := range 3 {
			part, err := os.ReadFile(partPath(dir, rank))
			require.NoError(t, err)
			lines := slices.Collect(strings.Lines(string(part)))
			for i, line := range lines {
				damaged := []string{line[:len(line)/2] + "\n", "\x00\x00\n", "{}\n"}
				if i == 3 && rank == 1 {
					damaged = append(damaged, strings.Repeat("x", lineLimit+9)+"\n")
				}
				if i+1 < len(lines) {
					damaged = append(damaged, line[:len(line)/2]) // it runs into the next
				}
				for _, text := range damaged {
					changed := slices.Concat(lines[:i], []string{text}, lines[i+1:])
					require.NoError(t, os.WriteFile(partPath(dir, rank), []byte(strings.Join(changed, "")), 0o600))
					summary, _, err := Merge(dir)
					require.NoError(t, err)
					require.Contains(t, summary, fmt.Sprintf("Warning: line %d of ranks/%d.jsonl is damaged.", i+1, rank))
					require.Contains(t, summary, "waited most for rank 1 ")
					require.Regexp(t, `\n0 +[a-z ]+0s +0 .*\n2 +[a-z ]+0s +0 `, summary, "no other rank is charged")
					require.GreaterOrEqual(t, len(calls(t, dir)), whole-2)
				}
			}
			require.NoError(t, os.WriteFile(partPath(dir, rank), part, 0o600))
		}
	}
}
