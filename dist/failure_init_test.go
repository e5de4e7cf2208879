package dist_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/job"
	"github.com/lockstep/lockstep/internal/proc/notice"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// initSteps is how many steps Init has after the ranks have met at a store.
const initSteps = 8

// initWithLoss has rank VICTIM killed before step STEP of Init, or give up there if GIVE_UP is set.
func initWithLoss(t *testing.T) {
	place, err := cluster.Detect(os.Environ())
	require.NoError(t, err)
	victim, err := strconv.Atoi(os.Getenv("VICTIM"))
	require.NoError(t, err)
	step := 0
	job.BeforeStep = func() {
		step++
		switch {
		case place.Rank != victim || os.Getenv("STEP") != strconv.Itoa(step):
		case os.Getenv("GIVE_UP") != "":
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, new(syscall.Rlimit)))
		default:
			require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
			select {}
		}
	}
	notice.After = 50 * time.Millisecond
	_, err = dist.Init(ctx)
	if place.Rank != victim {
		var lost *dist.PeerLostError
		require.ErrorAs(t, err, &lost)
		fmt.Printf("lost rank %d: %v\n", lost.Rank, err)
	}
	_ = dist.Finalize() // it can only repeat the failure
}

func TestARankThatIsLostInInitIsNamed(t *testing.T) {
	t.Parallel()
	if testjob.IsRank() {
		initWithLoss(t)
		return
	}
	base, hosts := testjob.Self(t, 4, "LOCKSTEP_BACKEND=tcp"), testjob.NewHosts(t, 3)
	base.Timeout = time.Minute
	type run struct {
		ranks  []*testjob.Process
		victim int
	}
	start := func(victim int, inFile, apart bool, env ...string) run {
		j := base
		j.Env = slices.Concat(j.Env, env, []string{fmt.Sprint("VICTIM=", victim)})
		if inFile {
			j.Env = append(j.Env, "LOCKSTEP_INIT_METHOD=file://"+filepath.Join(t.TempDir(), "meet"))
		}
		if apart {
			j = j.On(hosts, 0, 1, 1, 2)
		}
		return run{testjob.Start(t, j), victim}
	}
	// The runs of a batch mostly wait, so they overlap.
	check := func(want string, runs ...run) {
		for _, r := range runs {
			for rank, p := range r.ranks {
				if out := p.Wait(t).Output; rank != r.victim {
					require.Regexp(t, fmt.Sprintf(`lost rank %d: .*rank %[1]d \(.+\) %s`, r.victim, want), out)
				}
			}
		}
	}
	for step := 1; step <= initSteps; step++ {
		at, odd := fmt.Sprint("STEP=", step), step%2 == 1
		check("has ended", start(0, false, odd, at), start(2, false, !odd, at), start(0, true, !odd, at), start(3, true, odd, at))
	}
	// It cannot listen.
	check("has failed: .*too many open files", start(0, false, true, "STEP=1", "GIVE_UP=1"), start(2, true, true, "STEP=1", "GIVE_UP=1"))

	// These wait for a fifth rank.
	waiting := []run{start(0, false, true, "WORLD_SIZE=5"), start(2, false, true, "WORLD_SIZE=5"), start(0, true, true, "WORLD_SIZE=5"), start(1, true, true, "WORLD_SIZE=5")}
	for _, r := range waiting {
		for _, p := range r.ranks {
			p.Await(t, " to join at ")
		}
		require.NoError(t, r.ranks[r.victim].Kill())
	}
	check("has ended", waiting...)

	hosts.StartSlurm(t)
	j := base
	j.Env = slices.Concat(j.Env, []string{"VICTIM=2", "STEP=2"})
	out := testjob.Srun("none").Run(t, j.On(hosts, 0, 1, 1, 2)).Output
	require.Equal(t, 3, strings.Count(out, "lost rank 2: "), out)
}
