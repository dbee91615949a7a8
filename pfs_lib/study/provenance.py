"""What a table was measured on."""

import json
import os
import platform
import subprocess
from importlib.metadata import distributions
from pathlib import Path

import torch

from pfs_lib.study.places import project_folder

PACKAGES = {"torch", "numpy", "numba", "triton", "scikit-learn", "opencv-python-headless", "pykan", "inkan", "convkan"}


def write_provenance(path: Path) -> None:
    describe = subprocess.run(
        "git describe --always --dirty", shell=True, cwd=project_folder(), capture_output=True, text=True
    )
    facts = {
        "commit": describe.stdout.strip(),
        "processor": f"{torch.cpu.get_capabilities()['cpu_name']} ({torch.backends.cpu.get_cpu_capability()})",
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "gpus": [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())],
        "python": platform.python_version(),
        "packages": dict(sorted((found.name, found.version) for found in distributions() if found.name in PACKAGES)),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(facts, indent=2) + "\n")
