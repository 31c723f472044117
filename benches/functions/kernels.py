"""A GPU kernel that spins for some cycles, so that the state of the cache does not matter."""

import statistics

import torch
from torch.profiler import ProfilerActivity


def inputs(cycles: int) -> int:
    torch.zeros(1, device="cuda")
    return cycles


def spin(cycles: int) -> None:
    torch.cuda._sleep(cycles)


def profile(cycles: int) -> None:
    """Prints the kernel's median time in seconds, as the profiler sees it."""
    spin(inputs(cycles))
    with torch.profiler.profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(200):
            spin(cycles)
            torch.cuda.synchronize()
    kernels = [event for event in profiler.events() if "spin_kernel" in event.name]
    print(statistics.median(event.device_time for event in kernels) / 1e6)
