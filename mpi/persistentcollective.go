package mpi

import "slices"

func (l Layout) clone() Layout { return Layout{slices.Clone(l.Counts), slices.Clone(l.Offsets)} }

// BarrierInit sets up a [Comm.Ibarrier]. It stands for MPI_Barrier_init.
func (c *Comm) BarrierInit() *Persistent { return Persist(c.Ibarrier) }

// BcastInit sets up an [Ibcast]. It stands for MPI_Bcast_init.
func BcastInit[T any](c *Comm, buf []T, root int) *Persistent {
	return Persist(func() (*Request, error) { return Ibcast(c, buf, root) })
}

// GatherInit sets up an [Igather]. It stands for MPI_Gather_init.
func GatherInit[T any](c *Comm, dst, src []T, root int) *Persistent {
	return Persist(func() (*Request, error) { return Igather(c, dst, src, root) })
}

// GathervInit sets up an [Igatherv]. It stands for MPI_Gatherv_init.
func GathervInit[T any](c *Comm, dst []T, layout Layout, src []T, root int) *Persistent {
	layout = layout.clone()
	return Persist(func() (*Request, error) { return Igatherv(c, dst, layout, src, root) })
}

// ScatterInit sets up an [Iscatter]. It stands for MPI_Scatter_init.
func ScatterInit[T any](c *Comm, dst, src []T, root int) *Persistent {
	return Persist(func() (*Request, error) { return Iscatter(c, dst, src, root) })
}

// ScattervInit sets up an [Iscatterv]. It stands for MPI_Scatterv_init.
func ScattervInit[T any](c *Comm, dst, src []T, layout Layout, root int) *Persistent {
	layout = layout.clone()
	return Persist(func() (*Request, error) { return Iscatterv(c, dst, src, layout, root) })
}

// AllgatherInit sets up an [Iallgather]. It stands for MPI_Allgather_init.
func AllgatherInit[T any](c *Comm, dst, src []T) *Persistent {
	return Persist(func() (*Request, error) { return Iallgather(c, dst, src) })
}

// AllgathervInit sets up an [Iallgatherv]. It stands for MPI_Allgatherv_init.
func AllgathervInit[T any](c *Comm, dst []T, layout Layout, src []T) *Persistent {
	layout = layout.clone()
	return Persist(func() (*Request, error) { return Iallgatherv(c, dst, layout, src) })
}

// AlltoallInit sets up an [Ialltoall]. It stands for MPI_Alltoall_init.
func AlltoallInit[T any](c *Comm, dst, src []T) *Persistent {
	return Persist(func() (*Request, error) { return Ialltoall(c, dst, src) })
}

// AlltoallvInit sets up an [Ialltoallv]. It stands for MPI_Alltoallv_init.
func AlltoallvInit[T any](c *Comm, dst []T, dstLayout Layout, src []T, srcLayout Layout) *Persistent {
	dstLayout, srcLayout = dstLayout.clone(), srcLayout.clone()
	return Persist(func() (*Request, error) { return Ialltoallv(c, dst, dstLayout, src, srcLayout) })
}

// AlltoallwInit sets up an [Ialltoallw]. It stands for MPI_Alltoallw_init.
func AlltoallwInit[T any](c *Comm, dst []T, dstBlocks []Block[T], src []T, srcBlocks []Block[T]) *Persistent {
	dstBlocks, srcBlocks = slices.Clone(dstBlocks), slices.Clone(srcBlocks)
	return Persist(func() (*Request, error) { return Ialltoallw(c, dst, dstBlocks, src, srcBlocks) })
}

// ReduceInit sets up an [Ireduce]. It stands for MPI_Reduce_init.
func ReduceInit[T Number](c *Comm, dst, src []T, op Op, root int) *Persistent {
	return Persist(func() (*Request, error) { return Ireduce(c, dst, src, op, root) })
}

