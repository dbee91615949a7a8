"""Runs whole notebooks headless. What a notebook makes takes the place of its last outputs only if it ends well."""

import os
import re
import shutil
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

import loky
import papermill
import torch
from filelock import FileLock
from traitlets.config import Config

from pfs_lib.models.catalogue import MODELS
from pfs_lib.training.devices import choose_device
from study.benchmark_table import gather_benchmarks
from study.ledger import read_ledger
from study.places import attempt_file, build_folder, output_folder, project_folder
from study.profiles import PROFILES
from study.provenance import write_provenance
from study.runs import slug
from study.workers import thread_limits


def choose_notebooks(profile: str, only: Sequence[str]) -> dict[Path, list[str]]:
    """All notebooks or those in `only`, each with its choices of runs: "07:mnist:0" gives 07 the choice "mnist:0"."""
    notebooks = sorted(project_folder().glob("notebooks/[0-9][0-9]_*.ipynb"))
    chosen: dict[Path, list[str]] = {} if only else {path: [] for path in notebooks}
    for each in only:
        prefix, _, choice = each.removesuffix(":report").partition(":")  # a report chooses no runs
        paths = [path for path in notebooks if path.name.startswith(prefix)]
        if not paths:
            raise ValueError(f"there is no notebook {prefix!r}; there are {' '.join(p.name[:2] for p in notebooks)}")
        _check_choice(profile, choice)
        for path in paths:
            chosen.setdefault(path, []).extend([choice] if choice else [])
    return dict(sorted(chosen.items()))


def _check_choice(profile: str, choice: str) -> None:
    datasets = PROFILES[profile].datasets + PROFILES[profile].photographs
    seeds = [str(seed) for seed in PROFILES[profile].seeds]
    models = sorted({slug(name) for name in MODELS})
    for part in choice.split(":") if choice else ():
        if part not in (*datasets, *seeds, *models) and not re.fullmatch("[0-9a-f]{12}", part):
            raise ValueError(
                f"{part!r} chooses no run. Give a dataset ({' '.join(datasets)}), a seed ({' '.join(seeds)}), "
                f"a model ({' '.join(models)}) or a run's key, as in 07:{datasets[0]}:0"
            )


def reproduce(profile: str, data: str = "", only: Sequence[str] = ()) -> Path:
    """Returns the output folder."""
    data = data and str(Path(data).expanduser().resolve(strict=True))
    chosen, folder = choose_notebooks(profile, only), output_folder(profile, data)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):  # two commands at once would mix up their outputs
        unfinished = list(folder.glob("unfinished*.ipynb"))
        if not unfinished:  # otherwise this goes on from the runs that had ended
            attempt_file(folder).unlink(missing_ok=True)
        for path in unfinished:
            path.unlink()
        is_directed = any(os.getenv(f"PFS_{name}") for name in ("JOBS", "THREADS", "SCHEDULER"))
        if profile == "sample" and not (data or only or is_directed) and torch.get_num_threads() > 1:
            _run_from_both_ends(list(chosen), profile)
            gather_benchmarks(folder / "tables")
        else:
            for source, choices in chosen.items():
                run_notebook(source, profile, data, choices)
    return folder


def _run_from_both_ends(sources: list[Path], profile: str) -> None:
    """Two at a time: the sample's runs are too small for many threads. Neighbours share runs, so they take turns."""
    limits = thread_limits(torch.get_num_threads() // 2)
    waiting = deque(sources)
    ends = {"unfinished": waiting.popleft, "unfinished-2": waiting.pop}
    idle = list(ends)
    running: dict[Future[None], str] = {}
    with loky.ProcessPoolExecutor(len(ends), env=limits) as processes:  # after a failure, the other notebook ends first
        while waiting or running:
            while waiting and idle:
                end = idle.pop()
                running[processes.submit(run_notebook, ends[end](), profile, draft=end)] = end
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                idle.append(running.pop(future))


def finished_folder(output: Path, source: Path) -> Path:
    """All that a notebook's last good run made: itself, figures, tables, new records and its ledger."""
    return output / "finished" / source.stem


def run_notebook(
    source: Path, profile: str, data: str = "", choices: Sequence[str] = (), draft: str = "unfinished"
) -> None:
    start, folder = time.perf_counter(), output_folder(profile, data)
    # papermill writes its output even on failure: there it stays, to be read, under a name that says so.
    executed, stage = folder / f"{draft}.ipynb", folder / draft
    shutil.rmtree(stage, ignore_errors=True)
    (stage / "notebooks").mkdir(parents=True)
    shutil.copyfile(source, executed)  # so that it marks an interruption, however sudden
    _execute(source, executed, {"PROFILE": profile, "DATA": data}, stage, choices)

    ledger = read_ledger(stage)
    write_provenance(stage / "tables" / f"{source.stem}.json", choose_device(os.getenv("PFS_DEVICE")))
    executed.replace(stage / "notebooks" / source.name)
    for part in ("notebooks", "figures", "tables"):
        if (stage / part).exists():
            shutil.copytree(stage / part, folder / part, dirs_exist_ok=True)
    gather_benchmarks(folder / "tables")
    finished = finished_folder(folder, source)
    shutil.rmtree(finished, ignore_errors=True)
    finished.parent.mkdir(exist_ok=True)
    stage.replace(finished)
    print(f"{source.stem}: {time.perf_counter() - start:.0f} s. {ledger.report}".strip(), flush=True)
    if unmatched := set(choices) - set(ledger.matched):
        raise ValueError(f"{source.stem} has no run that matches {' or '.join(sorted(unmatched))}")


def _execute(source: Path, target: Path, parameters: dict[str, str], stage: Path, choices: Sequence[str]) -> None:
    # The kernel runs in another folder, so its paths are absolute.
    environment = {"PFS_BUILD": str(build_folder()), "PFS_STAGE": str(stage), "PFS_CHOICES": " ".join(choices)}
    if data_folder := os.getenv("PFS_DATA_DIR"):
        environment["PFS_DATA_DIR"] = str(Path(data_folder).expanduser().resolve())
    os.environ.update(environment)
    try:
        papermill.execute_notebook(
            source,
            target,
            parameters,
            kernel_name="python3",
            cwd=source.parent,
            progress_bar={"desc": source.stem, "leave": False, "disable": None},
            request_save_on_cell_execute=False,
            shutdown_kernel="immediate",  # a graceful end first interrupts the kernel, which then logs an error
            config=Config({"KernelManager": {"transport_encryption": "auto"}}),
        )
    finally:
        del os.environ["PFS_STAGE"], os.environ["PFS_CHOICES"]
