package tagged

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/native/progress"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

const (
	// How long a waiter and the background poll after anything has moved, before they sleep.
	waiterPollsFor, backgroundPollsFor = 4 * time.Millisecond, 50 * time.Microsecond
	// No peer can wake a sleeper, so it sleeps for a sixteenth of the time since then, within these.
	shortestSleep, longestSleep = 100 * time.Microsecond, 10 * time.Millisecond
	// The background stays away for between these while waiters do its work.
	shortestAbsence, longestAbsence = time.Millisecond, 8 * time.Millisecond
	// shareEvery is how often a waiter lets other goroutines run, which can cost microseconds.
	shareEvery = 200 * time.Microsecond
)

// await returns nil once r is done, in whatever way, or else an error that wraps ctx's.
func (e *Endpoint) await(ctx context.Context, r *Request) (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if r.collect() {
		return nil
	}
	m := r.message
	m.waited = true
	// The node's memory may be unmapped after Close.
	showsSender := m.send && len(m.data) > shortOnNode && e.process != nil && !e.closed
	if showsSender {
		e.process.senders.Add(1)
	}
	e.waiters++
	var movedAt, sharedAt time.Time
	for err == nil && !r.collect() { // another waiter may have collected it, and m is then no longer r's
		moved := e.spin(m)
		if r.collect() {
			break
		}
		e.mu.Unlock()
		now := time.Now()
		if movedAt.IsZero() {
			sharedAt = now
		}
		if moved || movedAt.IsZero() {
			movedAt = now
		}
		if now.Sub(sharedAt) >= shareEvery {
			runtime.Gosched()
			sharedAt = now
		}
		pause(now.Sub(movedAt), waiterPollsFor)
		err = control.ContextError(ctx)
		e.mu.Lock()
	}
	e.waiters--
	if showsSender && !e.closed {
		e.process.senders.Add(-1)
	}
	if r.collect() {
		return nil
	}
	return fmt.Errorf("dist: Wait gave up on %v, which goes on: %w", m.describe().Call, err)
}

// spin advances all messages until m has ended, or it is time to let go of the lock. It reports
// whether any moved.
func (e *Endpoint) spin(m *message) (moved bool) {
	const costOfMoving = 100 // spins
	for spins := 0; spins <= e.cfg.Spins && !m.ended; spins++ {
		if e.advance() {
			moved, spins = true, spins+costOfMoving
		} else if len(e.active) == 1 && e.wildcards.empty() && !e.active[0].transmits() {
			spins += e.active[0].link.awaitPacket(e.cfg.Spins - spins)
		}
	}
	return moved
}

// pause comes between two polls, when nothing has moved for the given time.
func pause(quiet, pollFor time.Duration) {
	if progress.Outstanding() { // a peer may be blocked on one of the program's own requests
		progress.Advance()
	}
	if quiet < pollFor {
		poll.Yield()
		return
	}
	time.Sleep(min(max(quiet/16, shortestSleep), longestSleep))
}

func (e *Endpoint) startBackground() {
	// Launchers leave a rank with one P, on which the background would run only when the
	// program is preempted.
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
	}
	e.background = true
	go e.runBackground()
}

// runBackground moves the messages while nobody waits, and checks on them. It ends when there are
// none. It keeps away from a program that is busy with them, which would feel each visit.
func (e *Endpoint) runBackground() {
	checks := checker{Endpoint: e, start: time.Now()}
	movedAt, absence := checks.start, shortestAbsence
	time.Sleep(absence)
	for {
		checkDue := checks.due()
		attended, moved := true, false
		if checkDue {
			e.mu.Lock()
		}
		if checkDue || e.mu.TryLock() {
			if e.unfinished == 0 {
				e.background = false
				e.mu.Unlock()
				return
			}
			attended = e.waiters > 0
			moved = (checkDue || !attended) && e.advance()
			if checkDue {
				checks.check()
			}
			e.mu.Unlock()
		}
		if attended {
			time.Sleep(absence)
			absence = min(2*absence, longestAbsence)
			continue
		}
		if moved {
			movedAt, absence = time.Now(), shortestAbsence
		}
		pause(time.Since(movedAt), backgroundPollsFor)
	}
}
