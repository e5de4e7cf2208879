package remote

import (
	"context"
	"errors"

	"github.com/lockstep/lockstep/internal/control"
)

var errDropped = errors.New("the connection has closed")

// Detector returns this rank's part of the wait-for graph, whose questions the agent carries.
func (a *Agent) Detector() *control.Detector { return a.detector }

// askDetector is a control.Asker.
func (a *Agent) askDetector(ctx context.Context, rank int, q *control.Question) (*control.Answer, error) {
	answered := make(chan *control.Answer, 1)
	a.mu.Lock()
	a.questions++
	id, l := a.questions, a.connTo(rank)
	if l.unanswered == nil {
		l.unanswered = map[uint64]chan *control.Answer{}
	}
	l.unanswered[id] = answered
	a.send(l, (&message{Kind: question, ID: id, Question: q}).encode())
	a.mu.Unlock()

	var got *control.Answer
	select {
	case got = <-answered:
	case <-ctx.Done():
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(l.unanswered, id)
	switch {
	case got != nil:
		return got, nil
	case a.gone[rank] || a.open.Err() != nil:
		return nil, control.ErrGone
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, errDropped
}

func (a *Agent) handleQuestion(l *peerConn, m *message) {
	if answered := l.unanswered[m.ID]; m.Kind == answer && answered != nil {
		delete(l.unanswered, m.ID)
		answered <- m.Answer
	}
	if m.Kind == question && m.Question != nil {
		a.tasks.Go(func() {
			text := (&message{Kind: answer, ID: m.ID, Answer: a.detector.Answer(a.open, m.Question)}).encode()
			a.mu.Lock()
			defer a.mu.Unlock()
			a.send(l, text)
		})
	}
}

// failQuestions ends the wait for the answers that were to come over l.
func (l *peerConn) failQuestions() {
	for _, answered := range l.unanswered {
		close(answered)
	}
	l.unanswered = nil
}
