package disttest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/mpi"
)

// In one Run each rank publishes that it has arrived. When all have, rank 0 waits until no
// other Run has dist and publishes the decision to begin, so parallel tests take their turns
// in one order everywhere. Each rank then runs the body and publishes its outcome, and all
// wait for all outcomes.
const (
	arrivalTopic  = "arrival"
	decisionTopic = "decision" // under rank 0
	outcomeTopic  = "outcome"
	leftTopic     = "left" // under rank 0: some rank has left the body
)

type arrival struct {
	Ranks  int
	Skip   string
	Method string
}

// A rankRun is one rank's part in one Run.
type rankRun struct {
	*session
	request
	t     *testing.T
	name  string
	table table
	ranks int
	// lastRun says that the job ends with this Run, so a failure need not wait for the others.
	lastRun bool
}

// execute returns if no rank has failed or skipped.
func (p *rankRun) execute(mine arrival) {
	t := p.t
	t.Helper()
	if active := p.active.Load(); active != nil && strings.HasPrefix(t.Name()+"/", *active+"/") {
		t.Fatal("disttest: Run was called inside Run; use t.Run for a subtest, and world.NewGroup for fewer ranks")
	}
	if why := p.broken.Load(); why != nil {
		t.Fatal("disttest: the ranks cannot run further tests, because", *why)
	}
	p.name = tableName(t.Name(), repetition(t), p.call)
	var err error
	if p.table, err = p.session.table(p.name); err != nil {
		t.Fatal("disttest:", err)
	}
	defer p.table.close()

	skip, err := p.begin(mine)
	if err != nil {
		t.Fatal("disttest:", err)
	}
	defer p.turn.Unlock()
	if skip != "" {
		t.Skip("disttest:", skip)
	}
	name := t.Name()
	p.active.Store(&name)
	defer p.active.Store(nil)
	defer restoreEnv(os.Environ())
	p.runBody()
}

// begin is the barrier before the body. Unless it fails, it returns holding the turn.
func (p *rankRun) begin(mine arrival) (skip string, err error) {
	mine.Method = p.InitMethod
	if err := publish(p.table, arrivalTopic, p.rank, mine); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), p.InitTimeout)
	defer cancel()
	arrivals, missing, err := collect[arrival](ctx, p.table, arrivalTopic, p.size)
	switch {
	case err != nil:
		return "", err
	case missing != nil:
		err = p.table.decide(decisionTopic, 0, fmt.Errorf("%s did not reach this call of Run within %v; "+
			"all ranks must run the same tests in the same order, and pass the code before Run", control.NameRanks(missing), p.InitTimeout))
		if err != nil {
			return "", err
		}
		return p.begin(mine) // they came just now
	case p.rank == 0:
		p.turn.Lock()
		err = p.table.decide(decisionTopic, 0, nil)
	default:
		err = asError(await[string](context.Background(), p.table, decisionTopic, 0))
		p.turn.Lock()
	}
	if why := p.broken.Load(); why != nil && err == nil {
		err = errors.New("the ranks cannot run further tests, because " + *why)
	}
	if err != nil {
		p.turn.Unlock()
		return "", err
	}
	// Each process has its own t.TempDir and finds its own free port, so rank 0's method counts.
	p.InitMethod = arrivals[0].Method
	if p.InitMethod != "" {
		p.opts = append(p.opts, dist.WithInitMethod(p.InitMethod))
	}
	p.ranks = mine.Ranks
	for _, a := range arrivals {
		p.ranks, skip = min(p.ranks, a.Ranks), cmp.Or(skip, a.Skip)
	}
	if skip == "" && p.ranks > p.size {
		skip = fmt.Sprintf("this test needs %d ranks, and the launcher started %d", p.ranks, p.size)
	}
	return skip, nil
}

