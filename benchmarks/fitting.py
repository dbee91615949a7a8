"""`python -m benchmarks.fitting`: fits pykan's Feynman equations and a recorded signal, with our layers and with pykan.

Both get the same shape, data, training loop and number of gradients. `--tune` repeats the search for `CHOSEN`.
"""

import argparse
import math
import time
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import kan
import numpy as np
import pandas as pd
import torch
from kan.feynman import get_feynman_dataset
from matplotlib import cbook
from torch import Tensor, nn

from pfs_lib import KAN

SIGNAL = "membrane potential"
ROWS, WINDOW, HIDDEN = 1000, 8, 5
PHASES, GRADIENTS = 20, 50  # the gradients of each phase; grids may move between phases
SEEDS, TUNING_SEED = range(1, 6), 0

LEARNING_RATES = {"Adam 0.01": 0.01, "Adam 0.03": 0.03, "Adam 0.1": 0.1, "L-BFGS": 1.0}
GRID_PHASES = {"never": 0, "once": 1, "ten times": 10}  # pykan's `fit` moves them ten times in the first half


class Recipe(NamedTuple):
    optimizer: str
    grids: str


class Rows(NamedTuple):
    x: Tensor
    y: Tensor


class Fitted(NamedTuple):
    net: nn.Module
    seconds: float  # of the processor, for training and grid changes
    gradient_seconds: float  # the part spent in forward and backward passes


class Task(NamedTuple):
    train: Rows
    validation: Rows
    test: Rows


CHOSEN = {
    "I.6.20": {"ours": ("L-BFGS", "once"), "pykan": ("L-BFGS", "once")},
    "I.6.20b": {"ours": ("L-BFGS", "once"), "pykan": ("L-BFGS", "never")},
    "I.9.18": {"ours": ("L-BFGS", "never"), "pykan": ("L-BFGS", "never")},
    "I.12.11": {"ours": ("Adam 0.03", "ten times"), "pykan": ("Adam 0.1", "never")},
    "I.13.12": {"ours": ("L-BFGS", "once"), "pykan": ("Adam 0.03", "ten times")},
    SIGNAL: {"ours": ("Adam 0.03", "once"), "pykan": ("L-BFGS", "never")},
}


def equation(name: str, seed: int) -> Task:
    """Inputs drawn evenly from pykan's ranges. Nothing is normalised."""
    _, _, formula, ranges = get_feynman_dataset(name)
    low, high = torch.tensor([[float(end) for end in ends] for ends in ranges]).T
    x = torch.lerp(low, high, torch.rand(3 * ROWS, len(low), generator=torch.Generator().manual_seed(seed)))
    return Task(*(Rows(part, formula(part)) for part in x.split(ROWS)))


def signal() -> Task:
    """Predict each sample of matplotlib's `membrane.dat` from those before it. The parts are its thirds."""
    samples = torch.from_numpy(np.fromfile(cbook.get_sample_data("membrane.dat", asfileobj=False), np.float32))
    windows = (part.unfold(0, WINDOW + 1, 1) for part in samples.chunk(3))
    return Task(*(Rows(rows[:, :-1].contiguous(), rows[:, -1:].contiguous()) for rows in windows))


def ours(widths: list[int], seed: int) -> tuple[nn.Module, Callable[..., object]]:
    torch.manual_seed(seed)
    net = KAN(widths)
    return net, net.fit_grid


def pykan(widths: list[int], seed: int) -> tuple[nn.Module, Callable[..., object]]:
    net = kan.KAN(widths, grid=5, k=3, seed=seed, auto_save=False).speed()

    def move_grids(x: Tensor, _: object) -> None:
        net.update_grid(x)
        for layer in net.act_fun:  # the refit leaves gaps in memory, which fused Adam would misread
            layer.coef.data = layer.coef.data.contiguous()

    return net, move_grids


RIVALS = {"ours": ours, "pykan": pykan}


