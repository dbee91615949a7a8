"""Choosing a device, and keeping randomness and clocks honest on it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pfs_lib.kan.layer import Device


def choose_device(device: Device = None) -> torch.device:
    """The named device, or else the accelerator that torch offers, or else the CPU."""
    return torch.device(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch inside the block, and give the caller's random state back afterwards."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def clock(device: torch.device) -> float:
    """Seconds, once the device has finished its queued work."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()
