"""Gives each run's results, from its record where that may stand and else by training it, and says which."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
from torch import nn
from tqdm.auto import tqdm

from pfs_lib.files import replacing
from pfs_lib.serialise import describe, rebuild
from study.provenance import commit
from study.records import Record
from study.runs import KINDS, ClassifierRun, Run, TrainedBy
from study.training import Outcome
from study.workers import SOFTWARE, Workers

COMMITTED, CACHED, TRAINED = "read from committed records", "read from earlier training here", "trained"
ALL = "all"


class FailedRunsError(RuntimeError):
    """Raised once every other run of the batch has ended and is stored."""


class Runner:
    """`cache` holds the records and weights of what was trained on this machine.

    A record in `committed`, or else in the cache, stands for a run, unless `afresh` chooses that run: with `ALL`, or
    with a choice that it matches. With no committed folder, every run is chosen. A chosen run is trained once in an
    attempt, which lasts until the file `attempt` is deleted or the software changes.
    """

    def __init__(
        self, cache: Path, attempt: Path, workers: Workers, committed: Path | None = None, afresh: Sequence[str] = ()
    ) -> None:
        self.cache, self.attempt, self.workers, self.committed, self.afresh = cache, attempt, workers, committed, afresh
        self.used: dict[str, Record] = {}  # by name: what tables were made from
        self.matched: set[str] = set()  # the choices that have met a run
        self.origins: dict[str, str] = {}
        self.restored: set[str] = set()  # trained again only for their weights
        self.comparisons: dict[str, dict[str, Any]] = {}
        self._selector_runs: dict[str, Run] = {}

    def run(self, runs: Iterable[Run]) -> pd.DataFrame:
        """One row for each run, in order."""
        named = [(run.name, run) for run in runs]
        new = {name: run for name, run in named if name not in self.origins}
        self.matched |= {choice for choice in self.afresh for run in new.values() if run.matches(choice)}
        found = {name: self._find(run) for name, run in new.items()}
        self._train({name: run for name, run in new.items() if not found[name]})
        for name, run in new.items():
            self.used[name], self.origins[name] = found[name] or (self._cached(run), TRAINED)
        if new:
            print(_counted(self.origins[name] for name in new))
            if compared := self._compare(run for run in new.values() if self._is_chosen(run)):
                print(_side_by_side(compared))
        return pd.DataFrame(
            {"dataset": run.data.name, "model": run.model, "seed": run.seed} | run.tags | self.used[name].row()
            for name, run in named
        )

    def models(self, runs: Iterable[Run]) -> list[nn.Module]:
        """The runs' trained models, on the CPU. Weights are never committed, so those that are missing are trained."""
        runs = list(runs)
        if any(run.library != "ours" or isinstance(run, ClassifierRun) for run in runs):
            raise ValueError("the weights of pykan's runs, and of whole classifiers, are not kept")
        self.run(runs)
        missing = {run.name: run for run in runs if not (self._weights(run).exists() and self._path(run).exists())}
        self._train(missing)
        self.restored |= missing.keys()
        drifted = [row for row in self._compare(runs) if row["change"]]
        if missing:
            verdict = "" if drifted else " Each scores what its record says."
            print(f"Trained {_plural(len(missing), 'model')} again, for the weights.{verdict}")
        if drifted:
            print(
                "These weights have drifted from their records, which the tables keep:",
                _side_by_side(drifted),
                sep="\n",
            )
        return [self._load(run) for run in runs]

    def model(self, run: Run) -> nn.Module:
        return self.models([run])[0]

    def trained(self, run: Run) -> TrainedBy:
        """The run's network, for a selector in another run's features. It is trained only if that run has to be."""
        self._selector_runs[run.key] = run
        return TrainedBy(run.key)

    def resolve(self, settings: Any) -> Any:
        """A selector or features, with the network itself in place of each `TrainedBy`."""
        return self._resolve_all([settings])[0]

    def report(self) -> str:
        """All that this runner has read and trained."""
        lines = [_counted(self.origins.values())]
        if self.restored:
            lines[0] += f" Trained {_plural(len(self.restored), 'model')} again, for the weights."
        if shown := [row for name, row in self.comparisons.items() if row["change"] or self.origins[name] != COMMITTED]:
            lines.append(_side_by_side(shown))
        return "\n".join(lines)

    def _is_chosen(self, run: Run) -> bool:
        return self.committed is None or any(choice == ALL or run.matches(choice) for choice in self.afresh)

    def _find(self, run: Run) -> tuple[Record, str] | None:
        if self._is_chosen(run):
            trained = self.attempt.read_text().split() if self.attempt.exists() else []
            record = Record.read(self._path(run)) if run.key in trained else None
            return (record, CACHED) if record and SOFTWARE.items() <= record.software.items() else None
        if record := self._committed(run):
            return record, COMMITTED
        return (record, CACHED) if (record := Record.read(self._path(run))) else None

    def _train(self, runs: dict[str, Run]) -> None:
        if not runs:
            return
        dependent = [name for name, run in runs.items() if TrainedBy.__name__ in str(run.spec["features"])]
        resolved = self._resolve_all([runs[name].features for name in dependent])
        ready = runs | {
            name: replace(runs[name], features=each) for name, each in zip(dependent, resolved, strict=True)
        }
        failures: dict[str, Exception] = {}
        with closing(self.workers.train(ready)) as finished:
            for name, ended in tqdm(finished, total=len(runs), unit="run", leave=False):
                if isinstance(ended, Exception):
                    failures[name] = ended
                else:
                    self._store(runs[name], ended)
        if failures:
            lines = (f"\n  {name}: {type(error).__name__}: {error}" for name, error in failures.items())
            message = f"{len(failures)} of {len(runs)} runs failed, and any others are stored:{''.join(lines)}"
            raise FailedRunsError(message) from next(iter(failures.values()))

    def _store(self, run: Run, outcome: Outcome) -> None:
        record = Record(
            key=run.key,
            spec=run.spec,
            scored=run.data.held_out,
            results=outcome.results,
            timings=[{"source": "training"} | outcome.timing],
            software={"commit": commit(), **SOFTWARE},
            imported=False,
            curve=outcome.curve,
        )
        for folder in (self.cache, self.attempt.parent):
            folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._weights(run)) as path:
            safetensors.torch.save_file(outcome.weights, path)
        record.write(self._path(run))  # after the weights: it marks the run as done
        if self._is_chosen(run):
            with self.attempt.open("a") as keys:
                print(run.key, file=keys)

    def _compare(self, runs: Iterable[Run]) -> list[dict[str, Any]]:
        """This machine's accuracy beside the committed one, for the runs that have both."""
        rows = {}
        for run in runs:
            if committed := self._committed(run):
                old, new = committed.results["accuracy"], self._cached(run).results["accuracy"]
                rows[run.name] = {"run": run.name, "committed": old, "here": new, "change": round(new - old, 4)}
        self.comparisons |= rows
        return list(rows.values())

    def _resolve_all(self, settings: list[Any]) -> list[Any]:
        network = cache(lambda key: self.model(self._selector_runs[key]))
        return [rebuild(describe(each, KINDS), KINDS | {TrainedBy.__name__: network}) for each in settings]

    def _load(self, run: Run) -> nn.Module:
        model = run.build(int(self._cached(run).results["n_features"]))
        model.load_state_dict(safetensors.torch.load_file(self._weights(run)))
        return model.eval()

    def _committed(self, run: Run) -> Record | None:
        return Record.read(self.committed / f"{run.name}.json") if self.committed else None

    def _cached(self, run: Run) -> Record:
        record = Record.read(self._path(run))
        if record is None:
            raise FileNotFoundError(f"{self._path(run)} was deleted while it was in use: run this again")
        return record

    def _path(self, run: Run) -> Path:
        return self.cache / f"{run.name}.json"

    def _weights(self, run: Run) -> Path:
        return self.cache / f"{run.name}.safetensors"


def _counted(origins: Iterable[str]) -> str:
    counts = Counter(origins)
    read = [f"{counts[origin]} {origin}" for origin in (COMMITTED, CACHED) if counts[origin]] or ["0 read"]
    return f"{_plural(counts.total(), 'run')}: {', '.join(read)}, {counts[TRAINED]} {TRAINED}."


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _side_by_side(comparisons: list[dict[str, Any]]) -> str:
    table = pd.DataFrame(comparisons).rename(columns={"committed": "committed accuracy", "here": "trained here"})
    return table.to_string(index=False)
