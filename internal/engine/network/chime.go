package network

import "time"

// A Chime is the control.Bed of a condition whose changes a channel announces.
type Chime struct {
	changed <-chan struct{}
	timer   *time.Timer
}

// NewChime returns the bed that a value on changed, or its closing, wakes.
func NewChime(changed <-chan struct{}) *Chime {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return &Chime{changed, timer}
}

// Patience implements control.Bed. Polling would only keep the goroutine that does the
// work from running.
func (*Chime) Patience() time.Duration { return 0 }

// Sleep implements control.Bed.
func (c *Chime) Sleep(d time.Duration) {
	c.timer.Reset(d)
	select {
	case <-c.changed:
		c.timer.Stop()
	case <-c.timer.C:
	}
}
