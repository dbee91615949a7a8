"""Choosing a device, and keeping randomness and clocks honest on it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pfs_lib.kan.layer import Device


def choose_device(device: Device = None) -> torch.device:
    """The named device, or else CUDA if it works, or else the CPU. Call it in the process that does the work."""
    return torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the CPU and `device` inside the block, and give the caller's random state back afterwards.

    `torch.manual_seed` would reseed every other device too, and saving their states would start their drivers.
    """
    device = device or torch.get_default_device()
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(int(seed))
        for each in accelerators:
            torch.get_device_module(each).set_rng_state(torch.Generator(each).manual_seed(int(seed)).get_state(), each)
        yield


def clock(device: torch.device) -> float:
    """Seconds, once the device has finished its queued work."""
    if device.type != "cpu":
        torch.zeros((), device=device).item()  # reading a value waits for the queue, on every kind of device
    return time.perf_counter()
