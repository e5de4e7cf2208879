package elastic

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/launcher/membership"
)

// A link is a member's connection to distrun. Its goroutine sends the heartbeat and receives
// orders, whatever the program is doing.
type link struct {
	member *member
	conn   *membership.Conn[membership.Status, membership.Orders]
	news   chan struct{} // the orders have changed

	mu     sync.Mutex
	status membership.Status
	orders membership.Orders
	abort  context.CancelCauseFunc // ends the generation of status
}

var errAborted = errors.New("the job has lost a member")

func dial(m *member) (*link, error) {
	conn, token, err := membership.Dial()
	if err != nil {
		return nil, err
	}
	k := &link{
		member: m, conn: conn, news: make(chan struct{}, 1), abort: func(error) {},
		status: membership.Status{Token: token, Patience: m.Patience, MinRanks: m.MinRanks, Idle: true},
	}
	k.report(func(*membership.Status) {})
	go k.run()
	return k, nil
}

func (k *link) run() {
	heartbeat := time.NewTicker(min(k.member.Patience/5, 100*time.Millisecond))
	defer heartbeat.Stop()
	for {
		select {
		case <-heartbeat.C:
			k.report(func(*membership.Status) {})
		case orders, open := <-k.conn.Received:
			if !open {
				k.receive(membership.Orders{Outcome: membership.Failed, Error: "the connection to distrun has ended", Save: true})
				return
			}
			k.receive(orders)
		}
	}
}

func (k *link) receive(orders membership.Orders) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.orders.Outcome != "" { // that is final
		return
	}
	k.orders = orders
	k.obey()
	select {
	case k.news <- struct{}{}:
	default:
	}
}

// obey passes the orders on to the generation that is running. It needs k.mu.
func (k *link) obey() {
	k.member.regroup.Store(k.orders.Regroup)
	if k.orders.Stop {
		k.member.stop.Store(true)
	}
	if isOver(k.orders, k.status.Generation) {
		k.abort(errAborted)
	}
}

func isOver(orders membership.Orders, generation int) bool {
	return orders.Abort || orders.Outcome != "" || orders.Generation != generation
}

// report changes the status, and sends it.
func (k *link) report(change func(*membership.Status)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change(&k.status)
	k.status.Stop, k.status.Trained = k.member.stop.Load(), k.member.applied.Load() > 0
	k.conn.Send(k.status)
}

// enter reports that the member is in a generation, which abort ends.
func (k *link) enter(generation int, abort context.CancelCauseFunc) {
	k.report(func(s *membership.Status) {
		s.Generation, s.Idle, s.Loss = generation, false, ""
		k.abort = abort
		k.obey()
	})
}

// await returns the orders once they are wanted.
func (k *link) await(ctx context.Context, wanted func(membership.Orders) bool) (membership.Orders, error) {
	for {
		k.mu.Lock()
		orders := k.orders
		k.mu.Unlock()
		if wanted(orders) {
			return orders, nil
		}
		select {
		case <-k.news:
		case <-ctx.Done():
			return orders, context.Cause(ctx)
		}
	}
}
