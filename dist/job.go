package dist

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/net/mesh"
)

// A job is everything between one Init and its Finalize.
type job struct {
	settings  settings
	backend   backend.Bootstrap // nil for a single process
	mesh      *mesh.Mesh        // nil until something needs it
	placement cluster.Placement
	topology  topology
	world     *Group
	node      *Group
	// service has the world's ranks, always on the backend. It carries the calls
	// of Init and Finalize, and so still works when the world has failed.
	service *Group

	libraries libraries
	control   jobControl
	device    jobDevice
	exported  exported

	failed atomic.Bool // a call has left some group unusable
	ended  atomic.Bool

	mu     sync.Mutex
	groups map[*Group]struct{} // those that are open, except service
}

var (
	// lifecycle is held through Init and Finalize. It guards unfinalized.
	lifecycle sync.Mutex
	// unfinalized is the job that Finalize has to end, even if its Init failed.
	unfinalized *job

	// latest is the last job whose Init succeeded.
	latest atomic.Pointer[job]
)

// World returns the group of all ranks, or nil before Init and after Finalize.
func World() *Group {
	if j := latest.Load(); j != nil && !j.ended.Load() {
		return j.world
	}
	return nil
}

// NodeGroup returns the group of the ranks on this node, in the order of their world
// ranks, or nil before Init and after Finalize.
func NodeGroup() *Group {
	if w := World(); w != nil {
		return w.job.node
	}
	return nil
}

// adopt records an open group. It reports false if the job has ended.
func (j *job) adopt(g *Group) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ended.Load() {
		return false
	}
	j.groups[g] = struct{}{}
	return true
}

// forget reports whether g was open. If so, it is now the caller's to close.
func (j *job) forget(g *Group) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	_, open := j.groups[g]
	delete(j.groups, g)
	return open
}

// end marks the job as over, and hands its open groups to the caller to close.
func (j *job) end() []*Group {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.ended.Store(true)
	defer clear(j.groups)
	return slices.Collect(maps.Keys(j.groups))
}
