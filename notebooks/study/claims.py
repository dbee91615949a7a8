"""What the papers claim, as checks on numbers. The tolerances are ours, and were set before the full study ran."""

from collections.abc import Callable, Iterator
from itertools import pairwise, product

from study.evidence import Estimate, Evidence, published_evidence
from study.verdicts import Check, Claim

Checks = Iterator[Check]
GREY, COLOUR, TUNED = ("mnist", "fashion_mnist"), ("cifar10", "cifar100_10"), ("mnist", "cifar10")
SIZES = dict.fromkeys(GREY, "SM") | dict.fromkeys(COLOUR, "SML")
CONVOLUTIONAL = "ConvKAN", "ConvMLP"
KKAN, CNN = "KKAN (Small)", "CNN (Medium)"
KAN_CONVOLUTIONS = KKAN, "KAN Conv & 1 Layer MLP", "KAN Conv & 2 Layer MLP", "KAN Conv BN & 2 Layer MLP"
CLAIMS: list[Claim] = []


def claim(where: str, notebook: str, statement: str) -> Callable[[Callable[[Evidence], Checks]], None]:
    return lambda checks: CLAIMS.append(Claim(checks.__name__.upper(), where, notebook, statement, checks))


def largest_pfskan(dataset: str) -> str:
    return f"PFSKAN ({SIZES[dataset][-1]})"


def _reaches(e: Evidence, model: str, datasets: tuple[str, ...], bounds: tuple[float, ...]) -> Checks:
    for dataset, bound in zip(datasets, bounds, strict=True):
        yield Check(dataset, f"{model}, %", e.benchmark(dataset, model), "≥", bound)


def _lead(e: Evidence, dataset: str, model: str, rival: str) -> tuple[str, str, Estimate]:
    return dataset, f"{model} − {rival}, points", e.benchmark(dataset, model) - e.benchmark(dataset, rival)


def _ratio(e: Evidence, dataset: str, model: str, rival: str, column: str) -> tuple[str, str, Estimate]:
    ratio = e.benchmark(dataset, model, column) / e.benchmark(dataset, rival, column)
    return dataset, f"{model} ÷ {rival}, {column.replace('train_s', 'training time')}", ratio


def _equal_sizes(families: tuple[str, ...]) -> Iterator[tuple[str, str, str]]:
    for dataset, sizes in SIZES.items():
        for size, family in product(sizes, families):
            yield dataset, f"PFSKAN ({size})", f"{family} ({size})"


def _overlap(e: Evidence, dataset: str, method: str, ratio: str) -> Estimate:
    return e.mean("pfskans_table1_2_overlap", ratio.lower(), dataset=dataset, method=method, rule=e.rule, edges="own")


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


@claim("§2.2", "02", "About 14% of pixels score above 0.01")
def p02(e: Evidence) -> Checks:
    for dataset, printed in zip(TUNED, (14.73, 13.82), strict=True):
        share = e.mean("key_pixel_share", "key_share", dataset=dataset, network="selector")
        yield Check(dataset, "top-scored pixels, %", share, "±", printed, 3)


@claim("Table 1", "03", "On MNIST, Sobel finds nearly all top-scored pixels")
def p03(e: Evidence) -> Checks:
    yield Check("mnist", "Sobel's OvR", _overlap(e, "mnist", "Sobel", "OvR"), "≥", 0.95)
    yield Check("mnist", "Sobel's RdR", _overlap(e, "mnist", "Sobel", "RdR"), "≤", 0.9)


@claim("Table 1", "03", "Canny has less overlap and less redundancy than Sobel")
def p04(e: Evidence) -> Checks:
    for ratio in ("OvR", "RdR"):
        gap = _overlap(e, "mnist", "Canny", ratio) - _overlap(e, "mnist", "Sobel", ratio)
        yield Check("mnist", f"Canny − Sobel, {ratio}", gap, "<", 0)


@claim("Table 2", "03", "On CIFAR-10, EdgeFuseTrim finds 70% of top-scored pixels and is the best detector")
def p05(e: Evidence) -> Checks:
    yield Check("cifar10", "EdgeFuseTrim's OvR", _overlap(e, "cifar10", "EdgeFuseTrim", "OvR"), "≥", 0.7)
    for (ratio, relation), rival in product((("OvR", ">"), ("RdR", "<")), ("Sobel", "Canny")):
        gap = _overlap(e, "cifar10", "EdgeFuseTrim", ratio) - _overlap(e, "cifar10", rival, ratio)
        yield Check("cifar10", f"EdgeFuseTrim − {rival}, {ratio}", gap, relation, 0)


@claim("§2.3", "05", "Rescaling beats removing random or peripheral pixels")
def p06(e: Evidence) -> Checks:
    for dataset, rival in product(TUNED, ("random", "peripheral")):
        ours, theirs = (e.mean("unify_methods", "accuracy", dataset=dataset, method=m) for m in ("rescale", rival))
        yield Check(dataset, f"rescale − {rival}, points", ours - theirs, ">", 0)


@claim("Table 3", "06", "Grids finer than 5 gain little")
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


@claim("§3.4", "07", "PFSKAN has fewer parameters than those models")
def p14(e: Evidence) -> Checks:
    for case in _equal_sizes(CONVOLUTIONAL):
        if case[0] in TUNED:
            yield Check(*_ratio(e, *case, "parameters"), "<", 1)


@claim("§3.4", "07", "PFSKAN (S) is as accurate as the one-layer KAN")
def p15(e: Evidence) -> Checks:
    for dataset, tolerance in zip((*GREY, "cifar10"), (0.1, 0.1, 0.8), strict=True):
        yield Check(*_lead(e, dataset, "PFSKAN (S)", "1-Layer KAN"), "±", 0, tolerance)


