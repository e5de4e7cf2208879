package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist/cluster"
)

func detect(t *testing.T, environ string) cluster.Placement {
	t.Helper()
	p, err := cluster.Detect(strings.Fields(environ))
	require.NoError(t, err, environ)
	return p
}

func numbers(p cluster.Placement) [6]int {
	return [6]int{p.Rank, p.Size, p.LocalRank, p.LocalSize, p.NodeRank, p.NumNodes}
}

func master(p cluster.Placement) string { return fmt.Sprint(p.MasterAddr, " ", p.MasterPort) }

// Each file holds what one rank saw under a real launcher, and where it truly was.
func TestRecordedEnvironments(t *testing.T) {
	recorded := map[string]struct {
		launcher cluster.Launcher
		pmi      bool
		master   string
	}{
		"hydra-3+1":                 {cluster.Hydra, true, " -1"},
		"openmpi-3+1":               {cluster.OpenMPI, true, " -1"},
		"openmpi-map-by-node":       {cluster.OpenMPI, true, " -1"},
		"sbatch-no-srun":            {cluster.None, false, " -1"},
		"sbatch-openmpi":            {cluster.OpenMPI, true, " -1"},
		"sbatch-openmpi-first-node": {cluster.OpenMPI, true, " -1"},
		"srun-block":                {cluster.Slurm, true, "node1 15014"},
		"srun-cyclic":               {cluster.Slurm, true, "node1 15015"},
		"srun-plain":                {cluster.Slurm, false, "node1 15005"},
		"srun-subset":               {cluster.Slurm, true, "node2 15016"},
		"srun-uneven":               {cluster.Slurm, true, "node1 15004"},
		"srun-torchrun":             {cluster.Torchrun, false, "node1 29500"},
		"torchrun-1-node":           {cluster.Torchrun, false, "127.0.0.1 29500"},
	}
	files, err := filepath.Glob("testdata/*.env")
	require.NoError(t, err)
	require.Len(t, files, len(recorded))
	for name, want := range recorded {
		t.Run(name, func(t *testing.T) {
			text, err := os.ReadFile(filepath.Join("testdata", name+".env"))
			require.NoError(t, err)
			var n [6]int
			_, truth, _ := strings.Cut(string(text), "# truth: ")
			_, err = fmt.Sscanf(truth, "rank=%d size=%d local_rank=%d local_size=%d node_rank=%d node_count=%d", &n[0], &n[1], &n[2], &n[3], &n[4], &n[5])
			require.NoError(t, err)
			if want.pmi && want.launcher != cluster.Slurm { // mpirun does not number the nodes
				n[4], n[5] = -1, -1
			}

			environ := strings.Split(string(text), "\n")
			got, err := cluster.Detect(environ)
			require.NoError(t, err)
			require.Equal(t, n, numbers(got))
			require.Equal(t, want.launcher, got.Launcher)
			require.Equal(t, want.pmi, got.PMI)
			require.Equal(t, want.master, master(got))
			require.Empty(t, got.Warnings)

			require.Equal(t, detect(t, ""), detect(t, strings.Join(cluster.Clean(environ), " ")))

			if want.launcher != cluster.None { // with the variables that dist.Init exports
				exported := strings.Fields(fmt.Sprintf("RANK=%d WORLD_SIZE=%d LOCAL_RANK=%d", n[0], n[1], n[2]))
				again, err := cluster.Detect(slices.Concat(exported, environ))
				require.NoError(t, err)
				require.Equal(t, got, again)
			}
		})
	}
}

// step is rank 3 of 4. In these tests the first of two values wins.
const step = " SLURM_JOB_ID=12345 SLURM_STEP_ID=0 SLURM_PROCID=3 SLURM_LOCALID=1 SLURM_STEP_NUM_TASKS=4" +
	" SLURM_NODEID=1 SLURM_STEP_NUM_NODES=2 SLURM_STEP_TASKS_PER_NODE=2(x2) SLURM_STEP_NODELIST=n[07-08] "

