package nodelauncher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// An Election numbers launchers that have no node ranks, as in torchrun's c10d rendezvous. The
// first that can serve the store at the meeting place is node 0, and the others draw numbers
// there. A launcher that finds another job, or one that is complete, waits for its end.
type Election struct {
	IsHost *bool // whether this launcher serves the store; if nil, it does if the address is this host's
}

const (
	jobKey     = keyPrefix + "job" // the number of nodes, a space and the run id
	numbersKey = keyPrefix + "numbers"

	electionPause = 100 * time.Millisecond
	// visitLimit bounds one try at the store by a launcher that might serve it instead.
	visitLimit = 2 * time.Second
)

// elect returns this launcher's node rank. For node 0 it also returns the store's server.
func (n *nodes) elect(ctx context.Context, cfg Config, at store.Config) (rank int, server *store.Server, err error) {
	_, address, _ := strings.Cut(at.URL, "://")
	host, _, _ := net.SplitHostPort(address) // Complete has checked it
	var obstacle error
	for ctx.Err() == nil {
		mayHost, err := cfg.Election.mayHost(ctx, host)
		if mayHost {
			server, err = hostElection(ctx, cfg, at)
			if !errors.Is(err, syscall.EADDRINUSE) || cfg.Election.IsHost != nil {
				return 0, server, err
			}
			err = nil
		}
		if err == nil {
			if obstacle == nil {
				n.waiting.set("a launcher at %s; %s", address, electionHint(cfg, host, mayHost))
			}
			if rank, err = drawNumber(ctx, cfg, address, mayHost); err == nil {
				return rank, nil, nil
			}
			if store.IsRefusal(err) {
				return 0, nil, err
			}
		}
		if ctx.Err() == nil {
			obstacle = err
			n.waiting.set("a launcher at %s: %v", address, err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(electionPause):
		}
	}
	return 0, nil, fmt.Errorf("still waiting for %s: %w", n.waiting.get(), context.Cause(ctx))
}

func electionHint(cfg Config, host string, portInUse bool) string {
	switch {
	case portInUse:
		return "the port is in use on this host, perhaps by another program"
	case cfg.Election.IsHost != nil:
		return "has the one with --rdzv-conf is_host=1 started?"
	}
	return "one must run on " + host + " itself, or have --rdzv-conf is_host=1 if that address forwards to it"
}

func (e *Election) mayHost(ctx context.Context, host string) (bool, error) {
	if e.IsHost != nil {
		return *e.IsHost, nil
	}
	if host == proc.Hostname() {
		return true, nil
	}
	addrs, err := netif.Lookup(ctx, host)
	if err != nil {
		return false, err
	}
	own, _, err := netif.Pick(netif.Query{LinkLocal: true})
	return slices.ContainsFunc(addrs, func(a netip.Addr) bool { return a.IsLoopback() || slices.Contains(own, a) }), err
}

// hostElection serves the store, and says there which job it is for.
func hostElection(ctx context.Context, cfg Config, at store.Config) (*store.Server, error) {
	server, err := store.Host(ctx, at)
	if err != nil {
		return nil, err
	}
	client, err := store.Dial(ctx, server.Addr().String(), env.StoreToken.Get())
	if err == nil {
		err = errors.Join(client.Set(ctx, jobKey, fmt.Appendf(nil, "%d %s", cfg.Nodes, cfg.RunID)), client.Close())
	}
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	return server, nil
}

// drawNumber returns a node rank from the launcher at address.
func drawNumber(ctx context.Context, cfg Config, address string, briefly bool) (int, error) {
	visit := ctx
	if briefly {
		var cancel context.CancelFunc
		visit, cancel = context.WithTimeout(ctx, visitLimit)
		defer cancel()
	}
	client, err := store.Dial(visit, address, env.StoreToken.Get())
	if err != nil {
		return 0, err
	}
	defer client.Close() //nolint:errcheck // every call has had its reply
	job, err := client.Get(visit, jobKey)
	if err != nil {
		return 0, fmt.Errorf("the store there is not that of distrun --rdzv-backend c10d; choose another port (%w)", err)
	}
	var nodes int64
	if _, err := fmt.Sscan(string(job), &nodes); err != nil {
		return 0, fmt.Errorf("another program has written to key %s: %w", jobKey, err)
	}
	if _, id, _ := strings.Cut(string(job), " "); id != cfg.RunID {
		return 0, fmt.Errorf("the one there has --rdzv-id %q, and this one %q; give a job one id, and a port of its own", id, cfg.RunID)
	}
	number, err := client.Add(ctx, numbersKey, 1)
	if err == nil && number >= nodes {
		err = fmt.Errorf("the job there already has its %d nodes; start no more than that, and give each job a port of its own", nodes)
	}
	// If the launchers differ on the number of nodes, the meeting tells them all.
	return min(int(number), cfg.Nodes-1), err
}

// claimNumber is the election for launchers that meet in a file. Each locks the first free byte
// of a second file, until release. The locks end with their processes, so none is ever stale.
func claimNumber(path string, nodes int) (rank int, release func(), err error) {
	path += ".nodes"
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return 0, nil, fmt.Errorf("the file needs a directory that all nodes share: %w", err)
	}
	for rank = range nodes {
		err = syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK, Whence: io.SeekStart, Start: int64(rank), Len: 1})
		if err == nil {
			return rank, func() {
				if rank == 0 {
					_ = os.Remove(path) // one that stays does no harm
				}
				_ = file.Close() // nothing was written
			}, nil
		}
		if !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EACCES) {
			return 0, nil, errors.Join(fmt.Errorf("cannot lock %s: %w", path, err), file.Close())
		}
	}
	return 0, nil, errors.Join(fmt.Errorf("the job that meets in %s already has its %d nodes; give each job a file of its own", path, nodes), file.Close())
}
