package cluster

import (
	"math"
	"strconv"
	"strings"
)

const (
	// A batch script and salloc's shell have Slurm's variables but are one process.
	// Their steps have reserved numbers, which some versions print as negative.
	firstReservedStep = 0xfffffff0

	slurmPorts = 10000
	// stepStride shares no factor with slurmPorts, so that many steps in a row get
	// different ports, and it takes them far from those of neighbouring jobs.
	stepStride = 3821
)

func (env *variables) jobKey() string  { return env.either("SLURM_JOB_ID", "SLURM_JOBID") }
func (env *variables) stepKey() string { return env.either("SLURM_STEP_ID", "SLURM_STEPID") }

func (env *variables) inSlurmStep() bool {
	if !env.has(env.stepKey()) {
		return env.has("SLURM_STEP_NUM_TASKS") // fromSlurm names what is missing
	}
	step := env.number(env.stepKey(), math.MinInt32, math.MaxUint32)
	return step >= 0 && step < firstReservedStep
}

// inheritsStep reports a batch script that was submitted from within a step. Slurm
// leaves it that step's variables, but lists it as the only task on its node.
func (env *variables) inheritsStep() bool {
	return env.values["ENVIRONMENT"] == "BATCH" && env.values["SLURM_GTIDS"] == "0" && !env.has("SLURM_HET_SIZE") && env.tasksOnNode(0) > 1
}

// hasCrayPlugin reports a step of srun --mpi=cray_shasta, which sets the variables of PALS too.
func (env *variables) hasCrayPlugin() bool {
	return env.values["PALS_APID"] == env.values[env.jobKey()]+"."+env.values[env.stepKey()]
}

func (env *variables) fromSlurm() Placement {
	k := keys{
		rank: "SLURM_PROCID", size: env.either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), localRank: "SLURM_LOCALID",
		nodeRank: "SLURM_NODEID", numNodes: "SLURM_STEP_NUM_NODES",
	}
	env.need(Slurm, env.stepKey(), k.rank, k.size, k.localRank)
	p := env.read(Slurm, k)
	tasks := env.tasksOnNode(p.NodeRank)
	if p.LocalRank < tasks && tasks <= p.Size {
		p.LocalSize = tasks
	}
	if !env.has("MASTER_ADDR") {
		p.MasterAddr = env.firstHost()
	}
	if !env.has("MASTER_PORT") {
		p.MasterPort = env.stepPort()
	}
	// A site's default plugin leaves SLURM_MPI_TYPE unset.
	plugin := env.values["SLURM_MPI_TYPE"]
	p.PMI = plugin != "none" && (plugin != "" || env.has("PMIX_RANK") || env.has("PMI_RANK") || env.hasCrayPlugin())

	if conflict := env.compareTorch(&p, k); conflict != "" {
		env.failf("%s; unset the first three, or start the ranks inside the step with distrun or torchrun", conflict)
	}
	return p
}

func (env *variables) firstHost() string {
	const key = "SLURM_STEP_NODELIST" // the job may have more hosts
	env.need(Slurm, key)
	patterns, _, err := parseHostlist(env.values[key])
	if err != nil {
		env.failf("%s: %w", key, err)
		return ""
	}
	var first string
	patterns[0].expand(func(host string) bool {
		first = host
		return false
	})
	return first
}

func (env *variables) stepPort() int {
	env.need(Slurm, env.jobKey())
	job, step := env.number(env.jobKey(), 0, math.MaxUint32), env.number(env.stepKey(), 0, math.MaxUint32)
	return basePort + (job+step*stepStride)%slurmPorts
}

// tasksOnNode reads one node's count from a list such as "3,1(x2)".
func (env *variables) tasksOnNode(node int) int {
	const key = "SLURM_STEP_TASKS_PER_NODE"
	if node == unknown || !env.has(key) {
		return unknown
	}
	for run := range strings.SplitSeq(env.values[key], ",") {
		count, times, repeated := strings.Cut(run, "(x")
		if !repeated {
			times = "1)"
		}
		times, closed := strings.CutSuffix(times, ")")
		tasks, err1 := strconv.ParseUint(count, 10, 31)
		nodes, err2 := strconv.ParseUint(times, 10, 31)
		if err1 != nil || err2 != nil || !closed {
			env.failf("%s=%q is not a list such as 3,1(x2); pass Slurm's variables on unchanged", key, env.values[key])
			break
		}
		node -= int(nodes)
		if node < 0 {
			return int(tasks)
		}
	}
	return unknown
}
