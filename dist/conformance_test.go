package dist_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// A suiteRun is one job of the conformance suite.
type suiteRun struct {
	launcher testjob.Launcher
	job      testjob.Job
	nodes    int
	backend  string
	whole    bool // otherwise it tries fewer sizes and types
}

// noRace builds most jobs, which would take too long under the race detector.
const noRace = "-race=false"

func (r suiteRun) check(t *testing.T) {
	t.Helper()
	if !r.whole || testing.Short() {
		r.job.Command = slices.Concat(r.job.Command, []string{"-test.short", "-test.skip=TestEveryTypeAndOperation/(int|64|named)"})
	}
	r.job.Timeout = 3 * time.Minute
	out := r.launcher.MustRun(t, r.job)
	require.Contains(t, out, fmt.Sprintf("conformance: %d ranks, %d nodes, backend %s\n", r.job.Ranks, r.nodes, r.backend))
	require.Equal(t, r.job.Ranks, strings.Count(out, "PASS\n"), out)
}

// The sizes test our code, which is the same under every library.
func TestConformanceAtEverySize(t *testing.T) {
	suite := []string{testjob.BuildTests(t, "../internal/testing/conformance", noRace)}
	launchers := testjob.Launchers(t)
	sizes := []int{1, 2, 3, 4, 7, 16}
	if testing.Short() {
		sizes = []int{4}
	}
	for _, ranks := range sizes {
		for shm, backend := range []string{"mpi", "shm"} {
			t.Run(fmt.Sprintf("%d ranks/%s", ranks, backend), func(t *testing.T) {
				job := testjob.Job{Ranks: ranks, Command: suite, Env: []string{fmt.Sprint("LOCKSTEP_SHM=", shm)}}
				if shm == 0 && ranks == 1 {
					job.Env = append(job.Env, "LOCKSTEP_BACKEND=mpi")
				}
				suiteRun{launchers[0], job, 1, backend, ranks < 7 || shm == 1}.check(t)
			})
		}
	}
}

// A layout is each rank's host.
type layout [4]int

var (
	even, uneven, inTurn = layout{0, 0, 1, 1}, layout{0, 0, 0, 1}, layout{0, 1, 0, 1}
	layouts              = []layout{{0, 0, 0, 0}, even, uneven, inTurn}
)

func TestConformanceOnEveryBackend(t *testing.T) {
	hosts, counter := testjob.NewHosts(t, 2), buildTally(t)
	// run has the suite run in one placement, and checks that nearly all bytes that
	// crossed any of the hosts' interfaces were written by the backend's library.
	run := func(t *testing.T, r suiteRun, p layout) {
		t.Run(fmt.Sprint("hosts ", p), func(t *testing.T) {
			r.job.Ranks, r.nodes = len(p), slices.Max(p[:])+1
			r.job.Env = slices.Concat([]string{"LOCKSTEP_BACKEND=" + r.backend}, r.job.Env)
			if r.nodes == 1 {
				r.job.Env = append(r.job.Env, "LOCKSTEP_SHM=0")
			}
			folder := t.TempDir()
			r.job = counter.watch(r.job, folder).On(hosts, p[:]...)
			traffic := func() int64 {
				return hosts.Sent(t, 0) + hosts.Sent(t, 1) + hosts.SentToItself(t, 0) + hosts.SentToItself(t, 1)
			}
			before := traffic()
			r.check(t)
			total, by := traffic()-before, carried(t, folder)
			require.Greater(t, total, int64(50<<20))
			by["tcp"] = total - by["mpi"] - by["gloo"] - by["ucc"] // Go's own writes are not counted
			require.InEpsilon(t, total, by[r.backend], 0.05, "of %d bytes, libraries sent %v", total, by)
		})
	}
	plain := testjob.Job{Command: []string{testjob.BuildTests(t, "../internal/testing/conformance", noRace)}}

	launchers := testjob.Launchers(t)
	for i, l := range launchers {
		t.Run("mpi/"+l.Name, func(t *testing.T) {
			firstOfItsKind := i == slices.IndexFunc(launchers, func(other testjob.Launcher) bool { return other.OpenMPI == l.OpenMPI })
			for _, p := range layouts {
				if p == inTurn || firstOfItsKind {
					run(t, suiteRun{launcher: l, job: plain, backend: "mpi", whole: p == inTurn && i == 0}, p)
				}
			}
		})
	}

	// These meet through the store, and once over MPI.
	overEach := func(t *testing.T, backend string, job testjob.Job) {
		for _, p := range layouts {
			r := suiteRun{launcher: testjob.Direct, job: job, backend: backend, whole: p == uneven}
			if p == even {
				r.launcher = launchers[0]
			}
			run(t, r, p)
		}
	}
	t.Run("gloo", func(t *testing.T) {
		overEach(t, "gloo", testjob.Job{Command: []string{testjob.BuildTests(t, "../internal/testing/conformance", noRace, testjob.GlooTag(t))}})
	})
	t.Run("ucc", func(t *testing.T) {
		overEach(t, "ucc", testjob.Job{Command: plain.Command, Env: testjob.UCCVariables(t)})
	})
	t.Run("tcp", func(t *testing.T) { overEach(t, "tcp", plain) })
	t.Run("with this test's race detector", func(t *testing.T) {
		job := testjob.Job{Command: []string{testjob.BuildTests(t, "../internal/testing/conformance")}, Env: testjob.UCCVariables(t)}
		run(t, suiteRun{launcher: testjob.Direct, job: job, backend: "ucc"}, uneven)
		t.Run("tcp", func(t *testing.T) { // which works on the caller's buffers
			testjob.OnlyInCI(t)
			run(t, suiteRun{launcher: testjob.Direct, job: job, backend: "tcp"}, uneven)
		})
	})
}

// Two hosts exchange data in one step. More take the hypercube, with and without ranks
// beyond a power of two, and the chain.
func TestConformanceOnManyHosts(t *testing.T) {
	hosts := testjob.NewHosts(t, 16)
	placements := map[string][]int{
		"3+1+2":       {0, 0, 0, 1, 2, 2},
		"interleaved": {0, 1, 2, 0, 1, 2, 0},
		"5x1":         {0, 1, 2, 3, 4},
		"16x1":        {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
	}
	for _, c := range []struct {
		way
		always, inCI []string
	}{
		{overOpenMPI, []string{"3+1+2"}, []string{"interleaved", "5x1", "16x1"}},
		{overMPICH, nil, []string{"interleaved", "5x1"}},
		{overTCP, []string{"5x1"}, []string{"3+1+2", "16x1"}},
		{overLastResort, []string{"interleaved"}, nil},
		{overGloo, nil, []string{"3+1+2", "5x1"}},
		{overUCC, nil, []string{"interleaved", "5x1"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.always == nil {
				testjob.OnlyInCI(t)
			}
			l, job := c.prepare(t, func(tags ...string) string {
				return testjob.BuildTests(t, "../internal/testing/conformance", append(tags, noRace)...)
			})
			for _, name := range slices.Concat(c.always, c.inCI) {
				t.Run(name, func(t *testing.T) {
					if slices.Contains(c.inCI, name) {
						testjob.OnlyInCI(t)
					}
					p := placements[name]
					job.Ranks = len(p)
					suiteRun{launcher: l, job: job.On(hosts, p...), nodes: slices.Max(p) + 1, backend: c.backend}.check(t)
				})
			}
		})
	}
}
