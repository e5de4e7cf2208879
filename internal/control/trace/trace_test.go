package trace

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/control"
)

var barrier = control.Header{Call: control.Barrier}

// begin starts the parts of a job with a rank on each of hosts, all in one group.
func begin(t *testing.T, dir string, job uint64, hosts ...string) (writers []*Writer, tracers []control.Tracer) {
	t.Helper()
	ranks := []int{0, 1, 2}[:len(hosts)]
	for rank, host := range hosts {
		w, err := Create(dir, Origin{Job: job, Rank: rank, Size: len(hosts), Host: host})
		require.NoError(t, err)
		writers, tracers = append(writers, w), append(tracers, w.Group(7, &control.Config{Label: "g", Member: rank, Ranks: ranks}))
	}
	return writers, tracers
}

func calls(t *testing.T, dir string) (all []event) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, timelineFile))
	require.NoError(t, err)
	var timeline struct{ TraceEvents []event }
	require.NoError(t, json.Unmarshal(text, &timeline))
	for _, e := range timeline.TraceEvents {
		if e.Phase == "X" {
			all = append(all, e)
		}
	}
	return all
}

func TestTheLastToArriveIsCharged(t *testing.T) {
	for _, hosts := range [][]string{{"a", "a", "a"}, {"a", "b", "c"}} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			writers, tracers := begin(t, dir, 1, hosts...)
			if hosts[2] == "c" { // its clock is ahead
				writers[2].start = writers[2].start.Add(-time.Hour)
			}
			for seq, order := range [][]int{{0, 2, 1}, {2, 0, 1}, {1, 2, 0}} {
				for _, rank := range order {
					time.Sleep(time.Second)
					tracers[rank].Begin(barrier, uint64(seq+1), "main.go:9")
				}
				for _, tracer := range tracers {
					tracer.End(false)
				}
			}
			for _, w := range writers {
				require.NoFileExists(t, filepath.Join(dir, timelineFile))
				require.NoError(t, w.Close())
			}
			require.Len(t, calls(t, dir), 9)
			require.Equal(t, event{
				Phase: "X", Name: "Barrier", Process: 1, Thread: 1, Time: 1e6, Duration: 2e6,
				Args: args{Call: "Barrier()", Group: "g", Seq: 1, Site: "main.go:9"},
			}, calls(t, dir)[0])
			summary, err := os.ReadFile(filepath.Join(dir, summaryFile))
			require.NoError(t, err)
			require.Contains(t, string(summary), fmt.Sprintf("The others waited most for rank 1 (%s): 6s in all.\n", hosts[1]))
			require.Regexp(t, `\n0 +a +3s +1 +3 +3s\n`, string(summary))
		})
	}
}

func TestAKilledJobOverAnOlderOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		old, tracers := begin(t, dir, 1, "a", "a", "a")
		tracers[2].Begin(barrier, 1, "")
		for _, w := range old {
			require.NoError(t, w.Close())
		}
		time.Sleep(time.Second)

		writers, tracers := begin(t, dir, 2, "a", "a")
		tracers[0].Begin(barrier, 1, "")
		other := writers[0].Group(8, &control.Config{Label: "other", Ranks: []int{0}})
		other.Begin(barrier, 1, "")
		time.Sleep(time.Second)
		other.End(true)
		for _, w := range writers {
			require.NoError(t, w.Flush())
			_, err := w.file.WriteString(`{"kind":"be`)
			require.NoError(t, err)
			require.NoError(t, w.file.Close())
		}
		summary, _, err := Merge(dir)
		require.NoError(t, err)
		require.Contains(t, summary, "2 ranks, 1s\nThe others waited most for rank 1 (a): 1s in all.")
		all := calls(t, dir)
		require.Len(t, all, 2)
		require.Equal(t, []string{"Barrier, failed", "Barrier, unfinished"}, []string{all[0].Name, all[1].Name})
		require.NotEqual(t, all[0].Thread, all[1].Thread, "calls that overlap need lanes of their own")

		require.NoError(t, os.Remove(partPath(dir, 1)))
		summary, _, err = Merge(dir)
		require.NoError(t, err)
		require.Contains(t, summary, "Nothing is here from rank 1.")
	})
}

func TestAHungJobNamesTheRankThatItWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		writers, tracers := begin(t, dir, 1, "a", "a", "a")
		for _, tracer := range tracers {
			time.Sleep(time.Second)
			tracer.Begin(barrier, 1, "")
		}
		for _, tracer := range tracers {
			tracer.End(false)
		}
		tracers[0].Begin(barrier, 2, "")
		tracers[2].Begin(barrier, 2, "")
		for range 3600 {
			time.Sleep(time.Second)
			for _, w := range writers {
				require.NoError(t, w.Flush())
			}
		}
		summary, _, err := Merge(dir)
		require.NoError(t, err)
		require.Regexp(t, `The others waited most for rank 1 \(a\): (2h|1h5)`, summary)
		part, err := os.Stat(partPath(dir, 0))
		require.NoError(t, err)
		require.Less(t, part.Size(), int64(32<<10), "a long wait takes little room")

		require.NoError(t, writers[0].Salvage())
		require.InDelta(t, time.Hour.Microseconds(), calls(t, dir)[3].Duration, 1)
		for _, w := range writers {
			require.NoError(t, w.Close())
			require.NoError(t, w.Salvage())
		}
	})
}

func TestMergeRefusesWhatItCannotRead(t *testing.T) {
	dir := t.TempDir()
	_, _, err := Merge(dir)
	require.ErrorContains(t, err, "holds no trace")
	require.NoError(t, os.Mkdir(filepath.Join(dir, partsDir), 0o700))
	_, _, err = Merge(dir)
	require.ErrorContains(t, err, "no rank has written")
	require.NoError(t, os.WriteFile(partPath(dir, 0), []byte(`{"lockstep_trace":2,"size":1}`), 0o600))
	_, _, err = Merge(dir)
	require.ErrorContains(t, err, "has format 2, and this build reads 1")
}

func FuzzPart(f *testing.F) {
	f.Add([]byte(`{}
{"kind":"group","group":"1","size":3,"ranks":[0,1,9]}
{"kind":"begin","group":"1","time":5,"name":"Barrier()","seq":1}
{"kind":"end","group":"1","time":2,"failed":true}
{"kind":"begin","group":"2"}`))
	f.Fuzz(func(t *testing.T, part []byte) {
		m := newMerger([]head{{Origin: Origin{Size: 2}}, {Origin: Origin{Rank: 1, Size: 2}}})
		var out bytes.Buffer
		require.NoError(t, m.writeTimeline(&out, func(head) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(part)), nil }))
		require.True(t, json.Valid(out.Bytes()))
		require.NoError(t, m.writeSummary(io.Discard))
	})
}
