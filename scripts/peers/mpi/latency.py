"""latency.c with mpi4py, through its buffer interface."""

import mmap
import statistics
import sys
from array import array
from collections.abc import Callable

import mpi4py

mpi4py.rc.thread_level = sys.argv[1]
from mpi4py import MPI  # noqa: E402  (the import starts MPI)

BATCHES = 9
world = MPI.COMM_WORLD
rank = world.Get_rank()


def pingpong(dst: memoryview, src: memoryview, iterations: int) -> None:
    send, recv, into, out = world.Send, world.Recv, [dst, MPI.FLOAT], [src, MPI.FLOAT]
    for _ in range(0, iterations, 2):
        if rank == 0:
            send(out, 1, 0)
        recv(into, 1 - rank, 0)
        if rank == 1:
            send(out, 0, 0)


def allreduce(dst: memoryview, src: memoryview, iterations: int) -> None:
    call, into, out, op = world.Allreduce, [dst, MPI.FLOAT], [src, MPI.FLOAT], MPI.SUM
    for _ in range(iterations):
        call(out, into, op)


def measure(
    run: Callable[[memoryview, memoryview, int], None], dst: memoryview, src: memoryview, iterations: int, want: float
) -> None:
    run(dst, src, iterations)
    times: list[float] = []
    for _ in range(BATCHES):
        world.Barrier()
        start = MPI.Wtime()
        run(dst, src, iterations)
        times.append((MPI.Wtime() - start) / iterations * 1e6)
    if dst[0] != want or dst[-1] != want:
        print(run.__name__, "gave a wrong result", file=sys.stderr)
        world.Abort(1)
    if rank == 0:
        print(f"{run.__name__} {dst.nbytes} {statistics.median(times):.4f}")


def filled(size: int, value: float) -> memoryview:
    buffer = memoryview(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)).cast("f")
    buffer[:] = array("f", [value]) * len(buffer)
    return buffer


def main() -> None:
    for word in sys.argv[2:]:
        size, iterations = map(int, word.split(":"))
        dst, src = filled(size, 0), filled(size, rank + 1)
        measure(pingpong, dst, src, iterations, 2 - rank)
        measure(allreduce, dst, src, iterations, 3)


main()
