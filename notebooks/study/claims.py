"""What the papers claim, as checks on numbers. docs/readings.md lists those that changed after the study ran."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from typing import Any

import pandas as pd

from study.evidence import Estimate, Evidence, published_evidence
from study.verdicts import Check, Claim

Checks = Iterator[Check]
GREY, COLOUR, TUNED = ("mnist", "fashion_mnist"), ("cifar10", "cifar100_10"), ("mnist", "cifar10")
SIZES = dict.fromkeys(GREY, "SM") | dict.fromkeys(COLOUR, "SML")
CONVOLUTIONAL = "ConvKAN", "ConvMLP"
KKAN, CNN = "KKAN (Small)", "CNN (Medium)"
KAN_CONVOLUTIONS = KKAN, "KAN Conv & 1 Layer MLP", "KAN Conv & 2 Layer MLP", "KAN Conv BN & 2 Layer MLP"
LAYERS = {"ours": "our layers", "pykan": "pykan's layers"}
LEAST_LEAD = 1  # points; chance leads over 10,000 images are about a tenth of that
UNTESTABLE, INCONSISTENT, LAYER_BOUND = (
    "untestable as printed",
    "inconsistent within the paper",
    "depends on the layers",
)
CLAIMS: list[Claim] = []


def claim(where: str, notebook: str, statement: str, **standing: Any) -> Callable[[Callable[[Evidence], Checks]], None]:
    return lambda checks: CLAIMS.append(Claim(checks.__name__.upper(), where, notebook, statement, checks, **standing))


def largest_pfskan(dataset: str) -> str:
    return f"PFSKAN ({SIZES[dataset][-1]})"


def _reaches(e: Evidence, model: str, datasets: tuple[str, ...], bounds: tuple[float, ...]) -> Checks:
    for dataset, bound in zip(datasets, bounds, strict=True):
        yield Check(dataset, f"{model}, %", e.benchmark(dataset, model), "≥", bound)


def _lead(e: Evidence, dataset: str, model: str, rival: str) -> tuple[str, str, Estimate]:
    return dataset, f"{model} − {rival}, points", e.benchmark(dataset, model) - e.benchmark(dataset, rival)


def _ratio(e: Evidence, dataset: str, model: str, rival: str, column: str) -> tuple[str, str, Estimate]:
    ratio = e.benchmark(dataset, model, column) / e.benchmark(dataset, rival, column)
    return dataset, f"{model} ÷ {rival}, {column}", ratio


def step_ratio(e: Evidence, dataset: str, model: str, rival: str, layers: str) -> Estimate:
    """The models that a claim compares train for equally many steps."""
    ours, theirs = (e.mean("model_steps", "step_ms", dataset=dataset, model=m, layers=layers) for m in (model, rival))
    return ours / theirs


def _step_ratios(e: Evidence, dataset: str, model: str, rival: str) -> Iterator[tuple[str, str, Estimate]]:
    for layers, wording in LAYERS.items():
        yield dataset, f"{model} ÷ {rival}, time with {wording}", step_ratio(e, dataset, model, rival, layers)


def _equal_sizes(families: tuple[str, ...]) -> Iterator[tuple[str, str, str]]:
    for dataset, sizes in SIZES.items():
        for size, family in product(sizes, families):
            yield dataset, f"PFSKAN ({size})", f"{family} ({size})"


def overlap(e: Evidence, dataset: str, method: str, ratio: str) -> Estimate:
    """At the paper's share of pixels, under the reading of the scores that favours the paper most."""
    return e.mean("overlap_by_selector", ratio.lower(), dataset=dataset, method=method, rule="paper's share", best=True)


def _beats_its_control(e: Evidence, dataset: str, method: str) -> Check:
    quantity = f"{method}'s lead over another image's edges, points"
    return Check(dataset, quantity, overlap(e, dataset, method, "lead"), ">", LEAST_LEAD)


def _gain(e: Evidence, table: str, setting: str, chosen: float, others: tuple[float, ...], **where: str) -> Estimate:
    """What the best of the `others` adds to the accuracy of the paper's choice."""
    first, *rest = (e.mean(table, "accuracy", **where, **{setting: value}) for value in (chosen, *others))
    return max(rest) - first


@claim("§2.1", "01", "A two-layer KAN reaches 98% on MNIST and 66% on CIFAR-10")
def p01(e: Evidence) -> Checks:
    for dataset, bound in zip(TUNED, (97.5, 64), strict=True):
        yield Check(
            dataset, "selector KAN's accuracy, %", e.mean("selector_accuracy", "accuracy", dataset=dataset), "≥", bound
        )


