"""What the study found: a sentence for each finding, with its numbers from the tables, and the claims behind it."""

from collections.abc import Callable
from typing import NamedTuple

from study.claims import CNN, GREY, KKAN, TUNED, largest_pfskan, overlap, step_ratio
from study.evidence import Evidence, published_evidence


class Finding(NamedTuple):
    headline: str
    claims: list[str]
    details: Callable[[Evidence], str]


FINDINGS: list[Finding] = []


def finding(headline: str, claims: str) -> Callable[[Callable[[Evidence], str]], None]:
    return lambda details: FINDINGS.append(Finding(headline, claims.split(), details))


@finding("PFSKAN's accuracy is not reproduced.", "P08 P09 P11 P13")
def accuracy(e: Evidence) -> str:
    digits, photographs, printed_digits, printed_photographs = (
        side.benchmark(name, largest_pfskan(name)).value for side in (e, published_evidence()) for name in TUNED
    )
    return (
        f"The largest scores {digits:.1f}% on MNIST and {photographs:.1f}% on CIFAR-10, "
        f"against {printed_digits:.1f}% and {printed_photographs:.1f}% in the paper."
    )


@finding("For the one-layer models, better training cannot close the gap.", "P10 P15")
def ceiling(e: Evidence) -> str:
    models, solved = ("1-Layer KAN", "PFSKAN (S)"), e.table("ceilings").query("dataset == 'mnist'")
    whole, listed = solved.groupby("model").accuracy.max()[list(models)]
    printed = min(published_evidence().benchmark("mnist", model).value for model in models)
    return (
        f"Solved exactly, they reach {whole:.1f}% on all of MNIST's pixels and {listed:.1f}% on the pixel list, "
        f"where the paper has {printed:.1f}% or more."
    )


@finding("A KAN's top-scored pixels carry much of the class.", "P01 P02 P20")
def pixels(e: Evidence) -> str:
    rows = e.table("pfskans_fig04_05_threshold_sweep").query("dataset == 'mnist'")
    everything = rows[rows.threshold == 0].accuracy.iloc[0]
    few = rows[rows.rule == "paper's share"].set_index("pixels")
    return (
        f"On MNIST, {few.share['key']:.0f}% of the pixels give {few.accuracy['key']:.1f}%, against "
        f"{few.accuracy['fixed']:.1f}% for as many fixed ones and {everything:.1f}% for all."
    )


@finding("Those pixels are partly edges on digits, and not on photographs.", "P03 P04 P05 P21 P25")
def edges(e: Evidence) -> str:
    rows = e.table("overlap_by_selector").query("method == 'EdgeFuseTrim' and best")
    digits, photographs = rows.groupby(["dataset", "rule"]).ovr.mean().groupby("dataset").max()[list(TUNED)]
    printed_digits = overlap(published_evidence(), "mnist", "Sobel", "OvR").value
    printed_photographs = overlap(published_evidence(), "cifar10", "EdgeFuseTrim", "OvR").value
    return (
        f"At best, the paper's detector finds {digits:.0%} of them on MNIST and {photographs:.0%} on CIFAR-10, "
        f"against {printed_digits:.0%} and {printed_photographs:.0%} in the paper. Bright pixels match them better."
    )


@finding("PFSKAN's design helps as claimed, but its settings are not our best.", "P06 P12 P18 P07 P22 P23 P24")
def choices(e: Evidence) -> str:
    lead = e.benchmark("mnist", "PFSKAN (M)") - e.benchmark("mnist", "PFSMLP (M)")
    return (
        f"Rescaling beats dropping pixels, and a KAN beats an MLP on the same list, by {lead.value:.1f} points "
        "on MNIST. Finer grids, more pixels and a higher learning rate would each raise a PFSKAN's score there."
    )


@finding("The Convolutional KANs' accuracies are reproduced, but not their lead.", "C01 C02 C03 C05")
def convolutions(e: Evidence) -> str:
    kkan, ordinary, cnn = (e.benchmark(GREY[1], model).value for model in (KKAN, "Conv & KAN", CNN))
    return (
        f"On Fashion-MNIST, KKAN scores {kkan:.1f}%, the same head on ordinary convolutions {ordinary:.1f}%, "
        f"and a plain CNN {cnn:.1f}%."
    )


@finding("Which model trains faster depends on whose KAN layers it uses.", "P16 P17 C06")
def speed(e: Evidence) -> str:
    ours, pykans = (step_ratio(e, "cifar10", "PFSKAN (M)", "ConvMLP (M)", layers).value for layers in ("ours", "pykan"))
    return f"In colour, PFSKAN (M) takes {ours:.1f} times ConvMLP (M)'s time with ours, and {pykans:.1f} with pykan's."


@finding("Each paper overstates a saving in parameters, by its own tables.", "P14 C04")
def parameters(e: Evidence) -> str:
    share = e.benchmark(GREY[1], KKAN, "parameters") / e.benchmark(GREY[1], CNN, "parameters")
    return f"KKAN has {share.value:.0%} of the CNN's, not half, and some PFSKANs are larger than their rivals."
