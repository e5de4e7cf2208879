package network

import "time"

// A Chime is the control.Sleeper of a condition whose changes a channel announces.
type Chime struct {
	changed <-chan struct{}
	timer   *time.Timer
}

// NewChime returns the sleeper that a value on changed, or its closing, wakes.
func NewChime(changed <-chan struct{}) *Chime {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return &Chime{changed, timer}
}

// PollFor implements control.Sleeper. Polling would only keep the goroutine that does the
// work from running.
func (*Chime) PollFor() time.Duration { return 0 }

// Sleep implements control.Sleeper.
func (c *Chime) Sleep(d time.Duration) {
	c.timer.Reset(d)
	select {
	case <-c.changed:
		c.timer.Stop()
	case <-c.timer.C:
	}
}
