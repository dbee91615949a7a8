"""Where runs are trained: in this process, in several, or on a Dask cluster. A failure stops no other run."""

import os
import sys
import warnings
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import cloudpickle
import loky
import torch

from pfs_lib.training.devices import choose_device
from study.provenance import software
from study.runs import Run
from study.training import Outcome, train

SOFTWARE = software()  # at import: it must describe the code that is loaded, not a later edit
MOST_JOBS_UNASKED = 4  # a run on all of CIFAR-10 takes up to 3 GB

Finished = Generator[tuple[str, Outcome | Exception]]


@dataclass
class Workers:
    """They get their data, and return their results, over the connection: only the caller writes files."""

    device: str = ""  # empty: each worker chooses its own
    jobs: int = 1
    scheduler: str = ""
    threads: int = 1  # for each run
    _processes: list[loky.ProcessPoolExecutor] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def from_environment(cls, one_thread_each: bool) -> Self:
        """From PFS_DEVICE, PFS_JOBS, PFS_SCHEDULER and PFS_THREADS. `one_thread_each` is for when they are silent.

        PFS_DEVICE is this machine's. A cluster's workers may have another, which PFS_CLUSTER_DEVICE can name.
        """
        jobs, scheduler, threads = (os.getenv(f"PFS_{name}") for name in ("JOBS", "SCHEDULER", "THREADS"))
        device = os.getenv("PFS_CLUSTER_DEVICE" if scheduler else "PFS_DEVICE")
        cores = torch.get_num_threads()
        if one_thread_each and not (jobs or threads or scheduler) and choose_device(device).type == "cpu":
            return cls("cpu", min(cores, MOST_JOBS_UNASKED))
        count = int(jobs or 1)
        count = count if count > 0 else max(1, cores + 1 + count)  # -1 is every core, as in scikit-learn
        return cls(device or "", count, scheduler or "", int(threads or 0) or max(1, cores // count))

    def train(self, runs: Mapping[str, Run]) -> Finished:
        """Each run's name with its outcome or its error, as it ends."""
        if self.scheduler:
            return self._on_cluster(runs)
        return self._here(runs) if min(self.jobs, len(runs)) <= 1 else self._in_processes(runs)

    def _here(self, runs: Mapping[str, Run]) -> Finished:
        for name, run in runs.items():
            try:
                yield name, train(run, self.device, self.threads, progress=True)
            except Exception as error:
                yield name, error

    def _in_processes(self, runs: Mapping[str, Run]) -> Finished:
        """An executor for each process, since one that is killed, as for want of memory, breaks its whole executor."""
        start = partial(loky.ProcessPoolExecutor, 1, timeout=120, env=thread_limits(self.threads))
        self._processes += [start() for _ in range(self.jobs - len(self._processes))]

        def submit(slot: int, run: Run) -> Future[Outcome]:
            try:
                return self._processes[slot].submit(self._task(run))
            except loky.BrokenProcessPool:
                self._processes[slot] = start()
                return self._processes[slot].submit(self._task(run))

        try:
            with warnings.catch_warnings():
                # loky replaces a worker whose memory has grown, as a larger dataset makes it do. No run is lost.
                warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
                yield from _in_turn(runs, self.jobs, submit)
        except BaseException:  # an interruption: what is still training would otherwise hold up the next call
            while self._processes:
                self._processes.pop().shutdown(kill_workers=True)
            raise

    def _on_cluster(self, runs: Mapping[str, Run]) -> Finished:
        from dask.utils import SerializableLock  # the optional `cluster` extra
        from distributed import Client

        one_at_a_time = SerializableLock("pfs_lib")  # torch's seed is global, and a worker may have several threads

        def on_worker(task: bytes) -> tuple[Any, ...]:
            with one_at_a_time:
                return tuple(cloudpickle.loads(task)())

        cloudpickle.register_pickle_by_value(sys.modules["study"])  # workers have pfs_lib, but need no checkout
        try:
            with Client(self.scheduler) as client, warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")  # the images go out with each run
                executor: Executor = client.get_executor(pure=False)
                slots = len(client.nthreads()) + 2
                for name, ended in _in_turn(
                    runs, slots, lambda _, run: executor.submit(on_worker, cloudpickle.dumps(self._task(run)))
                ):
                    yield name, ended if isinstance(ended, Exception) else Outcome(*ended)
        finally:
            cloudpickle.unregister_pickle_by_value(sys.modules["study"])

    def _task(self, run: Run) -> Callable[[], Outcome]:
        return partial(train_with_same_software, SOFTWARE, run, self.device, self.threads)


def thread_limits(threads: int) -> dict[str, str]:
    """For the environment of a new process."""
    return {f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "MKL", "OPENBLAS")}


def train_with_same_software(callers: dict[str, str], run: Run, device: str, threads: int) -> Outcome:
    own = software()
    if differing := [name for name in callers.keys() & own.keys() if own[name] != callers[name]]:
        raise RuntimeError(f"this worker differs from the caller in {', '.join(sorted(differing))}")
    return train(run, device, threads)


def _in_turn(runs: Mapping[str, Run], slots: int, submit: Callable[[int, Run], Future[Any]]) -> Finished:
    """Keeps each slot busy with one run. Submitting them all at once would hold a copy of the images for each."""
    waiting, idle = list(runs)[::-1], list(range(slots))
    running: dict[Future[Any], tuple[str, int]] = {}
    while waiting or running:
        while waiting and idle:
            name, slot = waiting.pop(), idle.pop()
            try:
                running[submit(slot, runs[name])] = name, slot
            except Exception as error:  # such as a selector that cannot be pickled
                idle.append(slot)
                yield name, error
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            name, slot = running.pop(future)
            idle.append(slot)
            try:
                yield name, future.result()
            except Exception as error:
                yield name, error
