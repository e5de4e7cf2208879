package mpi

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/settings/env"
)

// A blocking call cannot be interrupted. So a watchdog on each rank looks at the calls that are
// waiting. The first to find one that has waited too long asks the other watchdogs where their
// ranks are, prints the answers, and ends the job.

// waits holds the calls that are in the library, or waiting for a request.
var waits waitSet

type waitSet struct {
	mu   sync.Mutex
	list []*waitEntry
}

type waitEntry struct {
	call    *checkedCall
	request bool // it is a wait for the call's request
	slot    int
	seen    time.Time // when the watchdog first did, which spares the call a look at the clock
}

func (s *waitSet) add(w *waitEntry, c *checkedCall) {
	s.mu.Lock()
	w.call, w.slot, w.seen = c, len(s.list), time.Time{}
	s.list = append(s.list, w)
	s.mu.Unlock()
}

// remove does nothing for nil.
func (s *waitSet) remove(w *waitEntry) {
	if w == nil {
		return
	}
	s.mu.Lock()
	last := len(s.list) - 1
	s.list[w.slot], s.list[last].slot = s.list[last], w.slot
	s.list[last] = nil
	s.list = s.list[:last]
	s.mu.Unlock()
}

// addRequest enters a wait for the first of the requests that is under way, or returns nil.
func (s *waitSet) addRequest(list ...*Request) *waitEntry {
	for _, r := range list {
		if r != nil && r.checked != nil && !r.reported.Load() {
			w := &waitEntry{request: true}
			s.add(w, r.checked)
			return w
		}
	}
	return nil
}

func (s *waitSet) longest() (d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.list {
		if w.seen.IsZero() {
			w.seen = time.Now()
		}
		d = max(d, time.Since(w.seen))
	}
	return d
}

// describe says where this rank is.
func (s *waitSet) describe() string {
	var calls []string
	located := true
	s.mu.Lock()
	for _, w := range s.list {
		if w.request {
			calls = append(calls, fmt.Sprint("waiting for ", w.call))
		} else {
			calls = append(calls, fmt.Sprint("in ", w.call))
		}
		located = located && !w.request && w.call.site != ""
	}
	text := strings.Join(calls, ", and ")
	switch {
	case len(calls) == 0:
		text = "in no call of mpi"
	case located:
	case len(calls) == 1 && !s.list[0].request:
		text += " at " + strings.Join(callingLines(), ", ")
	default:
		text += ", called from " + strings.Join(callingLines(), ", ")
	}
	s.mu.Unlock()
	return text
}

// callingLines returns the line from which each goroutine that is in this package called it.
// Finding those only now keeps the cost out of every call.
func callingLines() (sites []string) {
	dump := make([]byte, 16<<20)
	for goroutine := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		lines, inside := strings.Split(goroutine, "\n"), false
		for i := 1; i+1 < len(lines) && !strings.HasPrefix(lines[i], "created by "); i += 2 { // a function, and then its file
			if strings.HasPrefix(lines[i], ownPrefix) {
				inside = !strings.HasPrefix(lines[i], ownPrefix+"Main(") || inside
			} else if inside {
				site, _, _ := strings.Cut(lines[i+1], " +0x")
				sites = append(sites, filepath.Base(site))
				break
			}
		}
	}
	slices.Sort(sites)
	return slices.Compact(sites)
}

// An answer is a rank's describe.
type answer [1024]byte

type watchdog struct {
	timeout time.Duration
	talks   bool      // the library lets it call while the program does
	askedAt time.Time // when a lower rank last asked, which then makes the report
}

var stopWatchdog func()

const (
	watchInterval = 50 * time.Millisecond
	answerTime    = 5 * time.Second
)

func startWatchdog(timeout time.Duration, talks bool) {
	stop, stopped := make(chan struct{}), make(chan struct{})
	stopWatchdog = sync.OnceFunc(func() { close(stop); <-stopped })
	w := &watchdog{timeout: timeout, talks: talks}
	go func() {
		defer close(stopped)
		for ticks := time.Tick(watchInterval); ; {
			select {
			case <-stop:
				return
			case <-ticks:
				w.watch()
			}
		}
	}()
}

func (w *watchdog) watch() {
	w.reply()
	if waits.longest() < w.timeout || w.yields() {
		return
	}
	places := w.ask()
	if !w.yields() {
		endJob(1, fmt.Sprintf("mpi: a call on rank %d has waited for more than %v (%s); the ranks are:%s",
			session.world.rank, w.timeout, env.Timeout, byRanks(places)))
	}
}

func (w *watchdog) yields() bool { return time.Since(w.askedAt) < 2*answerTime }

// reply answers the questions that have come.
func (w *watchdog) reply() {
	if !w.talks {
		return
	}
	side.mu.Lock()
	defer side.mu.Unlock()
	side.collectNotes() // or they would pile up in the library, where every probe has to pass them
	for {
		source, found := side.receive(make([]byte, 1), tagQuestion)
		if !found {
			return
		}
		if source < session.world.rank {
			w.askedAt = time.Now()
		}
		a := new(answer)
		copy(a[:], waits.describe())
		_ = side.send(a[:], source, tagAnswer) // the report says that none came
	}
}

// ask returns where each rank is.
func (w *watchdog) ask() []string {
	world := session.world
	places := slices.Repeat([]string{"did not answer"}, world.size)
	if !w.talks {
		places = slices.Repeat([]string{"cannot be asked below MPI_THREAD_MULTIPLE"}, world.size)
	}
	places[world.rank] = waits.describe()
	if !w.talks {
		time.Sleep(time.Second) // for the others to make their own reports
		return places
	}
	side.mu.Lock()
	for rank := range world.size {
		if rank != world.rank {
			_ = side.send(make([]byte, 1), rank, tagQuestion) // as in reply
		}
	}
	side.mu.Unlock()
	for missing, start := world.size-1, time.Now(); missing > 0 && time.Since(start) < answerTime; {
		w.reply()
		var a answer
		side.mu.Lock()
		source, found := side.receive(a[:], tagAnswer)
		side.mu.Unlock()
		if found {
			places[source], missing = goString(a[:]), missing-1
		} else {
			time.Sleep(time.Millisecond)
		}
	}
	return places
}
