package store

import (
	"context"
	"errors"
	"fmt"
)

// errNoRound says that the store went away before this rank had entered a round: it
// was that of an earlier session.
var errNoRound = errors.New("the store closed")

// follow is the part of all ranks but the leader. ctx bounds the waiting, and late all else.
func (s *Session) follow(ctx, late context.Context, me entry) (verdict, error) {
	for {
		if err := s.findOpenRound(ctx); err != nil {
			if errors.Is(err, errLost) {
				return verdict{}, errNoRound
			}
			return verdict{}, s.withoutLeader(ctx, err)
		}
		v, ticket, err := s.enter(ctx, late, me)
		switch {
		case errors.Is(err, errLost) && ctx.Err() == nil:
			return v, fmt.Errorf("the store went away before all had joined; look for an error on the master: %w", err)
		case err != nil:
			return v, s.withoutLeader(ctx, err)
		case v.Superseded:
			continue
		}
		if failure := v.err(ctx); failure != nil {
			// The leader may be gone already, and the failure is what matters.
			if told, _ := s.store.Add(late, s.key(toldKey), 1); told == v.Entries {
				_ = s.store.Set(late, s.key(allToldKey), nil)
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

func (s *Session) findOpenRound(ctx context.Context) error {
	for {
		id, err := s.store.Get(ctx, s.prefix+currentKey)
		if err != nil {
			return err
		}
		s.id = string(id)
		if ended, err := s.store.Check(ctx, s.key(verdictKey)); !ended {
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

// enter files an entry and waits for the verdict. When ctx ends it asks for one at once.
func (s *Session) enter(ctx, late context.Context, me entry) (v verdict, ticket int64, err error) {
	if ticket, err = s.file(late, me); err != nil {
		return v, 0, err
	}
	if v, err = fetch[verdict](ctx, s.round, verdictKey); err == nil || ctx.Err() == nil {
		return v, ticket, err
	}
	brief, cancel := context.WithTimeout(late, grace)
	defer cancel()
	me.GaveUp = true
	if _, err = s.file(brief, me); err == nil {
		v, err = fetch[verdict](brief, s.round, verdictKey)
	}
	return v, ticket, err
}
