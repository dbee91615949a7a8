"""How claims are judged."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from study.claims import CLAIMS
from study.evidence import Estimate, Evidence, published_evidence
from study.findings import FINDINGS
from study.verdicts import FAILS, HOLDS, MIXED, NOISE, UNPRINTED, Check, judge, overall


def test_the_papers_own_numbers_fail_exactly_three_claims():
    checks = judge(CLAIMS, published_evidence())
    assert set(checks.claim[checks.verdict == FAILS]) == {"P14", "P15", "C04"}
    assert set(checks.claim[checks.verdict == UNPRINTED]) == {"P04", "P05", *(f"P{number}" for number in range(20, 26))}


def test_each_claim_stands_under_one_finding():
    assert sorted(claim for each in FINDINGS for claim in each.claims) == sorted(claim.id for claim in CLAIMS)


@pytest.mark.parametrize(
    ("value", "error", "relation", "expected"),
    [
        (1.3, 0.1, "≥", HOLDS),
        (1.1, 0.1, "≥", NOISE),
        (0.9, 0.1, "≥", NOISE),
        (0.7, 0.1, "≥", FAILS),
        (0.7, 0.1, "<", HOLDS),
        (1.3, 0.1, "≤", FAILS),
        (1, 0, "≤", HOLDS),
        (1, 0, "<", FAILS),
        (1, 0, ">", FAILS),
        (1.2, 0.1, "±", HOLDS),
        (0.55, 0.1, "±", HOLDS),
        (0.4, 0.1, "±", NOISE),
        (0.2, 0.1, "±", FAILS),
    ],
)
def test_a_check_needs_its_interval_on_one_side(value, error, relation, expected):
    assert Check("", "", Estimate(value, error), relation, bound=1, tolerance=0.5).verdict == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [([HOLDS], [HOLDS], HOLDS), ([HOLDS], [NOISE], NOISE), ([HOLDS, FAILS], [NOISE], FAILS), ([HOLDS], [FAILS], MIXED)],
)
def test_a_claim_takes_its_worst_check_unless_it_holds_on_one_dataset(first, second, expected):
    checks = pd.DataFrame({"dataset": ["a"] * len(first) + ["b"] * len(second), "verdict": first + second})
    assert overall(checks) == expected


def test_a_differences_interval_is_welchs():
    first, second = [90.1, 90.6, 90.2], [89.0, 90.0, 88.7]
    rows = pd.DataFrame({"dataset": "d", "model": [*"aaabbb"], "seed": [0, 1, 2] * 2, "accuracy": first + second})
    evidence = Evidence(lambda name: rows, measured=True)
    gap = evidence.benchmark("d", "a") - evidence.benchmark("d", "b")
    interval = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert (gap.value - gap.margin, gap.value + gap.margin) == pytest.approx(interval) and not gap.one_seed
    one_seed = Evidence(lambda name: rows[:1], measured=True).benchmark("d", "a")
    assert one_seed.error == pytest.approx(stats.binom(10_000, 0.901).std() / 100) and (gap - one_seed).one_seed


def test_a_missing_number_is_never_a_verdict():
    rows = pd.DataFrame({"dataset": ["d"], "model": "a", "accuracy": 90})
    with pytest.raises(ValueError, match="benchmarks lacks accuracy"):
        Evidence(lambda name: rows, measured=True).benchmark("d", "b")
    unprinted = Evidence(lambda name: rows, measured=False).benchmark("d", "b")
    assert Check("", "", unprinted, "<", 100).verdict == UNPRINTED


def test_a_ratios_error_agrees_with_simulation():
    draws = np.random.default_rng(0).normal([30, 10], [0.6, 0.3], (100_000, 2))
    assert (Estimate(30, 0.6) / Estimate(10, 0.3)).error == pytest.approx(np.divide(*draws.T).std(), rel=0.02)