def fit(who: str, train: Rows, recipe: Recipe, seed: int) -> Fitted:
    net, move_grids = RIVALS[who]([train.x.shape[1], HIDDEN, 1], seed)
    weights, rate = list(net.parameters()), LEARNING_RATES[recipe.optimizer]
    if recipe.optimizer == "L-BFGS":  # as pykan's `fit` sets it up, but stopped by the count of gradients
        tolerances = dict.fromkeys(("tolerance_grad", "tolerance_change", "tolerance_ys"), 1e-32)
        budget = {"max_iter": GRADIENTS, "max_eval": GRADIENTS}
        optimizer = kan.LBFGS(weights, rate, history_size=10, line_search_fn="strong_wolfe", **budget, **tolerances)
    else:
        optimizer = torch.optim.Adam(weights, rate, fused=True)

    passes = []

    def gradient() -> Tensor:
        optimizer.zero_grad()
        start = time.process_time()
        loss = nn.functional.mse_loss(net(train.x), train.y)
        loss.backward()
        passes.append(time.process_time() - start)
        return loss

    start = time.process_time()
    for phase in range(PHASES):
        if phase < GRID_PHASES[recipe.grids]:
            move_grids(train.x, optimizer)
        if recipe.optimizer == "L-BFGS":
            optimizer.step(gradient)
            continue
        optimizer.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * phase / PHASES)) / 2
        for _ in range(GRADIENTS):
            optimizer.step(gradient)
    return Fitted(net, time.process_time() - start, sum(passes))


@torch.no_grad()
def rmse(net: nn.Module, rows: Rows) -> float:
    return (net(rows.x) - rows.y).square().mean().sqrt().item()


def load(name: str, seed: int) -> Task:
    return signal() if name == SIGNAL else equation(name, seed)


def tune(name: str, who: str) -> Recipe:
    task, errors = load(name, TUNING_SEED), {}
    for recipe in map(Recipe._make, product(LEARNING_RATES, GRID_PHASES)):
        errors[recipe] = rmse(fit(who, task.train, recipe, TUNING_SEED).net, task.validation)
        print(f"{name}, {who}, {recipe}: {errors[recipe]:.3g}", flush=True)
    return pd.Series(errors).idxmin()  # which passes over a run that diverged


def table(runs: pd.DataFrame) -> str:
    lines = [
        "| Task | Our RMSE | pykan's RMSE | Our time | pykan's time | Speed-up | Of the gradients alone |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    for name, rows in runs.groupby("task", sort=False):
        we, they = (rows[rows.who == who] for who in RIVALS)
        errors = [f"{rival.error.mean(skipna=False):.2g} ± {rival.error.std():.1g}" for rival in (we, they)]
        times = f"{we.seconds.mean():.2f} s", f"{they.seconds.mean():.1f} s"
        speedups = [f"{they[part].mean() / we[part].mean():.1f}×" for part in ("seconds", "gradient_seconds")]
        lines.append(f"| {name} | {' | '.join([*errors, *times, *speedups])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true", help="choose each rival's recipes on the validation rows")
    parser.add_argument("--only", nargs="+", choices=list(CHOSEN), default=list(CHOSEN), help="these tasks")
    args = parser.parse_args()
    torch.set_num_threads(1)
    names, runs = args.only, []
    fit("ours", load(names[0], 0).train, Recipe("Adam 0.01", "once"), 0)  # loads the kernels
    chosen = {name: {who: tune(name, who) for who in RIVALS} for name in names} if args.tune else CHOSEN
    for name, seed, who in product(names, SEEDS, RIVALS):
        task = load(name, seed)
        fitted = fit(who, task.train, Recipe(*chosen[name][who]), seed)
        runs.append({"task": name, "who": who, "error": rmse(fitted.net, task.test)} | fitted._asdict())
    print(pd.DataFrame(chosen)[names].T.to_string(), table(pd.DataFrame(runs)), sep="\n\n")


if __name__ == "__main__":
    main()
