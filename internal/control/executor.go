package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/proc/poll"
)

// Execute shows this rank as the executor of a PriorityExecution, until done is called. That
// pauses the timeouts of the calls that wait for it. d may be nil.
func (d *Detector) Execute() (done func()) {
	if d == nil {
		return func() {}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.executing == 0 {
		d.executingSince = time.Now()
	}
	d.executing++
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.executing--
	}
}

// An Outcome says how the function of a nested PriorityExecution has ended. It travels as
// control: a collective would need the outer executor, and a message would mix with the program's.
type Outcome struct {
	Key     uint64 // of the call, the same on all members
	Failure string // empty for success
}

// maxFailure bounds the text of an Outcome that travels.
const maxFailure = 64 << 10

// Announce gives o to world ranks. It returns when each has it or has left the job, and fails
// after limit.
func (d *Detector) Announce(o Outcome, ranks []int, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	o.Failure = o.Failure[:min(len(o.Failure), maxFailure)]
	var silent []int
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, rank := range ranks {
		wg.Go(func() {
			if poll.Every(ctx, checkEvery, func() bool {
				_, err := d.ask(ctx, rank, &Question{Outcome: &o})
				return err == nil || errors.Is(err, ErrGone)
			}) != nil {
				mu.Lock()
				defer mu.Unlock()
				silent = append(silent, rank)
			}
		})
	}
	wg.Wait()
	if silent == nil {
		return nil
	}
	slices.Sort(silent)
	who := (&Config{Hosts: d.hosts}).locate(silent)
	return &TimeoutError{silent, fmt.Sprintf("dist: timed out after %v: %s %s", limit, who, gaveNoAnswer)}
}

func (d *Detector) keep(o *Outcome) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if kept, known := d.outcomes[o.Key]; known && kept == nil {
		delete(d.outcomes, o.Key)
	} else {
		d.outcomes[o.Key] = o
	}
}

// Announced returns an outcome if it has come, or else nil. The outcome is then discarded.
// d may be nil.
func (d *Detector) Announced(key uint64) *Outcome {
	if d == nil {
		return nil
	}
	defer d.Discard(key)
	return d.peek(key)
}

func (d *Detector) peek(key uint64) *Outcome {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.outcomes[key]
}

// Discard drops an outcome that this rank will not wait for, now or when it comes.
// d may be nil.
func (d *Detector) Discard(key uint64) {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.outcomes[key] != nil {
		delete(d.outcomes, key)
	} else {
		d.outcomes[key] = nil
	}
}

// AwaitOutcome waits, as the current call, for the outcome that a member announces. The
// group must have been added to a Detector.
func (m *Monitor) AwaitOutcome(key uint64, member int) (o *Outcome, err error) {
	d := m.detector
	defer d.Discard(key)
	err = m.Await(func() bool {
		o = d.peek(key)
		return o != nil
	}, Poll(0), []int{member})
	return o, err
}