@claim("§2.2", "03", "About 14% of pixels score above 0.01", set_aside=UNTESTABLE)
def p02(e: Evidence) -> Checks:
    for dataset, printed in zip(TUNED, (14.73, 13.82), strict=True):
        share = e.mean(
            "overlap_by_selector", "key_share", dataset=dataset, method="Sobel", rule="score > 0.01", best=True
        )
        yield Check(dataset, "top-scored pixels, %", share, "±", printed, 3)


@claim("Table 1", "03", "On MNIST, Sobel finds nearly all top-scored pixels")
def p03(e: Evidence) -> Checks:
    yield Check("mnist", "Sobel's OvR", overlap(e, "mnist", "Sobel", "OvR"), "≥", 0.95)
    yield Check("mnist", "Sobel's RdR", overlap(e, "mnist", "Sobel", "RdR"), "≤", 0.9)


@claim("Table 1", "03", "On MNIST, Canny follows them too, with less overlap and less redundancy than Sobel")
def p04(e: Evidence) -> Checks:
    for ratio in ("OvR", "RdR"):
        gap = overlap(e, "mnist", "Canny", ratio) - overlap(e, "mnist", "Sobel", ratio)
        yield Check("mnist", f"Canny − Sobel, {ratio}", gap, "<", 0)
    for method in ("Sobel", "Canny"):
        yield _beats_its_control(e, "mnist", method)


@claim("Table 2", "03", "On CIFAR-10, EdgeFuseTrim finds 70% of top-scored pixels and is the best detector")
def p05(e: Evidence) -> Checks:
    yield Check("cifar10", "EdgeFuseTrim's OvR", overlap(e, "cifar10", "EdgeFuseTrim", "OvR"), "≥", 0.7)
    yield _beats_its_control(e, "cifar10", "EdgeFuseTrim")
    for rival in ("Sobel", "Canny"):
        gap = overlap(e, "cifar10", "EdgeFuseTrim", "lead") - overlap(e, "cifar10", rival, "lead")
        yield Check("cifar10", f"EdgeFuseTrim's lead − {rival}'s, points", gap, ">", 0)


@claim("§2.3", "05", "Rescaling beats removing random or peripheral pixels")
def p06(e: Evidence) -> Checks:
    for dataset, rival in product(TUNED, ("random", "peripheral")):
        ours, theirs = (e.mean("unify_methods", "accuracy", dataset=dataset, method=m) for m in ("rescale", rival))
        yield Check(dataset, f"rescale − {rival}, points", ours - theirs, ">", 0)


@claim("Table 3", "06", "Grids finer than 5 gain little", conditional=True)
def p07(e: Evidence) -> Checks:
    for dataset in TUNED:
        for model in (f"PFSKAN ({size})" for size in SIZES[dataset]):
            gain = _gain(e, "pfskans_table3_grid_size", "grid_size", 5, (7, 9), dataset=dataset, model=model)
            yield Check(dataset, f"{model}, better of grids 7 and 9 − grid 5, points", gain, "≤", 0.3)


@claim("Table 4", "07", "PFSKAN (M) reaches 99.12% on MNIST and 90.10% on Fashion-MNIST")
def p08(e: Evidence) -> Checks:
    return _reaches(e, "PFSKAN (M)", GREY, (98.62, 89.1))


@claim("Table 6", "07", "PFSKAN (L) reaches 78.06% on CIFAR-10 and 58.92% on CIFAR-100_10")
def p09(e: Evidence) -> Checks:
    return _reaches(e, "PFSKAN (L)", COLOUR, (76.06, 55.92))


@claim("Tables 4, 6", "07", "A one-layer KAN reaches 98.34% on MNIST and 59.65% on CIFAR-10")
def p10(e: Evidence) -> Checks:
    return _reaches(e, "1-Layer KAN", TUNED, (97.84, 57.65))


@claim("§3.4", "07", "The largest PFSKAN is the best model, Fashion-MNIST aside")
def p11(e: Evidence) -> Checks:
    for dataset in ("mnist", *COLOUR):
        families, largest = ("PFSKAN", "PFSMLP", *CONVOLUTIONAL), largest_pfskan(dataset)
        models = {"1-Layer MLP", "1-Layer KAN", *(f"{name} ({size})" for name in families for size in SIZES[dataset])}
        best = max(e.benchmark(dataset, model) for model in sorted(models - {largest}))
        yield Check(dataset, f"{largest} − the best other model, points", e.benchmark(dataset, largest) - best, ">", 0)


