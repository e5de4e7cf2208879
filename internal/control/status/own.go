package status

import (
	"os"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/proc"
)

const (
	// maxLast is of how many groups a rank reports the last call.
	maxLast = 4
	// finalizing is the id of a group of all ranks, whose only call is Finalize.
	finalizing = 1<<64 - 1
)

// A Stage is how far a rank has come in its job.
type Stage uint8

// The stages.
const (
	InInit Stage = iota
	Initialized
	InFinalize
	Finalized
)

// A Rank is what a process knows of itself.
type Rank struct {
	Rank, Size int
	Stage      Stage
	Since      time.Time // the start of that stage
	Groups     []Group   // that are open, oldest first
}

// A Group is one of a rank's.
type Group struct {
	ID      uint64 // the same on all members
	Monitor *control.Monitor
}

// Survey returns the answer of r, which is this process.
func (r Rank) Survey() *Survey {
	if r.Stage == Finalized {
		return absent(r.Rank, proc.Hostname(), Ended)
	}
	s := &Survey{
		Ranks:   []Answer{{Rank: r.Rank, Presence: Answered, Host: proc.Hostname(), PID: os.Getpid(), Entered: map[uint64]uint64{}}},
		States:  []State{{Goroutines: goroutines()}},
		Members: map[uint64][]Run{},
	}
	for _, g := range r.Groups {
		s.addOwn(g)
	}
	a, state := &s.Ranks[0], &s.States[0]
	if len(state.Last) > maxLast { // keep the oldest group, which as a rule is the world, and the newest
		state.Last = slices.Delete(state.Last, 1, len(state.Last)-maxLast+1)
	}
	switch r.Stage {
	case InInit:
		state.Calls = append(state.Calls, Call{Name: control.Init.String()})
		a.Waits = append(a.Waits, Wait{Waited: time.Since(r.Since)})
	case InFinalize:
		state.Calls = append(state.Calls, Call{Name: control.Finalize.String()})
		a.Waits = append(a.Waits, Wait{Group: finalizing, Waited: time.Since(r.Since), Collective: true})
		a.Entered[finalizing], s.Members[finalizing] = 1, []Run{{Step: 1, Count: r.Size}}
	}
	return s
}

// addOwn adds to this rank's answer, which is the only one in s, where it is in a group.
func (s *Survey) addOwn(g Group) {
	latest, called := g.Monitor.Latest()
	wait, waits := g.Monitor.Waiting()
	if waits {
		latest = control.Latest{Header: wait.Header, Seq: wait.Seq, Running: true}
	}
	a, state, cfg := &s.Ranks[0], &s.States[0], g.Monitor.Config()
	a.Entered[g.ID] = latest.Seq
	if !called && !waits {
		return
	}
	collective := latest.Header.Call.Collective()
	call := Call{Name: latest.Header.String(), Group: strings.Trim(cfg.Label, `"`), Site: wait.Site, Failed: latest.Failed}
	if collective {
		call.Number = latest.Seq
	}
	if !latest.Running {
		state.Last = append(state.Last, call)
		return
	}
	state.Calls = append(state.Calls, call)
	a.Waits = append(a.Waits, Wait{Group: g.ID, Waited: wait.Waited, Collective: collective, Peers: wait.Peers})
	if waits && collective {
		s.Members[g.ID] = runsOf(cfg.Ranks)
	}
}
