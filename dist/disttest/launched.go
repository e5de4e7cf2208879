package disttest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/net/store"
)

// launchedRank is the role of a rank that the user's launcher started.
type launchedRank struct {
	*session
	server  *store.Server // on rank 0
	profile string        // where the user wants the coverage of all ranks
	own     string        // where package testing writes this rank's
}

// A setup is what rank 0 tells the others before the first test.
type setup struct {
	Store netip.AddrPort
	Root  string
	Seed  int64
}

func newLaunched(place cluster.Placement) (*launchedRank, error) {
	s, err := newSession(place)
	if err != nil {
		return nil, err
	}
	l := &launchedRank{session: s}
	c, err := l.agree()
	if err = errors.Join(err, dist.Finalize()); err != nil {
		return nil, err
	}
	s.store, root = c.Store, c.Root

	// Every parallel test has to reach Run, or ranks that picked different ones would wait for each other.
	flags := map[string]string{"parallel": strconv.Itoa(math.MaxInt32)}
	if testFlag("shuffle") == "on" {
		flags["shuffle"] = strconv.FormatInt(c.Seed, 10)
	}
	l.profile = testFlag("coverprofile")
	if l.profile != "" {
		if !filepath.IsAbs(l.profile) {
			l.profile = filepath.Join(testFlag("outputdir"), l.profile)
		}
		l.own = filepath.Join(os.TempDir(), fmt.Sprintf("%s-%d.cover", filepath.Base(root), s.rank))
		flags["coverprofile"] = l.own
	}
	return l, setTestFlags(flags)
}

// agree runs a short job of all ranks, which is the one way to meet under any launcher.
func (l *launchedRank) agree() (c setup, err error) {
	ctx := context.Background()
	world, err := dist.Init(ctx, dist.WithBackend("auto"))
	if err != nil {
		return c, err
	}
	l.rank, l.size, l.localRank, l.nodes = world.Rank(), world.Size(), dist.LocalRank(), dist.NumNodes()

	// On rank 0 its own name may stand for loopback, so another node looks it up.
	var seen netip.Addr
	if dist.NodeRank() > 0 {
		addrs, _ := netif.Lookup(ctx, os.Getenv("MASTER_ADDR")) // the first node that can is enough
		if len(addrs) > 0 {
			seen = addrs[0]
		}
	}
	all, err := dist.AllGatherObjects(ctx, world, seen)
	if err == nil && l.rank == 0 {
		c, err = l.hostStore(all)
	}
	if err != nil {
		return c, err
	}
	return dist.BroadcastObject(ctx, world, c, 0)
}

func (l *launchedRank) hostStore(seen []netip.Addr) (c setup, err error) {
	at := cmp.Or(seen...)
	if l.nodes == 1 {
		at = netif.Loopback
	}
	if !at.IsValid() {
		return c, fmt.Errorf("no other host can look up %s; set MASTER_ADDR to the address of rank 0's host", os.Getenv("MASTER_ADDR"))
	}
	if l.server, err = store.Listen(netip.AddrPortFrom(at, 0).String(), l.token); err != nil {
		return c, err
	}
	c = setup{Store: l.server.Addr(), Seed: time.Now().UnixNano()}
	c.Root, err = makeRoot()
	return c, err
}

func (l *launchedRank) run(t *testing.T, r request) {
	t.Helper()
	showLauncher()
	var mine arrival
	mine.Ranks, mine.Skip = r.count(l.nodes)
	if r.Backend == "mpi" && l.world == nil && mine.Skip == "" {
		mine.Skip = "backend mpi needs ranks that MPI can start; use mpirun, or plain go test"
	}
	(&rankRun{session: l.session, request: r, t: t}).execute(mine)
}

// A finalReport is what a rank publishes at the end.
type finalReport struct {
	Code     int
	Coverage string
}

// finishLimit is how far one rank may lag behind after the last Run.
const finishLimit = 10 * time.Minute

// finish gives all ranks the worst exit code, and the coverage of all.
func (l *launchedRank) finish(code int) (_ int, err error) {
	removeRoot := func() error { return nil }
	if l.rank == 0 {
		removeRoot = sync.OnceValue(func() error { return os.RemoveAll(root) })
		defer func() { err = errors.Join(err, l.server.Close(), removeRoot()) }()
	}
	mine := finalReport{Code: code}
	if text, err := os.ReadFile(l.own); err == nil { // there is none with -list
		mine.Coverage = string(text)
		_ = os.Remove(l.own) // it is only a temporary file
	}
	if why := l.broken.Load(); why != nil {
		return code, errors.New(*why)
	}
	b, err := l.table("end")
	if err != nil {
		return code, err
	}
	defer b.close()
	if err := publish(b, "final", l.rank, mine); err != nil {
		return code, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), finishLimit)
	defer cancel()
	all, missing, err := collect[finalReport](ctx, b, "final", l.size)
	if missing != nil {
		err = fmt.Errorf("%s did not finish the tests within %v of this rank", control.NameRanks(missing), finishLimit)
	}
	if err != nil {
		return code, err
	}
	var profiles []string
	for _, f := range all {
		code, profiles = max(code, f.Code), append(profiles, f.Coverage)
	}
	if mine.Coverage != "" {
		var merged string
		if merged, err = mergeProfiles(profiles); err == nil {
			err = replaceFile(l.profile, merged)
		}
	}
	// Once a rank has exited with a failure, its launcher may end the rest at any moment.
	if l.rank == 0 {
		_ = removeRoot() // the deferred call reports it
		err = errors.Join(err, publish(b, "clean", 0, true))
	} else {
		_, _ = await[bool](ctx, b, "clean", 0) // if rank 0 is gone, there is no more to wait for
	}
	// Rank 0 may take the store away before it has answered this.
	_ = publish(b, "gone", l.rank, true)
	if l.rank == 0 {
		_, _, _ = collect[bool](ctx, b, "gone", l.size) // it only keeps the store up
	}
	return code, errors.Join(err, l.close())
}