func TestInnermostLauncherWins(t *testing.T) {
	const (
		byHand  = " RANK=1 LOCAL_RANK=0 WORLD_SIZE=2 "
		openMPI = " OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6 "
	)
	for _, c := range []struct {
		environ  string
		launcher cluster.Launcher
		numbers  [6]int
		warning  string
	}{
		{"", cluster.None, [6]int{0, 1, 0, 1, 0, 1}, ""},
		{"RANK= LOCAL_RANK= WORLD_SIZE=", cluster.None, [6]int{0, 1, 0, 1, 0, 1}, ""},
		{"SLURM_STEP_ID=4294967290" + step, cluster.None, [6]int{0, 1, 0, 1, 0, 1}, ""},
		{"SLURM_STEP_ID=-6" + step, cluster.None, [6]int{0, 1, 0, 1, 0, 1}, ""},
		// A batch script that was submitted from a step, and then a step of its own.
		{"ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_GTIDS=0 PMI_RANK=3 PMI_SIZE=4" + step, cluster.None, [6]int{0, 1, 0, 1, 0, 1}, ""},
		{"ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_GTIDS=0,1 SLURM_LOCALID=0 SLURM_NODEID=0" + step, cluster.Slurm, [6]int{0, 4, 0, 2, 0, 2}, ""},
		{"SLURM_STEP_TASKS_PER_NODE=4" + step, cluster.Slurm, [6]int{3, 4, 1, -1, 1, 2}, ""},
		{"SLURM_STEP_TASKS_PER_NODE=3,1" + step, cluster.Slurm, [6]int{3, 4, 1, -1, 1, 2}, ""},
		{byHand, cluster.ByHand, [6]int{1, 2, 0, -1, -1, -1}, ""},
		{byHand + "SLURM_PROCID=0 SLURM_NTASKS=4", cluster.ByHand, [6]int{1, 2, 0, -1, -1, -1}, ""},
		{"RANK=1 LOCAL_RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2", cluster.ByHand, [6]int{1, 2, 1, 2, 0, 1}, ""},
		{"PALS_RANKID=5 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=2 PALS_NODEID=2", cluster.PALS, [6]int{5, -1, 1, 2, 2, -1}, ""},
		{"PMI_ID=2 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1", cluster.Hydra, [6]int{2, -1, 0, 1, -1, -1}, ""},
		{"PMI_RANK=2 PMI_SIZE=3", cluster.PMILauncher, [6]int{2, 3, -1, -1, -1, -1}, ""},
		{"PMI_ID=2 PMI_PORT=node1:7", cluster.PMILauncher, [6]int{2, -1, -1, -1, -1, -1}, ""},
		{"PMI_ID=2 PMI_PORT=node1:7 MV2_COMM_WORLD_RANK=2 MV2_COMM_WORLD_SIZE=4 MV2_COMM_WORLD_LOCAL_RANK=0", cluster.PMILauncher, [6]int{2, 4, 0, -1, -1, -1}, ""},
		{"PMIX_RANK=2", cluster.PMILauncher, [6]int{2, -1, -1, -1, -1, -1}, ""},
		{"FLUX_TASK_RANK=5 FLUX_JOB_SIZE=6 FLUX_TASK_LOCAL_ID=2 PMI_RANK=5 PMI_SIZE=6" + step, cluster.PMILauncher, [6]int{5, 6, 2, -1, -1, -1}, ""},
		{"JSM_NAMESPACE_RANK=5 JSM_NAMESPACE_SIZE=6 JSM_NAMESPACE_LOCAL_RANK=1 JSM_NAMESPACE_LOCAL_SIZE=2 PMIX_RANK=5", cluster.PMILauncher, [6]int{5, 6, 1, 2, -1, -1}, ""},
		{"ALPS_APP_PE=2", cluster.PMILauncher, [6]int{2, -1, -1, -1, -1, -1}, ""},
		{"MP_CHILD=2 MP_PROCS=3", cluster.PMILauncher, [6]int{2, 3, -1, -1, -1, -1}, ""},
		{"MPI_RANKID=2 MPI_NRANKS=3", cluster.PMILauncher, [6]int{2, 3, -1, -1, -1, -1}, ""},
		{"PALS_RANKID=3 PALS_APID=12345.0" + step, cluster.Slurm, [6]int{3, 4, 1, 2, 1, 2}, ""},
		{"PALS_RANKID=5 PALS_APID=0b1c-77" + step, cluster.PALS, [6]int{5, -1, -1, -1, -1, -1}, ""},
		{"PMIX_RANK=3" + step, cluster.Slurm, [6]int{3, 4, 1, 2, 1, 2}, ""},
		{"PMIX_RANK=7 PRTE_LAUNCHED=1" + step, cluster.PMILauncher, [6]int{7, -1, -1, -1, -1, -1}, ""},
		{"RANK=1 WORLD_SIZE=2 MASTER_ADDR=node1", cluster.ByHand, [6]int{1, 2, -1, -1, -1, -1}, ""},
		{"PMI_RANK=3 PMI_SIZE=4" + step, cluster.Slurm, [6]int{3, 4, 1, 2, 1, 2}, ""},
		{"SLURM_STEP_NUM_TASKS= SLURM_NTASKS=4" + step, cluster.Slurm, [6]int{3, 4, 1, 2, 1, 2}, ""},
		{"PMI_RANK=7 PMI_SIZE=8 MPI_LOCALRANKID=3" + step, cluster.Hydra, [6]int{7, 8, 3, -1, -1, -1}, ""},
		{openMPI + step, cluster.OpenMPI, [6]int{5, 6, -1, -1, -1, -1}, ""},
		{openMPI + byHand, cluster.OpenMPI, [6]int{5, 6, -1, -1, -1, -1}, "RANK=1 LOCAL_RANK=0 WORLD_SIZE=2 contradict OMPI_COMM_WORLD_RANK=5"},
		{"TORCHELASTIC_RUN_ID=x" + byHand + openMPI + step, cluster.Torchrun, [6]int{1, 2, 0, -1, -1, -1}, ""},
		{"RANK=3 LOCAL_RANK=1 WORLD_SIZE=4" + step, cluster.Slurm, [6]int{3, 4, 1, 2, 1, 2}, ""},
		{"WORLD_SIZE=9" + step, cluster.Slurm, [6]int{3, 4, 1, 2, 1, 2}, "ignoring WORLD_SIZE=9, set without RANK and LOCAL_RANK"},
		{"TORCHELASTIC_RUN_ID=x RANK=0" + step, cluster.Slurm, [6]int{3, 4, 1, 2, 1, 2}, "ignoring RANK=0"},
		// dist.Init has exported a local rank that an option chose.
		{"LOCKSTEP_EXPORTED=1 RANK=3 LOCAL_RANK=7 WORLD_SIZE=4" + step, cluster.Slurm, [6]int{3, 4, 1, 2, 1, 2}, ""},
		{"LOCKSTEP_EXPORTED=1 LOCAL_RANK=7" + byHand, cluster.ByHand, [6]int{1, 2, 7, -1, -1, -1}, ""},
	} {
		p := detect(t, c.environ)
		require.Equal(t, c.launcher, p.Launcher, c.environ)
		require.Equal(t, c.numbers, numbers(p), c.environ)
		require.Len(t, p.Warnings, min(len(c.warning), 1), c.environ)
		require.Contains(t, strings.Join(p.Warnings, ""), c.warning)
	}
}

