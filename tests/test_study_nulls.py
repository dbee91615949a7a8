"""No claim may be reproduced by a study in which nothing works."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from pfs_lib import EdgeFuseTrim
from pfs_lib.data.samples import embedded_digits
from pfs_lib.pixels.controls import RandomPixels
from pfs_lib.pixels.edges import CannyEdges, SobelEdges
from study.claims import CLAIMS, LEAST_LEAD
from study.evidence import Evidence, measured_evidence
from study.key_pixels import compare_detectors
from study.verdicts import HOLDS, judge, overall

MEASURED = measured_evidence()
OVERLAP_CLAIMS = {"P03", "P04", "P05", "P25"}


@cache
def digits_and_masks():
    digits = np.random.default_rng(0).permutation(embedded_digits()[0])[:2000]
    stages = EdgeFuseTrim().stages(digits)
    masks = {"Sobel": SobelEdges()(digits), "Canny": CannyEdges()(digits), "EdgeFuseTrim": stages["filtered"]}
    return digits, masks | {"fused, not trimmed": stages["hybrid"]}


def reproduced(**tables):
    checks = judge(CLAIMS, Evidence(lambda name: tables.get(name, MEASURED.table(name)), measured=True))
    return {claim.id for claim in CLAIMS if overall(checks[checks.claim == claim.id]) == HOLDS and not claim.set_aside}


def test_a_constant_classifier_reproduces_only_conditional_claims_and_those_about_masks():
    def constant(name):
        rows = MEASURED.table(name)
        return rows.assign(accuracy=10.0) if "accuracy" in rows else rows

    checks = judge(CLAIMS, Evidence(constant, measured=True))
    about_accuracy = [claim for claim in CLAIMS if claim.id not in OVERLAP_CLAIMS | {"P21"} and not claim.set_aside]
    passed = {claim for claim in about_accuracy if overall(checks[checks.claim == claim.id]) == HOLDS}
    assert passed and all(claim.conditional for claim in passed)


@pytest.mark.parametrize("null", ["random pixels", "another image's pixels"])
def test_unrelated_masks_reproduce_no_claim_about_overlap(null):
    digits, masks = digits_and_masks()
    key = RandomPixels(0.15)(digits) if null == "random pixels" else np.roll(masks["Sobel"], 1, 0)
    rows = compare_detectors(key, masks).assign(rule="paper's share", best=True)
    assert rows.lead.abs().max() < LEAST_LEAD
    rows = pd.concat(rows.assign(dataset=name) for name in ("mnist", "cifar10"))
    others = MEASURED.table("overlap_by_selector").query("rule == 'score > 0.01'").drop(columns="seed")
    assert "P04" in reproduced() and not OVERLAP_CLAIMS & reproduced(overlap_by_selector=pd.concat([rows, others]))


def test_marking_more_pixels_at_random_earns_no_lead():
    digits, masks = digits_and_masks()
    key, padded = masks["Canny"], masks["Sobel"] | RandomPixels(0.3)(digits)
    rows = compare_detectors(key, {"plain": masks["Sobel"], "padded": padded}).set_index("method")
    assert rows.ovr["padded"] >= rows.ovr["plain"] and rows.lead["plain"] > rows.lead["padded"] > LEAST_LEAD


def test_another_images_edges_do_not_equal_sobels():
    sobel = digits_and_masks()[1]["Sobel"]
    other = np.roll(sobel, 1, 0)
    differences = {
        "pixels_added": (other & ~sobel).sum() / len(sobel),
        "pixels_removed": (sobel & ~other).sum() / len(sobel),
    }
    assert "P21" in reproduced() - reproduced(
        edge_fuse_trim_against_sobel=MEASURED.table("edge_fuse_trim_against_sobel").assign(**differences)
    )
