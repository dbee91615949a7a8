"""Executes runs at most once each: in this process, in several, or on a Dask cluster."""

import json
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
import safetensors.torch
import torch
from torch import nn
from tqdm.auto import tqdm

from pfs_lib.files import replacing
from pfs_lib.study.fingerprint import fingerprint
from pfs_lib.study.runs import Run, execute
from pfs_lib.training.devices import choose_device


@dataclass(frozen=True)
class Runner:
    """Only the caller touches `folder`: workers get their data, and return their results, over the connection."""

    folder: Path
    device: str = ""  # empty: whichever torch offers the caller
    jobs: int = 1
    scheduler: str = ""
    threads: int = 0  # for each run; 0 shares torch's threads out among the jobs

    def run(self, runs: Iterable[Run]) -> pd.DataFrame:
        """One row for each run, in order. Each result is stored as it arrives, so an interruption loses little."""
        keyed = [(self._key(run), run) for run in runs]
        missing = {key: run for key, run in keyed if not (self.folder / f"{key}.json").exists()}
        if missing:
            self._execute(missing)
        return pd.DataFrame(
            {"dataset": run.data.name, "model": run.model, "seed": run.seed}
            | run.tags
            | json.loads((self.folder / f"{key}.json").read_bytes())
            for key, run in keyed
        )

    def model(self, run: Run) -> nn.Module:
        """The run's trained model, on the CPU."""
        model = run.build(int(self.run([run]).n_features[0]))
        model.load_state_dict(safetensors.torch.load_file(self.folder / f"{self._key(run)}.safetensors"))
        return model.eval()

    def _threads(self) -> int:
        return self.threads or max(1, torch.get_num_threads() // joblib.effective_n_jobs(self.jobs))

    def _key(self, run: Run) -> str:
        spec = [value for name, value in vars(run).items() if name != "tags"]
        return fingerprint(spec, str(choose_device(self.device)), self._threads())

    def _execute(self, runs: dict[str, Run]) -> None:
        with ExitStack() as stack:
            if self.scheduler:
                from distributed import Client  # the optional `cluster` extra

                stack.enter_context(Client(self.scheduler))
                backend = stack.enter_context(joblib.parallel_config("dask"))["backend"]
                # Told of a single worker, joblib would do the work here instead.
                count_workers = backend.effective_n_jobs
                backend.effective_n_jobs = lambda jobs: max(2, count_workers(jobs))
            else:
                # loky replaces a worker whose memory has grown, as a larger dataset makes it do. No run is lost.
                stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
                stack.enter_context(joblib.parallel_config("loky", inner_max_num_threads=self._threads()))
            jobs = -1 if self.scheduler else self.jobs
            settings = str(choose_device(self.device)), self._threads(), fingerprint(), jobs == 1
            parallel = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None)
            results = parallel(joblib.delayed(_execute_keyed)(key, run, *settings) for key, run in runs.items())
            self.folder.mkdir(parents=True, exist_ok=True)
            for key, record, weights in tqdm(results, total=len(runs), unit="run", leave=False):
                with replacing(self.folder / f"{key}.safetensors") as path:
                    safetensors.torch.save_file(weights, path)
                with replacing(self.folder / f"{key}.json") as path:  # last: it marks the run as done
                    path.write_text(json.dumps(record))


def _execute_keyed(key: str, *args: Any) -> tuple[Any, ...]:
    return key, *execute(*args)
