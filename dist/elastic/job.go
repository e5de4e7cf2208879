package elastic

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/lockstep/lockstep/dist"
)

// State is all that a job needs to go on: its weights, its optimiser's memory, its random
// state. It is the same on all ranks, and equal states write equal bytes. ReadFrom gets what
// WriteTo wrote, whole and verified. checkpoint.Tensors is a State.
type State interface {
	io.WriterTo
	io.ReaderFrom
}

// A Job is a loop of steps, which count from 0. All ranks give the same Steps and Every.
type Job struct {
	// State starts as that of rank 0, or of the newest checkpoint.
	State State
	// Steps is the number of steps in all, with those of earlier runs. 0 means until [Done].
	Steps int64

	// Setup runs on every member in each generation, after State is copied. It makes what
	// depends on the world, such as groups and Buckets, and leaves State alone. It is optional.
	Setup func(ctx context.Context, world *dist.Group) error
	// Compute does a step's communication, statistics and evaluation included. It may be
	// repeated, so it leaves State alone.
	Compute func(ctx context.Context, world *dist.Group, step int64) error
	// Apply changes State by what Compute found. It makes no call on the group. A member that
	// copies the result skips it, so it has no other lasting effect.
	Apply func(step int64) error
	// Finish runs after the last step, and again if a rank is lost in it. It also runs in a job
	// that resumes at its end. It is optional.
	Finish func(ctx context.Context, world *dist.Group) error

	// Dir holds the checkpoints of this job alone. If it is empty there are none. Hosts need
	// not share it.
	Dir string
	// Every is the number of steps between checkpoints. One is also written at a stop and after
	// the last step, and with 0 only then.
	Every int64

	// MinRanks is the fewest ranks with which the job takes a step. With fewer it waits for more,
	// or fails if none can come. The default is 1.
	MinRanks int
	// Patience is how long a process may be silent before distrun drops it. One that computes
	// is not silent. The default is 10 s.
	Patience time.Duration
}

var (
	// ErrStopped says that a signal stopped the job between two steps. It was saved, if it has a Dir.
	ErrStopped = errors.New("elastic: a signal stopped the job")
	// Done is what Apply returns, on all ranks, to make its step the last.
	Done = errors.New("elastic: this step is the last") //nolint:errname,revive,staticcheck // it is no failure, as fs.SkipDir is none
)

func (j *Job) check() error {
	switch {
	case j.State == nil || j.Compute == nil || j.Apply == nil:
		return errors.New("a Job needs State, Compute and Apply")
	case j.Steps < 0 || j.Every < 0 || j.MinRanks < 0 || j.Patience < 0:
		return fmt.Errorf("none of Steps (%d), Every (%d), MinRanks (%d) and Patience (%v) may be negative", j.Steps, j.Every, j.MinRanks, j.Patience)
	case j.Patience > 0 && j.Patience < minPatience:
		return fmt.Errorf("a Patience of %v would drop ranks that are well; give %v or more", j.Patience, minPatience)
	}
	return nil
}

const (
	defaultPatience = 10 * time.Second
	minPatience     = 100 * time.Millisecond
)
