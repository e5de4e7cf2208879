"""collectives.c on PyTorch's Gloo.

    on_gloo.py STORE RANKS LOCAL,LOCAL... SECONDS NAME:BYTES...

It starts the listed ranks of a job of RANKS by forking, since importing torch takes seconds.
They meet through the new file STORE: PyTorch's own server would listen on every interface.
"""

import multiprocessing
import multiprocessing.connection
import signal
import sys

import method
import torch
import torch.distributed as dist


class Gloo:
    def __init__(self, store: str, rank: int, ranks: int) -> None:
        torch.set_num_threads(1)  # as torchrun does
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
        self.rank, self.ranks, self.root = rank, ranks, 0

    def prepare(self, name: str, dst: memoryview, src: memoryview) -> method.Run:
        into, out = (torch.frombuffer(buffer, dtype=torch.float32) for buffer in (dst, src))
        return {
            "allreduce": method.repeated(dist.all_reduce, into),
            "broadcast": method.rotating(self, dist.broadcast, into),
            "allgather": method.repeated(dist.all_gather_into_tensor, into, out),
            "reducescatter": method.repeated(dist.reduce_scatter_tensor, into, out),
            "alltoall": method.repeated(dist.all_to_all_single, into, out),
            "barrier": method.repeated(dist.barrier),
            "latency": method.round_trips(self.rank, dist.send, out, dist.recv, into),
        }[name]

    def barrier(self) -> None:
        dist.barrier()

    def largest(self, values: list[float]) -> list[float]:
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()


def run_rank(rank: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    method.measure(Gloo(sys.argv[1], rank, int(sys.argv[2])), sys.argv[4:])
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # an exit ends the daemons too
    fork = multiprocessing.get_context("fork")
    running = [fork.Process(target=run_rank, args=(int(rank),), daemon=True) for rank in sys.argv[3].split(",")]
    for process in running:
        process.start()
    while running:
        multiprocessing.connection.wait([process.sentinel for process in running])
        codes = [process.exitcode for process in running]
        if any(codes):
            sys.exit(1)
        running = [process for process, code in zip(running, codes) if code is None]


main()
