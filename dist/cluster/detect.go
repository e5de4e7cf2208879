package cluster

import (
	"fmt"
	"math"
	"strings"

	"github.com/lockstep/lockstep/internal/settings/env"
)

const (
	defaultAddr = "127.0.0.1"
	basePort    = 15000

	// exportedKey says that dist.Init has overwritten torchKeys. Its options may
	// have changed the local rank, so they need not agree with the launcher's.
	exportedKey = string(env.Exported)
)

var torchKeys = []string{"RANK", "LOCAL_RANK", "WORLD_SIZE"}

// keys names the variables in which a launcher gives a placement.
type keys struct{ rank, size, localRank, localSize, nodeRank, numNodes string }

var (
	torch = keys{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE"}
	// OMPI_COMM_WORLD_NODE_RANK is a rank within the node, and not the node's index.
	openMPI     = keys{rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE", localRank: "OMPI_COMM_WORLD_LOCAL_RANK", localSize: "OMPI_COMM_WORLD_LOCAL_SIZE"}
	hydra       = keys{rank: "PMI_RANK", size: "PMI_SIZE", localRank: "MPI_LOCALRANKID", localSize: "MPI_LOCALNRANKS"}
	pals        = keys{rank: "PALS_RANKID", size: "PMI_SIZE", localRank: "PALS_LOCAL_RANKID", localSize: "PALS_LOCAL_SIZE", nodeRank: "PALS_NODEID"}
	pmi         = keys{rank: "PMI_RANK", size: "PMI_SIZE"}
	pmiPort     = keys{rank: "PMI_ID"}
	pmix        = keys{rank: "PMIX_RANK"}
	mvapich     = keys{rank: "MV2_COMM_WORLD_RANK", size: "MV2_COMM_WORLD_SIZE", localRank: "MV2_COMM_WORLD_LOCAL_RANK", localSize: "MV2_COMM_WORLD_LOCAL_SIZE"}
	flux        = keys{rank: "FLUX_TASK_RANK", size: "FLUX_JOB_SIZE", localRank: "FLUX_TASK_LOCAL_ID"}
	jsrun       = keys{rank: "JSM_NAMESPACE_RANK", size: "JSM_NAMESPACE_SIZE", localRank: "JSM_NAMESPACE_LOCAL_RANK", localSize: "JSM_NAMESPACE_LOCAL_SIZE"}
	aprun       = keys{rank: "ALPS_APP_PE"}
	poe         = keys{rank: "MP_CHILD", size: "MP_PROCS"}
	platformMPI = keys{rank: "MPI_RANKID", size: "MPI_NRANKS"}
)

// Detect finds a process's placement in environ, a list of "key=value" strings
// such as os.Environ returns.
//
// The innermost launcher wins: torchrun or distrun, then an MPI launcher, then a
// Slurm step, then RANK, LOCAL_RANK and WORLD_SIZE set by hand. With MASTER_ADDR,
// LOCAL_RANK may be left out. A batch script that does not call srun is one process.
// MASTER_ADDR and MASTER_PORT override the launcher's meeting place.
//
// Spaces, quotes and line ends around a value are dropped, and an empty value counts
// as not set. A value that is out of range, a missing one, and a contradiction are
// errors that name the variables.
func Detect(environ []string) (Placement, error) {
	env := parse(environ)
	p := env.innermost()
	if env.has("MASTER_ADDR") {
		p.MasterAddr = env.host("MASTER_ADDR")
	}
	if env.has("MASTER_PORT") {
		p.MasterPort = env.number("MASTER_PORT", 1, math.MaxUint16)
	}
	if env.err != nil {
		return Placement{}, fmt.Errorf("cluster: %w", env.err)
	}
	p.infer()
	return p, nil
}

func (env *variables) innermost() Placement {
	switch {
	case env.has("TORCHELASTIC_RUN_ID") && env.has(torchKeys...):
		return env.fromTorch(Torchrun)
	case env.has(openMPI.rank):
		env.need(OpenMPI, openMPI.size)
		return env.fromMPI(OpenMPI, openMPI)
	case env.has(hydra.localRank, hydra.rank):
		env.need(Hydra, hydra.size)
		return env.fromMPI(Hydra, hydra)
	case env.has(hydra.localRank, "PMI_ID"): // mpirun -pmi-port, which does not give the size
		k := hydra
		k.rank = "PMI_ID"
		return env.fromMPI(Hydra, k)
	case env.has(pmix.rank, "PRTE_LAUNCHED"): // prterun, whose daemons may be a Slurm step
		return env.fromMPI(PMILauncher, pmix)
	case env.has(flux.rank) && (env.same(flux.rank, pmi.rank) || env.same(flux.rank, pmix.rank)): // its brokers may be a Slurm step
		return env.fromMPI(PMILauncher, flux)
	case env.has(pals.rank) && !env.hasCrayPlugin():
		return env.fromMPI(PALS, pals)
	case env.inheritsStep(): // and perhaps its PMI variables
	case env.inSlurmStep():
		return env.fromSlurm()
	case env.has(pmi.rank, pmi.size):
		return env.fromMPI(PMILauncher, pmi)
	case env.has(mvapich.rank, mvapich.size):
		return env.fromMPI(PMILauncher, mvapich)
	case env.has(pmiPort.rank, "PMI_PORT"):
		return env.fromMPI(PMILauncher, pmiPort)
	case env.has(jsrun.rank, pmix.rank):
		return env.fromMPI(PMILauncher, jsrun)
	case env.has(pmix.rank):
		return env.fromMPI(PMILauncher, pmix)
	case env.has(aprun.rank):
		return env.fromMPI(PMILauncher, aprun)
	case env.has(poe.rank, poe.size):
		return env.fromMPI(PMILauncher, poe)
	case env.has(platformMPI.rank, platformMPI.size):
		return env.fromMPI(PMILauncher, platformMPI)
	}
	switch set, missing := env.split(torchKeys...); {
	case missing == nil, env.has(torch.rank, torch.size, "MASTER_ADDR"): // Kubeflow gives no local rank
		return env.fromTorch(ByHand)
	case set != nil:
		env.failf("%s without %s; set all three, or none", env.show(set...), strings.Join(missing, " and "))
	}
	p := unplaced(None)
	p.Rank, p.Size = 0, 1
	return p
}

func (env *variables) read(launcher Launcher, k keys) Placement {
	p := unplaced(launcher)
	p.Rank, p.Size = env.position(k.rank, k.size)
	p.LocalRank, p.LocalSize = env.position(k.localRank, k.localSize)
	p.NodeRank, p.NumNodes = env.position(k.nodeRank, k.numNodes)
	if p.Size == unknown {
		return p
	}
	env.position(k.localRank, k.size)
	env.position(k.nodeRank, k.size)
	env.number(k.localSize, 1, p.Size)
	env.number(k.numNodes, 1, p.Size)
	return p
}

func (env *variables) fromTorch(launcher Launcher) Placement {
	k := torch
	if env.has(exportedKey) {
		k.localRank = ""
	}
	p := env.read(launcher, k)
	p.LocalRank = env.number(torch.localRank, 0, math.MaxInt32)
	p.MasterAddr, p.MasterPort = defaultAddr, basePort
	return p
}

func (env *variables) fromMPI(launcher Launcher, k keys) Placement {
	p := env.read(launcher, k)
	p.PMI = true
	if conflict := env.compareTorch(&p, k); conflict != "" {
		p.Warnings = append(p.Warnings, conflict+", and are ignored")
	}
	return p
}

// compareTorch looks at torch's variables under another launcher. It warns of a
// partial set, and describes a complete one that disagrees.
func (env *variables) compareTorch(p *Placement, k keys) (conflict string) {
	set, missing := env.split(torchKeys...)
	if set == nil || env.has(exportedKey) {
		return ""
	}
	if missing != nil {
		p.Warnings = append(p.Warnings, fmt.Sprintf("ignoring %s, set without %s under %s",
			env.show(set...), strings.Join(missing, " and "), p.Launcher))
		return ""
	}
	lenient := variables{values: env.values} // its faults count as disagreement
	for i, theirs := range []int{p.Rank, p.LocalRank, p.Size} {
		if theirs != unknown && lenient.number(torchKeys[i], 0, math.MaxInt32) != theirs {
			given, _ := env.split(k.rank, k.localRank, k.size)
			return fmt.Sprintf("%s contradict %s from %s", env.show(torchKeys...), env.show(given...), p.Launcher)
		}
	}
	return ""
}
