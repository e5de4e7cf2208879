package nodelauncher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/launcher/membership"
)

// A process is what an agent knows of one that it has started.
type process struct {
	id, token string
	slot      int
	conn      *membership.Conn[membership.Orders, membership.Status] // nil before it calls elastic.Run
	status    membership.Status
	orders    membership.Orders // the last that were sent
	silent    bool              // for Patience
	closed    bool              // it has left elastic.Run
	member    bool              // it has been one
}

// supervision is an agent's knowledge of one run of its ranks.
type supervision struct {
	stop         context.CancelCauseFunc // nil while none runs
	stopping     bool
	replacements int // so far, with the restarts before them
	exits        map[string]*launcher.RankError
	lastFailure  *launcher.RankError // before the job's end
	lateFailure  *launcher.RankError // the first after it
	failedAt     time.Time
}

// supervise returns job, changed so that its ranks can reach a. stop stops them.
func (a *agent) supervise(place launcher.Place, job launcher.Job, stop context.CancelCauseFunc) launcher.Job {
	a.update(func() {
		a.supervision = supervision{stop: stop, replacements: place.Restarts, exits: map[string]*launcher.RankError{}}
	})
	job.Env = func(rank int) []string {
		p, place := &process{id: rand.Text()[:10], token: rand.Text(), slot: rank - place.First}, place
		a.update(func() { a.processes[p.slot], place.Restarts = p, a.replacements })
		return append(a.variables(place, rank), membership.Variable(a.listener, p.token))
	}
	job.Exited = func(rank int, f *launcher.RankError) (verdict launcher.Verdict) {
		a.update(func() { verdict = a.exited(rank-place.First, f) })
		return verdict
	}
	stopping := job.Stopping
	job.Stopping = func() {
		a.update(func() {
			a.stopping = true
			a.command()
		})
		if stopping != nil {
			stopping()
		}
	}
	return job
}

// exited judges the end of a process. f is nil if it succeeded. It needs a.mu.
func (a *agent) exited(slot int, f *launcher.RankError) launcher.Verdict {
	p, r := a.processes[slot], a.view
	delete(a.processes, slot)
	if r.Generation.Number == 0 || p == nil {
		if f == nil && p != nil && !a.ranged {
			a.self.Slots--
		}
		return launcher.AsUsual
	}
	rank := slices.Index(r.Generation.Members, p.id)
	if f != nil {
		f.Lost = -1 // that may be of an earlier generation
		if rank >= 0 {
			f.Rank = rank
		}
		a.exits[p.id] = f
	}
	switch {
	case f == nil:
	case r.Outcome != "" || p.orders.Outcome != "":
		if p.member && !a.stopping {
			a.lateFailure = cmp.Or(a.lateFailure, f)
		}
	case wasKilled(f) && a.replacements < a.MaxRestarts && !a.ending.Load():
		a.replacements++
		a.lastFailure = f
		return launcher.Replace
	default:
		a.lastFailure = f
		if rank < 0 {
			a.say("a rank that was no member has ended: %v", f)
		}
	}
	a.self.Slots--
	return launcher.GoOn
}

// wasKilled tells a loss from an error of the program's own. A shell adds 128 to a signal's number.
func wasKilled(f *launcher.RankError) bool { return f.ExitCode > 128 && f.ExitCode <= 128+64 }

// describe returns this node's entry, and notes in r what has become of its members. It needs a.mu.
func (a *agent) describe(r *roster) *node {
	n, g := a.self, &r.Generation
	silent := map[string]bool{}
	for _, slot := range slices.Sorted(maps.Keys(a.processes)) {
		p := a.processes[slot]
		silent[p.id] = p.silent
		// A rank that has been dismissed has no more say. If it is frozen, this launcher ends it with
		// a signal, which it would report as a request to stop the job.
		dismissed := p.orders.Outcome != "" && r.Outcome == ""
		if p.conn != nil && !p.silent && !dismissed && (!a.stopping || g.Number > 0) {
			n.Ranks = append(n.Ranks, rank{p.id, p.status})
			r.Patience = max(r.Patience, p.status.Patience)
		}
	}
	for rank, id := range g.Members {
		switch f := a.exits[id]; {
		case f != nil && !wasKilled(f):
			r.blame(id, f)
		case f != nil:
			r.note("rank %d (%s) was ended by signal %d", rank, n.Host, f.ExitCode-128)
		case silent[id]:
			r.note("rank %d (%s) was silent for %v", rank, n.Host, r.patience())
		}
	}
	r.Stop = r.Stop || n.Leaving && a.serves // the others could not go on without the store
	return &n
}

// ownExit is how long the ranks of a job that has failed get to end by themselves.
const ownExit = time.Second

// command sends each rank its orders, and stops the ranks if they will not end by themselves. It needs a.mu.
func (a *agent) command() {
	r := a.view
	awake := false
	for _, p := range a.processes {
		orders := a.ordersFor(p)
		if p.conn != nil && !reflect.DeepEqual(orders, p.orders) {
			p.orders, p.member = orders, p.member || orders.Variables != nil
			p.conn.Send(orders)
		}
		awake = awake || orders.Outcome == "" || !p.silent || p.closed
	}
	if r.Failure != nil && a.failedAt.IsZero() {
		a.failedAt = time.Now()
	}
	switch {
	case a.stop == nil:
	case r.Generation.Number == 0:
		if a.ranged && (r.Round.Over || r.Round.Number != a.self.Round) || r.Outcome == membership.Failed {
			a.stop(errElsewhere)
		}
	case !awake && len(a.processes) > 0, r.Failure != nil && time.Since(a.failedAt) > ownExit:
		a.stop(errElsewhere)
	}
}

