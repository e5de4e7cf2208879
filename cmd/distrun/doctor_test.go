package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestDoctor(t *testing.T) {
	out := ends(t, start(t, []string{"LOCKSTEP_STORE_TOKEN=hunter2", "LOCKSTEP_CUDA_LIBRARY=/absent", "LOCKSTEP_NCCL_LIBRARY=/absent"}, distrun, "doctor"), 0)
	for _, line := range []string{
		`ok +launcher +none`, `ok +settings .*LOCKSTEP_STORE_TOKEN=\(hidden\)`, `ok +shared memory `, `ok +backends +shm`,
		`note +GPUs .*LOCKSTEP_CUDA_LIBRARY`, `note +NCCL .*LOCKSTEP_NCCL_LIBRARY`,
	} {
		require.Regexp(t, "(?m)^"+line, out)
	}
	require.NotContains(t, out, "hunter2")
}

func TestDoctorNotesSettingsWithoutEffect(t *testing.T) {
	out := ends(t, start(t, []string{"LOCKSTEP_TIMEOT=5s", "LOCKSTEP_SINGLE_COPY=maybe"}, distrun, "doctor"), 0)
	require.Regexp(t, `(?m)^note +settings +LOCKSTEP_TIMEOT is not .* the nearest is LOCKSTEP_TIMEOUT$`, out)
	require.Regexp(t, `(?m)^note +settings +LOCKSTEP_SINGLE_COPY=maybe is ignored`, out)
}

func TestDoctorFindsFaults(t *testing.T) {
	for env, line := range map[string]string{
		"RANK=1":                       `launcher .*without LOCAL_RANK and WORLD_SIZE`,
		"LOCKSTEP_TIMEOUT=soon":        `settings .*LOCKSTEP_TIMEOUT=soon.*90s`,
		"LOCKSTEP_PORTS=many":          `settings .*LOCKSTEP_PORTS=many.*lo-hi`,
		"LOCKSTEP_MPI_LIBRARY=/absent": `MPI .*/absent`,
		"LOCKSTEP_BACKEND=mpi RANK=0 LOCAL_RANK=0 WORLD_SIZE=2": `MPI `,
		"LOCKSTEP_BACKEND=nccl LOCKSTEP_NCCL_LIBRARY=/absent":   `NCCL .*install NCCL`,
	} {
		require.Regexp(t, "(?m)^FAIL +"+line, ends(t, start(t, strings.Fields(env), distrun, "doctor"), 1))
	}
}

func TestDoctorUnderMPIRun(t *testing.T) {
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		out := l.MustRun(t, testjob.Job{Ranks: 1, Command: []string{distrun, "doctor"}})
		family := map[bool]string{true: "Open MPI", false: "MPICH"}[l.OpenMPI]
		require.Regexp(t, "ok +launcher +"+family+".*rank 0 of 1", out)
		require.Regexp(t, "ok +MPI +"+family+".*"+family+" ABI, .*libmpi", out)
	})
}

func TestDoctorFindsNCCLWithoutAGPU(t *testing.T) {
	env := []string{"LOCKSTEP_NCCL_LIBRARY=" + installed(t, "LOCKSTEP_TEST_NCCL", "lib/libnccl.so.2"), "LOCKSTEP_CUDA_LIBRARY=/absent"}
	require.Regexp(t, `ok +NCCL +version 2\.\d+\.\d+, with no GPU`, ends(t, start(t, env, distrun, "doctor"), 0))
}
