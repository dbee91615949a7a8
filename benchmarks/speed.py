"""`make bench`: times us beside the peers in one run, and writes one table and one chart."""

import argparse
from importlib.util import find_spec

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from scipy.stats import gmean
from tqdm import tqdm

from benchmarks import peers
from benchmarks.cases import CASES
from pfs_lib.training.devices import choose_device
from study.places import build_folder
from study.provenance import machine, write_provenance
from study.style import use_style


def speedups(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each case and peer."""
    ours = table[table.who == "ours"][["work", "case", "value"]].rename(columns={"value": "ours"})
    return table[table.who != "ours"].merge(ours).assign(speedup=lambda rows: rows.value / rows.ours)


def summary(table: pd.DataFrame) -> str:
    def span(values: pd.Series, unit: str) -> str:
        ends = dict.fromkeys(f"{float(f'{value:.3g}'):,g}" for value in (values.min(), values.max()))
        return "–".join(ends) + unit

    lines = ["| Work | Peer | Cases | Ours | The peer | Speed-up | Geometric mean |", "|---|---|--:|--:|--:|--:|--:|"]
    for (work, peer), rows in speedups(table).groupby(["work", "who"], sort=False):
        cells = span(1000 * rows.ours, " ms"), span(1000 * rows.value, " ms"), span(rows.speedup, "×")
        lines.append(f"| {work} | {peer} | {len(rows)} | {' | '.join(cells)} | {gmean(rows.speedup):.1f}× |")
    if len(budgets := table[table.work == "Budgets"]):
        lines += ["", "| Work with no peer | Measured |", "|---|--:|"]
        lines += [f"| {row.case} | {row.value:.3g} {row.unit} |" for row in budgets.itertuples()]
    if "machine" in table:
        lines += ["", f"Measured on {table.machine.iloc[0]}."]
    return "\n".join(lines) + "\n"


def chart(table: pd.DataFrame, device: str) -> plt.Figure:
    use_style()
    rows = speedups(table)
    figure, axes = plt.subplots(figsize=(8, 3.6))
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
    args = parser.parse_args()
    device = choose_device(args.device)
    if missing := [name for name in peers.MODULES if not find_spec(name)]:
        print(f"Left out, since they are not installed: {', '.join(missing)}. See docs/performance.md.")
    rows = ({"work": work} | row for work, case in CASES.items() if args.only in work for row in case(device))
    table = pd.DataFrame(tqdm(rows, unit=" timings", disable=None))
    if device.type != "cpu":  # the docs name our own processor, but anyone may bring a card
        table["machine"] = machine(device)
    print(speedups(table).to_string(index=False, float_format="%.3g"), summary(table), sep="\n\n")
    if not args.only:
        stem = build_folder() / "benchmarks" / f"speed_{device.type}"
        write_provenance(stem.with_suffix(".json"), device)
        table.to_csv(stem.with_suffix(".csv"), index=False, float_format="%.4g")
        stem.with_suffix(".md").write_text(summary(pd.read_csv(stem.with_suffix(".csv"))), encoding="utf-8")
        if (table.who != "ours").any():
            chart(table, device.type).savefig(stem.with_suffix(".png"), dpi=130)
        print(f"The table and the chart are in {stem.parent}")


if __name__ == "__main__":
    main()