func TestSlurmPlugins(t *testing.T) {
	for environ, want := range map[string]bool{
		"": false, "SLURM_MPI_TYPE=none PMIX_RANK=0": false,
		"PMIX_RANK=3": true, "PMI_RANK=3": true, "SLURM_MPI_TYPE=cray_shasta": true, "PALS_RANKID=3 PALS_APID=12345.0": true,
	} {
		require.Equal(t, want, detect(t, environ+step).PMI, environ)
	}
}

func TestMaster(t *testing.T) {
	const byHand = " RANK=0 LOCAL_RANK=0 WORLD_SIZE=2"
	for environ, want := range map[string]string{
		byHand:                                    "127.0.0.1 15000",
		"MASTER_ADDR=[fd00::1]" + byHand:          "fd00::1 15000",
		"MASTER_ADDR=::1 MASTER_PORT=1" + byHand:  "::1 1",
		"MASTER_ADDR=a.example MASTER_PORT=65535": "a.example 65535",
		step:                                        "n07 17345",
		"SLURM_JOB_ID= SLURM_JOBID=9999" + step:     "n07 24999",
		"MASTER_PORT=99 SLURM_JOB_ID=" + step:       "n07 99",
		"MASTER_ADDR=m SLURM_STEP_NODELIST=" + step: "m 17345",
	} {
		require.Equal(t, want, master(detect(t, environ)), environ)
	}
}

