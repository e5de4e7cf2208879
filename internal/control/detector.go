package control

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

// A Detector is one rank's part of the job's wait-for graph. It tells other ranks what this
// one waits for, and asks them in turn. Any goroutine may use it.
//
// A collective waits for the members that have not entered it. A message waits for its peer
// only until that has begun the other half, so one whose bytes are on their way waits for nobody.
type Detector struct {
	rank  int
	hosts []string // by world rank
	asker Asker

	mu       sync.Mutex
	monitors map[uint64]*Monitor // by group
	// executing counts the sections in which this rank is the executor.
	executing      int
	executingSince time.Time
	outcomes       map[uint64]*Outcome // by key; nil for one that is to be dropped when it comes
	survey         *survey             // the latest
}

// An Asker puts a question to the Detector of another world rank. Its error is ErrGone if
// that rank will never answer.
type Asker func(ctx context.Context, rank int, q *Question) (*Answer, error)

// ErrGone is the error of a question to a rank that has left the job, or from one.
var ErrGone = errors.New("the rank has left the job")

// NewDetector returns the detector of a rank, in a job with one host name for each rank.
func NewDetector(rank int, hosts []string, asker Asker) *Detector {
	return &Detector{rank: rank, hosts: hosts, asker: asker, monitors: map[uint64]*Monitor{}, outcomes: map[uint64]*Outcome{}}
}

// Messages are a member's messages in one group. Those for each peer and direction are
// numbered from 1.
type Messages interface {
	// Begun returns how many this member has begun, to any goroutine.
	Begun(peer int, send bool) uint64
	// Unfinished visits the first unfinished message for each peer and direction.
	Unfinished(visit func(peer int, send bool, number uint64))
}

// Add makes a group part of the graph, before its first call. Its id is the same on all
// members, and unique in the job.
func (d *Detector) Add(id uint64, m *Monitor, messages Messages) {
	d.mu.Lock()
	defer d.mu.Unlock()
	m.detector, m.id, m.messages = d, id, messages
	d.monitors[id] = m
}

// Remove undoes Add.
func (d *Detector) Remove(id uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.monitors, id)
}

// A needKind is what a waiter needs another member to do.
type needKind uint8

const (
	needSend    needKind = iota // begin its message with that Number to the waiter
	needRecv                    // begin to receive the waiter's
	needOutcome                 // announce an Outcome
)

// A need is an edge of the graph, for as long as it is unmet.
type need struct {
	Group  uint64
	Member int // who waits
	Rank   int // for whom, in the world
	Kind   needKind
	Number uint64
}

// A waiter is one Await, as other ranks see it.
type waiter struct {
	waiterID
	Checks     uint64 // how often it has looked at its condition since
	Call, Site string
	Label      string // of the group
	Collective uint64 // the call's number, or zero for a call that has Needs instead
	Needs      []need `json:",omitempty"`
	Deadline   bool   // its context has one
	Executor   bool   // it began while its rank was an executor
}

// A waiterID changes whenever a call makes progress.
type waiterID struct {
	Rank         int
	Group, Await uint64
}

// A Question is one of three: for an Outcome to be kept, for a Diagnosis, or for the waiters
// of a rank.
type Question struct {
	Outcome *Outcome `json:",omitempty"`

	Diagnose *waiterID     `json:",omitempty"`
	MaxAge   time.Duration `json:",omitempty"` // of the survey

	Group *uint64 `json:",omitempty"` // nil for all
	Needs []need  `json:",omitempty"`
}

// An Answer has the fields that its Question calls for.
type Answer struct {
	Diagnosis diagnosis `json:",omitzero"`

	Waiters  []waiter          `json:",omitempty"`
	Unmet    []bool            `json:",omitempty"` // for each of the Needs
	Executor bool              `json:",omitempty"`
	Entered  map[uint64]uint64 `json:",omitempty"` // by group; only a waiter or an executor gives it
}

// Answer answers another rank's question. A diagnosis can take a second.
func (d *Detector) Answer(ctx context.Context, q *Question) *Answer {
	switch {
	case q.Outcome != nil:
		d.keep(q.Outcome)
		return new(Answer)
	case q.Diagnose != nil:
		return &Answer{Diagnosis: d.arbitrate(ctx, *q.Diagnose, q.MaxAge)}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	a, monitors := &Answer{Executor: d.executing > 0}, d.monitors
	if q.Group != nil {
		monitors = map[uint64]*Monitor{}
		if m := d.monitors[*q.Group]; m != nil {
			monitors[*q.Group] = m
		}
	}
	for _, id := range slices.Sorted(maps.Keys(monitors)) {
		if w, since, waits := monitors[id].waiter(); waits {
			w.Executor = a.Executor && since.After(d.executingSince)
			a.Waiters = append(a.Waiters, w)
		}
	}
	for _, n := range q.Needs {
		m := d.monitors[n.Group]
		a.Unmet = append(a.Unmet, m != nil && m.owes(n))
	}
	if a.Executor || a.Waiters != nil {
		a.Entered = map[uint64]uint64{}
		for id, m := range monitors {
			a.Entered[id] = m.Entered()
		}
	}
	return a
}

// owes reports whether this member has yet to do what n needs.
func (m *Monitor) owes(n need) bool {
	switch {
	case n.Member < 0 || n.Member >= len(m.cfg.Ranks):
		return false
	case n.Kind == needOutcome: // an executor goes on only when the waiter has it
		return true
	}
	return m.messages.Begun(n.Member, n.Kind == needSend) < n.Number
}

// ask puts a question to any world rank, this one too.
func (d *Detector) ask(ctx context.Context, rank int, q *Question) (*Answer, error) {
	if rank == d.rank {
		return d.Answer(ctx, q), nil
	}
	a, err := d.asker(ctx, rank, q)
	if err == nil && !a.fits(rank, q, len(d.hosts)) {
		return nil, errors.New("the answer is corrupt")
	}
	return a, err
}

// fits reports whether a can be a rank's answer to q, in a job of the given size.
func (a *Answer) fits(rank int, q *Question, size int) bool {
	outside := func(n need) bool { return n.Rank < 0 || n.Rank >= size }
	absurd := func(w waiter) bool { return w.Rank != rank || slices.ContainsFunc(w.Needs, outside) }
	return len(a.Unmet) == len(q.Needs) && !slices.ContainsFunc(a.Waiters, absurd)
}

// askAll asks world ranks side by side, and returns the answers that come within limit.
func (d *Detector) askAll(ctx context.Context, limit time.Duration, questions map[int]*Question) map[int]*Answer {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	answers := map[int]*Answer{}
	var mu sync.Mutex
	var wg sync.WaitGroup
	for rank, q := range questions {
		wg.Go(func() {
			if a, err := d.ask(ctx, rank, q); err == nil {
				mu.Lock()
				defer mu.Unlock()
				answers[rank] = a
			}
		})
	}
	wg.Wait()
	return answers
}
