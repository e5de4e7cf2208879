package hierarchy

import (
	"cmp"
	"errors"

	"github.com/lockstep/lockstep/internal/engine"
)

// Whatever the call, it begins with a collective in each node, one among the leaders, and
// another in each node. Each compares headers before anything else. Whoever sees them differ
// takes the remaining steps with a header that matches no call, so after the third all
// members know. Only then can they all go flat, to learn who called what.

// errDiffer is the result of a step whose headers differ.
var errDiffer = errors.New("the headers differ")

// up takes the result of a node's collective before the leaders'.
func (t *Transport) up(err error) error {
	if errors.Is(err, errDiffer) && t.local == leader {
		return t.spreadMismatch(t.rail)
	}
	return t.explain(err)
}

// across takes the result of a rail's collective.
func (t *Transport) across(err error) error {
	if errors.Is(err, errDiffer) {
		return t.spreadMismatch(t.node)
	}
	return err
}

// down takes the result of a node's collective after the leaders'.
func (t *Transport) down(err error) error {
	t.agreed = err == nil
	return t.explain(err)
}

// Barrier implements engine.Hierarchy.
func (t *Transport) Barrier() error { return t.barrierAfter(t.node.Barrier()) }

// barrierAfter takes the second and third steps with no data, given the result of the first.
func (t *Transport) barrierAfter(first error) error {
	err := t.up(first)
	if err == nil && t.local == leader {
		err = t.across(t.rail.Barrier())
	}
	if err != nil {
		return err
	}
	return t.down(t.node.Barrier())
}

// agree takes the three steps, unless they have been taken.
func (t *Transport) agree() error {
	if t.agreed {
		return nil
	}
	return t.Barrier()
}

// idle is the first or third step of a node that has nothing to move in it.
func (t *Transport) idle() error {
	if t.agreed {
		return nil
	}
	return t.node.Barrier()
}

// spreadMismatch takes a level's step with a header that matches no call.
func (t *Transport) spreadMismatch(level *engine.Engine) error {
	digest := &t.monitor.Header.Digest
	*digest = ^*digest
	err := level.Barrier()
	*digest = ^*digest
	return t.explain(cmp.Or(err, errDiffer)) // with no error, all who took part did the same
}

// explain turns errDiffer into the error that shows all members' calls.
func (t *Transport) explain(err error) error {
	if !errors.Is(err, errDiffer) {
		return err
	}
	if err := t.flat.Barrier(); err != nil {
		return err
	}
	return t.monitor.Fail(errDiffer)
}
