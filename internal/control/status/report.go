package status

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// reportVersion is that of a Report as JSON. Adding a field does not change it.
const reportVersion = 1

// A Report is the status of a job.
type Report struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	Size    int       `json:"size"` // 0 if the launcher does not tell it before Init
	Lines   []Line    `json:"lines"`
}

// The states of a Line, in the order that a report lists them.
const (
	running = "running" // in no call
	silent  = "silent"
	ended   = "ended"
	waiting = "waiting"
	unknown = "unknown" // it could not be asked
)

var stateOrder = []string{running, silent, ended, waiting, unknown}

// A Line is some ranks that are in the same state.
type Line struct {
	State      string      `json:"state"`
	Late       bool        `json:"late"` // another rank waits for them
	Ranks      []Process   `json:"ranks"`
	Calls      []Waiting   `json:"calls,omitempty"`
	Last       []Call      `json:"last_calls,omitempty"`
	Goroutines []Goroutine `json:"goroutines,omitempty"`
}

// A Process is a world rank, and where it runs if that is known.
type Process struct {
	Rank int    `json:"rank"`
	Host string `json:"host,omitempty"`
	PID  int    `json:"pid,omitempty"`
}

// A Waiting is a call that the ranks of a line are in.
type Waiting struct {
	Call
	// The shortest and the longest that one of them has waited, in seconds.
	Shortest float64 `json:"min_seconds"`
	Longest  float64 `json:"max_seconds"`
	For      []int   `json:"waits_for"` // world ranks, rising

	causes map[cause]bool // whose ranks are in For
}

// A cause is what a wait is for: the call of a group that has the given number, or with
// number 0 the peers of the given rank in that group.
type cause struct {
	group, number uint64
	rank          int
}

// A reporter works out who waits for whom.
type reporter struct {
	*Survey
	size    int
	members map[uint64][]int // that say so themselves, by group
	awaited map[cause][]int
}

func newReport(s *Survey, size int, at time.Time) *Report {
	r := reporter{Survey: s, size: size, members: map[uint64][]int{}, awaited: map[cause][]int{}}
	for _, a := range s.Ranks {
		r.size = max(r.size, a.Rank+1)
		for group := range a.Entered {
			r.members[group] = append(r.members[group], a.Rank)
		}
	}
	late := r.findLate()
	var lines []Line
	lineIndex := map[string]int{}
	for rank := range r.size {
		a := r.answer(rank)
		line, key := r.lineOf(&a, late[rank])
		if _, known := lineIndex[key]; !known {
			lineIndex[key] = len(lines)
			lines = append(lines, line)
		}
		r.join(&lines[lineIndex[key]], &a)
	}
	for _, line := range lines {
		for i := range line.Calls {
			c := &line.Calls[i]
			slices.Sort(c.For)
			c.For = slices.Compact(c.For)
		}
	}
	slices.SortStableFunc(lines, func(a, b Line) int {
		return cmp.Or(trueFirst(a.Late, b.Late), slices.Index(stateOrder, a.State)-slices.Index(stateOrder, b.State))
	})
	return &Report{Version: reportVersion, Time: at, Size: size, Lines: lines}
}

func (r *reporter) answer(rank int) Answer {
	if i, known := r.rankIndex[rank]; known {
		return r.Ranks[i]
	}
	return Answer{Rank: rank}
}

// causeOf reports false for a wait that has only just begun. Ranks answer at different moments,
// so in a job that is going well, whom such a wait is for would be a matter of chance.
func causeOf(a *Answer, w Wait) (cause, bool) {
	if w.Collective {
		return cause{group: w.Group, number: a.Entered[w.Group]}, w.Waited > 0
	}
	return cause{group: w.Group, rank: a.Rank}, w.Waited > 0
}

// findLate fills in r.awaited, and returns the ranks that are in it.
func (r *reporter) findLate() map[int]bool {
	late := map[int]bool{}
	for _, a := range r.Ranks {
		for _, w := range a.Waits {
			c, waits := causeOf(&a, w)
			if _, known := r.awaited[c]; known || !waits {
				continue
			}
			r.awaited[c] = w.Peers
			if w.Collective {
				r.awaited[c] = r.behind(c)
			}
			for _, rank := range r.awaited[c] {
				late[rank] = true
			}
		}
	}
	return late
}

// behind returns the members that have not entered a collective, or are silent.
func (r *reporter) behind(c cause) []int {
	members := map[int]bool{}
	for _, rank := range r.members[c.group] {
		members[rank] = true
	}
	for _, run := range r.Members[c.group] {
		for i := range run.Count {
			members[run.First+i*run.Step] = true
		}
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(members)), func(rank int) bool {
		a := r.answer(rank)
		return a.Presence == 0 || a.Presence == Ended || a.Entered[c.group] >= c.number
	})
}

// lineOf returns the line of a rank, as yet without ranks, and a key that equal lines share.
func (r *reporter) lineOf(a *Answer, late bool) (line Line, key string) {
	line = Line{State: []string{unknown, Silent: silent, Ended: ended, Answered: running}[a.Presence], Late: late}
	if a.Presence != Answered {
		return line, keyOf(line)
	}
	state := r.States[a.State]
	// A rank that holds up nobody is explained by the lines of its calls, if those are known.
	explained := !late && state.Calls != nil
	for i, call := range state.Calls {
		line.State = waiting
		line.Calls = append(line.Calls, Waiting{Call: call, For: a.Waits[i].Peers})
		explained = explained && call.Site != ""
	}
	if late || state.Calls == nil {
		line.Last = state.Last
	}
	for _, g := range state.Goroutines {
		inCall := func(c Call) bool { return c.Site == g.Frames[0].site() }
		if !explained && !slices.ContainsFunc(state.Calls, inCall) {
			line.Goroutines = append(line.Goroutines, g)
		}
	}
	key = keyOf(line) // with the peers, so that the report shows which rank waits for which
	for i := range line.Calls {
		line.Calls[i].For, line.Calls[i].causes = []int{}, map[cause]bool{}
	}
	return line, key
}

// join adds a rank to its line.
func (r *reporter) join(line *Line, a *Answer) {
	first := line.Ranks == nil
	line.Ranks = append(line.Ranks, Process{a.Rank, a.Host, a.PID})
	for i := range line.Calls {
		call, seconds := &line.Calls[i], a.Waits[i].Waited.Round(time.Millisecond).Seconds()
		if first {
			call.Shortest = seconds
		}
		call.Shortest, call.Longest = min(call.Shortest, seconds), max(call.Longest, seconds)
		if c, waits := causeOf(a, a.Waits[i]); waits && !call.causes[c] {
			call.causes[c] = true
			call.For = append(call.For, r.awaited[c]...)
		}
	}
}
