package cluster

import (
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/settings/env"
)

// Clean returns a copy of environ for a subprocess that must not join the job:
//
//	cmd.Env = cluster.Clean(os.Environ())
//
// It drops the variables by which launchers place a rank and let it reach them, and
// the job's init method and token. It keeps those that users set to tune a library,
// such as OMPI_MCA_btl and NCCL_DEBUG, and those of a Slurm allocation, so that the
// subprocess can start a job of its own.
func Clean(environ []string) []string {
	clean := make([]string, 0, len(environ)) // never nil, which makes os/exec pass everything on
	for _, entry := range environ {
		key, _, _ := strings.Cut(entry, "=")
		drop := slices.Contains(ofOneJob, env.Variable(key)) || matches(key, placing) && !matches(key, tuning)
		if !drop {
			clean = append(clean, entry)
		}
	}
	return clean
}

// matches takes a final * in a pattern for any text.
func matches(key string, patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		return key == pattern || open && strings.HasPrefix(key, prefix)
	})
}

// ofOneJob are those of our own variables that belong to one job.
var ofOneJob = []env.Variable{env.Exported, env.Held, env.StoreToken, env.InitMethod, env.ExitReport, env.Membership}

var placing = strings.Fields(`
	RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE
	ROLE_NAME ROLE_RANK ROLE_WORLD_SIZE MASTER_ADDR MASTER_PORT TORCHELASTIC_*

	PET_NNODES PET_NODE_RANK PET_NPROC_PER_NODE PET_MASTER_ADDR PET_MASTER_PORT PET_RDZV_*

	PMI_* PMIX_* PALS_* PRTE_LAUNCHED MV2_COMM_WORLD_*
	MPI_LOCALRANKID MPI_LOCALNRANKS HYDI_CONTROL_FD MPIR_CVAR_CH3_INTERFACE_HOSTNAME
	MPI_RANKID MPI_NRANKS MP_CHILD MP_PROCS ALPS_APP_PE JSM_NAMESPACE_*
	FLUX_TASK_RANK FLUX_TASK_LOCAL_ID FLUX_JOB_SIZE FLUX_JOB_ID FLUX_PMI_LIBRARY_PATH

	LSF_PM_TASKID PBS_TASKNUM AWS_BATCH_JOB_NUM_NODES _CONDOR_NPROCS HOROVOD_RANK HOROVOD_SIZE

	OMPI_COMM_WORLD_* OMPI_APP_CTX_NUM_PROCS OMPI_ARGV OMPI_COMMAND OMPI_FILE_LOCATION
	OMPI_FIRST_RANKS OMPI_NUM_APP_CTX OMPI_UNIVERSE_SIZE OMPI_WORLD_* OMPI_LIBDIR_LOC
	OMPI_MCA_ess OMPI_MCA_ess_* OMPI_MCA_pmix OMPI_MCA_initial_wdir OMPI_MCA_num_procs
	OMPI_MCA_cpu_type OMPI_MCA_shmem_RUNTIME_QUERY_hint OMPI_MCA_orte_app_num
	OMPI_MCA_orte_bound_at_launch OMPI_MCA_orte_ess_* OMPI_MCA_orte_hnp_uri
	OMPI_MCA_orte_jobfam_session_dir OMPI_MCA_orte_launch OMPI_MCA_orte_local_daemon_uri
	OMPI_MCA_orte_node_regex OMPI_MCA_orte_num_* OMPI_MCA_orte_precondition_transports
	OMPI_MCA_orte_top_session_dir

	SLURM_STEP_* SLURM_STEPID SLURM_PROCID SLURM_LOCALID SLURM_NODEID SLURM_GTIDS
	SLURM_TASK_PID SLURM_SRUN_COMM_* SLURM_PMIX_MAPPING_SERV SLURM_PMIXP_* SLURM_CPU_BIND* SLURM_PTY_*
`)

var tuning = strings.Fields(`PMIX_MCA_* PMIX_INSTALL_PREFIX PMI_DEBUG`)
