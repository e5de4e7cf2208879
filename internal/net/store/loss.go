package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/internal/proc/poll"
)

// A launcher that serves the store also ends the job when a rank dies. Elsewhere nobody
// does, so the ranks watch each other. From the moment that a rank enters a rendezvous until
// it closes its session, its end makes every wait for a key fail with a LostError.

const (
	leftKey = "left" // counts the followers that have closed their sessions
	overKey = "over" // the leader is closing its session, and so the end of the store is no loss
)

// A LostError names a rank that has ended or given up after it had reached the store.
type LostError struct {
	Rank    int
	Process string
	Reason  string `json:",omitempty"` // its own error, if it lived to tell
}

func (e *LostError) Error() string {
	if e.Reason != "" {
		return fmt.Sprintf("rank %d (%s) has failed: %s", e.Rank, e.Process, e.Reason)
	}
	return fmt.Sprintf("rank %d (%s) has ended; look for its own error, or for a signal such as the kernel's out-of-memory kill", e.Rank, e.Process)
}

func decodeLoss(text []byte) error {
	loss := new(LostError)
	if err := json.Unmarshal(text, loss); err != nil || loss.Rank < 0 || loss.Rank >= maxSize {
		return protocolError(fmt.Sprintf("a loss of %.100q", text))
	}
	return loss
}

// A presence shows the other ranks that this one lives.
type presence interface {
	// declare has the others get loss when this process ends, or at once if it has a
	// reason. A nil loss withdraws the one before.
	declare(ctx context.Context, r rendezvous, loss *LostError) error
}

// declare implements presence. The server keeps the loss with the connection.
func (c *Client) declare(ctx context.Context, _ rendezvous, loss *LostError) error {
	switch {
	case loss == nil:
		return c.Set(ctx, lossKey, nil)
	case loss.Reason != "":
		return c.Set(ctx, failureKey, encode(*loss))
	}
	return c.Set(ctx, lossKey, encode(*loss))
}

// announce declares this rank's presence in the current rendezvous.
func (s *Session) announce(ctx context.Context) error {
	if !s.watched {
		return nil
	}
	s.announced = true
	return s.store.declare(ctx, s.rendezvous, &s.self)
}

// blameLeader turns the loss of the store into that of the rank that serves it.
func (s *Session) blameLeader(err error) error {
	if errors.Is(err, errLost) && s.watched && !s.leads && s.leader.Process != "" {
		loss := s.leader
		return &loss
	}
	return err
}

// AwaitLoss waits until a rank is lost. It returns nil if ctx ends or the leader leaves
// first, or if the launcher watches the ranks.
func (s *Session) AwaitLoss(ctx context.Context) *LostError {
	if !s.watched {
		return nil
	}
	err := s.use("waiting for", overKey, func(string) error { return s.store.Wait(ctx, s.key(overKey)) })
	loss, _ := errors.AsType[*LostError](err)
	return loss
}

// OnLoss calls f from another goroutine if a rank is lost before stop is called. The session
// serves no other call meanwhile.
func (s *Session) OnLoss(f func(*LostError)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if loss := s.AwaitLoss(ctx); loss != nil {
			f(loss)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// Explain returns the loss of a rank in place of err, which is a failure to reach one. The
// rank that could not be reached may only have followed the one that was lost.
func (s *Session) Explain(err error) error {
	ctx, cancel := context.WithTimeout(context.Background(), grace/2)
	defer cancel()
	if loss := s.AwaitLoss(ctx); loss != nil {
		return loss
	}
	return err
}

// Abandon is Close for a rank that cannot go on. The others get reason, unless they have lost
// another rank first.
func (s *Session) Abandon(reason error) error {
	s.self.Reason = fmt.Sprintf("%.1000s", reason)
	return s.Close()
}

// withdraw is the first step of closing. The leader then waits while followers keep leaving,
// since they would take the end of the store for its loss, or miss the news of another's.
func (s *Session) withdraw() {
	if !s.announced {
		return
	}
	s.announced = false
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	var loss *LostError
	if s.self.Reason != "" {
		loss = &s.self
	}
	// If these fail, the store has gone, and nobody is left to tell.
	_ = s.store.declare(ctx, s.rendezvous, loss)
	if !s.leads {
		_, _ = s.store.Add(ctx, s.key(leftKey), 1)
		return
	}
	if loss == nil {
		_ = s.store.Set(ctx, s.key(overKey), nil)
	}
	if loss == nil && s.server == nil { // they can read that in a file that has been removed
		return
	}
	for left := int64(0); left < s.followers; {
		before := left
		if !poll.For(grace, func() bool {
			left = s.countLeft()
			return left != before
		}) {
			return
		}
	}
}

// countLeft takes a store that does not answer for one that all have left.
func (s *Session) countLeft() int64 {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	left, err := s.store.Add(ctx, s.key(leftKey), 0)
	if err != nil {
		return s.followers
	}
	return left
}
