package control

import (
	"context"
	"time"
)

// A Task is a call that blocks and cannot be cancelled, as many of a library's do. It runs
// on a goroutine of its own, so that whoever waits for it can give up and leave it behind.
type Task struct {
	done chan struct{}
	err  error
}

// Go starts a task.
func Go(call func() error) *Task {
	t := &Task{done: make(chan struct{})}
	go func() {
		defer close(t.done)
		t.err = call()
	}()
	return t
}

// Done reports whether the call has returned.
func (t *Task) Done() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// Err waits for the call, and returns its error.
func (t *Task) Err() error {
	<-t.done
	return t.err
}

// Wait reports whether the call returns before ctx ends.
func (t *Task) Wait(ctx context.Context) bool {
	select {
	case <-t.done:
	case <-ctx.Done():
	}
	return t.Done()
}

// WaitFor reports whether the call returns within limit.
func (t *Task) WaitFor(limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return t.Wait(ctx)
}

// AwaitTask waits for t as part of the current call. The error is the call's, not t's.
func (m *Monitor) AwaitTask(t *Task) error { return m.Await(t.Done, NewChannelSleeper(t.done), nil) }

// A ChannelSleeper is the Sleeper of a condition whose changes a channel announces.
type ChannelSleeper struct {
	changed <-chan struct{}
	timer   *time.Timer
}

// NewChannelSleeper returns the sleeper that a value on changed, or its closing, wakes.
func NewChannelSleeper(changed <-chan struct{}) *ChannelSleeper {
	return &ChannelSleeper{changed, time.NewTimer(time.Hour)}
}

// PollFor implements Sleeper. Polling would only keep the goroutine that does the work
// from running.
func (*ChannelSleeper) PollFor() time.Duration { return 0 }

// Sleep implements Sleeper.
func (c *ChannelSleeper) Sleep(d time.Duration) {
	c.timer.Reset(d)
	select {
	case <-c.changed:
		c.timer.Stop()
	case <-c.timer.C:
	}
}
