package store

import (
	"context"
	"errors"
	"fmt"
)

// errNoRendezvous says that the store went away before this rank had entered a rendezvous: it
// was that of an earlier session.
var errNoRendezvous = errors.New("the store closed")

// follow is the part of all ranks but the leader. ctx bounds the waiting, and late all else.
func (s *Session) follow(ctx, late context.Context, me entry) (outcome, error) {
	for {
		if err := s.findOpenRendezvous(ctx); err != nil {
			if _, lost := errors.AsType[*LostError](err); lost || errors.Is(err, errLost) {
				return outcome{}, errNoRendezvous
			}
			return outcome{}, s.withoutLeader(ctx, err)
		}
		v, ticket, err := s.enter(ctx, late, me)
		switch {
		case errors.Is(err, errLost) && ctx.Err() == nil:
			return v, fmt.Errorf("the store went away before all had joined; look for an error on the master: %w", s.blameLeader(err))
		case err != nil:
			return v, s.withoutLeader(ctx, err)
		case v.Superseded:
			continue
		}
		if failure := v.err(ctx); failure != nil {
			// The leader may be gone already, and the failure is what matters.
			if informed, _ := s.store.Add(late, s.key(informedKey), 1); informed == v.Entries {
				_ = s.store.Set(late, s.key(allInformedKey), nil)
			}
			return v, failure
		}
		switch { // the job may have been complete without this process
		case me.Size != v.Size:
			err = conflictError(sizeConflict(v.Leader, v.Size, me))
		case ticket > v.Last:
			err = conflictError(duplicateConflict("an earlier process", me))
		}
		return v, err
	}
}

// withoutLeader blames the leader for a wait that has run out. Nobody else could say
// which other ranks are missing.
func (s *Session) withoutLeader(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	if !errors.Is(err, context.Cause(ctx)) {
		err = context.Cause(ctx)
	}
	if !s.zeroLeads {
		return fmt.Errorf("the first rank on the master's host never joined: %w", err)
	}
	return &MissingError{Ranks: []int{0}, cause: err}
}

func (s *Session) findOpenRendezvous(ctx context.Context) error {
	defer s.cfg.waitingFor(func() string {
		return "rank 0 to come to " + s.cfg.URL + "; it has not been started, is slow to reach Init, or has already failed"
	})()
	for {
		id, err := s.store.Get(ctx, s.prefix+currentKey)
		if err != nil {
			return err
		}
		s.id = string(id)
		if ended, err := s.store.Check(ctx, s.key(outcomeKey)); !ended {
			return err
		}
		if _, err := s.store.Get(ctx, s.key(nextKey)); err != nil {
			return err
		}
		if ctx.Err() != nil { // a file answers from its copy, whatever the time
			return context.Cause(ctx)
		}
	}
}

// enter registers an entry and waits for the outcome. When ctx ends it asks for one at once.
func (s *Session) enter(ctx, late context.Context, me entry) (v outcome, ticket int64, err error) {
	if err = s.meetLeader(late, &me); err != nil {
		return v, 0, err
	}
	if err = s.announce(late); err != nil {
		return v, 0, err
	}
	if ticket, err = s.register(late, me); err != nil {
		return v, 0, err
	}
	defer s.cfg.waitingFor(func() string {
		return fmt.Sprintf("all %d ranks to join at %s; rank %d names those that are missing", me.Size, s.cfg.URL, s.leader.Rank)
	})()
	if v, err = fetch[outcome](ctx, s.rendezvous, outcomeKey); err == nil || ctx.Err() == nil {
		return v, ticket, err
	}
	brief, cancel := context.WithTimeout(late, grace)
	defer cancel()
	me.GaveUp = true
	if _, err = s.register(brief, me); err == nil {
		v, err = fetch[outcome](brief, s.rendezvous, outcomeKey)
	}
	return v, ticket, err
}
