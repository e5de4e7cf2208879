package mpi

import (
	"errors"
	"math"
)

// Root is what the root passes as root in a collective on an intercommunicator. The rest of its
// group passes [ProcNull], and the other group the root's rank.
const Root = -1004

var (
	mpiIntercommCreate = declare("MPI_Intercomm_create")
	mpiIntercommMerge  = declare("MPI_Intercomm_merge")
	mpiCommRemoteSize  = declare("MPI_Comm_remote_size")
	mpiCommRemoteGroup = declare("MPI_Comm_remote_group")
)

// IntercommCreate joins c and another communicator with no rank in common. All ranks of both call
// it. Each group names its leader, and the two leaders reach each other through bridge, with a tag
// that no other message there has. Only a leader uses bridge and remoteLeader.
//
// On an intercommunicator, a source or destination is a rank of the other group. Collectives move
// data from each group to the other, and have a block for each rank of the other group; see also
// [Root]. Nothing works in place. There are no scans, topologies, windows or files, and of the
// collectives with datatypes only [Alltoallw].
//
// It is MPI_Intercomm_create.
func (c *Comm) IntercommCreate(leader int, bridge *Comm, remoteLeader, tag int) (*Comm, error) {
	k := begin[byte](c, "IntercommCreate")
	defer k.reserve().release()
	k.needsIntra()
	k.rank("leader", leader)
	through := commNull.arg()
	if !k.failed() && c.rank == leader {
		k.check(bridge.usable())
		if !k.failed() && (remoteLeader < 0 || remoteLeader >= bridge.peers() || bridge.remote == 0 && remoteLeader == bridge.rank) {
			k.failf("the remote leader %d is not another rank of the bridge, which has 0 to %d", remoteLeader, bridge.peers()-1)
		}
		if !k.failed() {
			through = word(bridge.handle)
		}
	}
	return k.endComm(k.create(mpiIntercommCreate, k.on(), word(leader), through, word(remoteLeader), k.tag(tag)))
}

// Merge returns a communicator of both groups of an intercommunicator. The ranks of one group
// pass true, and come last. It is collective.
//
// It is MPI_Intercomm_merge.
func (c *Comm) Merge(high bool) (*Comm, error) {
	k := begin[byte](c, "Merge")
	defer k.reserve().release()
	k.needsInter()
	return k.endComm(k.create(mpiIntercommMerge, k.on(), word(truth(high))))
}

// RemoteSize returns the number of ranks in the other group, or 0 if c is no intercommunicator.
//
// It is MPI_Comm_remote_size and MPI_Comm_test_inter.
func (c *Comm) RemoteSize() int {
	if c == nil {
		return 0
	}
	return c.remote
}

// RemoteGroup returns the processes of the other group of an intercommunicator.
//
// It is MPI_Comm_remote_group.
func (c *Comm) RemoteGroup() (*Group, error) {
	k := begin[byte](c, "RemoteGroup")
	k.needsInter()
	return k.endGroup(k.create(mpiCommRemoteGroup, k.on()))
}

// peers returns how many ranks this one can name.
func (c *Comm) peers() int {
	if c.remote > 0 {
		return c.remote
	}
	return c.size
}

func (k *call) needsIntra() {
	if k.comm.remote > 0 {
		k.check(errors.New("this is an intercommunicator; join its groups with Merge first"))
	}
}

func (k *call) needsInter() {
	if k.comm.remote == 0 {
		k.check(errors.New("this is no intercommunicator; IntercommCreate makes one"))
	}
}

// isRoot reports whether root names this rank.
func (k *call) isRoot(root int) bool {
	if k.comm.remote > 0 {
		return root == Root
	}
	return root == k.comm.rank
}

// hasBlock reports whether this rank gives a block to root, or gets one.
func (k *call) hasBlock(root int) bool { return k.comm.remote == 0 || root >= 0 }

func (k *call) interRoot(root int) arg {
	switch root {
	case Root:
		return interRoot.arg()
	case ProcNull:
		return procNull.arg()
	}
	return k.rank("root", root)
}

// Between groups, no rank knows how much the others move. So all gathers, scatters and
// all-to-alls go through exchange, and a broadcast or reduction is a single call.

const noneInPlace = "nothing works in place on an intercommunicator"

// standIn returns an element to move in the place of none. Open MPI 4 and 5 skip a broadcast or
// reduction of no elements, so a rank that passes ProcNull and no buffer would fall out of step.
func (k *call) standIn(use int) []byte { return k.scratch(use, k.unit.size) }

