package nodelauncher

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/launcher/membership"
	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// An agent stands for its node in the job's roster, and gives its ranks their orders.
type agent struct {
	*nodeLauncher
	meetingPlace
	listener net.Listener
	start    func() // starts run, once
	wake     chan struct{}
	cancel   context.CancelFunc
	running  sync.WaitGroup

	// These belong to run.
	heartbeats heartbeats
	masters    map[string]*store.Server // by address

	mu        sync.Mutex
	changed   chan struct{} // is closed and replaced when view is
	view      *roster       // the latest that the store has held; it is never changed
	self      node          // without its ranks
	processes map[int]*process
	progress
}

// A meetingPlace is where a job's roster is.
type meetingPlace struct {
	store     KeyValues
	endpoints []string
	key       string
	serves    bool // this launcher does
	min, max  int
	ranged    bool // nodes may come, and the job has rounds
}

// progress is what an agent knows beyond the roster.
type progress struct {
	entered    bool      // it has seen the job before its end
	cutOff     bool      // the store has been silent for Patience
	quitting   bool      // it wants its node out of the roster
	lack       string    // what the job waits for
	lackSince  time.Time // when it began to
	nodesSince time.Time // when the number of nodes last changed
	supervision
}

const (
	defaultPatience = 10 * time.Second
	// lastCall is how long a job that has enough nodes waits for a further one before it starts.
	lastCall = 2 * time.Second
	// An agent reads the roster at these intervals while ranks work, and while they wait.
	slowPoll, quickPoll = 100 * time.Millisecond, 10 * time.Millisecond
)

func (l *nodeLauncher) newAgent(at meetingPlace) (*agent, error) {
	listener, err := membership.Listen()
	if err != nil {
		return nil, fmt.Errorf("cannot listen for the ranks: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	a := &agent{
		nodeLauncher: l, meetingPlace: at, listener: listener, wake: make(chan struct{}, 1), cancel: cancel,
		masters: map[string]*store.Server{}, changed: make(chan struct{}), view: new(roster), processes: map[int]*process{},
		self: node{ID: rand.Text()[:10], Host: proc.Hostname(), Slots: l.ProcsPerNode},
	}
	a.start = sync.OnceFunc(func() { a.running.Go(func() { a.run(ctx) }) })
	a.running.Go(func() { a.accept(ctx) })
	return a, nil
}

func (a *agent) close() {
	a.cancel()
	_ = a.listener.Close() // the ranks have ended
	a.running.Wait()
	a.closeMasters("")
	_ = a.store.Close() // every call has had its reply
}

// nudge makes run go to the store at once.
func (a *agent) nudge() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (r *roster) patience() time.Duration { return cmp.Or(r.Patience, defaultPatience) }

// run keeps the roster and the node in step.
func (a *agent) run(ctx context.Context) {
	for reached := time.Now(); ; {
		limit := min(max(a.latest().patience()/3, 500*time.Millisecond), 3*time.Second)
		visit, cancel := context.WithTimeout(ctx, limit)
		err := a.visit(visit)
		cancel()
		if err == nil {
			reached = time.Now()
		} else if ctx.Err() == nil {
			a.withoutStore(ctx, err, time.Since(reached))
		}
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
		case <-time.After(a.pollInterval()):
		}
	}
}

func (a *agent) pollInterval() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if g := a.view.Generation; (g.Broken || g.Regroup) && a.lack == "" && !a.cutOff {
		return quickPoll
	}
	return slowPoll
}

func (a *agent) latest() *roster {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.view
}

// A permanentError ends this launcher's part in the job.
type permanentError struct{ error }