// runBody runs the body, if this rank is among those that the test needs.
func (p *rankRun) runBody() {
	t := p.t
	t.Helper()
	var comm *mpi.Comm
	left, returned, failedBefore := make(chan struct{}), false, t.Failed()
	defer func() {
		t.Helper()
		close(left)
		if value := recover(); value != nil {
			t.Errorf("panic: %v\n\n%s", value, debug.Stack())
		} else if !returned && !t.Failed() && !t.Skipped() {
			t.Error("disttest: the body ended its goroutine without returning")
		}
		if t.Failed() && !failedBefore && !p.lastRun {
			t.Logf("disttest: that was on rank %d (%s)", p.rank, proc.Hostname())
		}
		p.end(comm, returned)
	}()

	opts := p.opts
	setenv(libraryDefaults(p.Backend)...)
	if p.world != nil && (p.InitMethod == "" || p.mpiBody != nil) {
		var err error
		if comm, err = p.world.Split(p.color(), p.rank); err != nil {
			t.Fatal("disttest:", err)
		}
		opts = append(opts, dist.WithComm(comm))
	} else if p.rank < p.ranks {
		p.placeByVariables()
		if p.InitMethod != "" && p.ranks == 1 { // or it would join the world of the MPI that has started
			opts = append(opts, dist.WithRank(0, 1))
		}
	}
	switch {
	case p.rank >= p.ranks:
	case p.mpiBody != nil:
		go p.watch(left)
		p.mpiBody(t, comm)
	default:
		world, err := dist.Init(context.Background(), opts...)
		if err != nil {
			_ = dist.Finalize() // it can only repeat the failure
			t.Fatal("disttest:", err)
		}
		go p.watch(left)
		p.body(t, world)
	}
	returned = true
}

func (p *rankRun) color() int {
	if p.rank < p.ranks {
		return 0
	}
	return mpi.Undefined
}

// placeByVariables makes it look as if distrun had started just this test's ranks.
func (p *rankRun) placeByVariables() {
	place := launcher.Place{
		First: p.rank - p.localRank, Count: p.ranks, Size: p.ranks, Nodes: 1,
		MasterAddr: p.store.Addr().String(), MasterPort: int(p.store.Port()), RunID: p.name,
	}
	setenv(place.Variables(p.rank)...)
	if p.nodes > 1 {
		setenv("LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE")
	}
}

// end is the barrier after the body. It ends the test unless all ranks passed.
func (p *rankRun) end(comm *mpi.Comm, returned bool) {
	t := p.t
	t.Helper()
	mine := outcome{Failed: t.Failed(), Skipped: t.Skipped(), Host: proc.Hostname()}
	err := p.publishOutcome(mine)
	if mine.Failed || mine.Skipped { // at once, to release the ranks that wait in a call
		_ = finalize() // the test's own failure says more
	}
	var outcomes []*outcome
	if err == nil {
		outcomes, err = p.awaitOutcomes(mine)
	}
	ended := finalize()
	if comm != nil && err == nil {
		ended = errors.Join(ended, comm.Free())
	}

	failure, skip := summarize(outcomes, p.rank)
	switch {
	case err != nil:
		why := fmt.Sprintf("in %s %v", t.Name(), err)
		p.broken.Store(&why)
		if p.lastRun && mine.Failed {
			return
		}
		t.Error("disttest:", err)
	case p.lastRun: // the parent speaks for all ranks
		if ended != nil && failure == "" {
			t.Error("disttest:", ended)
		}
		return
	case failure != "":
		t.Error("disttest:", failure)
	case ended != nil:
		t.Error("disttest:", ended)
		return // the other ranks go on
	case skip != "" && returned:
		t.Skip("disttest:", skip)
	default:
		return
	}
	t.FailNow()
}

func finalize() error {
	if dist.World() == nil { // the body may have finalized
		return nil
	}
	return dist.Finalize()
}

func (p *rankRun) publishOutcome(mine outcome) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), storeLimit)
	defer cancel()
	if mine.Order, err = p.table.client.Add(ctx, p.table.key("count", 0), 1); err == nil && p.rank < p.ranks {
		err = publish(p.table, leftTopic, 0, p.rank)
	}
	if err != nil {
		return err
	}
	return publish(p.table, outcomeTopic, p.rank, mine)
}

// awaitOutcomes waits for the outcomes of all ranks.
func (p *rankRun) awaitOutcomes(mine outcome) ([]*outcome, error) {
	// A rank that the test does not need has no idea how long the others will take.
	if _, err := await[int](context.Background(), p.table, leftTopic, 0); err != nil {
		return nil, err
	}
	limit := p.Timeout + 2*slack // a rank that hangs gets to say where first
	if mine.Failed && (p.lastRun || p.mpiBody != nil) {
		limit = slack
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	outcomes, missing, err := collect[outcome](ctx, p.table, outcomeTopic, p.size)
	if missing != nil {
		err = fmt.Errorf("%s did not leave the body within %v of the first that did", control.NameRanks(missing), limit)
	}
	return outcomes, err
}