// AllreduceInit sets up an [Iallreduce]. It stands for MPI_Allreduce_init.
func AllreduceInit[T Number](c *Comm, dst, src []T, op Op) *Persistent {
	return Persist(func() (*Request, error) { return Iallreduce(c, dst, src, op) })
}

// ReduceScatterInit sets up an [IreduceScatter]. It stands for MPI_Reduce_scatter_block_init.
func ReduceScatterInit[T Number](c *Comm, dst, src []T, op Op) *Persistent {
	return Persist(func() (*Request, error) { return IreduceScatter(c, dst, src, op) })
}

// ReduceScattervInit sets up an [IreduceScatterv]. It stands for MPI_Reduce_scatter_init.
func ReduceScattervInit[T Number](c *Comm, dst, src []T, counts []int, op Op) *Persistent {
	counts = slices.Clone(counts)
	return Persist(func() (*Request, error) { return IreduceScatterv(c, dst, src, counts, op) })
}

// ScanInit sets up an [Iscan]. It stands for MPI_Scan_init.
func ScanInit[T Number](c *Comm, dst, src []T, op Op) *Persistent {
	return Persist(func() (*Request, error) { return Iscan(c, dst, src, op) })
}

// ExscanInit sets up an [Iexscan]. It stands for MPI_Exscan_init.
func ExscanInit[T Number](c *Comm, dst, src []T, op Op) *Persistent {
	return Persist(func() (*Request, error) { return Iexscan(c, dst, src, op) })
}

// NeighborAllgatherInit sets up an [IneighborAllgather]. It stands for MPI_Neighbor_allgather_init.
func NeighborAllgatherInit[T any](c *Cart, dst, src []T) *Persistent {
	return Persist(func() (*Request, error) { return IneighborAllgather(c, dst, src) })
}

// NeighborAlltoallInit sets up an [IneighborAlltoall]. It stands for MPI_Neighbor_alltoall_init.
func NeighborAlltoallInit[T any](c *Cart, dst, src []T) *Persistent {
	return Persist(func() (*Request, error) { return IneighborAlltoall(c, dst, src) })
}

// GraphAllgatherInit sets up an [IgraphAllgather]. It stands for MPI_Neighbor_allgather_init.
func GraphAllgatherInit[T any](g *Graph, dst, src []T) *Persistent {
	return Persist(func() (*Request, error) { return IgraphAllgather(g, dst, src) })
}

// GraphAlltoallInit sets up an [IgraphAlltoall]. It stands for MPI_Neighbor_alltoall_init.
func GraphAlltoallInit[T any](g *Graph, dst, src []T) *Persistent {
	return Persist(func() (*Request, error) { return IgraphAlltoall(g, dst, src) })
}

// NeighborAllgathervInit sets up an [IneighborAllgatherv]. It stands for MPI_Neighbor_allgatherv_init.
func NeighborAllgathervInit[T any](t Topology, dst []T, layout Layout, src []T) *Persistent {
	layout = layout.clone()
	return Persist(func() (*Request, error) { return IneighborAllgatherv(t, dst, layout, src) })
}

// NeighborAlltoallvInit sets up an [IneighborAlltoallv]. It stands for MPI_Neighbor_alltoallv_init.
func NeighborAlltoallvInit[T any](t Topology, dst []T, dstLayout Layout, src []T, srcLayout Layout) *Persistent {
	dstLayout, srcLayout = dstLayout.clone(), srcLayout.clone()
	return Persist(func() (*Request, error) { return IneighborAlltoallv(t, dst, dstLayout, src, srcLayout) })
}

// NeighborAlltoallwInit sets up an [IneighborAlltoallw]. It stands for MPI_Neighbor_alltoallw_init.
func NeighborAlltoallwInit[T any](t Topology, dst []T, dstBlocks []Block[T], src []T, srcBlocks []Block[T]) *Persistent {
	dstBlocks, srcBlocks = slices.Clone(dstBlocks), slices.Clone(srcBlocks)
	return Persist(func() (*Request, error) { return IneighborAlltoallw(t, dst, dstBlocks, src, srcBlocks) })
}