// visit reads the roster, and writes it back if this launcher has something to add.
func (a *agent) visit(ctx context.Context) error {
	if err := a.heartbeats.exchange(ctx, a); err != nil {
		return err
	}
	for stored := false; !stored; {
		old, err := a.store.Get(ctx, a.key)
		if err != nil {
			return err
		}
		r := new(roster)
		if old != nil && (json.Unmarshal(old, r) != nil || slices.Contains(r.Nodes, nil)) {
			return permanentError{fmt.Errorf("another program has written to key %s", a.key)}
		}
		lack, err := a.amend(ctx, r)
		if err != nil {
			return permanentError{err}
		}
		text, _ := json.Marshal(r) // this type cannot fail
		if stored = bytes.Equal(text, old); !stored {
			if stored, err = a.store.CompareSet(ctx, a.key, old, text); err != nil {
				return err
			}
		}
		if stored {
			a.adopt(r, lack)
		}
	}
	return nil
}

// amend enters what this launcher knows, and applies the rules. It returns what the job waits for.
func (a *agent) amend(ctx context.Context, r *roster) (lack string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.entered && r.ID != a.view.ID {
		return "", errors.New("the store has forgotten the job; was it restarted?")
	}
	for _, n := range slices.Clone(r.Nodes) {
		if a.heartbeats.silence(n.ID) > r.patience() {
			r.remove(n.ID)
			r.note("%s was silent for %v", n.Host, r.patience())
		}
	}
	if !a.entered && len(r.Nodes) == 0 && r.Outcome != membership.Finished { // a job that has stopped or failed starts anew
		*r = roster{ID: rand.Text(), Min: a.min, Max: a.max}
	}
	switch {
	case !a.entered && r.Outcome != "":
		return "the end of the job's previous run", nil
	case r.Min != a.min || r.Max != a.max:
		return "", fmt.Errorf("the job there has --nnodes %d:%d; give all nodes the same, and each job its own --rdzv-id", r.Min, r.Max)
	}
	if a.cutOff && a.entered {
		r.note("%s could not reach the store", a.self.Host)
	}
	hasRoom := r.enter(a.describe(r))
	if hasRoom && r.Outcome == "" {
		lack = a.settle(ctx, r)
	}
	if a.quitting {
		r.remove(a.self.ID)
	}
	return lack, nil
}

func (a *agent) settle(ctx context.Context, r *roster) (lack string) {
	master := func(nodes []*node) (string, bool) {
		if nodes[0].ID != a.self.ID || a.quitting {
			return "", false
		}
		address, err := a.openMaster(ctx, nodes)
		if err != nil {
			r.fail("on %s: %v", a.self.Host, err)
		}
		return address, err == nil
	}
	if a.ranged && r.Generation.Number == 0 {
		lack = r.settleRound(a.MaxRestarts, len(r.Nodes) == len(a.view.Nodes) && time.Since(a.nodesSince) > lastCall, master)
	}
	if lack == "" {
		lack = r.settleGeneration(a.ranged, master)
	}
	if lack != "" && a.lack != "" && time.Since(a.lackSince) > a.InitTimeout {
		r.fail("still too few %s; if more take over %v to come, raise %s", lack, a.InitTimeout, env.InitTimeout)
	}
	return lack
}

// openMaster starts a store for the ranks of nodes. A new one for each meeting holds no old keys,
// and closing it ends a meeting that cannot succeed.
func (a *agent) openMaster(ctx context.Context, nodes []*node) (address string, err error) {
	own, _ := netip.ParseAddr(a.self.Address)
	for _, n := range nodes { // this node may reach the roster's store through loopback
		if other, err := netip.ParseAddr(n.Address); err == nil && !other.IsLoopback() && own.IsLoopback() {
			own = netif.Toward(ctx, n.Address)
		}
	}
	if len(nodes) == 1 || !own.IsValid() {
		own = netif.Loopback
	}
	server, err := store.Listen(netip.AddrPortFrom(own, 0).String(), env.StoreToken.Get())
	if err != nil {
		return "", err
	}
	a.masters[server.Addr().String()] = server
	return server.Addr().String(), nil
}

func (a *agent) closeMasters(except string) {
	for address, server := range a.masters {
		if address != except {
			_ = server.Close() // its ranks have no more use for it
			delete(a.masters, address)
		}
	}
}