@claim("§3.4", "07", "PFSKAN beats PFSMLP at each size")
def p12(e: Evidence) -> Checks:
    for case in _equal_sizes(("PFSMLP",)):
        yield Check(*_lead(e, *case), ">", 0)


@claim("§3.4", "07", "PFSKAN beats the convolutional models of its size, the paper's exceptions aside")
def p13(e: Evidence) -> Checks:
    exceptions = {("fashion_mnist", "ConvMLP (M)"), ("cifar100_10", "ConvKAN (S)"), ("cifar100_10", "ConvMLP (S)")}
    for dataset, model, rival in _equal_sizes(CONVOLUTIONAL):
        if (dataset, rival) not in exceptions:
            yield Check(*_lead(e, dataset, model, rival), ">", 0)


@claim("§3.4", "07", "PFSKAN has fewer parameters than the convolutional models of its size", set_aside=INCONSISTENT)
def p14(e: Evidence) -> Checks:
    for case in _equal_sizes(CONVOLUTIONAL):
        if case[0] in TUNED:
            yield Check(*_ratio(e, *case, "parameters"), "<", 1)


@claim("§3.4", "07", "PFSKAN (S) is as accurate as the one-layer KAN", conditional=True)
def p15(e: Evidence) -> Checks:
    for dataset, tolerance in zip((*GREY, "cifar10"), (0.1, 0.1, 0.8), strict=True):
        yield Check(*_lead(e, dataset, "PFSKAN (S)", "1-Layer KAN"), "±", 0, tolerance)


@claim("Tables 5, 7", "07", "PFSKAN trains faster than the convolutional models of its size", set_aside=LAYER_BOUND)
def p16(e: Evidence) -> Checks:
    for case in _equal_sizes(CONVOLUTIONAL):
        if case[0] in TUNED:
            yield from (Check(*ratio, "<", 1) for ratio in _step_ratios(e, *case))


@claim("§3.4", "07", "PFSKAN (L) saves at least 37% of their training time", set_aside=LAYER_BOUND)
def p17(e: Evidence) -> Checks:
    for family in CONVOLUTIONAL:
        yield from (Check(*ratio, "≤", 0.63) for ratio in _step_ratios(e, "cifar10", "PFSKAN (L)", f"{family} (L)"))


@claim("§3.4", "07", "PFSKAN's accuracy rises with its size")
def p18(e: Evidence) -> Checks:
    for dataset, sizes in SIZES.items():
        for smaller, larger in pairwise(sizes):
            yield Check(*_lead(e, dataset, f"PFSKAN ({larger})", f"PFSKAN ({smaller})"), ">", 0)


@claim("§2.1", "02", "The top-scored pixels are enough to classify by")
def p20(e: Evidence) -> Checks:
    for dataset in TUNED:
        accuracy = partial(e.mean, "pfskans_fig04_05_threshold_sweep", "accuracy", dataset=dataset)
        top, fixed = (accuracy(rule="paper's share", pixels=pixels) for pixels in ("key", "fixed"))
        yield Check(dataset, "the paper's share of pixels − as many fixed ones, points", top - fixed, ">", 0)
        yield Check(dataset, "all pixels − the paper's share, points", accuracy(threshold=0) - top, "≤", 1)


@claim("§2.2", "04", "On MNIST, EdgeFuseTrim gives the same mask as Sobel")
def p21(e: Evidence) -> Checks:
    mean = partial(e.mean, "edge_fuse_trim_against_sobel", dataset="mnist", method="EdgeFuseTrim")
    differing, marked = (
        mean("pixels_added").value + mean("pixels_removed").value,
        mean("edge_share").value / 100 * 28**2,
    )
    yield Check("mnist", "pixels that differ, % of those marked", Estimate(100 * differing / marked), "≤", 1)


@claim("§2.3", "05", "Accuracy levels off by 122 pixels on MNIST and 142 on CIFAR-10", conditional=True)
def p22(e: Evidence) -> Checks:
    for dataset, budget in zip(TUNED, (122, 142), strict=True):
        larger = tuple(n for n in (142, 170, 200, 250) if n > budget)
        gain = _gain(e, "pixel_budgets", "n_pixels", budget, larger, dataset=dataset, features="pixel list")
        yield Check(dataset, f"best larger budget − {budget} pixels, points", gain, "≤", 0.5)


