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
    """Seed torch and keep cuDNN to repeatable algorithms inside the block; the caller's state returns afterwards."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        cudnn.deterministic, cudnn.benchmark = True, False
        try:
            yield
        finally:
            cudnn.deterministic, cudnn.benchmark = before


def clock(device: torch.device) -> float:
    """Seconds, once the device has finished its queued work."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()
