package mpi_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/native/progress"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

const caseVariable = "LOCKSTEP_TEST_CASE"

func elsewhere(f func() error) error {
	result := make(chan error)
	go func() { result <- f() }()
	return <-result
}

func TestJobLifecycle(t *testing.T) {
	if !testjob.IsRank() {
		eachLibrary(t, func(t *testing.T, l library) { require.Contains(t, l.MustRun(t, l.self(t, 2)), "still working") })
		return
	}
	require.False(t, mpi.Initialized())
	require.Nil(t, mpi.World())
	require.ErrorIs(t, mpi.World().Barrier(), mpi.ErrNotInitialized)
	require.ErrorIs(t, mpi.Finalize(), mpi.ErrNotInitialized)
	require.ErrorContains(t, mpi.Init(mpi.WithThreadLevel(9)), "ThreadLevel(9)")

	early := make(chan os.Signal, 1)
	signal.Notify(early, syscall.SIGHUP)
	require.NoError(t, elsewhere(func() error { return mpi.Init() }))
	require.ErrorContains(t, mpi.Init(), "already running")
	checkRuntimeIsIntact(t, early)

	world, rank, _, left, right := place()
	group, column := get(world.Group()), get(mpi.Vector[int](2, 1, 2))
	unmatched := get(mpi.Irecv(world, make([]int, 1), left, 1))

	// Nobody frees these windows, or ends their epochs.
	locked, fenced := get(mpi.WinAllocate[int](world, 1, nil)), get(mpi.WinCreate(world, make([]int, 1), nil))
	must(errors.Join(locked.Lock(right, mpi.LockExclusive), fenced.Fence(), fenced.Put([]int{1}, right, 0)))

	// Nobody waits for this send, and it is too large to have left by itself.
	if large := make([]byte, 8<<20); rank == 0 {
		get(mpi.Isend(world, large, right, 2))
	} else {
		time.Sleep(50 * time.Millisecond)
		get(mpi.Recv(world, large, left, 2))
	}
	require.NoError(t, elsewhere(mpi.Finalize))

	require.True(t, mpi.Initialized() && mpi.Finalized())
	require.True(t, get(unmatched.Wait()).Cancelled)
	_, nameErr := mpi.ProcessorName()
	for _, err := range []error{
		mpi.Init(), mpi.Finalize(), world.Barrier(), world.Abort(1), mpi.Send(world, []int{1}, 0, 0),
		mpi.Allreduce(world, []int{1}, []int{1}, mpi.Sum), wait(world.Ibarrier()), group.Free(), column.Free(), nameErr,
	} {
		require.ErrorIs(t, err, mpi.ErrFinalized)
	}
	progress.Advance()
	require.NotEmpty(t, get(mpi.LibraryVersion()))
	checkRuntimeIsIntact(t, early)
	if rank == 1 {
		time.Sleep(500 * time.Millisecond) // rank 0 exits meanwhile
		fmt.Println("still working")
	}
}

func checkRuntimeIsIntact(t *testing.T, signals chan os.Signal) {
	runtime.KeepAlive(make([]byte, 256<<20)) // needs libc's mmap, which libraries patch
	var nowhere *int
	require.Panics(t, func() { *nowhere++ })

	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGTERM)
	for _, s := range []syscall.Signal{syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGTERM} {
		require.NoError(t, syscall.Kill(os.Getpid(), s))
		require.Equal(t, s, <-signals)
	}
	signal.Reset(syscall.SIGTERM)

	// A profile names a function only if a sample fell in it.
	for !profileNames(t, "mpi_test.profileNames") {
		t.Log("no sample yet")
	}
}

func profileNames(t *testing.T, function string) bool {
	var profile bytes.Buffer
	require.NoError(t, pprof.StartCPUProfile(&profile))
	for start := time.Now(); time.Since(start) < 50*time.Millisecond; {
		_, _, _ = mpi.Iprobe[byte](mpi.World(), mpi.AnySource, 99) // fails after Finalize
	}
	pprof.StopCPUProfile()
	return bytes.Contains(get(io.ReadAll(get(gzip.NewReader(&profile)))), []byte(function))
}

