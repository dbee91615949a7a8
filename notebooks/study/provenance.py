"""What a result was made with. None of it is part of a run's key."""

import hashlib
import json
import os
import platform
import subprocess
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import torch
from torch.backends.cpu import get_cpu_capability  # by name: Dask cannot pickle the module `torch.backends`

import pfs_lib
from study.places import project_folder

NUMERICAL = "numba", "numpy", "opencv-python-headless", "scikit-learn", "torch"
PEERS = "convkan", "inkan", "pykan", "triton"


def machine(device: torch.device) -> str:
    processor = f"{torch.cpu.get_capabilities()['cpu_name']} ({get_cpu_capability()})"
    gpu = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
    return f"{processor}, {os.cpu_count()} cores{gpu}"


def software() -> dict[str, str]:
    """A digest of the library's source, and the versions of the packages that it computes with."""
    package = Path(pfs_lib.__file__).parent
    paths = sorted(package.rglob("*.py"), key=Path.as_posix)
    source = "".join(path.read_text() for path in paths)
    return {"source_digest": hashlib.sha256(source.encode()).hexdigest()[:16]} | _versions(NUMERICAL)


def commit() -> str:
    describe = "git describe --always --dirty"
    return subprocess.run(describe, shell=True, cwd=project_folder(), capture_output=True, text=True).stdout.strip()


def write_provenance(path: Path, device: torch.device) -> None:
    facts: dict[str, Any] = {
        "commit": commit(),
        "machine": machine(device),
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        "packages": _versions(NUMERICAL + PEERS),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(facts, indent=2) + "\n")


def _versions(names: tuple[str, ...]) -> dict[str, str]:
    """Of those that are installed, without a build's suffix such as +cpu."""
    return {name: found.version.partition("+")[0] for name in names for found in list(distributions(name=name))[:1]}
