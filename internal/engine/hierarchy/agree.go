package hierarchy

import (
	"errors"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// Whatever the call, its first three steps are a round in each node, one among the
// leaders, and another in each node. Each compares headers. Whoever sees them differ
// takes the remaining steps with a header that matches no call, so after the third all
// members know. Only then can they all go flat, to learn who called what.

// errDiffer is the result of a step whose headers differ.
var errDiffer = errors.New("the headers differ")

// up ends a node's round, which may be the first step.
func (m *Transport) up() (*elem.Rows, error) {
	in, err := m.node.Deliver(&m.route)
	if errors.Is(err, errDiffer) && m.local == leader {
		return nil, m.dissent(m.rail.Barrier)
	}
	return in, m.explain(err)
}

// across takes the result of a rail's work, which may be the second step.
func (m *Transport) across(err error) error {
	if errors.Is(err, errDiffer) {
		return m.dissent(func() error {
			m.stage(engine.Everyone, engine.Everyone, 0)
			_, err := m.node.Deliver(&m.route)
			return err
		})
	}
	return err
}

// down ends a node's round that follows the rail's work.
func (m *Transport) down() (*elem.Rows, error) {
	in, err := m.node.Deliver(&m.route)
	m.agreed = err == nil
	return in, m.explain(err)
}

// agree takes the three steps with no data, unless they have been taken.
func (m *Transport) agree() error {
	if m.agreed {
		return nil
	}
	m.stage(engine.Everyone, engine.Everyone, 0)
	_, err := m.up()
	if err == nil && m.local == leader {
		err = m.across(m.rail.Barrier())
	}
	if err == nil {
		m.stage(engine.Everyone, engine.Everyone, 0)
		_, err = m.down()
	}
	return err
}

// dissent takes a step with a header that matches no call.
func (m *Transport) dissent(step func() error) error {
	m.monitor.Header.Digest = ^m.monitor.Header.Digest
	err := step()
	m.monitor.Header.Digest = ^m.monitor.Header.Digest
	if err == nil { // all who took part dissent
		err = errDiffer
	}
	return m.explain(err)
}

// explain turns errDiffer into the error that shows all members' calls.
func (m *Transport) explain(err error) error {
	if !errors.Is(err, errDiffer) {
		return err
	}
	m.route = engine.Route{From: engine.Everyone, To: engine.Everyone}
	m.Transport.Outbox(&m.route)
	if _, err := m.Transport.Deliver(&m.route); err != nil {
		return err
	}
	return m.monitor.Fail(errDiffer)
}
