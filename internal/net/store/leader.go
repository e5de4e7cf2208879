package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/proc/notice"
)

// lead is the leader's part. ctx bounds the waiting, and late all else.
func (s *Session) lead(ctx, late context.Context, me entry) (outcome, error) {
	if err := s.open(late, me); err != nil {
		return outcome{}, err
	}
	r := &roster{rendezvous: s.rendezvous, me: me, present: map[int]string{me.Rank: me.Process}, expected: me.Size}
	err := s.gather(ctx, r)
	if err == nil && r.successor == "" && len(r.present) < r.expected {
		err = r.collectRest(late)
	}
	if err != nil {
		return outcome{}, err
	}
	if r.successor != "" { // the ranks have gone there, and so the store is the other's to remove
		s.leads = false
		me.Leads = true
		_, err := r.other(r.successor).register(late, me)
		return outcome{}, errors.Join(conflictError(r.outcome.Conflict), err)
	}

	v := r.decide()
	if err := r.store.Set(late, r.key(outcomeKey), encode(v)); err != nil {
		return outcome{}, err
	}
	failure := v.err(ctx)
	if failure != nil && v.Entries > 0 {
		brief, cancel := context.WithTimeout(late, grace)
		defer cancel()
		_, _ = r.store.Get(brief, r.key(allInformedKey)) // a rank that has died never answers
	}
	return v, failure
}

// gather is collect, with a notice if it takes long. A leader that nobody can reach gives up instead.
func (s *Session) gather(ctx context.Context, r *roster) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stop := notice.Start(func() {
		missing := r.missing()
		switch {
		case missing == nil:
		case s.cfg.isCutOff(s.at) && len(missing) == s.cfg.Size-1:
			cancel(errCutOff)
		case s.cfg.Notice != nil:
			s.cfg.Notice(s.cfg.describeMissing(s.at, missing))
		}
	})
	defer stop()
	err := r.collect(ctx)
	if errors.Is(context.Cause(ctx), errCutOff) {
		return errCutOff
	}
	return err
}

var errCutOff = errors.New("no other rank has come, and other hosts cannot reach localhost here; " + listenRemedy +
	"; if all ranks are on this host, give them LOCAL_RANK")

// open makes a new rendezvous the current one, and ends the one before it.
func (s *Session) open(ctx context.Context, me entry) error {
	s.id = rand.Text()
	if err := s.announce(ctx); err != nil {
		return err
	}
	if me.Protocol != 0 {
		if err := s.store.Set(ctx, s.key(leaderKey), encode(me)); err != nil {
			return err
		}
	}
	var previous []byte
	for {
		current, err := s.store.CompareSet(ctx, s.prefix+currentKey, previous, []byte(s.id))
		if err != nil {
			return err
		}
		if string(current) == s.id {
			break
		}
		if string(current) == string(previous) { // the key has vanished
			current = nil
		}
		previous = current
	}
	if len(previous) == 0 {
		return nil
	}
	old := s.other(string(previous))
	me.Leads, me.Opened = true, s.id
	if _, err := old.register(ctx, me); err != nil { // if its leader lives, that will object
		return err
	}
	if _, err := s.store.CompareSet(ctx, old.key(outcomeKey), nil, encode(outcome{Superseded: true})); err != nil {
		return err
	}
	return s.store.Set(ctx, old.key(nextKey), nil)
}

// A roster is what the leader knows of a rendezvous.
type roster struct {
	rendezvous
	me        entry
	mu        sync.Mutex     // for changing present, and for reading it from another goroutine
	present   map[int]string // each rank's process
	expected  int            // the largest size that any gave
	read      int64          // the last ticket that was read in order
	gaveUp    bool
	successor string
	outcome   outcome
}

// collect reads entries until all have come or somebody's time is up. After a conflict
// it goes on while ranks keep coming, so that they all hear of it.
func (r *roster) collect(ctx context.Context) error {
	for len(r.present) < r.expected && !r.gaveUp && r.successor == "" {
		wait, cancel := ctx, func() {}
		if r.outcome.Conflict != "" {
			wait, cancel = context.WithTimeout(ctx, grace)
		}
		e, err := fetch[entry](wait, r.rendezvous, entryKey(r.read+1))
		over := wait.Err() != nil
		cancel()
		switch {
		case err == nil:
			r.read++
			r.note(e, r.read)
		case over:
			return nil //nolint:nilerr // the outcome says who was late
		default:
			return err
		}
	}
	return nil
}

// collectRest reads the entries that are left, past any ticket whose rank died holding it.
func (r *roster) collectRest(ctx context.Context) error {
	last, err := r.store.Add(ctx, r.key(ticketsKey), 0)
	for ticket := r.read + 1; ticket <= last && err == nil; ticket++ {
		var registered bool
		registered, err = r.store.Check(ctx, r.key(entryKey(ticket)))
		if registered {
			var e entry
			if e, err = fetch[entry](ctx, r.rendezvous, entryKey(ticket)); err == nil {
				r.note(e, ticket)
			}
		}
	}
	return err
}

func (r *roster) note(e entry, ticket int64) {
	r.outcome.Last = ticket
	if e.GaveUp {
		r.gaveUp = true
		return
	}
	r.successor = cmp.Or(r.successor, e.Opened)
	r.outcome.Outward = cmp.Or(r.outcome.Outward, e.Reached)
	if !e.Leads {
		r.outcome.Entries++
	}
	first, taken := r.present[e.Rank]
	switch {
	case r.outcome.Conflict != "":
	case e.Protocol != r.me.Protocol:
		r.outcome.Conflict = protocolConflict(r.me, e)
	case e.Size != r.me.Size:
		r.outcome.Conflict = sizeConflict(r.me.Rank, r.me.Size, e)
	case e.Rank < 0 || e.Rank >= e.Size:
		r.outcome.Conflict = fmt.Sprintf("%s joined as rank %d of %d", e.Process, e.Rank, e.Size)
	case taken:
		r.outcome.Conflict = duplicateConflict(first, e)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.present[e.Rank], r.expected = e.Process, max(r.expected, e.Size)
}

func (r *roster) missing() (ranks []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for rank := range r.me.Size {
		if _, came := r.present[rank]; !came {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func sizeConflict(leader, size int, e entry) string {
	return fmt.Sprintf("world sizes disagree: rank %d has %d, and rank %d (%s) has %d; give all ranks the same",
		leader, size, e.Rank, e.Process, e.Size)
}

func duplicateConflict(first string, e entry) string {
	return fmt.Sprintf("duplicate rank %d: both %s and %s have it; give each process its own rank, and each job its own place to meet",
		e.Rank, first, e.Process)
}

func (r *roster) decide() outcome {
	v := r.outcome
	v.Leader, v.Size = r.me.Rank, r.me.Size
	if v.Conflict != "" {
		return v
	}
	next := 0
	for _, rank := range append(slices.Sorted(maps.Keys(r.present)), v.Size) {
		if rank > next {
			v.Missing = append(v.Missing, [2]int{next, rank})
		}
		next = rank + 1
	}
	return v
}
