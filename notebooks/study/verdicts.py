"""Judges claims: a claim holds when all of its checks do."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from study.evidence import Estimate, Evidence, published_evidence

HOLDS, NOISE, UNPRINTED, FAILS = VERDICTS = "holds", "within noise", "no value", "does not hold"  # best to worst
MIXED = "mixed"  # of a claim: it holds on one dataset and fails on another


class Check(NamedTuple):
    """`relation` is one of > ≥ < ≤, or ±, which allows `tolerance` on either side of `bound`."""

    dataset: str
    quantity: str
    estimate: Estimate
    relation: str
    bound: float
    tolerance: float = 0.0

    @property
    def required(self) -> str:
        return f"{self.bound:g} ± {self.tolerance:g}" if self.relation == "±" else f"{self.relation} {self.bound:g}"

    @property
    def verdict(self) -> str:
        above = self.estimate.value - self.bound
        margins = {">": above, "≥": above, "<": -above, "≤": -above, "±": self.tolerance - abs(above)}
        margin = round(margins[self.relation], 9)  # 98.34 − 98.24 is a little over 0.1 in floating point
        if math.isnan(margin):
            return UNPRINTED  # only on the papers' side: a number missing from ours is an error
        is_tolerated = self.relation == "±" and margin >= 0  # a tolerance is already an allowance for noise
        if abs(margin) < self.estimate.margin and not is_tolerated:
            return NOISE
        return HOLDS if margin > 0 or (margin == 0 and self.relation in "≥≤±") else FAILS


@dataclass(frozen=True)
class Claim:
    id: str
    where: str
    notebook: str
    statement: str
    checks: Callable[[Evidence], Iterable[Check]]
    set_aside: str = ""  # why our numbers can give no verdict on it
    conditional: bool = False  # whether it needs a model as accurate as the paper's to mean much


def judge(claims: Iterable[Claim], measured: Evidence) -> pd.DataFrame:
    """A row for each check: the same code on the papers' numbers and on ours."""
    return pd.DataFrame(
        {
            "claim": claim.id,
            "dataset": ours.dataset,
            "quantity": ours.quantity,
            "required": ours.required,
            "published": theirs.estimate.value,
            "measured": ours.estimate.value,
            "margin": ours.estimate.margin,
            "one_seed": ours.estimate.one_seed,
            "published_verdict": theirs.verdict,
            "verdict": ours.verdict,
        }
        for claim in claims
        for theirs, ours in zip(claim.checks(published_evidence()), claim.checks(measured), strict=True)
    )


def overall(checks: pd.DataFrame) -> str:
    """A claim's verdict, from its rows of `judge`. On each dataset, its worst check counts."""
    by_dataset = {max(own, key=VERDICTS.index) for _, own in checks.groupby("dataset").verdict}
    return MIXED if {HOLDS, FAILS} <= by_dataset else max(by_dataset, key=VERDICTS.index)
