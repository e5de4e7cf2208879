package status

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/proc"
)

// deliveryTime is how long after its window a survey may take to arrive.
const deliveryTime = 700 * time.Millisecond

// A Local is a rank on this host.
type Local struct {
	Address
	Socket string
	PID    int
}

// Ask returns the report of the job that has the given ranks on this host. All ranks get window
// to answer. It fails if none on this host does.
func Ask(ctx context.Context, locals []Local, window time.Duration) (*Report, error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, window+max(deliveryTime, window/4))
	defer cancel()
	answering, cancelAnswers := context.WithTimeout(ctx, window)
	defer cancelAnswers()

	var mu sync.Mutex
	all, size := new(Survey), 0
	heard := func(s *Survey) {
		mu.Lock()
		defer mu.Unlock()
		all.add(s)
	}
	var tasks sync.WaitGroup
	var surveyor sync.Once
	for _, l := range locals {
		size = max(size, l.Size)
		heard(&Survey{Ranks: []Answer{{Rank: l.Rank, Presence: Silent, Host: proc.Hostname(), PID: l.PID}}})
		tasks.Go(func() {
			l.ask(answering, request{}, func(s *Survey) {
				heard(s)
				surveyor.Do(func() {
					left := max(window-time.Since(began), 0)
					tasks.Go(func() { l.ask(ctx, request{Whole: true, Window: left}, heard) })
				})
			})
		})
	}
	tasks.Wait()
	if all.States == nil {
		return nil, fmt.Errorf("%s on %s gave no answer within %v; if ps shows process %d as stopped, ask on another of the job's hosts, "+
			"and otherwise raise -timeout", nameRanks(locals), proc.Hostname(), window, locals[0].PID)
	}
	return newReport(all, size, began), nil
}

// ask sends r to l. A rank that cannot be asked is silent.
func (l Local) ask(ctx context.Context, r request, heard func(*Survey)) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", l.Socket)
	if err != nil {
		return
	}
	if !isOwnUser(conn) { // the rank has gone, and a stranger has taken its name
		_ = conn.Close()
		return
	}
	_ = ask(ctx, conn, r, heard)
}
