package launched

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/settings/env"
)

const useMPIRun = "start it with mpirun"

// withoutRendezvous are the launchers that start several copies of a program and give them
// no way to meet. Each is known by a variable that is above its limit.
var withoutRendezvous = []struct {
	variable     string
	limit        int
	means, start string
}{
	{"PET_NNODES", 1, "asks for several nodes", "start it with distrun or torchrun"},
	{"LSF_PM_TASKID", 0, "shows a task of LSF's blaunch", useMPIRun},
	{"PBS_TASKNUM", 1, "shows a task of PBS's pbsdsh", useMPIRun}, // task 1 is the job's script
	{"FLUX_JOB_SIZE", 1, "shows a job of Flux without PMI", "start it with flux run -o pmi=simple"},
	{"JSM_NAMESPACE_SIZE", 1, "shows a job of jsrun without PMIx", "start it without --smpiargs=off"},
	{"AWS_BATCH_JOB_NUM_NODES", 1, "shows a job of AWS Batch on several nodes", "start it with distrun or mpirun"},
	{"_CONDOR_NPROCS", 1, "shows a parallel job of HTCondor", "start it with distrun or mpirun"},
	{"HOROVOD_SIZE", 1, "shows a job of horovodrun without MPI", "start it with horovodrun --mpi"},
}

// CheckAlone returns an error if a process that has no launcher is probably one of several
// copies. Each of them would run as rank 0 of 1, and overwrite the others' results.
func CheckAlone(p cluster.Placement) error {
	if p.Launcher != cluster.None {
		return nil
	}
	for _, l := range withoutRendezvous {
		value := env.Trim(os.Getenv(l.variable))
		// PET_NNODES may be a range, MIN:MAX. PBS Pro counts in hexadecimal, which changes no comparison with 0 or 1.
		most, err := strconv.ParseInt(value[strings.LastIndex(value, ":")+1:], 16, 64)
		if err == nil && most > int64(l.limit) {
			return fmt.Errorf("%s=%s %s, but no launcher has given this process a rank; %s, or unset %[1]s to run alone",
				l.variable, value, l.means, l.start)
		}
	}
	return nil
}
