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

// In one Run each rank posts that it has arrived. When all have, rank 0 waits until no
// other Run has dist and posts the decision to begin, so parallel tests take their turns
// in one order everywhere. Each rank then runs the body and posts its verdict, and all
// wait for all verdicts.
const (
	arrivalTopic  = "arrival"
	decisionTopic = "decision" // under rank 0
	verdictTopic  = "verdict"
	leftTopic     = "left" // under rank 0: some rank has left the body
)

type arrival struct {
	Ranks  int
	Skip   string
	Method string
}

// A play is one rank's part in one Run.
type play struct {
	*session
	request
	t     *testing.T
	name  string
	table table
	ranks int
	// impatient says that the job ends with this Run, so a failure need not wait for the others.
	impatient bool
}

// perform returns if no rank has failed or skipped.
func (p *play) perform(mine arrival) {
	t := p.t
	t.Helper()
	if active := p.active.Load(); active != nil && strings.HasPrefix(t.Name()+"/", *active+"/") {
		t.Fatal("disttest: Run was called inside Run; use t.Run for a subtest, and world.NewGroup for fewer ranks")
	}
	if why := p.broken.Load(); why != nil {
		t.Fatal("disttest: the ranks cannot run further tests, because", *why)
	}
	p.name = boardName(t.Name(), round(t), p.call)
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
	p.act()
}

// begin is the barrier before the body. Unless it fails, it returns holding the turn.
func (p *play) begin(mine arrival) (skip string, err error) {
	mine.Method = p.InitMethod
	if err := post(p.table, arrivalTopic, p.rank, mine); err != nil {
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

// act runs the body, if this rank is among those that the test needs.
func (p *play) act() {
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
		if t.Failed() && !failedBefore && !p.impatient {
			t.Logf("disttest: that was on rank %d (%s)", p.rank, proc.Hostname())
		}
		p.conclude(comm, returned)
	}()

	opts := p.opts
	setenv(libraryDefaults(p.Backend)...)
	if p.world != nil && p.InitMethod == "" {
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
	if p.rank < p.ranks {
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

func (p *play) color() int {
	if p.rank < p.ranks {
		return 0
	}
	return mpi.Undefined
}

// placeByVariables makes it look as if distrun had started just this test's ranks.
func (p *play) placeByVariables() {
	place := launcher.Place{
		First: p.rank - p.localRank, Count: p.ranks, Size: p.ranks, Nodes: 1,
		MasterAddr: p.store.Addr().String(), MasterPort: int(p.store.Port()), RunID: p.name,
	}
	setenv(place.Variables(p.rank)...)
	if p.nodes > 1 {
		setenv("LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE")
	}
}

// conclude is the barrier after the body. It ends the test unless all ranks passed.
func (p *play) conclude(comm *mpi.Comm, returned bool) {
	t := p.t
	t.Helper()
	mine := verdict{Failed: t.Failed(), Skipped: t.Skipped(), Host: proc.Hostname()}
	err := p.announce(mine)
	if mine.Failed || mine.Skipped { // at once, to release the ranks that wait in a call
		_ = finalize() // the test's own failure says more
	}
	var verdicts []*verdict
	if err == nil {
		verdicts, err = p.hear(mine)
	}
	ended := finalize()
	if comm != nil && err == nil {
		ended = errors.Join(ended, comm.Free())
	}

	failure, skip := summarize(verdicts, p.rank)
	switch {
	case err != nil:
		why := fmt.Sprintf("in %s %v", t.Name(), err)
		p.broken.Store(&why)
		if p.impatient && mine.Failed {
			return
		}
		t.Error("disttest:", err)
	case p.impatient: // the parent speaks for all ranks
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

func (p *play) announce(mine verdict) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), storeLimit)
	defer cancel()
	if mine.Order, err = p.table.client.Add(ctx, p.table.key("count", 0), 1); err == nil && p.rank < p.ranks {
		err = post(p.table, leftTopic, 0, p.rank)
	}
	if err != nil {
		return err
	}
	return post(p.table, verdictTopic, p.rank, mine)
}

// hear waits for the verdicts of all ranks.
func (p *play) hear(mine verdict) ([]*verdict, error) {
	// A rank that the test does not need has no idea how long the others will take.
	if _, err := await[int](context.Background(), p.table, leftTopic, 0); err != nil {
		return nil, err
	}
	limit := p.Timeout + 2*slack // a rank that hangs gets to say where first
	if p.impatient && mine.Failed {
		limit = slack
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	verdicts, missing, err := collect[verdict](ctx, p.table, verdictTopic, p.size)
	if missing != nil {
		err = fmt.Errorf("%s did not leave the body within %v of the first that did", control.NameRanks(missing), limit)
	}
	return verdicts, err
}