func TestStepsHaveDifferentPorts(t *testing.T) {
	seen := map[int]bool{}
	for i := range 10000 {
		port := detect(t, fmt.Sprint("SLURM_STEP_ID=", i, step)).MasterPort
		require.True(t, port >= 15000 && port < 25000 && !seen[port], "step %d has port %d", i, port)
		seen[port] = true
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	for _, form := range []string{" %s ", "%s\r", "%s\r\n", `"%s"`, "'%s'", "\t\" %s\"\r", "%s\u00a0"} {
		var environ []string
		for key, value := range map[string]string{"RANK": "010", "LOCAL_RANK": "+2", "WORLD_SIZE": "16", "MASTER_ADDR": "node1", "MASTER_PORT": "29500"} {
			environ = append(environ, key+"="+fmt.Sprintf(form, value))
		}
		p, err := cluster.Detect(environ)
		require.NoError(t, err)
		require.Equal(t, [6]int{10, 16, 2, -1, -1, -1}, numbers(p))
		require.Equal(t, "node1 29500", master(p))
	}
}

func TestFaultsAreNamed(t *testing.T) {
	const byHand = " RANK=0 LOCAL_RANK=0 WORLD_SIZE=2"
	for environ, want := range map[string]string{
		"RANK=3":                                   "RANK=3 without LOCAL_RANK and WORLD_SIZE",
		"RANK=1 WORLD_SIZE=2":                      "without LOCAL_RANK;",
		"TORCHELASTIC_RUN_ID=x LOCAL_RANK=0":       "without RANK and WORLD_SIZE",
		"RANK=one" + byHand:                        `RANK="one"`,
		"RANK=-1" + byHand:                         `RANK="-1"`,
		"RANK=$SLURM_PROCID" + byHand:              `RANK="$SLURM_PROCID"`,
		"RANK=2" + byHand:                          "RANK=2 is not below WORLD_SIZE=2",
		"LOCAL_RANK=2" + byHand:                    "LOCAL_RANK=2 is not below WORLD_SIZE=2",
		"LOCAL_WORLD_SIZE=3" + byHand:              `LOCAL_WORLD_SIZE="3"`,
		"WORLD_SIZE=0" + byHand:                    `WORLD_SIZE="0"`,
		"WORLD_SIZE=2.0" + byHand:                  `WORLD_SIZE="2.0"`,
		"WORLD_SIZE=99999999999999999999" + byHand: `WORLD_SIZE="9999`,
		"MASTER_PORT=0" + byHand:                   `MASTER_PORT="0"`,
		"MASTER_PORT=65536" + byHand:               `MASTER_PORT="65536"`,
		"MASTER_ADDR=node1:29500" + byHand:         `MASTER_ADDR="node1:29500"`,
		"MASTER_ADDR=tcp://node1" + byHand:         `MASTER_ADDR="tcp://node1"`,
		"MASTER_ADDR=node[1-2]" + byHand:           `MASTER_ADDR="node[1-2]"`,
		"OMPI_COMM_WORLD_RANK=0":                   "without OMPI_COMM_WORLD_SIZE",

		byHand + step: "RANK=0 LOCAL_RANK=0 WORLD_SIZE=2 contradict SLURM_PROCID=3 SLURM_LOCALID=1 SLURM_STEP_NUM_TASKS=4",
		"RANK=3 LOCAL_RANK=0 WORLD_SIZE=4" + step: "LOCAL_RANK=0 WORLD_SIZE=4 contradict",
		"SLURM_PROCID= SLURM_LOCALID=" + step:     "without SLURM_PROCID, SLURM_LOCALID",
		"SLURM_STEP_ID=" + step:                   "without SLURM_STEP_ID",
		"SLURM_STEP_ID=batch" + step:              `SLURM_STEP_ID="batch"`,
		"SLURM_STEP_NUM_TASKS=" + step:            "without SLURM_STEP_NUM_TASKS",
		"SLURM_JOB_ID=" + step:                    "without SLURM_JOB_ID",
		"SLURM_STEP_NODELIST=" + step:             "without SLURM_STEP_NODELIST",
		"SLURM_STEP_NODELIST=n[2-1]" + step:       "SLURM_STEP_NODELIST: bad host list",
		"SLURM_STEP_TASKS_PER_NODE=2(x2" + step:   `SLURM_STEP_TASKS_PER_NODE="2(x2"`,
	} {
		_, err := cluster.Detect(strings.Fields(environ))
		require.ErrorContains(t, err, want, environ)
	}
}

func FuzzDetect(f *testing.F) {
	f.Add("RANK=1 LOCAL_RANK=1 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=x MASTER_ADDR=[::1] MASTER_PORT=1")
	f.Add("PALS_RANKID=1 PMI_SIZE=4")
	f.Add(step)
	f.Fuzz(func(t *testing.T, environ string) {
		if p, err := cluster.Detect(strings.Fields(environ)); err == nil {
			require.True(t, p.Rank >= 0 && (p.Rank < p.Size || p.Size == -1), "%+v", p)
			require.True(t, p.MasterPort == -1 || p.MasterPort > 0 && p.MasterPort < 1<<16, "%+v", p)
		}
		p, err := cluster.Detect(cluster.Clean(strings.Fields(environ)))
		require.NoError(t, err)
		require.Equal(t, cluster.None, p.Launcher)
	})
}
