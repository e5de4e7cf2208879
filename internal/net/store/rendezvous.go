package store

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"

	"github.com/lockstep/lockstep/internal/control"
)

// Ranks meet in a rendezvous, which their leader opens by putting a random id under currentKey.
// All other keys lie under that id. Each other rank draws a ticket from a counter and
// registers an entry under it; the leader reads the entries in order and decides one outcome.
//
// Nothing that an earlier job left can pass for this one's: a rank enters only a rendezvous
// that has no outcome yet, and only a living leader gives one. Whoever opens a rendezvous
// declares the one before it superseded, which sends any ranks in it on.
const (
	currentKey = "current"

	// The values are those that released programs use.
	ticketsKey     = "tickets"
	outcomeKey     = "verdict"
	nextKey        = "next"    // a later rendezvous is open
	informedKey    = "told"    // counts the entries whose ranks know of a failure
	allInformedKey = "alltold" // so the leader may take the store away
)

func entryKey(ticket int64) string { return fmt.Sprint("entry/", ticket) }

// keyValues is what a rendezvous needs of a store.
type keyValues interface {
	Set(ctx context.Context, key string, value []byte) error
	Get(ctx context.Context, key string) ([]byte, error)
	Wait(ctx context.Context, key string) error
	Check(ctx context.Context, key string) (bool, error)
	Add(ctx context.Context, key string, delta int64) (int64, error)
	CompareSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error)
	Close() error
	presence
}

type entry struct {
	Rank, Size int
	Process    string     // for messages
	Protocol   int        `json:",omitempty"`
	Reached    netip.Addr `json:",omitzero"`  // the store's address as this rank dialled it, unless loopback
	GaveUp     bool       `json:",omitempty"` // the rank's second entry: it can wait no longer
	Opened     string     `json:",omitempty"` // the rendezvous that this rank leads, if that supersedes this one
	Leads      bool       `json:",omitempty"` // it leads another rendezvous, and does not wait for this one's outcome
}

type outcome struct {
	Superseded bool  `json:",omitempty"`
	Entries    int64 // how many ranks wait for it, as far as the leader knows
	Last       int64 // the last ticket that counted
	Leader     int
	Size       int        // the leader's
	Outward    netip.Addr `json:",omitzero"` // where other hosts have reached the store
	Conflict   string     `json:",omitempty"`
	Missing    [][2]int   `json:",omitempty"` // runs of ranks, each without its end
}

// A MissingError names the ranks that never joined.
type MissingError struct {
	Ranks []int
	cause error
}

func (e *MissingError) Error() string {
	return fmt.Sprintf("%s never joined: %v", control.NameRanks(e.Ranks), e.cause)
}

// Unwrap returns why the wait ended.
func (e *MissingError) Unwrap() error { return e.cause }

var errOtherGaveUp = fmt.Errorf("another rank stopped waiting: %w", context.DeadlineExceeded)

// err is the outcome's error for a rank that has waited with ctx.
func (v outcome) err(ctx context.Context) error {
	if v.Conflict != "" {
		return conflictError(v.Conflict)
	}
	if v.Missing == nil {
		return nil
	}
	e := &MissingError{cause: context.Cause(ctx)}
	if e.cause == nil {
		e.cause = errOtherGaveUp
	}
	next := 0 // keeps the list short, whatever the store holds
	for _, run := range v.Missing {
		for next = max(next, run[0]); next < min(run[1], maxSize); next++ {
			e.Ranks = append(e.Ranks, next)
		}
	}
	return e
}

type conflictError string

func (e conflictError) Error() string { return string(e) }

// A rendezvous is one attempt of the ranks to meet: the keys under one id.
type rendezvous struct {
	store  keyValues
	prefix string // the job's
	id     string
}

func (r rendezvous) key(name string) string { return r.prefix + r.id + "/" + name }

func (r rendezvous) other(id string) rendezvous { return rendezvous{r.store, r.prefix, id} }

// register adds an entry and returns its ticket.
func (r rendezvous) register(ctx context.Context, e entry) (int64, error) {
	ticket, err := r.store.Add(ctx, r.key(ticketsKey), 1)
	if err != nil {
		return 0, err
	}
	return ticket, r.store.Set(ctx, r.key(entryKey(ticket)), encode(e))
}

func encode[T entry | outcome | LostError](record T) []byte {
	text, _ := json.Marshal(record) // these types cannot fail
	return text
}

// fetch waits for a record.
func fetch[T entry | outcome](ctx context.Context, r rendezvous, name string) (record T, err error) {
	text, err := r.store.Get(ctx, r.key(name))
	if err != nil {
		return record, err
	}
	if err := json.Unmarshal(text, &record); err != nil {
		return record, fmt.Errorf("another program has written to key %s: %w", r.key(name), err)
	}
	return record, nil
}
