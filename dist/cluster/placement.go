package cluster

// A Launcher is what started a process. Its text is made for messages.
type Launcher string

// The launchers that [Detect] knows.
const (
	None        Launcher = ""
	Torchrun    Launcher = "torchrun" // distrun too, which sets the same variables
	OpenMPI     Launcher = "Open MPI's mpirun"
	Hydra       Launcher = "MPICH's mpirun (Hydra)"
	PALS        Launcher = "Cray PALS"
	Slurm       Launcher = "Slurm's srun"
	PMILauncher Launcher = "a PMI launcher" // any other that speaks PMI or PMIx, such as prterun
	ByHand      Launcher = "RANK and WORLD_SIZE"
)

// A Placement is a process's place among those that a launcher started. A number
// is -1 and a string is empty where the launcher does not say. With no launcher
// the process is rank 0 of 1, on node 0 of 1.
type Placement struct {
	Rank, Size           int
	LocalRank, LocalSize int // among the ranks of this node
	NodeRank, NumNodes   int

	// Where ranks meet without MPI. An IPv6 address has no brackets.
	MasterAddr string
	MasterPort int

	Launcher Launcher
	PMI      bool     // MPI_Init can reach the launcher
	Warnings []string // variables that were ignored, and why
}

const unknown = -1

func unplaced(launcher Launcher) Placement {
	return Placement{
		Rank: unknown, Size: unknown, LocalRank: unknown, LocalSize: unknown,
		NodeRank: unknown, NumNodes: unknown, MasterPort: unknown, Launcher: launcher,
	}
}

// infer fills in what follows for a job that is all on one node.
func (p *Placement) infer() {
	if p.Size != 1 && (p.Size == unknown || p.LocalSize != p.Size) && p.NumNodes != 1 {
		return
	}
	fill := func(field *int, value int) {
		if *field == unknown {
			*field = value
		}
	}
	fill(&p.LocalRank, p.Rank)
	fill(&p.LocalSize, p.Size)
	fill(&p.NodeRank, 0)
	fill(&p.NumNodes, 1)
}