@claim("Tables 5, 7", "07", "PFSKAN trains faster than the convolutional models of its size")
def p16(e: Evidence) -> Checks:
    for case in _equal_sizes(CONVOLUTIONAL):
        yield Check(*_ratio(e, *case, "train_s"), "<", 1)


@claim("§3.4", "07", "PFSKAN (L) saves at least 37% of their training time")
def p17(e: Evidence) -> Checks:
    for dataset, family in product(COLOUR, CONVOLUTIONAL):
        yield Check(*_ratio(e, dataset, "PFSKAN (L)", f"{family} (L)", "train_s"), "≤", 0.63)


@claim("§3.4", "07", "PFSKAN's accuracy rises with its size")
def p18(e: Evidence) -> Checks:
    for dataset, sizes in SIZES.items():
        for smaller, larger in pairwise(sizes):
            yield Check(*_lead(e, dataset, f"PFSKAN ({larger})", f"PFSKAN ({smaller})"), ">", 0)


@claim("§4", "07", "Its lead over the convolutional models grows with size")
def p19(e: Evidence) -> Checks:
    for dataset, sizes in SIZES.items():
        leads = {
            size: min(_lead(e, dataset, f"PFSKAN ({size})", f"{family} ({size})")[2] for family in CONVOLUTIONAL)
            for size in sizes
        }
        for smaller, larger in pairwise(sizes):
            yield Check(
                dataset, f"lead at {larger} − lead at {smaller}, points", leads[larger] - leads[smaller], ">", 0
            )


@claim("§2.1", "02", "A score threshold of 0.01 costs little accuracy, and one above 0.02 much")
def p20(e: Evidence) -> Checks:
    for dataset, (low, high, relation, bound) in product(TUNED, ((0, 0.01, "≤", 1), (0.02, 0.05, "≥", 2))):
        where = {"dataset": dataset, "pixels": "key", "rule": "threshold"}
        loss = _gain(e, "pfskans_fig04_05_threshold_sweep", "threshold", high, (low,), **where)
        yield Check(dataset, f"points lost from threshold {low} to {high}", loss, relation, bound)


@claim("§2.2", "04", "On MNIST, EdgeFuseTrim gives the same mask as Sobel")
def p21(e: Evidence) -> Checks:
    share = e.mean("edge_fuse_trim_against_sobel", "equal_share", dataset="mnist", method="EdgeFuseTrim")
    yield Check("mnist", "images with equal masks, %", share, "≥", 99)


@claim("§2.3", "05", "Accuracy levels off by 122 pixels on MNIST and 142 on CIFAR-10")
def p22(e: Evidence) -> Checks:
    for dataset, budget in zip(TUNED, (122, 142), strict=True):
        larger = tuple(n for n in (142, 170, 200, 250) if n > budget)
        gain = _gain(e, "pixel_budgets", "n_pixels", budget, larger, dataset=dataset, features="pixel list")
        yield Check(dataset, f"best larger budget − {budget} pixels, points", gain, "≤", 0.5)


@claim("§3.3", "06", "0.001 is the best of five learning rates")
def p23(e: Evidence) -> Checks:
    for dataset in TUNED:
        gain = _gain(e, "learning_rates", "learning_rate", 1e-3, (1e-4, 5e-4, 5e-3, 1e-2), dataset=dataset)
        yield Check(dataset, "best other rate − 0.001, points", gain, "≤", 0.1)


@claim("§3.3", "06", "0.8 is the best of four decay factors")
def p24(e: Evidence) -> Checks:
    for dataset in TUNED:
        gain = _gain(e, "gammas", "gamma", 0.8, (0.75, 0.85, 0.9), dataset=dataset)
        yield Check(dataset, "best other γ − 0.8, points", gain, "≤", 0.1)


@claim("§2.2", "04", "On CIFAR-10, trimming the border lowers redundancy and costs little overlap")
def p25(e: Evidence) -> Checks:
    for ratio, relation, bound in (("RdR", ">", 0), ("OvR", "≤", 0.05)):
        before, after = (
            e.mean("edge_fuse_trim_overlap", ratio.lower(), dataset="cifar10", rule=e.rule, method=method)
            for method in ("fused, not trimmed", "EdgeFuseTrim")
        )
        yield Check("cifar10", f"{ratio} that trimming removes", before - after, relation, bound)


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


@claim("Abstract", "08", "KKAN has about half of that CNN's parameters")
def c04(e: Evidence) -> Checks:
    yield Check(*_ratio(e, "fashion_mnist", KKAN, CNN, "parameters"), "≤", 0.55)  # Table 1 rounds its counts


@claim("Fig. 4", "08", "The KAN-convolution models lie between the small and the medium CNN")
def c05(e: Evidence) -> Checks:
    for dataset in GREY:
        scores = [e.benchmark(dataset, model) for model in KAN_CONVOLUTIONS]
        above, below = min(scores) - e.benchmark(dataset, "CNN (Small)"), max(scores) - e.benchmark(dataset, CNN)
        yield Check(dataset, "the worst of the four − CNN (Small), points", above, ">", 0)
        yield Check(dataset, f"the best of the four − {CNN}, points", below, "<", 0)


@claim("§7", "08", "KKAN takes several times as long to train as ordinary convolutions")
def c06(e: Evidence) -> Checks:
    for dataset, rival in product(GREY, ("Conv & KAN", CNN)):
        yield Check(*_ratio(e, dataset, KKAN, rival, "train_s"), "≥", 3)


@claim("Tables 1, 2", "08", "Batch norm does not improve KAN convolutions")
def c07(e: Evidence) -> Checks:
    for dataset in GREY:
        yield Check(*_lead(e, dataset, "KAN Conv BN & 2 Layer MLP", "KAN Conv & 2 Layer MLP"), "≤", 0.1)
