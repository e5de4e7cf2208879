package trace

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each folder in testdata/released has the parts that a released build wrote in a job
// of 3 ranks, and what its disttrace made of them. So they never change. Rank 1 is late
// for the first call. In the last two jobs rank 2 never makes the second call.
var releasedJobs = []string{"finished", "failed", "killed"}

func readText(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

// reencode returns what is left of a line after it has been read into a T.
func reencode[T head | record](t *testing.T, line string) string {
	t.Helper()
	var value T
	require.NoError(t, json.Unmarshal([]byte(line), &value))
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func TestReleasedPartsOpenWhole(t *testing.T) {
	for _, job := range releasedJobs {
		for rank := range 3 {
			part := readText(t, partPath(filepath.Join("testdata", "released", job), rank))
			first, records, _ := strings.Cut(part, "\n")
			require.JSONEq(t, first, reencode[head](t, first))
			require.NotEmpty(t, records)
			for line := range strings.Lines(records) {
				require.JSONEq(t, line, reencode[record](t, line))
			}
		}
	}
}

func TestReleasedPartsMergeAsTheyDid(t *testing.T) {
	for _, job := range releasedJobs {
		t.Run(job, func(t *testing.T) {
			released, dir := filepath.Join("testdata", "released", job), t.TempDir()
			require.NoError(t, os.CopyFS(filepath.Join(dir, "ranks"), os.DirFS(filepath.Join(released, "ranks"))))
			summary, timeline, err := Merge(dir)
			require.NoError(t, err)
			require.JSONEq(t, readText(t, released, "trace.json"), readText(t, timeline))
			require.Equal(t, readText(t, released, "summary.txt"), summary)
		})
	}
}
