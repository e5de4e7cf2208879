package control

import (
	"time"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// A Poll is the Sleeper of a condition that cannot wake its waiter. Its value is how
// long to poll first.
type Poll time.Duration

// PollFor implements Sleeper.
func (p Poll) PollFor() time.Duration { return time.Duration(p) }

// Sleep implements Sleeper. It blocks its thread, since a timer of Go's wakes several.
// A signal only makes the pause shorter.
func (Poll) Sleep(d time.Duration) { linux.Nanosleep(d) }

// sleepAfter returns how long a poller sleeps once it has waited for so long. A sleep delays
// the answer, and so makes the peers wait in the next step and the next call. Since it is a
// small part of the wait, each such delay is shorter than the one that caused it, also over
// the steps of a large group, and a few calls later all ranks are polling again.
func sleepAfter(waited time.Duration) time.Duration { return waited / 16 }
