package membership

import "time"

// An Outcome is how a job has ended.
type Outcome string

// The outcomes. A job that goes on has the empty one.
const (
	Finished Outcome = "finished"
	Stopped  Outcome = "stopped"
	Failed   Outcome = "failed"
)

// A Status is what a rank says of itself.
type Status struct {
	Token    string // from its environment
	Patience time.Duration
	MinRanks int

	Generation int    // the last that it has entered; they count from 1
	Idle       bool   // it has left that, and waits for the next
	Loss       string // why it has left, unless it did so in order
	Step       int64  // the steps that its state has had, when it last became idle
	Holds      bool   // its state is the job's, and not the program's initial one
	Ending     bool   // only Finish is left
	Trained    bool   // the job has taken a step
	Stop       bool   // a signal asks the job to stop

	// Outcome is how the generation has ended the job. Failed counts only if no member was
	// lost, which may explain the error, or with Fatal.
	Outcome Outcome
	Error   string
	Fatal   bool
}

// Orders are what a launcher tells a rank.
type Orders struct {
	Generation int
	Variables  []string // those of the rank's place in it, or nil if it is no member
	Slot       int      // the rank's place on its node, which never changes
	Change     string   // why the generation follows the last
	Trained    bool

	Abort   bool // the generation cannot go on
	Regroup bool // it should end after a step
	Stop    bool // the job should
	Save    bool // the job may not go on, so the rank saves alone once it is idle

	Outcome Outcome
	Error   string
}
