"""A run's record, and its JSON file. docs/reproducing.md describes the format."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from pfs_lib.files import replacing

SECONDS = "extract_s", "train_s", "eval_s", "cpu_s"


@dataclass(frozen=True)
class Record:
    key: str
    spec: dict[str, Any]
    scored: str  # the split: "test" or "validation"
    results: dict[str, float]
    timings: list[dict[str, Any]]  # with source and machine. Tables quote the first
    software: dict[str, str | None]
    imported: bool  # from a table's row, so that what the table lacked is null
    curve: list[dict[str, float]] | None

    @classmethod
    def read(cls, path: Path) -> Self | None:
        if not path.exists():
            return None
        try:
            return cls(**json.loads(path.read_bytes()))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is not a run's record ({error}): restore it, or delete it to train again"
            ) from None

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as unfinished:
            unfinished.write_text(_spread(asdict(self), levels=2) + "\n")

    def row(self) -> dict[str, Any]:
        """Its columns in a table."""
        timing = self.timings[0]
        measured = {name: timing.get(name) for name in (*SECONDS, "device", "threads")}
        measured |= {"predict_ms": timing["predict_ms"]} if "predict_ms" in timing else {}
        return self.results | measured | {"scored": self.scored, "run": self.key, "curve": self.curve}


def _spread(value: Any, levels: int, indent: str = "") -> str:
    """JSON with a line for each item of the outer levels, so that one setting or one epoch is one line."""
    if not levels or not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    inner = indent + "  "
    if isinstance(value, dict):
        items, brackets = [f'"{name}": {_spread(item, levels - 1, inner)}' for name, item in value.items()], "{}"
    else:
        items, brackets = [_spread(item, levels - 1, inner) for item in value], "[]"
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{brackets[1]}"
