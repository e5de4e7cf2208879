"""What the Python peers share: the arguments, checks, timing and output of collectives.c."""

import math
import mmap
import time
from array import array
from collections.abc import Callable
from typing import Protocol

PERIOD = 251
LAP_SECONDS = 10e-6
MAX_LAPS = 1 << 16
MIN_CALLS = 3
MAX_GROWTH = 30
WARMUP = 5
SLOW_CALL = 1.5

Run = Callable[[int], None]  # makes a call so many times


class Library(Protocol):
    rank: int
    ranks: int
    root: int  # of the latest broadcast

    def prepare(self, name: str, dst: memoryview, src: memoryview) -> Run: ...
    def barrier(self) -> None: ...
    def largest(self, values: list[float]) -> list[float]: ...


def tiled(of_ranks: range, first: int, count: int) -> bytes:
    """Returns count elements of the sum of these ranks' inputs, from first on."""
    period = array("f", (sum(1 + (r + 1) * ((first + i) % PERIOD + 1) % PERIOD for r in of_ranks) for i in range(min(PERIOD, count))))
    return period.tobytes() * (count // PERIOD) + period[: count % PERIOD].tobytes()


def verify(library: Library, name: str, run: Run, dst: memoryview, src: memoryview, count: int) -> None:
    rank, ranks = library.rank, library.ranks
    given = dst if name in ("allreduce", "broadcast") else src
    dst[:] = bytes(len(dst))
    given[:] = tiled(range(rank, rank + 1), 0, len(given) // 4)
    run(1)
    if name == "latency" and rank > 1:
        return
    first = rank * count if name in ("reducescatter", "alltoall") else 0
    for block in range(len(dst) // 4 // count):
        sender = {"broadcast": library.root, "latency": 1 - rank}.get(name, block)
        senders = range(ranks) if "reduce" in name else range(sender, sender + 1)
        if dst[4 * count * block :][: 4 * count].tobytes() != tiled(senders, first, count):
            raise SystemExit(f"{name}: a result is wrong")


def batch(library: Library, run: Run, calls: int, lap: int) -> tuple[float, list[float]]:
    laps = []
    library.barrier()
    start = previous = time.perf_counter()
    for done in range(0, calls, lap):
        n = min(lap, calls - done)
        run(n)
        now = time.perf_counter()
        laps.append((now - previous) / n)
        previous = now
    return library.largest([(previous - start) / calls])[0], laps


def time_calls(library: Library, run: Run, budget: float) -> list[float]:
    calls = 1
    mean, _ = batch(library, run, 1, 1)
    if mean < SLOW_CALL * budget:
        run(WARMUP)
    while True:
        calls = max(int(min(budget / mean, MAX_GROWTH * calls)), MIN_CALLS)
        mean, laps = batch(library, run, calls, max(math.ceil(LAP_SECONDS / mean), calls // MAX_LAPS + 1))
        if mean * calls >= budget / 2:
            laps.sort()
            return [mean, *library.largest([laps[(len(laps) * p + 99) // 100 - 1] for p in (50, 99)])]


def measure(library: Library, args: list[str]) -> None:
    """args are SECONDS NAME:BYTES..."""
    ranks, workloads = library.ranks, [(name, int(size)) for name, size in (word.split(":") for word in args[1:])]
    room = max(4 * ranks, *(size for _, size in workloads))
    dst, src = (memoryview(mmap.mmap(-1, room, flags=mmap.MAP_PRIVATE)) for _ in range(2))
    if library.rank == 0:
        print("ready", ranks, flush=True)
    for name, size in workloads:
        dst_blocks = ranks if name in ("allgather", "alltoall") else 1
        src_blocks = ranks if name in ("reducescatter", "alltoall") else 1
        count = max(size // 4 // max(dst_blocks, src_blocks), 1)
        buffers = dst[: 4 * count * dst_blocks], src[: 4 * count * src_blocks]
        run = library.prepare(name, *buffers)
        if name != "barrier":
            verify(library, name, run, *buffers, count)
        figures = time_calls(library, run, float(args[0]))
        micro = 1e6 / 2 if name == "latency" else 1e6
        if library.rank == 0:
            print(f"time {name}:{size} " + " ".join(f"{micro * x:.5f}" for x in figures), flush=True)


def repeated(call: Callable[..., object], *args: object) -> Run:
    def run(calls: int) -> None:
        for _ in range(calls):
            call(*args)

    return run


def round_trips(rank: int, send: Callable[..., object], src: object, recv: Callable[..., object], dst: object) -> Run:
    def run(calls: int) -> None:
        for _ in range(calls if rank <= 1 else 0):
            if rank == 0:
                send(src, 1)
            recv(dst, 1 - rank)
            if rank == 1:
                send(src, 0)

    return run


def rotating(library: Library, broadcast: Callable[..., object], buffer: object) -> Run:
    def run(calls: int) -> None:
        root, ranks = library.root, library.ranks
        for _ in range(calls):
            root = (root + 1) % ranks
            broadcast(buffer, root)
        library.root = root

    return run
