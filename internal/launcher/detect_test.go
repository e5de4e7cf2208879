package launcher_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/launcher"
)

// Each file holds what one rank saw under a real launcher, and where it truly was.
func TestRecordedEnvironments(t *testing.T) {
	for file, name := range map[string]string{
		"hydra-3+1": launcher.Hydra, "openmpi-3+1": launcher.OpenMPI, "openmpi-map-by-node": launcher.OpenMPI,
		"sbatch-no-srun": "", "sbatch-openmpi": launcher.OpenMPI, "sbatch-openmpi-first-node": launcher.OpenMPI,
		"srun-block": launcher.Slurm, "srun-cyclic": launcher.Slurm, "srun-plain": launcher.Slurm,
		"srun-subset": launcher.Slurm, "srun-uneven": launcher.Slurm,
		"srun-torchrun": launcher.Torchrun, "torchrun-1-node": launcher.Torchrun,
	} {
		t.Run(file, func(t *testing.T) {
			text, err := os.ReadFile(filepath.Join("testdata", file+".env"))
			require.NoError(t, err)
			want := launcher.Job{Name: name, MPI: name != "" && name != launcher.Torchrun}
			_, truth, _ := strings.Cut(string(text), "# truth: ")
			_, err = fmt.Sscanf(truth, "rank=%d size=%d", &want.Rank, &want.Size)
			require.NoError(t, err)

			got, err := launcher.Detect(strings.Split(string(text), "\n"))
			require.NoError(t, err)
			require.Equal(t, want, got)
		})
	}
}

func TestPrecedence(t *testing.T) {
	for environ, want := range map[string]launcher.Job{
		"":                    {Size: 1},
		"RANK=3":              {Size: 1},
		"RANK=1 WORLD_SIZE=2": {Name: launcher.ByHand, Rank: 1, Size: 2},
		"PALS_RANKID=5":       {Name: launcher.PALS, Rank: 5, Size: -1, MPI: true},
		"RANK=0 WORLD_SIZE=1 PMI_RANK=2 PMI_SIZE=3":                         {Name: launcher.PMI, Rank: 2, Size: 3, MPI: true},
		"RANK=x WORLD_SIZE=9 OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4": {Name: launcher.OpenMPI, Rank: 1, Size: 4, MPI: true},
		"SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0":    {Size: 1},
	} {
		got, err := launcher.Detect(strings.Fields(environ))
		require.NoError(t, err, environ)
		require.Equal(t, want, got, environ)
	}
}

func TestBadValuesAreNamed(t *testing.T) {
	for environ, want := range map[string]string{
		"RANK=one WORLD_SIZE=2":  `RANK="one"`,
		"RANK=0 WORLD_SIZE=0":    `WORLD_SIZE="0"`,
		"RANK=2 WORLD_SIZE=2":    "RANK=2 is not below WORLD_SIZE=2",
		"OMPI_COMM_WORLD_RANK=0": `OMPI_COMM_WORLD_SIZE=""`,
	} {
		_, err := launcher.Detect(strings.Fields(environ))
		require.ErrorContains(t, err, want)
	}
}

func FuzzDetect(f *testing.F) {
	f.Add("RANK=1 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=x")
	f.Add("PALS_RANKID=1 PMI_SIZE=4")
	f.Add("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3")
	f.Fuzz(func(t *testing.T, environ string) {
		if job, err := launcher.Detect(strings.Fields(environ)); err == nil {
			require.True(t, job.Rank >= 0 && (job.Rank < job.Size || job.Size == -1), "%+v", job)
		}
	})
}

func ExampleDetect() {
	job, err := launcher.Detect([]string{"OMPI_COMM_WORLD_RANK=2", "OMPI_COMM_WORLD_SIZE=4"})
	fmt.Printf("rank %d of %d under %s, %v\n", job.Rank, job.Size, job.Name, err)
	// Output: rank 2 of 4 under Open MPI's mpirun, <nil>
}
