package launcher

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
)

// A Place is where one node's ranks belong in a job whose store the launcher hosts.
type Place struct {
	First, Count, Size int // this node has Count ranks from First, of Size in all
	Node, Nodes        int
	MasterAddr         string
	MasterPort         int
	RunID              string
	Restarts           int
	MaxRestarts        int
}

// Variables returns what torchrun would tell rank.
func (p Place) Variables(rank int) []string {
	return []string{
		fmt.Sprint("RANK=", rank),
		fmt.Sprint("WORLD_SIZE=", p.Size),
		fmt.Sprint("LOCAL_RANK=", rank-p.First),
		fmt.Sprint("LOCAL_WORLD_SIZE=", p.Count),
		fmt.Sprint("GROUP_RANK=", p.Node),
		fmt.Sprint("GROUP_WORLD_SIZE=", p.Nodes),
		fmt.Sprint("ROLE_RANK=", rank),
		fmt.Sprint("ROLE_WORLD_SIZE=", p.Size),
		"MASTER_ADDR=" + p.MasterAddr,
		fmt.Sprint("MASTER_PORT=", p.MasterPort),
		"TORCHELASTIC_RUN_ID=" + p.RunID,
		fmt.Sprint("TORCHELASTIC_RESTART_COUNT=", p.Restarts),
		fmt.Sprint("TORCHELASTIC_MAX_RESTARTS=", p.MaxRestarts),
		"TORCHELASTIC_USE_AGENT_STORE=True",
	}
}

// ThreadLimits returns the variables that keep count ranks from each taking all of
// this node's CPUs, without those that environ sets.
func ThreadLimits(environ []string, count int) []string {
	if count == 1 {
		return nil
	}
	limits := []string{"OMP_NUM_THREADS=1", fmt.Sprint("GOMAXPROCS=", max(1, runtime.GOMAXPROCS(0)/count))}
	return slices.DeleteFunc(limits, func(limit string) bool {
		prefix := limit[:strings.IndexByte(limit, '=')+1]
		return slices.ContainsFunc(environ, func(entry string) bool { return strings.HasPrefix(entry, prefix) && entry != prefix })
	})
}
