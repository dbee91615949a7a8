"""The model file: tensors, and a JSON header in safetensors' metadata. It never holds or names code to run."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pfs_lib.files import replacing

FORMAT, VERSION = "pfs_lib.PFSKANClassifier", 1

Arrays = dict[str, np.ndarray]


def write_model(path: Path, header: dict[str, Any], arrays: Arrays) -> None:
    text = json.dumps(header)
    metadata = {"format": FORMAT, "version": str(VERSION), "header": text, "sha256": _digest(text, arrays)}
    content = save({name: array.copy(order="C") for name, array in arrays.items()}, metadata)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: the folder {path.parent} does not exist.")
    with replacing(path) as unfinished:
        unfinished.write_bytes(content)


def read_model(path: Path) -> tuple[dict[str, Any], Arrays]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = metadata.get("version", "")
            if metadata.get("format") != FORMAT or not version.isdecimal():
                raise ValueError(f"{path} is a safetensors file, but not one saved by PFSKANClassifier.")
            if int(version) > VERSION:
                raise ValueError(f"{path} has format version {version}, newer than {VERSION}. Upgrade pfs_lib.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated, or is not a safetensors file ({error}).") from error
    if metadata.get("sha256") != _digest(metadata.get("header", ""), arrays):
        raise ValueError(f"{path} is damaged: its content does not match its checksum.")
    return json.loads(metadata["header"]), arrays


def _digest(header: str, arrays: Arrays) -> str:
    return hashlib.sha256(b"".join([header.encode(), *(arrays[name].tobytes() for name in sorted(arrays))])).hexdigest()
