package dist_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// In these tests rank 1 is alone on the second of three hosts, whose link the ranks can cut.
var aroundRank1 = []int{0, 1, 2, 0}

// setCable has the link go "down" or "up", and returns when it has.
func setCable(t *testing.T, state string) {
	request := filepath.Join(os.Getenv(cableVariable), state)
	require.NoError(t, os.WriteFile(request, nil, 0o600))
	require.Eventually(t, func() bool { _, err := os.Stat(request); return err != nil }, time.Minute, 10*time.Millisecond)
}

// meetInFiles is a barrier of some ranks that needs no network.
func meetInFiles(t *testing.T, name string, rank, count int) {
	prefix := filepath.Join(os.Getenv(cableVariable), name+"-")
	require.NoError(t, os.WriteFile(fmt.Sprint(prefix, rank), nil, 0o600))
	require.Eventually(t, func() bool {
		come, err := filepath.Glob(prefix + "*")
		return err == nil && len(come) == count
	}, time.Minute, 10*time.Millisecond)
}

// cutOffRank1 returns on all ranks when the link is down.
func cutOffRank1(t *testing.T, rank, size int) {
	meetInFiles(t, "ready", rank, size)
	if rank == 1 {
		setCable(t, "down")
	}
	meetInFiles(t, "cut", rank, size)
}

func lostHost1(t *testing.T, err error) {
	t.Helper()
	require.Equal(t, 1, as[*dist.PeerLostError](t, err).Rank, err)
	require.ErrorContains(t, err, "the host of rank 1 (node2) has not answered")
}

// atOnce runs calls side by side, and returns their errors.
func atOnce(calls ...func() error) []error {
	errs := make([]error, len(calls))
	var wg sync.WaitGroup
	for i, call := range calls {
		wg.Go(func() { errs[i] = call() })
	}
	wg.Wait()
	return errs
}

// executorIsCutOff returns a call in which rank 1 runs its function, and loses its link in it.
func executorIsCutOff(t *testing.T, world *dist.Group, opts ...dist.Option) func() error {
	c, err := coordinator.Get()
	require.NoError(t, err)
	g, began, ended := copyOf(t, world, opts...), make(chan struct{}), make(chan error, 1)
	go func() {
		ended <- c.In(g).PriorityExecution(ctx, 1, func() error {
			close(began)
			time.Sleep(time.Hour)
			return nil
		})
	}()
	if world.Rank() == 1 {
		<-began
	}
	return func() error { return <-ended }
}

func hostTimeoutEndsEveryWait(t *testing.T, world *dist.Group) {
	collective, messages := copyOf(t, world), copyOf(t, world)
	priority := executorIsCutOff(t, world)
	require.NoError(t, world.Barrier(ctx))
	start := time.Now()
	cutOffRank1(t, world.Rank(), 4)
	if world.Rank() == 1 {
		return
	}
	for _, err := range atOnce(priority,
		func() error { return collective.AllReduce(ctx, floats(1<<20), dist.Sum) },
		func() error { return messages.Recv(ctx, floats(1), 1) },
	) {
		lostHost1(t, err)
	}
	require.Greater(t, time.Since(start), 6*time.Second)
}

func withoutHostTimeout(t *testing.T, world *dist.Group) {
	timed := copyOf(t, world, dist.WithTimeout(8*time.Second))
	priority := executorIsCutOff(t, world, dist.WithTimeout(8*time.Second))
	require.NoError(t, world.Barrier(ctx))
	start := time.Now()
	cutOffRank1(t, world.Rank(), 4)
	if world.Rank() == 1 {
		return
	}
	require.Equal(t, []int{1}, as[*dist.TimeoutError](t, timed.Barrier(ctx)).Missing)
	lostHost1(t, priority())
	require.Greater(t, time.Since(start), 8*time.Second)
}

func linkComesBack(t *testing.T, world *dist.Group) {
	control.WarnAfter = 5 * time.Second
	require.NoError(t, world.Barrier(ctx))
	cutOffRank1(t, world.Rank(), 4)
	if world.Rank() == 1 {
		meetInFiles(t, "warned", 1, 2)
		setCable(t, "up")
	}
	sumOver(t, world, 8)
}

