package status

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

// A Survey holds the answers of some ranks. What many have in common is there once.
type Survey struct {
	Ranks  []Answer
	States []State
	// Members has the world ranks of each group in which a rank waits, by the group's id. It
	// lacks a group whose ranks are too irregular to write briefly.
	Members map[uint64][]Run `json:",omitempty"`

	rankIndex  map[int]int
	stateIndex map[string]int
}

// A Presence says whether a rank has answered. A higher one is the better knowledge.
type Presence uint8

// The presences.
const (
	Silent Presence = iota + 1
	Ended           // it no longer listens
	Answered
)

// An Answer is what is known of one rank. Unless it has answered, that is only its host.
type Answer struct {
	Rank     int
	Presence Presence
	Host     string `json:",omitempty"`
	PID      int    `json:",omitempty"`
	State    int    `json:",omitempty"` // in the survey's States
	Waits    []Wait `json:",omitempty"` // one for each of the state's Calls
	// Entered has the number of the latest collective that it began, for each open group's id.
	Entered map[uint64]uint64 `json:",omitempty"`
}

// A State is the part of an answer that ranks at one place in the program share.
type State struct {
	Calls      []Call      `json:",omitempty"` // that it is in
	Last       []Call      `json:",omitempty"` // in its other groups
	Goroutines []Goroutine `json:",omitempty"`
}

// A Call is a call of package dist.
type Call struct {
	Name   string `json:"call"`             // with its arguments
	Group  string `json:"group,omitempty"`  // none for Init and Finalize
	Number uint64 `json:"number,omitempty"` // only for a collective of a group
	Site   string `json:"site,omitempty"`   // file:line
	Failed bool   `json:"failed,omitempty"`
}

// A Wait is a rank's own part in a call that it has not finished.
type Wait struct {
	Group  uint64
	Waited time.Duration // zero at first
	// Collective says that it waits for the members that have entered fewer of the group's
	// calls. Otherwise it waits for Peers, which are world ranks.
	Collective bool  `json:",omitempty"`
	Peers      []int `json:",omitempty"`
}

// A Run is Count ranks, from First on and Step apart.
type Run struct{ First, Step, Count int }

// maxRuns bounds what each waiting member says of its group, which would otherwise add up
// to the square of the group's size.
const maxRuns = 64

// runsOf writes ranks as runs. It returns nil if that takes too many.
func runsOf(ranks []int) (runs []Run) {
	for _, rank := range slices.Sorted(slices.Values(ranks)) {
		if len(runs) > 0 {
			last := &runs[len(runs)-1]
			if last.Count == 1 {
				last.Step = rank - last.First
			}
			if rank == last.First+last.Count*last.Step {
				last.Count++
				continue
			}
		}
		if len(runs) == maxRuns {
			return nil
		}
		runs = append(runs, Run{rank, 1, 1})
	}
	return runs
}

func (r Run) valid() bool {
	inRange := func(n int) bool { return n >= 0 && n <= control.MaxRanks }
	return inRange(r.First) && inRange(r.Step) && inRange(r.Count) && r.Step > 0 && r.First+(r.Count-1)*r.Step < control.MaxRanks
}

// valid reports whether s, which came from another process, is safe to use.
func (s *Survey) valid() bool {
	for _, runs := range s.Members {
		if len(runs) > maxRuns || slices.ContainsFunc(runs, func(r Run) bool { return !r.valid() }) {
			return false
		}
	}
	for _, state := range s.States {
		if slices.ContainsFunc(state.Goroutines, func(g Goroutine) bool { return len(g.Frames) == 0 }) {
			return false
		}
	}
	return !slices.ContainsFunc(s.Ranks, func(a Answer) bool {
		if a.Rank < 0 || a.Rank >= control.MaxRanks || a.Presence < Silent || a.Presence > Answered {
			return true
		}
		return a.Presence == Answered && (a.State < 0 || a.State >= len(s.States) || len(a.Waits) != len(s.States[a.State].Calls))
	})
}

// presence returns 0 for a rank of which s knows nothing.
func (s *Survey) presence(rank int) Presence {
	if i, known := s.rankIndex[rank]; known {
		return s.Ranks[i].Presence
	}
	return 0
}

// add takes over what other knows better. s must have been filled by add alone.
func (s *Survey) add(other *Survey) {
	if s.rankIndex == nil {
		s.rankIndex, s.stateIndex, s.Members = map[int]int{}, map[string]int{}, map[uint64][]Run{}
	}
	maps.Copy(s.Members, other.Members)
	states := make([]int, len(other.States))
	for i, state := range other.States {
		key := keyOf(state)
		if _, known := s.stateIndex[key]; !known {
			s.stateIndex[key] = len(s.States)
			s.States = append(s.States, state)
		}
		states[i] = s.stateIndex[key]
	}
	for _, a := range other.Ranks {
		if a.Presence == Answered {
			a.State = states[a.State]
		}
		if i, known := s.rankIndex[a.Rank]; !known {
			s.rankIndex[a.Rank] = len(s.Ranks)
			s.Ranks = append(s.Ranks, a)
		} else if a.Presence > s.Ranks[i].Presence {
			s.Ranks[i] = a
		}
	}
}

// absent returns the survey of a rank that has not answered.
func absent(rank int, host string, p Presence) *Survey {
	return &Survey{Ranks: []Answer{{Rank: rank, Host: host, Presence: p}}}
}

// keyOf returns a text that is equal for equal values.
func keyOf[T any](value T) string {
	text, _ := json.Marshal(value) // this package's types hold only numbers and strings
	return string(text)
}
