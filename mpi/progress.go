package mpi

import (
	"github.com/lockstep/lockstep/internal/native/mpigate"
	"github.com/lockstep/lockstep/internal/native/progress"
)

// progressSource lets other packages keep MPI moving while they wait outside it.
type progressSource struct{}

func (progressSource) Outstanding() bool {
	return pending.count.Load() > progress.Polled.Load() && !Finalized()
}

// Advance probes for a message, which runs a library's progress engine unless
// one matches. It stands back while another call is inside, doing the same.
func (progressSource) Advance() {
	if !mpigate.State.CompareAndSwap(mpigate.Opened, mpigate.Opened|mpigate.Advancing) {
		return
	}
	defer mpigate.State.Add(-mpigate.Advancing)
	for tag, found := session.maxTag, int32(1); found != 0 && tag >= 0; tag-- {
		var status rawStatus
		// On the wrong thread of a funneled MPI, cross refuses.
		if mpiIprobe.cross(false, nil, []arg{anySource.arg(), word(tag), commWorld.arg(), ref(&found), ref(&status)}) != 0 {
			return
		}
	}
}
