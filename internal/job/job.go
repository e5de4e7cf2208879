package job

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control/remote"
	"github.com/lockstep/lockstep/internal/gpu"
	"github.com/lockstep/lockstep/internal/net/mesh"
	"github.com/lockstep/lockstep/internal/settings"
)

// A Job is everything between one Init and its Finalize.
type Job struct {
	// World has all ranks, and Node those of this node. They are nil until Init makes them.
	World, Node *Group
	// Place is what the job reports of this rank's node.
	Place

	id        uint64 // random, not zero, and the same on all ranks
	settings  settings.Settings
	inMain    bool // dist.Main runs the job, and will print its error
	placement cluster.Placement
	topology  topology

	bootstrap backend.Bootstrap // nil for a single process
	// service has the world's ranks, always on the bootstrap backend. It carries the calls
	// of Init and Finalize, and so still works when the world has failed.
	service   *Group
	libraries libraries
	messages  messageCounts

	mesh     *mesh.Mesh    // nil for a single process
	ownsMesh bool          // it is not the bootstrap backend's
	agent    *remote.Agent // nil if this rank is alone, or some rank cannot be reached
	watchdog *watchdog
	status   statusServer

	gpu      *gpu.GPU
	noNCCL   error              // why auto does not take NCCL, or nil
	exported map[string]*string // what each variable that Init set was before; nil if unset

	agentNeeded         atomic.Bool // a group has had members that only the agent reaches
	failed              atomic.Bool // a call has left some group unusable
	ended               atomic.Bool // Finalize has begun
	aborting, following atomic.Bool // this rank, or another, is ending the job

	mu     sync.Mutex
	groups map[*Group]struct{} // those that are open, except service
}

// New returns a job that has not begun. inMain says that Abort will follow any failure.
func New(inMain bool) *Job {
	return &Job{inMain: inMain, groups: map[*Group]struct{}{}, libraries: libraries{tried: map[string]library{}}}
}

// Ended reports whether Finalize has closed the job's groups.
func (j *Job) Ended() bool { return j.ended.Load() }

// MaxGroups is how many groups one rank may have open. Only tests change it.
var MaxGroups = 1 << 14

// register records an open group. It reports false if the job has ended.
func (j *Job) register(g *Group) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.Ended() {
		j.groups[g] = struct{}{}
	}
	return !j.Ended()
}

// unregister reports whether g was open. If so, it is now the caller's to close.
func (j *Job) unregister(g *Group) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	_, open := j.groups[g]
	delete(j.groups, g)
	return open
}

// end marks the job as over, and hands its open groups to the caller to close.
func (j *Job) end() []*Group {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.ended.Store(true)
	defer clear(j.groups)
	return slices.Collect(maps.Keys(j.groups))
}
