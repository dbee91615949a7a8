"""The public calls that have no peer, at a usual size and at ten times that."""

import argparse
import copy
import io
import time
from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd
import torch

from pfs_lib import KAN, PFSKANClassifier, find_images, plot_edges
from study.places import build_folder

Timings = Iterator[tuple[str, str, float]]  # the call, its size and its seconds


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    taken = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        taken.append(time.perf_counter() - start)
    return min(taken)


def classifier_calls(files: pd.DataFrame, scale: int) -> Timings:
    some, classifier = files.sample(200 * scale, random_state=0), PFSKANClassifier(device="cpu", verbose=False)
    yield "`fit`", "200 files", seconds(partial(classifier.fit, some.path, some.label), 1)
    yield "`predict`", "1 file", seconds(partial(classifier.predict, some.path[:scale]))
    yield "`explain`", "8 files", seconds(partial(classifier.explain, some.path[: 8 * scale]))
    yield "`plot`, saved", "4 files", seconds(lambda: classifier.plot(some.path[: 4 * scale]).savefig(io.BytesIO()), 2)


def layer_calls(scale: int) -> Timings:
    net, x, size = KAN([100, 32, 10]), 2 * torch.randn(5000 * scale, 100), "100→32→10, 5,000 rows"
    yield "`fit_grid`, untrained", size, seconds(lambda: copy.deepcopy(net).fit_grid(x))
    yield "`fit_grid`, trained", size, seconds(lambda: copy.deepcopy(net).fit_grid(x, keep_function=True))
    yield "`update_grid`", size, seconds(lambda: copy.deepcopy(net).update_grid(x))
    yield "`prune`", size, seconds(partial(net.prune, x))
    yield "`plot_edges`, saved", size, seconds(lambda: plot_edges(net, x).savefig(io.BytesIO()), 2)
    wide = KAN([100 * scale, 32, 10])
    yield "`refine(10)`", "100 inputs", seconds(lambda: copy.deepcopy(wide).refine(10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="tf_flowers", help="at least 2,000 labelled images")
    files = find_images(parser.parse_args().source, copies=False)
    few = files.sample(20, random_state=0)
    PFSKANClassifier(epochs=1, device="cpu", verbose=False).fit(few.path, few.label)  # loads the libraries
    usual, tenfold = ([*classifier_calls(files, scale), *layer_calls(scale)] for scale in (1, 10))
    lines = ["| Call | Usual size | Seconds | At ten times that |", "|---|---|--:|--:|"]
    lines += [
        f"| {call} | {size} | {a:.2g} | {b:.2g} |" for (call, size, a), (*_, b) in zip(usual, tenfold, strict=True)
    ]
    table, folder = "\n".join(lines) + "\n", build_folder() / "benchmarks"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "scaling.md").write_text(table)
    print(table)


if __name__ == "__main__":
    main()