func (k *call) interBcast(buf []byte, root int) {
	if len(buf) == 0 {
		buf = k.standIn(forRows)
	}
	count, datatype := k.extent(buf)
	k.issue(mpiBcast, out(buf), count, datatype, k.interRoot(root), k.on())
}

// interBlocks checks where the other group's blocks lie in buf: by layout, or for nil equally.
func (k *call) interBlocks(role string, buf []byte, layout *Layout) tiling {
	switch {
	case layout == nil:
		count := k.count(buf) / k.comm.remote
		k.length(role, buf, count*k.comm.remote, "or another multiple of the size of the other group")
		return tiling{count: count, stride: count}
	case role == "dst":
		k.fitsApart(buf, *layout)
	default:
		k.fits(role, buf, *layout)
	}
	return tiling{Layout: *layout}
}

func (k *call) interGather(dst []byte, layout *Layout, src []byte, root int) {
	var into, from tiling
	k.interRoot(root)
	if root == Root {
		into, src = k.interBlocks("dst", dst, layout), nil
	} else if dst = nil; root >= 0 {
		from = tiling{count: k.count(src), only: root + 1}
	}
	k.exchange(dst, &into, src, &from)
}

func (k *call) interScatter(dst, src []byte, layout *Layout, root int) {
	var into, from tiling
	k.interRoot(root)
	if root == Root {
		from, dst = k.interBlocks("src", src, layout), nil
	} else if src = nil; root >= 0 {
		into = tiling{count: k.count(dst), only: root + 1}
	}
	k.exchange(dst, &into, src, &from)
}

func (k *call) interAllgather(dst []byte, layout *Layout, src []byte) {
	into := k.interBlocks("dst", dst, layout)
	k.apart(dst, src, noneInPlace)
	k.exchange(dst, &into, src, &tiling{count: k.count(src)})
}

func (k *call) interAlltoall(dst, src []byte) {
	into, from := k.interBlocks("dst", dst, nil), k.interBlocks("src", src, nil)
	k.apart(dst, src, noneInPlace)
	k.exchange(dst, &into, src, &from)
}

// interReduce returns the rows that are left to fold into dst, if the arithmetic is ours.
func (k *call) interReduce(how reach, dst, src []byte, op *constant, root int) (rows []byte) {
	switch {
	case how > reachRoot:
		k.needsIntra()
	case how == reachAll:
		k.length("dst", dst, k.count(src), "as many as src")
		k.apart(dst, src, noneInPlace)
	case root == Root:
		src = nil
	case root == ProcNull:
		dst, src = nil, nil
	default:
		dst = nil
	}
	count := max(k.count(dst), k.count(src))
	if count > math.MaxInt32 {
		k.failf("a reduction on an intercommunicator takes %d elements, not %d; reduce a part at a time", math.MaxInt32, count)
	}
	switch {
	case k.failed():
	case op == nil && how == reachAll:
		rows = k.scratch(forRows, len(dst)*k.comm.remote)
		k.interAllgather(rows, nil, src)
	case op == nil:
		rows = k.scratch(forRows, len(dst)*k.comm.remote)
		k.interGather(rows, nil, src, root)
	case how == reachAll:
		k.issue(mpiReductions[how], in(src), out(dst), word(count), k.datatype(), op.arg(), k.on())
	default:
		if count == 0 {
			dst, src, count = k.standIn(forRows), k.standIn(forArrays), 1
		}
		k.issue(mpiReductions[how], in(src), out(dst), word(count), k.datatype(), op.arg(), k.interRoot(root), k.on())
	}
	return rows
}

func (k *call) startInterReduce(how reach, dst, src []byte, by reducer, root int) {
	rows, ranks := k.interReduce(how, dst, src, by.library, root), k.comm.remote
	k.request.finish = func() { copy(dst, by.apply(rows, len(rows)/ranks, ranks)) }
}

// interReduceScatter reduces the whole of the other group's src, and keeps this rank's block.
func (k *call) interReduceScatter(dst, src []byte, t *tiling, by reducer) {
	if k.failed() {
		return
	}
	k.length("dst", dst, k.count(k.block(src, t, k.comm.rank)), "this rank's block")
	k.apart(dst, src, noneInPlace)
	all, ranks := memory(make([]uint64, (len(src)+7)/8))[:len(src)], k.comm.remote
	if k.request != nil {
		k.request.pin(all)
	}
	own := k.block(all, t, k.comm.rank)
	rows := k.interReduce(reachAll, all, src, by.library, 0)
	fold := func() { copy(all, by.apply(rows, len(rows)/ranks, ranks)) }
	if r := k.request; r != nil {
		dst := r.dst
		r.finish = func() { fold(); copy(dst, own) }
	} else if !k.failed() {
		fold()
		copy(dst, own)
	}
}
