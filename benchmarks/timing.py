"""Times rivals in turns, so that a change in the machine's speed reaches all of them alike."""

from collections.abc import Callable
from statistics import median

import torch

from pfs_lib.training.devices import clock

Work = Callable[[], object]
TURN_S = 0.08
ROUNDS = 5
SLOW_S = 1.0  # work this slow needs no warm-up, and sits out all but the first two rounds


def turn(work: Work, device: torch.device) -> float:
    """Seconds for each call, over as many calls as fit in a turn."""
    calls, start = 0, clock(device)
    while (elapsed := clock(device) - start) < TURN_S or not calls:
        work()
        calls += 1
    return elapsed / calls


def fastest(settings: dict[str, Work], device: torch.device) -> tuple[str, Work]:
    """A peer's best settings for this work. The first call of each, which may compile, is not counted."""
    seconds = {}
    for name, work in settings.items():
        work()
        seconds[name] = turn(work, device)
        if seconds[name] < min(SLOW_S, 1.5 * min(seconds.values())):
            seconds[name] = min(seconds[name], turn(work, device), turn(work, device))
    best = min(seconds, key=seconds.__getitem__)
    return best, settings[best]


def race(rivals: dict[str, Work], device: torch.device) -> dict[str, float]:
    """Each rival's median seconds for one call; the better of two calls for a slow one."""
    first = {name: turn(work, device) for name, work in rivals.items()}
    turns: dict[str, list[float]] = {name: [] for name in rivals}
    for index in range(ROUNDS):
        for name, work in rivals.items():
            if index == 0 or turns[name][0] < SLOW_S:
                turns[name].append(turn(work, device))
    return {name: median(taken) if len(taken) > 1 else min(first[name], *taken) for name, taken in turns.items()}
