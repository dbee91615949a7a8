"""What a headless notebook tells the command that runs it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Ledger(NamedTuple):
    report: str = ""  # of what was read and what was trained
    used: Sequence[str] = ()  # the names of its runs
    matched: Sequence[str] = ()  # the choices of runs that met one


def write_ledger(folder: Path, ledger: Ledger) -> None:
    (folder / "ledger.json").write_text(json.dumps(ledger._asdict(), indent=2))


def read_ledger(folder: Path) -> Ledger:
    """Empty for a notebook that has no runs."""
    path = folder / "ledger.json"
    return Ledger(**json.loads(path.read_bytes())) if path.exists() else Ledger()
