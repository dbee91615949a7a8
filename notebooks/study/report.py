"""The Markdown that states results, in the README and the findings notebook: all of it computed from tables."""

from collections.abc import Iterable, Sequence

import pandas as pd
from scipy.stats import gmean

from study.charts.parts import mean_and_sd
from study.claims import CLAIMS, CNN, GREY, KKAN, SIZES, largest_pfskan
from study.evidence import Evidence, published_evidence
from study.findings import FINDINGS
from study.speedups import FLOORS, speedups
from study.study import PAPER_NAMES
from study.verdicts import FAILS, HOLDS, MIXED, NOISE, Claim, overall

WORDING = {HOLDS: "✔ reproduced", NOISE: "≈ within noise", MIXED: "◐ mixed", FAILS: "✘ not reproduced"}
CORNER = "Test accuracy, %<br>parameters"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows))


def findings(measured: Evidence) -> str:
    return "".join(f"{n}. **{each.headline}** {each.details(measured)}\n" for n, each in enumerate(FINDINGS, 1))


def standing(claim: Claim, checks: pd.DataFrame) -> str:
    """The verdict on a claim, with what qualifies it. `checks` are its rows of `judge`."""
    if claim.set_aside:
        return f"○ {claim.set_aside}"
    notes = ["provisional"] * int(checks.one_seed.any()) + ["conditional"] * claim.conditional
    return WORDING[overall(checks)] + (f" ({', '.join(notes)})" if notes else "")


def findings_with_claims(measured: Evidence, checks: pd.DataFrame) -> str:
    """Each finding over a table of its claims. A row shows the first of the claim's worst checks."""
    claims, parts = {claim.id: claim for claim in CLAIMS}, []
    for number, each in enumerate(FINDINGS, 1):
        rows = []
        for claim in map(claims.__getitem__, each.claims):
            own = checks[checks.claim == claim.id]
            worst = next(own[own.verdict == v].iloc[0] for v in (FAILS, NOISE, HOLDS) if (own.verdict == v).any())
            dagger = " †" * (FAILS in set(own.published_verdict))
            statement = f"{claim.id}. {claim.statement} ({claim.where}; notebook {claim.notebook}){dagger}"
            rows.append([statement, f"**{standing(claim, own)}**", *check_cells(worst)])
        table = markdown_table(["Claim", "Verdict", "Its worst check", "Needs", "Paper", "Ours"], rows)
        parts.append(f"### {number}. {each.headline}\n\n{each.details(measured)}\n\n{table}")
    return "\n".join(parts)


def check_cells(check: pd.Series) -> list[str]:
    """What it measures, its bound, the paper's value and ours."""
    places = 3 if "OvR" in check.quantity or "RdR" in check.quantity else 2
    theirs = "–" if pd.isna(check.published) else f"{check.published:.{places}f}"
    ours = f"{check.measured:.{places}f}" + (f" ± {check.margin:.{places}f}" if check.margin else "")
    unbroken = (cell.replace(" ", "\N{NO-BREAK SPACE}") for cell in (check.required, theirs, ours))
    return [f"{PAPER_NAMES[check.dataset]}: {check.quantity}", *unbroken]


def pfskan_headline(measured: Evidence) -> str:
    rows = []
    for dataset in SIZES:
        models = largest_pfskan(dataset), "PFSKAN-Pool (half)", "PFSKAN-Pool (full)"
        ours = (_measured_cell(measured, dataset, model) for model in models)
        rows.append([PAPER_NAMES[dataset], _published_cell(dataset, models[0]), *ours])
    header = "Largest PFSKAN, published", "The same, reproduced", "Our PFSKAN-Pool (half)", "Our PFSKAN-Pool (full)"
    return markdown_table([CORNER, *header], rows)


def kkan_headline(measured: Evidence) -> str:
    rows = []
    for dataset in GREY:
        rows.append([PAPER_NAMES[dataset]])
        for model in (KKAN, CNN):
            rows[-1] += [_published_cell(dataset, model), _measured_cell(measured, dataset, model)]
    header = "KKAN, published", "KKAN, reproduced", "Medium CNN, published", "Medium CNN, reproduced"
    return markdown_table([CORNER, *header], rows)


def speed_headline(measured: Evidence) -> str:
    """Against the fastest peer in each of a benchmark's cases: the geometric mean, and the worst."""
    rows = [[work] for work in ("KAN training step", "Convolution training step", "KAN inference on one row")]
    for table in "speed_cpu", "speed_avx2":
        cases = speedups(measured.table(table))
        leads = cases[~cases.who.isin(FLOORS)].groupby(["work", "case"]).speedup.min()
        for row in rows:
            row.append(f"{gmean(leads[row[0]]):.1f}× ({leads[row[0]].min():.1f}×)")
    return markdown_table(["Our speed against the fastest peer: mean (worst)", "AVX-512", "AVX2"], rows)


README_BLOCKS = {block.__name__: block for block in (findings, pfskan_headline, speed_headline)}


def _published_cell(dataset: str, model: str) -> str:
    accuracy, parameters = (published_evidence().benchmark(dataset, model, c).value for c in ("accuracy", "parameters"))
    return f"{accuracy:.2f}<br>{parameters:,.0f}"


def _measured_cell(measured: Evidence, dataset: str, model: str) -> str:
    runs = measured.table("benchmarks")
    rows = runs[(runs.dataset == dataset) & (runs.model == model)]
    return f"**{mean_and_sd(rows.accuracy)}**<br>{rows.parameters.iloc[0]:,}"
