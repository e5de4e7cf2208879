"""collectives.c on mpi4py, through its buffer interface: on_mpi4py.py SECONDS NAME:BYTES..."""

import sys
from array import array

import method
import mpi4py

mpi4py.rc.threads = False  # the lowest thread level, as in C
from mpi4py import MPI  # noqa: E402  (the import starts MPI)


class Mpi4py:
    def __init__(self) -> None:
        self.world = MPI.COMM_WORLD
        self.rank, self.ranks, self.root = self.world.Get_rank(), self.world.Get_size(), 0

    def prepare(self, name: str, dst: memoryview, src: memoryview) -> method.Run:
        world, into, out = self.world, [dst, MPI.FLOAT], [src, MPI.FLOAT]
        return {
            "allreduce": method.repeated(world.Allreduce, MPI.IN_PLACE, into, MPI.SUM),
            "broadcast": method.rotating(self, world.Bcast, into),
            "allgather": method.repeated(world.Allgather, out, into),
            "reducescatter": method.repeated(world.Reduce_scatter_block, out, into, MPI.SUM),
            "alltoall": method.repeated(world.Alltoall, out, into),
            "barrier": method.repeated(world.Barrier),
            "latency": method.round_trips(self.rank, world.Send, out, world.Recv, into),
        }[name]

    def barrier(self) -> None:
        self.world.Barrier()

    def largest(self, values: list[float]) -> list[float]:
        buffer = array("d", values)
        self.world.Allreduce(MPI.IN_PLACE, buffer, MPI.MAX)
        return list(buffer)


method.measure(Mpi4py(), sys.argv[1:])
