"""Our lead over each rival, from a table of timings."""

import pandas as pd

# Ordinary layers of the same shapes: no KAN can beat them, so they are not counted as peers.
FLOORS = "nn.Linear", "nn.Conv", "Medium CNN"
FASTEST = "the fastest peer"


def speedups(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each case and rival; where a work has several peers, also for the fastest in each case."""
    ours = table[table.who == "ours"][["work", "case", "value"]].rename(columns={"value": "ours"})
    rows = table[table.who != "ours"].merge(ours).assign(speedup=lambda rows: rows.value / rows.ours)
    parts = [rows[:0]]
    for _, own in rows.groupby("work", sort=False):
        floors, others = own[own.who.isin(FLOORS)], own[~own.who.isin(FLOORS)]
        if others.who.nunique() > 1:
            parts.append(others.loc[others.groupby("case", sort=False).value.idxmin()].assign(who=FASTEST))
        parts += [others, floors]
    return pd.concat(parts)
