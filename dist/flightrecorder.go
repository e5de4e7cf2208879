package dist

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
	// In a group of more than 2×witnesses members, only so many of its first members and of
	// the ranks that a failure names print their records.
	witnesses = 8
	// holdFor is how long a record waits to come after Main's message.
	holdFor = 2 * time.Second
)

// note prints the flight recorder if a group's failure calls for that. It and the two
// methods after it need s.mu.
func (s *sentinel) note(o *observed, f *control.Failure) {
	if o.noted {
		return
	}
	o.noted = true
	g, named := o.group, f.Ranks[:min(len(f.Ranks), witnesses)]
	what := map[control.FailureKind]string{control.TimedOut: "timeout", control.Mismatched: "mismatch"}[f.Kind]
	if what == "" || g.Size() > 2*witnesses && g.rank >= witnesses && !slices.Contains(named, g.ranks[g.rank]) {
		return
	}
	if s.held == nil {
		s.heldAt = time.Now()
	}
	s.held = s.appendRecords(s.held, fmt.Sprintf("after a %s on group %s", what, g.label), o)
	if !inMain.Load() {
		s.release()
	}
}

// appendRecords appends this rank's last calls: in the group first, which may be nil,
// then where it is in a call, then in the world and in the newest groups.
func (s *sentinel) appendRecords(text []byte, occasion string, first *observed) []byte {
	type record struct {
		label  string
		lines  []string
		weight int
	}
	var records []record
	for i, o := range slices.Backward(s.groups) {
		lines, inCall := o.monitor.Recent()
		r := record{label: o.group.label, lines: lines}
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
	slices.SortStableFunc(records, func(a, b record) int { return b.weight - a.weight })

	text = fmt.Appendf(text, "dist: flight recorder of rank %d (%s), %s:\n", s.job.service.rank, proc.Hostname(), occasion)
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
func (s *sentinel) release() {
	if s.held != nil {
		_, _ = os.Stderr.Write(s.held) // there is nowhere else to say it
		s.held = nil
	}
}

// printHeld prints the records that are due, on a sentinel that may be nil.
func (s *sentinel) printHeld() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.groups {
		s.look(o)
	}
	s.release()
}
