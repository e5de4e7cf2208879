package nodelauncher

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/lockstep/lockstep/internal/net/netif"
)

// Each launcher counts up under a key of its own, and watches the counts of the nodes that follow
// it in the roster. No clocks are compared.
type heartbeats struct {
	count   int
	last    time.Time
	watched map[string]heartbeat
}

type heartbeat struct {
	count   string
	silence time.Duration
}

// watchedNodes bounds the load on the store. Once these are dropped, the next are watched.
const watchedNodes = 4

func (h *heartbeats) silence(id string) time.Duration { return h.watched[id].silence }

// exchange writes this launcher's count and reads the others', if it is time.
func (h *heartbeats) exchange(ctx context.Context, a *agent) error {
	r := a.latest()
	interval, elapsed := min(r.patience()/10, 500*time.Millisecond), time.Since(h.last)
	if elapsed < interval {
		return nil
	}
	h.count++
	if err := a.store.Set(ctx, a.key+"/"+a.self.ID, fmt.Append(nil, h.count)); err != nil {
		return err
	}
	if h.last.IsZero() {
		a.findAddress(ctx)
	}
	watched, own := map[string]heartbeat{}, r.find(a.self.ID)
	for i := range min(len(r.Nodes), watchedNodes) {
		id := r.Nodes[(own+1+i)%len(r.Nodes)].ID
		if id == a.self.ID {
			continue
		}
		count, err := a.store.Get(ctx, a.key+"/"+id)
		if err != nil {
			return err
		}
		beat := heartbeat{count: string(count)}
		if before, known := h.watched[id]; known && before.count == beat.count {
			// Time in which this launcher was frozen, or the store was, is no sign of another's silence.
			beat.silence = before.silence + min(elapsed, interval+2*slowPoll)
		}
		watched[id] = beat
	}
	h.watched, h.last = watched, time.Now()
	return nil
}

// findAddress notes where the other nodes can reach this one.
func (a *agent) findAddress(ctx context.Context) {
	host, _, _ := net.SplitHostPort(a.endpoints[0])
	address := netif.Toward(ctx, host)
	if a.LocalAddr != "" {
		if addrs, err := netif.Lookup(ctx, a.LocalAddr); err == nil {
			address = addrs[0]
		} else {
			a.say("--local-addr is ignored: %v", err)
		}
	}
	a.update(func() { a.self.Address = address.String() })
}