@claim("§3.3", "06", "0.001 is the best of five learning rates", conditional=True)
def p23(e: Evidence) -> Checks:
    for dataset in TUNED:
        gain = _gain(e, "learning_rates", "learning_rate", 1e-3, (1e-4, 5e-4, 5e-3, 1e-2), dataset=dataset)
        yield Check(dataset, "best other rate − 0.001, points", gain, "≤", 0.1)


@claim("§3.3", "06", "A decay of 0.8 damps the oscillation of accuracy", conditional=True)
def p24(e: Evidence) -> Checks:
    def falls(table: str) -> pd.DataFrame:
        curves = e.table(table).set_index(["dataset", "gamma", "seed"]).accuracy
        return (
            curves.groupby(level=[0, 1, 2])
            .agg(lambda curve: -curve.diff().clip(upper=0).sum())
            .reset_index(name="falls")
        )

    for dataset, slower in product(TUNED, (0.85, 0.9)):
        mean = partial((replace(e, table=falls) if e.measured else e).mean, "gamma_curves", "falls", dataset=dataset)
        quantity = f"summed falls from epoch to epoch, at 0.8 − at {slower}, points"
        yield Check(dataset, quantity, mean(gamma=0.8) - mean(gamma=slower), "<", 0)


@claim("§2.2", "03", "On CIFAR-10, trimming the border drops mostly pixels that are not top-scored")
def p25(e: Evidence) -> Checks:
    before, after = (partial(overlap, e, "cifar10", method) for method in ("fused, not trimmed", "EdgeFuseTrim"))
    yield _beats_its_control(e, "cifar10", "EdgeFuseTrim")
    yield Check("cifar10", "lead that trimming adds, points", after("lead") - before("lead"), ">", 0)
    yield Check("cifar10", "OvR that trimming removes", before("OvR") - after("OvR"), "≤", 0.05)


@claim("Tables 1, 2", "08", "The eight models reach their published accuracies")
def c01(e: Evidence) -> Checks:
    for dataset, tolerance in zip(GREY, (0.5, 1.0), strict=True):
        for model in (*KAN_CONVOLUTIONS, "Conv & KAN", CNN, "CNN (Small)", "1 Layer MLP"):
            printed = published_evidence().benchmark(dataset, model).value
            yield Check(dataset, f"{model}, %", e.benchmark(dataset, model), "±", printed, tolerance)


@claim("§6", "08", "KKAN beats the same head on ordinary convolutions")
def c02(e: Evidence) -> Checks:
    for dataset in GREY:
        yield Check(*_lead(e, dataset, KKAN, "Conv & KAN"), ">", 0)


@claim("§6", "08", "KKAN is within half a point of the medium CNN")
def c03(e: Evidence) -> Checks:
    for dataset in GREY:
        yield Check(*_lead(e, dataset, KKAN, CNN), "±", 0, 0.5)
        yield Check(*_lead(e, dataset, KKAN, "1 Layer MLP"), ">", 0)  # or two models that learn nothing would pass


@claim("Abstract", "08", "KKAN has about half of the medium CNN's parameters", set_aside=INCONSISTENT)
def c04(e: Evidence) -> Checks:
    yield Check(*_ratio(e, "fashion_mnist", KKAN, CNN, "parameters"), "≤", 0.55)  # Table 1 rounds its counts


@claim("Fig. 4", "08", "The KAN-convolution models lie between the small and the medium CNN")
def c05(e: Evidence) -> Checks:
    for dataset in GREY:
        scores = [e.benchmark(dataset, model) for model in KAN_CONVOLUTIONS]
        above, below = min(scores) - e.benchmark(dataset, "CNN (Small)"), max(scores) - e.benchmark(dataset, CNN)
        yield Check(dataset, "the worst of the four − CNN (Small), points", above, ">", 0)
        yield Check(dataset, f"the best of the four − {CNN}, points", below, "<", 0)


@claim("§7", "08", "KKAN takes several times as long to train as ordinary convolutions", set_aside=LAYER_BOUND)
def c06(e: Evidence) -> Checks:
    for rival in ("Conv & KAN", CNN):
        yield from (Check(*ratio, "≥", 3) for ratio in _step_ratios(e, "mnist", KKAN, rival))
