package dist

// single stands in for the job before Init.
var single = &job{
	world:    &Group{ranks: []int{0}},
	topology: topology{localSize: 1, numNodes: 1},
}

func placed() *job {
	if j := latest.Load(); j != nil {
		return j
	}
	return single
}

// Rank returns this process's rank in the job. Like the other functions that
// describe its place, it describes a single process before Init, and keeps its
// value after Finalize, so that "if dist.Rank() == 0" still picks one process.
func Rank() int { return placed().world.rank }

// WorldSize returns the number of ranks in the job.
func WorldSize() int { return placed().world.Size() }

// LocalRank returns this process's rank among those on its node.
func LocalRank() int { return placed().topology.localRank }

// LocalSize returns the number of ranks on this node.
func LocalSize() int { return placed().topology.localSize }

// NodeRank returns this node's number. Nodes count from 0, in the order of their
// lowest ranks.
func NodeRank() int { return placed().topology.nodeRank }

// NumNodes returns the number of nodes in the job.
func NumNodes() int { return placed().topology.numNodes }
