package job

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/proc"
)

const (
	// printedGroups is how many groups a flight record shows.
	printedGroups = 6
	// In a group of more than 2×printingRanks members, only so many of its first members and of
	// the ranks that a failure names print their records.
	printingRanks = 8
	// holdFor is how long a record waits to come after Main's message.
	holdFor = 2 * time.Second
)

// note prints the flight recorder if a group's failure calls for that. It and the two
// methods after it need w.mu.
func (w *watchdog) note(o *watchedGroup, f *control.Failure) {
	if o.noted {
		return
	}
	o.noted = true
	g, named := o.group, f.Ranks[:min(len(f.Ranks), printingRanks)]
	what := map[control.FailureKind]string{control.TimedOut: "timeout", control.Mismatched: "mismatch"}[f.Kind]
	if what == "" || len(g.Ranks) > 2*printingRanks && g.Rank >= printingRanks && !slices.Contains(named, g.Ranks[g.Rank]) {
		return
	}
	if w.held == nil {
		w.heldAt = time.Now()
	}
	w.held = w.appendRecords(w.held, fmt.Sprintf("after a %s on group %s", what, g.label), o)
	if !w.job.inMain {
		w.release()
	}
}

// appendRecords appends this rank's last calls: in the group first, which may be nil,
// then where it is in a call, then in the world and in the newest groups.
func (w *watchdog) appendRecords(text []byte, occasion string, first *watchedGroup) []byte {
	type history struct {
		label  string
		lines  []string
		weight int
	}
	var records []history
	for i, o := range slices.Backward(w.groups) {
		lines, inCall := o.monitor.Recent()
		r := history{label: o.group.label, lines: lines}
		switch {
		case o != first && (lines == nil || o.noted && first != nil):
			continue
		case lines == nil:
			r.lines, r.weight = []string{"no call yet"}, 3
		case o == first:
			r.weight = 3
		case inCall:
			r.weight = 2
		case i == 0:
			r.weight = 1
		}
		records = append(records, r)
	}
	slices.SortStableFunc(records, func(a, b history) int { return b.weight - a.weight })

	text = fmt.Appendf(text, "dist: flight recorder of rank %d (%s), %s:\n", w.job.service.Rank, proc.Hostname(), occasion)
	for _, r := range records[:min(len(records), printedGroups)] {
		text = fmt.Appendf(text, "  group %s\n", r.label)
		for _, line := range r.lines {
			text = fmt.Appendf(text, "    %s\n", line)
		}
	}
	if records == nil {
		text = append(text, "  no call yet\n"...)
	}
	return text
}

// release prints what is held, in one write, so that ranks do not cut into each other.
func (w *watchdog) release() {
	if w.held != nil {
		_, _ = os.Stderr.Write(w.held) // there is nowhere else to say it
		w.held = nil
	}
}

// PrintFlightRecords prints the records that are due.
func (j *Job) PrintFlightRecords() {
	w := j.watchdog
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, o := range w.groups {
		w.look(o)
	}
	w.release()
}
