package launcher

import (
	"fmt"
	"strconv"
	"strings"
)

// The values of Job.Name.
const (
	Torchrun = "torchrun"
	OpenMPI  = "Open MPI's mpirun"
	Hydra    = "MPICH's mpirun (Hydra)"
	PALS     = "Cray PALS"
	Slurm    = "Slurm's srun"
	PMI      = "a PMI launcher"
	ByHand   = "RANK and WORLD_SIZE"
)

// A Job is a process's place among those that a launcher started.
type Job struct {
	Name       string // "" with no launcher
	Rank, Size int    // 0 and 1 with no launcher; Size is -1 where the launcher does not say
	MPI        bool   // the launcher can start MPI programs
}

// Detect finds the innermost launcher in environ, a list of "key=value" strings.
func Detect(environ []string) (Job, error) {
	env := variables{}
	for _, entry := range environ {
		key, value, _ := strings.Cut(entry, "=")
		if _, seen := env[key]; !seen { // the first wins, as in os.Getenv
			env[key] = value
		}
	}
	switch {
	case env.has("TORCHELASTIC_RUN_ID", "RANK"):
		return env.job(Job{Name: Torchrun}, "RANK", "WORLD_SIZE")
	case env.has("OMPI_COMM_WORLD_RANK"):
		return env.job(Job{Name: OpenMPI, MPI: true}, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
	case env.has("MPI_LOCALRANKID", "PMI_RANK"):
		return env.job(Job{Name: Hydra, MPI: true}, "PMI_RANK", "PMI_SIZE")
	case env.has("MPI_LOCALRANKID", "PMI_ID"): // mpirun -pmi-port
		return env.job(Job{Name: Hydra, MPI: true, Size: -1}, "PMI_ID", "PMI_SIZE")
	case env.has("PALS_RANKID"):
		return env.job(Job{Name: PALS, MPI: true, Size: -1}, "PALS_RANKID", "PMI_SIZE")
	case env.inSlurmStep():
		return env.job(Job{Name: Slurm, MPI: true}, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
	case env.has("PMI_RANK", "PMI_SIZE"):
		return env.job(Job{Name: PMI, MPI: true}, "PMI_RANK", "PMI_SIZE")
	case env.has("RANK", "WORLD_SIZE"):
		return env.job(Job{Name: ByHand}, "RANK", "WORLD_SIZE")
	}
	return Job{Size: 1}, nil
}

type variables map[string]string

func (env variables) has(keys ...string) bool {
	for _, key := range keys {
		if env[key] == "" {
			return false
		}
	}
	return true
}

// inSlurmStep is false in a batch script and in salloc's shell, which have
// Slurm's variables but are one process. Their steps have reserved numbers.
func (env variables) inSlurmStep() bool {
	const firstReserved = 0xfffffff0
	step, err := strconv.ParseUint(env["SLURM_STEP_ID"], 10, 32)
	return err == nil && step < firstReserved && env.has("SLURM_STEP_NUM_TASKS")
}

// job fills in the rank and size. The size may be absent if job.Size is -1.
func (env variables) job(job Job, rankKey, sizeKey string) (Job, error) {
	var err error
	if job.Rank, err = env.number(job.Name, rankKey, 0); err != nil {
		return Job{}, err
	}
	if job.Size < 0 && !env.has(sizeKey) {
		return job, nil
	}
	if job.Size, err = env.number(job.Name, sizeKey, 1); err != nil {
		return Job{}, err
	}
	if job.Rank >= job.Size {
		return Job{}, fmt.Errorf("started by %s, but %s=%d is not below %s=%d; correct or unset them",
			job.Name, rankKey, job.Rank, sizeKey, job.Size)
	}
	return job, nil
}

func (env variables) number(launcher, key string, least int) (int, error) {
	n, err := strconv.ParseInt(env[key], 10, 32)
	if err != nil || int(n) < least {
		return 0, fmt.Errorf("started by %s, but %s=%q; set it to a whole number from %d", launcher, key, env[key], least)
	}
	return int(n), nil
}