func (a *agent) ordersFor(p *process) membership.Orders {
	r, g := a.view, a.view.Generation
	orders := membership.Orders{
		Generation: g.Number, Slot: p.slot, Change: g.Change, Trained: r.Trained,
		Abort: g.Broken || a.cutOff, Regroup: g.Regroup, Stop: r.Stop,
		Save:    a.cutOff || a.lack != "" || r.Outcome == membership.Failed && r.Failure == nil,
		Outcome: r.Outcome, Error: r.Error,
	}
	if rank := slices.Index(g.Members, p.id); rank >= 0 {
		place := a.placeOf(rank, g.Slots, g.Master)
		orders.Variables = slices.DeleteFunc(place.Variables(rank), func(entry string) bool {
			return strings.HasPrefix(entry, "TORCHELASTIC_") || a.VirtualLocalRank && strings.HasPrefix(entry, "LOCAL_RANK=")
		})
	}
	hasLeft := a.self.Leaving && !r.Stop && orders.Variables == nil && r.hasSeenLeaving(a.self.ID)
	if orders.Outcome == "" && (hasLeft || a.stopping && g.Number == 0) {
		orders.Outcome, orders.Save = membership.Stopped, false
	}
	return orders
}

// hasSeenLeaving reports whether no further generation will have the node's ranks, unless it stops the job.
func (r *roster) hasSeenLeaving(id string) bool {
	i := r.find(id)
	return i < 0 || r.Nodes[i].Leaving
}

// placeOf returns the place of the node that has rank, if the nodes have so many slots.
func (a *agent) placeOf(rank int, slots []int, master string) launcher.Place {
	address, _ := netip.ParseAddrPort(master) // openMaster wrote it
	place := launcher.Place{
		Nodes: len(slots), MasterAddr: address.Addr().String(), MasterPort: int(address.Port()),
		RunID: cmp.Or(a.RunID, "none"), MaxRestarts: a.MaxRestarts,
	}
	for node, count := range slots {
		if place.Size <= rank {
			place.First, place.Count, place.Node = place.Size, count, node
		}
		place.Size += count
	}
	return place
}

func (a *agent) accept(ctx context.Context) {
	for {
		socket, err := a.listener.Accept()
		if ctx.Err() != nil {
			return
		}
		if err != nil { // as for want of files, which may pass
			time.Sleep(slowPoll)
			continue
		}
		a.running.Go(func() { a.serve(ctx, membership.NewConn[membership.Orders, membership.Status](socket)) })
	}
}

// serve follows one rank's status.
func (a *agent) serve(ctx context.Context, conn *membership.Conn[membership.Orders, membership.Status]) {
	defer conn.Close()
	var p *process
	patience, received := defaultPatience, conn.Received
	// The silence is counted in parts, so that time in which this launcher was frozen hardly counts.
	const parts = 10
	for silence := 0; silence <= parts || received != nil && p != nil; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(patience / parts):
			silence++
			if silence == parts && p != nil {
				a.update(func() { p.silent = true })
			}
		case status, open := <-received:
			if !open && p == nil {
				return
			}
			if !open { // its exit tells why, and usually comes before the silence is long
				received = nil
				a.update(func() { p.closed = true })
				break
			}
			if p == nil {
				p = a.admit(conn, status.Token)
			}
			if p != nil {
				silence, patience = 0, status.Patience
				a.hear(p, status)
			}
		}
	}
}

// admit returns the process that has the token, or refuses the connection.
func (a *agent) admit(conn *membership.Conn[membership.Orders, membership.Status], token string) *process {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.processes {
		if p.token == token && p.conn == nil {
			p.conn = conn
			a.start()
			return p
		}
	}
	conn.Send(membership.Orders{Outcome: membership.Failed, Error: "with --max-restarts or a range of nodes, a rank may call Run only once"})
	return nil
}

func (a *agent) hear(p *process, status membership.Status) {
	status.Token = "" // others can read the roster
	a.mu.Lock()
	defer a.mu.Unlock()
	if p.silent || p.status != status {
		p.status, p.silent = status, false
		a.command()
		a.nudge()
	}
}

// conclude leaves a job whose ranks here have ended with own, and returns the launcher's result.
func (a *agent) conclude(ctx context.Context, own error) error {
	a.update(func() { a.stop = nil })
	a.leave(ctx)
	a.mu.Lock()
	defer a.mu.Unlock()
	switch r := a.view; {
	case own != nil && !errors.Is(own, errElsewhere):
		return own
	case r.Failure != nil:
		return cmp.Or(a.exits[r.Culprit], r.Failure)
	case r.Outcome == membership.Failed && a.lateFailure == nil && a.lastFailure != nil:
		return fmt.Errorf("%w; %s", a.lastFailure, r.Error)
	case r.Outcome == membership.Failed:
		return errors.New(r.Error)
	case a.lateFailure != nil:
		return a.lateFailure
	case r.Outcome == "" && a.lastFailure != nil && !a.self.Leaving:
		return a.lastFailure
	}
	return nil
}
