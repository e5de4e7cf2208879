"""The job of BenchmarkRecovery for torchrun: 100 MB of state, which each start loads from argv[1]."""
import os
import sys
import time

import torch
import torch.distributed as dist

# The agent's store keeps the addresses of earlier attempts, so each takes keys of its own.
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", store=store, rank=rank, world_size=size)

path = os.path.join(sys.argv[1], "state.pt")
if rank == 0 and not os.path.exists(path):
    torch.save(torch.zeros(25_000_000), path)
dist.barrier()
state = torch.load(path)

for step in range(sys.maxsize):
    time.sleep(0.01)
    batch = torch.ones(102)
    dist.all_reduce(batch)
    state[:102] += batch
    if step == 0:
        line = f"pid {os.getpid()} is rank {rank} of {size} on gloo, device cpu, and took step 0 at {time.time_ns() // 1000}\n"
        os.write(1, line.encode())
