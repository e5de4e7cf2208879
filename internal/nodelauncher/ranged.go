package nodelauncher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/launcher/membership"
	"github.com/lockstep/lockstep/internal/net/store"
)

// A Range lets nodes come and go. Config.Nodes is the most that the job has.
type Range struct {
	MinNodes int
	// Store, at Endpoints, holds the roster. If it is nil, the built-in one at the master's address does.
	Store     KeyValues
	Endpoints []string
}

// runRange is run for a job with a Range.
func (l *nodeLauncher) runRange(ctx context.Context) error {
	at := meetingPlace{
		store: l.Range.Store, endpoints: l.Range.Endpoints, key: rosterPrefix + url.PathEscape(cmp.Or(l.RunID, "none")),
		min: l.Range.MinNodes, max: l.Nodes, ranged: true,
	}
	if at.store == nil {
		address, server, err := l.findStore(ctx)
		if err != nil {
			return err
		}
		if server != nil {
			defer server.Close() //nolint:errcheck // the job's outcome is known
		}
		at.store, at.endpoints, at.serves = &builtinStore{address: address}, []string{address}, server != nil
	}
	defer l.catchSignals()()
	l.prepareRanks()
	a, err := l.newAgent(at)
	if err != nil {
		return err
	}
	defer a.close()
	a.start()
	for {
		place, begins, err := a.awaitStart(ctx)
		if begins {
			err = a.runRanks(ctx, place)
		}
		failure, failed := errors.AsType[*launcher.RankError](err)
		if !begins || a.started() || l.ending.Load() || err != nil && !failed && !errors.Is(err, errElsewhere) {
			return a.conclude(ctx, err)
		}
		a.update(func() { a.self.Running, a.self.Succeeded, a.self.Failure = false, err == nil, failure })
	}
}

// findStore returns the address of the built-in store. If that is this host's and free, it also starts the store.
func (l *nodeLauncher) findStore(ctx context.Context) (address string, server *store.Server, err error) {
	at := store.Config{URL: cmp.Or(l.InitMethod, "tcp://"+l.address()), ManyHosts: true, Environ: os.Environ()}
	scheme, address, _ := strings.Cut(at.URL, "://")
	if !strings.EqualFold(scheme, "tcp") {
		return "", nil, &launcher.SettingError{Err: errors.New("a range of nodes cannot meet in a file; give --rdzv-endpoint with a host and a port")}
	}
	host, _, _ := net.SplitHostPort(address) // Complete has checked it
	election := cmp.Or(l.Election, new(Election))
	if mayHost, _ := election.mayHost(ctx, host); !mayHost { // a name that is not yet known is another host's
		return address, nil, nil
	}
	server, err = store.Host(ctx, at)
	if errors.Is(err, syscall.EADDRINUSE) && election.IsHost == nil {
		err = nil
	}
	return address, server, err
}

// awaitStart returns this node's place once its ranks should start, or false once the job has ended.
func (a *agent) awaitStart(ctx context.Context) (place launcher.Place, begins bool, err error) {
	defer a.notice(func() string {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.view.ID != "" && a.view.find(a.self.ID) < 0 {
			return cmp.Or(a.lack, fmt.Sprintf("a place in the job, which has its %d nodes", a.max))
		}
		return cmp.Or(a.lack, "the other nodes at "+strings.Join(a.endpoints, ","))
	})()
	var reason string
	err = a.await(ctx, func() bool {
		r := a.view
		node := slices.Index(r.Round.Nodes, a.self.ID)
		switch {
		case r.Outcome != "":
			if r.Outcome == membership.Finished && !a.entered {
				a.say("the job %q has finished already; a new one needs another --rdzv-id", cmp.Or(a.RunID, "none"))
			}
			return a.entered || a.cutOff || r.Outcome == membership.Finished
		case r.Generation.Number > 0 && r.find(a.self.ID) >= 0: // the ranks get their places when they join
			place = a.placeOf(0, []int{a.ProcsPerNode}, r.Generation.Master)
		case node >= 0 && r.Round.Number > a.self.Round && !r.Round.Over:
			first := 0
			for _, slots := range r.Round.Slots[:node] {
				first += slots
			}
			place = a.placeOf(first, r.Round.Slots, r.Round.Master)
			place.Restarts, reason = r.Round.Restarts, r.Round.Reason
		default:
			return false
		}
		a.self.Round, a.self.Running, a.self.Succeeded, a.self.Failure = r.Round.Number, true, false, nil
		begins = true
		return true
	})
	if reason != "" {
		a.say("%s; all ranks start again, ranks: %d, nodes: %d", reason, place.Size, place.Nodes)
	}
	return place, begins, err
}

// runRanks runs this node's ranks once. SIGTERM makes a node leave a job that is in elastic.Run.
func (a *agent) runRanks(ctx context.Context, place launcher.Place) error {
	running, stop := context.WithCancelCause(ctx)
	job := a.supervise(place, a.job(place), stop)
	passed, ended := make(chan os.Signal, cap(a.signals)), make(chan struct{})
	job.Signals, job.AppendLogs = passed, a.self.Round > 1
	ran := make(chan struct{})
	go func() {
		defer close(ended)
		for {
			select {
			case <-ran:
				return
			case sig := <-a.signals:
				if sig == syscall.SIGTERM && a.started() {
					a.update(func() { a.self.Leaving = true })
				} else if len(passed) < cap(passed) {
					passed <- sig
				}
			}
		}
	}()
	err := launcher.Run(running, job)
	stop(nil)
	close(ran)
	<-ended
	a.update(func() { a.stop = nil })
	return err
}

// newRestartAgent returns the agent of one attempt of a job with fixed nodes. It goes to the
// store only if a rank calls elastic.Run.
func (l *nodeLauncher) newRestartAgent(place launcher.Place) (*agent, error) {
	address := net.JoinHostPort(place.MasterAddr, strconv.Itoa(place.MasterPort))
	a, err := l.newAgent(meetingPlace{
		store: &builtinStore{address: address}, endpoints: []string{address}, key: fmt.Sprint(rosterPrefix, "attempt/", place.Restarts),
		serves: place.Node == 0, min: 1, max: place.Nodes,
	})
	if err == nil {
		a.update(func() { a.self.Order = place.Node })
	}
	return a, err
}