// adopt acts on a roster that the store has held.
func (a *agent) adopt(r *roster, lack string) {
	inUse := r.Round.Master
	if g := r.Generation; g.Broken {
		inUse = ""
	} else if g.Number > 0 {
		inUse = g.Master
	}
	a.mu.Lock()
	defer a.closeMasters(inUse)
	defer a.mu.Unlock()
	if len(r.Nodes) != len(a.view.Nodes) {
		a.nodesSince = time.Now()
	}
	if a.lack == "" {
		a.lackSince = time.Now()
	}
	if lack != a.lack && lack != "" && (r.Round.Over || r.Generation.Number > 0) {
		a.say("waiting for %s", lack)
	}
	if a.cutOff {
		a.say("the store answers again")
	}
	a.entered, a.cutOff, a.lack = a.entered || r.Outcome == "", false, lack
	a.show(r)
}

// show makes r the agent's view. It needs a.mu.
func (a *agent) show(r *roster) {
	if a.view.Outcome == "" || !a.entered || r.Outcome != "" {
		a.view = r
	}
	close(a.changed)
	a.changed = make(chan struct{})
	a.command()
}

// withoutStore deals with an error of the store, which last answered so long ago. The other
// nodes drop this one after Patience, so its ranks must not go on either.
func (a *agent) withoutStore(ctx context.Context, err error, silence time.Duration) {
	overdue := silence > a.latest().patience()
	probe, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	ended := overdue && a.latest().ID != "" && allRefuse(probe, a.endpoints)
	_, permanent := errors.AsType[permanentError](err)
	where := strings.Join(a.endpoints, ",")

	a.mu.Lock()
	defer a.mu.Unlock()
	r := *a.view
	switch {
	case permanent || store.IsRefusal(err):
		r.Outcome = ""
		r.fail("the store at %s: %v", where, err)
	case ended:
		r.fail("lost the store at %s, which no longer runs; start it and the job again", where)
	case silence > a.InitTimeout:
		r.fail("the store at %s has not answered for %v: %v", where, a.InitTimeout, err)
	case !overdue:
		return
	case !a.cutOff && r.Outcome == "":
		a.say("waiting for the store at %s: %v", where, err)
	}
	if a.view.Outcome != "" && a.entered {
		r = *a.view
	}
	a.cutOff = true
	a.show(&r)
}

// started reports whether the job's ranks are in elastic.Run. a may be nil.
func (a *agent) started() bool { return a != nil && a.latest().Generation.Number > 0 }

// decides reports whether the job's result is the roster's.
func (a *agent) decides() bool { return a.started() || a.latest().Outcome != "" }

// await returns once ready, which runs under a.mu, is true. A signal that ends a job ends the wait.
func (a *agent) await(ctx context.Context, ready func() bool) error {
	for {
		a.mu.Lock()
		done, changed := ready(), a.changed
		a.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case sig := <-a.signals:
			if launcher.Ends(sig) {
				return fmt.Errorf("%v while waiting for the other nodes", sig)
			}
		}
	}
}

// leave takes the node out of the roster. A launcher that serves the store first waits for the others.
func (a *agent) leave(ctx context.Context) {
	a.update(func() { a.self.Slots, a.self.Running = 0, false })
	if a.serves && (!a.ending.Load() || a.latest().Outcome != "") {
		stop := a.notice(func() string { return "the other nodes, whose store this launcher serves" })
		_ = a.await(ctx, func() bool { return a.cutOff || a.view.Outcome != "" && len(a.view.Nodes) <= 1 }) // a signal ends only the wait
		stop()
	}
	var before chan struct{}
	a.update(func() { a.quitting, before = true, a.changed })
	ctx, cancel := context.WithTimeout(ctx, a.latest().patience())
	defer cancel()
	_ = a.await(ctx, func() bool { return a.cutOff || a.changed != before && a.view.find(a.self.ID) < 0 }) // or the others drop it
}

// update changes what the agent knows.
func (a *agent) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	a.nudge()
}
