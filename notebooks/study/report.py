"""The Markdown that states results, in the README and the findings notebook: all of it computed from tables."""

from collections.abc import Iterable, Sequence

import pandas as pd
from scipy.stats import gmean

from study.charts.parts import mean_and_sd
from study.claims import CLAIMS, CNN, GREY, KKAN, SIZES, largest_pfskan
from study.evidence import Evidence, published_evidence
from study.speedups import FLOORS, speedups
from study.study import PAPER_NAMES
from study.verdicts import FAILS, HOLDS, NOISE, judge, overall

PAPERS = {"P": "PFSKANs", "C": "Convolutional KANs"}  # by the first letter of a claim's id
WORDING = {HOLDS: "holds", NOISE: "within noise", FAILS: "not reproduced under these readings"}
CORNER = "Test accuracy, %<br>parameters · training time"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows))


def pfskan_headline(measured: Evidence) -> str:
    """From notebook 09, which trains these three models on one machine."""
    runs, rows = measured.table("pool_targets"), []
    for dataset in SIZES:
        models = largest_pfskan(dataset), "PFSKAN-Pool (half)", "PFSKAN-Pool (full)"
        ours = (_measured_cell(runs, dataset, model, "cpu_s") for model in models)
        rows.append([PAPER_NAMES[dataset], _published_cell(dataset, models[0]), *ours])
    note = f"\nOur times are CPU seconds, extraction included ({_conditions(runs)}).\n"
    header = "Largest PFSKAN, published", "The same, reproduced", "Our PFSKAN-Pool (half)", "Our PFSKAN-Pool (full)"
    return markdown_table([CORNER, *header], rows) + note


def kkan_headline(measured: Evidence) -> str:
    runs, rows = measured.table("benchmarks"), []
    for dataset in GREY:
        rows.append([PAPER_NAMES[dataset]])
        for model in (KKAN, CNN):
            rows[-1] += [_published_cell(dataset, model), _measured_cell(runs, dataset, model, "train_s")]
    header = "KKAN, published", "KKAN, reproduced", "Medium CNN, published", "Medium CNN, reproduced"
    note = f"\nOur times are by the clock ({_conditions(runs[runs.source == PAPERS['C']])}).\n"
    return markdown_table([CORNER, *header], rows) + note


def claim_verdicts(measured: Evidence) -> pd.Series:
    return judge(CLAIMS, measured).groupby("claim", sort=False).verdict.agg(overall)


def verdict_counts(measured: Evidence) -> str:
    verdicts = claim_verdicts(measured)
    papers = verdicts.groupby(lambda claim: PAPERS[claim[0]], sort=False)
    rows = ([paper, len(own), *((own == kind).sum() for kind in WORDING)] for paper, own in papers)
    return markdown_table(["Paper", "Claims", *map(str.capitalize, WORDING.values())], rows)


def speed_headline(measured: Evidence) -> str:
    """Against the fastest peer in each of a benchmark's cases: the geometric mean, and the worst."""
    rows = [[work] for work in ("KAN training step", "Convolution training step", "KAN inference on one row")]
    for table in "speed_cpu", "speed_avx2":
        cases = speedups(measured.table(table))
        leads = cases[~cases.who.isin(FLOORS)].groupby(["work", "case"]).speedup.min()
        for row in rows:
            row.append(f"{gmean(leads[row[0]]):.1f}× ({leads[row[0]].min():.1f}×)")
    return markdown_table(["Our speed against the fastest peer: mean (worst)", "AVX-512", "AVX2"], rows)


README_BLOCKS = {block.__name__: block for block in (pfskan_headline, kkan_headline, verdict_counts, speed_headline)}


def _conditions(runs: pd.DataFrame) -> str:
    return f"device: {', '.join(runs.device.unique())}; threads: {', '.join(map(str, runs.threads.unique()))}"


def _published_cell(dataset: str, model: str) -> str:
    accuracy, parameters, seconds = (
        published_evidence().benchmark(dataset, model, column).value for column in ("accuracy", "parameters", "train_s")
    )
    return f"{accuracy:.2f}<br>{parameters:,.0f} · {seconds:,.0f} s"


def _measured_cell(runs: pd.DataFrame, dataset: str, model: str, seconds: str) -> str:
    rows = runs[(runs.dataset == dataset) & (runs.model == model)]
    return f"**{mean_and_sd(rows.accuracy)}**<br>{rows.parameters.iloc[0]:,} · {rows[seconds].mean():,.0f} s"
