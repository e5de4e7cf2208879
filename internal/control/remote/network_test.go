package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

// These tests play whole jobs in one process and in simulated time, so that they can be
// large and can hold the protocol to exact bounds. Package dist tests real processes.

// A player is one rank, on a host of its own.
type player struct {
	agent          *Agent
	table          *Table
	monitor        *control.Monitor
	silent, killed atomic.Bool
	dials, writes  atomic.Int64
}

type players []*player

// A cable loses all that is sent to or by a silent player.
type cable struct {
	net.Conn
	from, to *player
}

func (c cable) Write(p []byte) (int, error) {
	c.from.writes.Add(1)
	if c.from.silent.Load() || c.to.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// play runs body on a job whose ranks are all in one group.
func play(t *testing.T, size int, timeout time.Duration, body func(t *testing.T, all players)) {
	t.Helper()
	playSharing(t, size, 0, timeout, body)
}

// playSharing is play with the first so many ranks on one NodeTable.
func playSharing(t *testing.T, size, sharing int, timeout time.Duration, body func(t *testing.T, all players)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		shared := make([]byte, control.NodeTableSize(sharing))
		all, hosts, ranks := make(players, size), make([]string, size), make([]int, size)
		for rank := range all {
			all[rank], hosts[rank], ranks[rank] = new(player), fmt.Sprint("node", rank), rank
		}
		for rank, p := range all {
			p.agent = New(rank, hosts, func(ctx context.Context, peer int) (net.Conn, error) {
				p.dials.Add(1)
				switch {
				case p.silent.Load() || all[peer].silent.Load():
					<-ctx.Done()
					return nil, ctx.Err()
				case all[peer].killed.Load():
					return nil, syscall.ECONNREFUSED
				}
				near, far := net.Pipe()
				all[peer].agent.Serve(rank, cable{far, all[peer], p})
				return cable{near, p, all[peer]}, nil
			})
			node := control.NewPrivateTable(rank, size)
			if rank < sharing {
				node = control.NewNodeTable(shared, rank, size, ranks[:sharing], func(int) bool { return true })
			}
			p.table = p.agent.Open(1, ranks, rank, node)
			p.monitor = control.NewMonitor(control.Config{Label: "g", Member: rank, Ranks: ranks, Hosts: hosts, Timeout: timeout}, p.table)
		}
		defer all.each(nil, func(p *player) error { p.kill(); return nil })
		body(t, all)
	})
}

func (p *player) kill() {
	p.killed.Store(true)
	p.agent.Close()
}

// each calls do on all players but some, side by side, and returns their errors.
func (all players) each(except []int, do func(p *player) error) map[int]error {
	errs, results := make([]error, len(all)), map[int]error{}
	var wg sync.WaitGroup
	for rank, p := range all {
		if !slices.Contains(except, rank) {
			results[rank] = nil
			wg.Go(func() { errs[rank] = do(p) })
		}
	}
	wg.Wait()
	for rank := range results {
		results[rank] = errs[rank]
	}
	return results
}

// A couch is a sleeper that nothing wakes.
type couch struct{}

func (couch) PollFor() time.Duration { return 0 }
func (couch) Sleep(d time.Duration)  { time.Sleep(d) }

// call makes a call that ends when ready says so.
func (p *player) call(ctx context.Context, c control.Call, ready func() bool, peers ...int) error {
	defer p.monitor.End()
	if err := p.monitor.Begin(ctx, &control.Header{Call: c}, nil); err != nil {
		return err
	}
	return p.monitor.Await(ready, couch{}, peers)
}

func inVain() bool { return false }

func waitInVain(p *player) error { return p.call(context.Background(), control.Barrier, inVain) }

var errReset = errors.New("connection reset by peer")
