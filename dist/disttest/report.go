package disttest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// A report is what the children of one Run have left to their parent.
type report struct {
	ended    error      // how the processes ended
	outcomes []*outcome // nil for a rank that never left the body
	results  []*bool    // nil for a rank whose test never ended
	output   []string
}

func readReport(o assignment, ended error) (*report, error) {
	a := &report{ended: ended}
	now, cancel := context.WithCancel(context.Background())
	cancel()
	b, err := openTable(o.Store, env.StoreToken.Get(), tableName(string(o.Test), 0, o.Call))
	if err != nil {
		return nil, err
	}
	defer b.close()
	if a.outcomes, _, err = collect[outcome](now, b, outcomeTopic, o.Ranks); err != nil {
		return nil, err
	}
	if a.results, _, err = collect[bool](now, b, resultTopic, o.Ranks); err != nil {
		return nil, err
	}
	for rank := range o.Ranks {
		log, _ := os.ReadFile(launcher.LogPath(o.Dir, rank)) // a rank that never started has none
		a.output = append(a.output, stripFraming(string(log), string(o.Test)))
		showInputs(o.inputsLog(rank))
	}
	return a, nil
}

var (
	framing    = regexp.MustCompile(`^(=== (RUN|PAUSE|CONT|NAME) |(PASS|FAIL)\n$|coverage: )`)
	resultLine = regexp.MustCompile(`^ *--- (?:PASS|FAIL|SKIP): (\S+) \(`)
)

// stripFraming drops the lines in which a child's package testing speaks of the test itself.
func stripFraming(output, test string) string {
	var kept strings.Builder
	for line := range strings.Lines(output) {
		m := resultLine.FindStringSubmatch(line)
		if !framing.MatchString(line) && (m == nil || strings.HasPrefix(m[1], test+"/")) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// passTo gives the report to t, and ends the test unless all ranks passed.
func (a *report) passTo(t *testing.T) {
	t.Helper()
	suspects, failure := a.blame()
	_, skip := summarize(a.outcomes, -1)
	if failure != "" {
		t.Error("disttest:", failure)
	}
	a.show(t.Output(), suspects)
	switch {
	case failure != "":
		t.FailNow()
	case skip != "":
		t.Skip("disttest:", skip)
	}
}

// blame says what went wrong, if anything did, and lists the ranks that failed with
// the likeliest cause first.
func (a *report) blame() (suspects []int, failure string) {
	var lines []string
	suspects = byOrder(a.outcomes, failed)
	if summary, _ := summarize(a.outcomes, -1); summary != "" {
		lines = append(lines, summary)
	}
	var late, silent []int
	for rank, result := range a.results {
		if result == nil {
			silent = append(silent, rank)
		} else if *result && !slices.Contains(suspects, rank) {
			late = append(late, rank)
		}
	}
	crash, _ := errors.AsType[*launcher.RankError](a.ended)
	_, endedByMPIRun := errors.AsType[mpirunError](a.ended)
	switch {
	case crash != nil && a.results[crash.Rank] == nil:
		return append([]int{crash.Rank}, suspects...), crash.Error()
	case crash != nil && (slices.Contains(suspects, crash.Rank) || slices.Contains(late, crash.Rank)): // its exit adds nothing
	case endedByMPIRun && suspects != nil: // nor does mpirun's account of it
	case a.ended != nil:
		lines = append(lines, a.ended.Error())
	}
	if late != nil {
		lines = append(lines, control.NameRanks(late)+" failed outside the body")
	}
	if silent != nil {
		lines = append(lines, control.NameRanks(silent)+" did not finish")
	}
	return slices.Concat(suspects, late, silent), strings.Join(lines, "\n")
}

// show writes the ranks' output, the suspects' first, and each text once.
func (a *report) show(w io.Writer, suspects []int) {
	shown := map[string]bool{"": true}
	for rank := range a.output {
		suspects = append(suspects, rank)
	}
	for _, suspect := range suspects {
		text := a.output[suspect]
		if shown[text] {
			continue
		}
		shown[text] = true
		var ranks []int
		for rank := range a.output {
			if a.output[rank] == text {
				ranks = append(ranks, rank)
			}
		}
		// The tag also keeps tools from taking a rank's "--- FAIL" for this process's.
		for line := range strings.Lines(text) {
			_, _ = fmt.Fprintf(w, "[%s] %s\n", control.NameRanks(ranks), strings.TrimPrefix(strings.TrimSuffix(line, "\n"), "    ")) // a test's log takes all
		}
	}
}
