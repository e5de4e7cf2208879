package dist

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/gpu"
	"github.com/lockstep/lockstep/internal/job"
)

func placed() *job.Job {
	if j := latest.Load(); j != nil {
		return j.Job
	}
	return single
}

// single stands in for the job before Init.
var single = &job.Job{World: &job.Group{Ranks: []int{0}}, Place: job.Place{LocalSize: 1, NumNodes: 1}}

// Rank returns this process's rank in the job. Like the other functions that
// describe its place, it describes a single process before Init, and keeps its
// value after Finalize, so that "if dist.Rank() == 0" still picks one process.
func Rank() int { return placed().World.Rank }

// WorldSize returns the number of ranks in the job.
func WorldSize() int { return len(placed().World.Ranks) }

// LocalRank returns this process's rank among those on its node.
func LocalRank() int { return placed().LocalRank }

// LocalSize returns the number of ranks on this node.
func LocalSize() int { return placed().LocalSize }

// NodeRank returns this node's number. Nodes count from 0, in the order of their
// lowest ranks.
func NodeRank() int { return placed().NodeRank }

// NumNodes returns the number of nodes in the job.
func NumNodes() int { return placed().NumNodes }

// Device returns this rank's GPU as "cuda:N", or "cpu" if it sees none. N is the local
// rank, wrapped around the number of GPUs that it sees.
func Device() string {
	if index := DeviceIndex(); index >= 0 {
		return fmt.Sprint("cuda:", index)
	}
	return "cpu"
}

// DeviceIndex returns the N of [Device], as ncclbind.OpenDevice takes it, or -1.
func DeviceIndex() int { return gpu.Index(LocalRank()) }
