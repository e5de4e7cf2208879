package dist_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// joinAs requires that this process is one of so many ranks, with localSize on its node.
func joinAs(t *testing.T, size, localSize int) {
	world, err := dist.Init(ctx)
	require.NoError(t, err)
	require.Equal(t, size, world.Size())
	require.Equal(t, localSize, dist.LocalSize())
	require.Equal(t, world.Rank()%localSize, dist.LocalRank())
	countRanks(t, world)
	require.NoError(t, dist.Finalize())
	fmt.Println("joined")
}

// prterun gives a rank only PMIX_RANK.
func TestPrterunStartsOneJob(t *testing.T) {
	const ranks = 3
	if testjob.IsRank() {
		joinAs(t, ranks, ranks)
		return
	}
	for _, l := range testjob.Launchers(t) {
		if strings.HasPrefix(l.Name, "openmpi-5") {
			job := testjob.Self(t, 1)
			prterun := []string{filepath.Join(filepath.Dir(l.Path), "prterun"), "--allow-run-as-root", "--map-by", ":oversubscribe", "-n", fmt.Sprint(ranks)}
			job.Command = append(prterun, job.Command...)
			out := testjob.Launcher{}.MustRun(t, job)
			require.Equal(t, ranks, strings.Count(out, "joined"), out)
			return
		}
	}
	testjob.Unavailable(t, "it needs Open MPI 5, in LOCKSTEP_TEST_MPIRUN")
}

func TestInitFindsALocalRankThatIsLeftOut(t *testing.T) {
	job := testjob.Self(t, 4)
	if !testjob.IsRank() {
		job = job.On(testjob.NewHosts(t, 2), 0, 0, 1, 1)
	}
	testjob.Direct.OnRanks(t, job, func() {
		require.NoError(t, os.Unsetenv("LOCAL_RANK"))
		require.NoError(t, os.Unsetenv("LOCAL_WORLD_SIZE"))
		joinAs(t, 4, 2)
	})
}

func TestPETVariablesNeedALauncher(t *testing.T) {
	alone(t, nil, func() {
		for _, nodes := range []string{"2", "1:4", " 16\r"} {
			t.Setenv("PET_NNODES", nodes)
			_, err := dist.Init(ctx)
			require.ErrorContains(t, err, "asks for several nodes, but no launcher has given this process a rank")
		}
		t.Setenv("PET_NNODES", "1")
		joinAs(t, 1, 1)
	})
}

func TestDistrunTakesItsJobFromPETVariables(t *testing.T) {
	const nodes, perNode = 3, 2
	if testjob.IsRank() {
		joinAs(t, nodes*perNode, perNode)
		return
	}
	job := testjob.Self(t, nodes, fmt.Sprint("PET_NNODES=", nodes), fmt.Sprint("PET_NPROC_PER_NODE=", perNode), "PET_MASTER_ADDR="+testjob.HostName(0))
	asPod := `export PET_NODE_RANK=$RANK; unset RANK LOCAL_RANK WORLD_SIZE MASTER_ADDR MASTER_PORT; exec "$0" "$@"`
	job.Command = append([]string{"sh", "-c", asPod, testjob.Build(t, "../cmd/distrun")}, job.Command...)
	out := testjob.Direct.MustRun(t, job.On(testjob.NewHosts(t, nodes)))
	require.Equal(t, nodes*perNode, strings.Count(out, "joined"), out)
}