// Rank 1 is stopped for twice the host timeout, while more is sent to it than its socket holds.
func stoppedRankIsOnlyLate(t *testing.T, world *dist.Group) {
	pid, err := dist.BroadcastObject(ctx, world, os.Getpid(), 1)
	require.NoError(t, err)
	switch data := make([]byte, 64<<20); world.Rank() {
	case 0:
		data[len(data)-1] = 7
		time.Sleep(500 * time.Millisecond) // for the receive to be posted
		require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
		time.AfterFunc(10*time.Second, func() { _ = syscall.Kill(pid, syscall.SIGCONT) }) // or else the job times out
		require.NoError(t, world.Send(ctx, dist.Slice(data), 1))
	case 1:
		require.NoError(t, world.Recv(ctx, dist.Slice(data), 0))
		require.EqualValues(t, 7, data[len(data)-1])
	}
	require.NoError(t, world.Barrier(control.WithoutTimeout(ctx)))
}

func linkDropsBeforeTheFirstTransfer(t *testing.T, world *dist.Group) {
	const timeout = 4 * time.Second
	g := copyOf(t, world, dist.WithBackend("ucc"), dist.WithTimeout(timeout))
	cutOffRank1(t, world.Rank(), 4)
	start := time.Now()
	missing := as[*dist.TimeoutError](t, g.AllReduce(ctx, floats(1), dist.Sum)).Missing
	require.True(t, world.Rank() == 1 || slices.Equal(missing, []int{1}), missing)
	require.Less(t, time.Since(start), timeout+15*time.Second, "a connection takes a minute or more to time out")
}

func TestLostHost(t *testing.T) {
	const hostTimeout = "LOCKSTEP_HOST_TIMEOUT="
	rows := map[string]struct {
		body    func(t *testing.T, world *dist.Group)
		backend string
		env     []string
	}{
		"tcp":                 {hostTimeoutEndsEveryWait, "tcp", []string{hostTimeout + "6s"}},
		"gloo":                {hostTimeoutEndsEveryWait, "gloo", []string{hostTimeout + "6s"}},
		"ucc":                 {hostTimeoutEndsEveryWait, "ucc", []string{hostTimeout + "6s"}},
		"no host timeout":     {withoutHostTimeout, "tcp", nil},
		"link comes back":     {linkComesBack, "tcp", nil},
		"stopped rank":        {stoppedRankIsOnlyLate, "tcp", []string{hostTimeout + "5s"}},
		"ucc, first transfer": {linkDropsBeforeTheFirstTransfer, "tcp", nil},
	}
	withGloo := sync.OnceValue(func() string { return testjob.BuildTests(t, ".", noRace, testjob.GlooTag(t)) })
	var wg sync.WaitGroup // the jobs mostly wait
	defer wg.Wait()
	for name, row := range rows {
		run := func(t *testing.T) {
			if testjob.IsRank() {
				world, err := dist.Init(ctx)
				require.NoError(t, err)
				row.body(t, world)
				meetInFiles(t, "done", world.Rank(), 4) // or else a rank that exits would be the one that is lost
				fmt.Print(survived)
				return
			}
			hosts := testjob.NewHosts(t, 3)
			cable := operateCable(t, hosts)
			job := testjob.Self(t, 4, slices.Concat(testjob.UCCVariables(t), row.env, []string{"LOCKSTEP_BACKEND=" + row.backend, cableVariable + "=" + cable})...)
			if row.backend == "gloo" {
				job.Command[0] = withGloo()
			}
			ranks := testjob.Start(t, job.On(hosts, aroundRank1...))
			if name == "link comes back" {
				ranks[0].Await(t, "is waiting: the host of rank 1 (node2) has not answered rank 0 (node1) for 5s")
				require.NoError(t, os.WriteFile(filepath.Join(cable, "warned-test"), nil, 0o600))
			}
			out := ""
			for _, p := range ranks {
				out += p.Wait(t).Output
			}
			require.Equal(t, 4, strings.Count(out, survived), out)
		}
		wg.Go(func() { t.Run(name, run) })
	}
}

func TestBadHostTimeout(t *testing.T) {
	t.Setenv("LOCKSTEP_HOST_TIMEOUT", "soon")
	_, err := dist.Init(ctx)
	require.ErrorContains(t, err, "LOCKSTEP_HOST_TIMEOUT=soon: that is no duration")
}