func TestJobEndsWhenOneRankFails(t *testing.T) {
	// Rank 1 fails while rank 0 waits for it.
	fail := func(how func()) {
		if mpi.World().Rank() == 1 {
			how()
		}
		get(mpi.Recv(mpi.World(), []int{0}, 1, 0))
	}
	boom := func() { panic("boom") }
	cases := map[string]struct {
		rank func()
		code int // or 0 for any but 0
		want []string
	}{
		"deferred": {want: []string{"panic: boom", "init_test.go"}, rank: func() {
			must(mpi.Init())
			defer mpi.Finalize() //nolint:errcheck // as users write it
			fail(boom)
		}},
		"closure": {want: []string{"panic: boom", "init_test.go"}, rank: func() {
			must(mpi.Init())
			defer func() { fmt.Println(mpi.Finalize()) }()
			fail(boom)
		}},
		"main-panic": {code: 2, want: []string{"rank 1: panic: boom", "init_test.go"}, rank: func() {
			mpi.Main(func(*mpi.Comm) error { fail(boom); return nil })
		}},
		"main-error": {code: 1, want: []string{"rank 1: no input"}, rank: func() {
			mpi.Main(func(world *mpi.Comm) error {
				if world.Rank() == 0 {
					return world.Barrier()
				}
				return errors.New("no input")
			})
		}},
		"abort-7": {code: 7, rank: func() { must(mpi.Init()); fail(func() { must(mpi.Self().Abort(7)) }) }},
		"abort-0": {code: 1, rank: func() { must(mpi.Init()); fail(func() { must(mpi.World().Abort(256)) }) }},
	}
	if testjob.IsRank() {
		cases[os.Getenv(caseVariable)].rank()
		return
	}
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		for name, c := range cases {
			result := l.Run(t, testjob.Self(t, 2, caseVariable+"="+name))
			require.NotZero(t, result.ExitCode, "%s:\n%s", name, result.Output)
			if c.code != 0 {
				require.Equal(t, c.code, result.ExitCode, "%s:\n%s", name, result.Output)
			}
			for _, want := range c.want {
				require.Contains(t, result.Output, want, name)
			}
		}
	})
}

func TestJobThreadLevels(t *testing.T) {
	if !testjob.IsRank() {
		testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
			for _, level := range []mpi.ThreadLevel{mpi.ThreadFunneled, mpi.ThreadSerialized} {
				l.MustRun(t, testjob.Self(t, 2, caseVariable+"="+level.String()))
			}
		})
		return
	}
	level := mpi.ThreadSerialized
	if os.Getenv(caseVariable) == "ThreadFunneled" {
		level = mpi.ThreadFunneled
	}
	require.NoError(t, mpi.Init(mpi.WithThreadLevel(level)))
	require.Equal(t, level, mpi.QueryThread())
	world := mpi.World()
	if level == mpi.ThreadFunneled {
		require.ErrorContains(t, elsewhere(world.Barrier), "only the goroutine that called Init")
		require.ErrorContains(t, elsewhere(func() error { return mpi.Send(world, []int{1}, 0, 0) }), "only the goroutine that called Init")
		require.ErrorContains(t, elsewhere(mpi.Finalize), "only the goroutine that called Init")
		require.NoError(t, elsewhere(func() error { progress.Advance(); return nil }))
	} else {
		checkOneAtATime(t, world)
	}
	require.NoError(t, world.Barrier())
	require.NoError(t, mpi.Finalize())
}

// Rank 0 blocks in a barrier that rank 1 joins only once a file exists.
func checkOneAtATime(t *testing.T, world *mpi.Comm) {
	gate := get(mpi.BcastValue(world, t.TempDir(), 0)) + "/open"
	if world.Rank() == 1 {
		for _, err := os.Stat(gate); err != nil; _, err = os.Stat(gate) {
			time.Sleep(time.Millisecond)
		}
		require.NoError(t, world.Barrier())
		return
	}
	refused := func(err error) bool { return err != nil && strings.Contains(err.Error(), "ThreadSerialized forbids") }
	blocked := make(chan error)
	go func() {
		err := world.Barrier()
		for refused(err) {
			err = world.Barrier()
		}
		blocked <- err
	}()
	for _, err := mpi.ProcessorName(); !refused(err); _, err = mpi.ProcessorName() {
		time.Sleep(time.Millisecond)
	}
	require.NoError(t, os.WriteFile(gate, nil, 0o600))
	require.NoError(t, <-blocked)
}

func TestJobFinalizeRefusesWhileACallIsBlocked(t *testing.T) {
	if !testjob.IsRank() {
		testjob.Launchers(t)[0].MustRun(t, testjob.Self(t, 1))
		return
	}
	require.NoError(t, mpi.Init())
	sent := make(chan error)
	go func() { sent <- mpi.Ssend(mpi.World(), []int{1}, 0, 0) }()
	get(mpi.Probe[int](mpi.World(), 0, 0))
	require.ErrorContains(t, mpi.Finalize(), "still inside an MPI call")
	get(mpi.Recv(mpi.World(), []int{0}, 0, 0))
	require.NoError(t, <-sent)

	// The same on the direct path. The message is too long to leave by itself.
	go func() { sent <- mpi.Send(mpi.World(), make([]int, 1<<20), 0, 0) }()
	get(mpi.Probe[int](mpi.World(), 0, 0))
	require.ErrorContains(t, mpi.Finalize(), "still inside an MPI call")
	get(mpi.Recv(mpi.World(), make([]int, 1<<20), 0, 0))
	require.NoError(t, <-sent)
	require.NoError(t, mpi.Finalize())
}

func TestEnvironment(t *testing.T) {
	major, _, err := mpi.Version()
	require.NoError(t, err)
	require.GreaterOrEqual(t, major, 3)
	name := get(mpi.ProcessorName())
	require.True(t, name != "" && strings.HasPrefix(get(os.Hostname()), name), name)
	require.Equal(t, mpi.ThreadMultiple, mpi.QueryThread())
	require.GreaterOrEqual(t, mpi.MaxTag(), 32767)
	before := mpi.Wtime()
	time.Sleep(time.Millisecond)
	require.GreaterOrEqual(t, mpi.Wtime()-before, 0.00099)
}
