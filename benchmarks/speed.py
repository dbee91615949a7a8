"""`make bench`: times us beside the peers in one run, and writes one table and one chart."""

import argparse
import os
import subprocess
import sys
from importlib.util import find_spec

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from scipy.stats import gmean
from tqdm import tqdm

from benchmarks import peers
from benchmarks.cases import FURTHER_CASES, MAIN_CASES
from pfs_lib.training.devices import choose_device
from study.places import build_folder
from study.provenance import machine, write_provenance
from study.speedups import FASTEST, FLOORS, speedups
from study.style import use_style

# Each library reads its setting as it loads. Compiled code gets folders of its own: inkan crashes on a mixed one.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "NUMBA_CACHE_DIR": str(build_folder() / "avx2" / "numba"),
    "TORCHINDUCTOR_CACHE_DIR": str(build_folder() / "avx2" / "inductor"),
}


def summary(table: pd.DataFrame) -> str:
    def span(values: pd.Series, unit: str, digits: int = 3) -> str:
        ends = dict.fromkeys(f"{float(f'{value:.{digits}g}'):,g}" for value in (values.min(), values.max()))
        return "–".join(ends) + unit

    lines = ["| Work | Against | Cases | Ours | Theirs | Speed-up | Geometric mean |", "|---|---|--:|--:|--:|--:|--:|"]
    for (work, rival), rows in speedups(table).groupby(["work", "who"], sort=False):
        times = span(1000 * rows.ours, " ms"), span(1000 * rows.value, " ms")
        ratios = span(rows.speedup, "×", 2), span(pd.Series(gmean(rows.speedup)), "×", 2)
        name = f"**{rival}**" if rival == FASTEST else f"*{rival}*" if rival in FLOORS else rival
        lines.append(f"| {work} | {name} | {len(rows)} | {' | '.join(times + ratios)} |")
    if len(budgets := table[table.work == "Budgets"]):
        lines += ["", "| Work with no peer | Measured |", "|---|--:|"]
        lines += [f"| {row.case} | {row.value:.3g} {row.unit} |" for row in budgets.itertuples()]
    if "machine" in table:
        lines += ["", f"Measured on {table.machine.iloc[0]}."]
    return "\n".join(lines) + "\n"


def chart(table: pd.DataFrame, device: str) -> plt.Figure:
    use_style()
    rows = speedups(table[~table.who.isin(FLOORS)]).query("who != @FASTEST")
    figure, axes = plt.subplots(figsize=(8, 5))
    sns.swarmplot(rows, x="speedup", y="work", hue="who", log_scale=True, size=4.5, ax=axes)
    axes.axvline(1, color="0.2", linewidth=1)
    axes.axvline(2, color="0.5", linewidth=1, linestyle=":")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set(xlabel="the peer's time ÷ ours (dotted: 2×)", ylabel="", title=f"One dot for each case, on {device}")
    axes.legend(title="peer", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="")
    parser.add_argument("--only", default="", help="time the work whose name holds this text, and write no files")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2, as on most laptops")
    args = parser.parse_args()
    if args.avx2 and not AVX2.items() <= os.environ.items():
        sys.exit(subprocess.call(sys.orig_argv, executable=sys.executable, env=os.environ | AVX2))
    device = choose_device(args.device)
    if missing := [name for name in peers.MODULES if not find_spec(name)]:
        print(f"Left out, since they are not installed: {', '.join(missing)}. See docs/performance.md.")
    setting = "avx2" if args.avx2 else device.type
    cases = MAIN_CASES | FURTHER_CASES.get(setting, {})
    rows = ({"work": work} | row for work, case in cases.items() if args.only in work for row in case(device))
    table = pd.DataFrame(tqdm(rows, unit=" timings", disable=None))
    if device.type != "cpu":  # the docs name our own processor, but anyone may bring a card
        table["machine"] = machine(device)
    print(speedups(table).to_string(index=False, float_format="%.3g"), summary(table), sep="\n\n")
    if not args.only:
        stem = build_folder() / "benchmarks" / f"speed_{setting}"
        write_provenance(stem.with_suffix(".json"), device)
        table.to_csv(stem.with_suffix(".csv"), index=False, float_format="%.4g")
        stem.with_suffix(".md").write_text(summary(pd.read_csv(stem.with_suffix(".csv"))))
        if not args.avx2 and not table.who.isin(["ours", *FLOORS]).all():
            chart(table, device.type).savefig(stem.with_suffix(".png"), dpi=130)
        print(f"The table and the chart are in {stem.parent}")


if __name__ == "__main__":
    main()
