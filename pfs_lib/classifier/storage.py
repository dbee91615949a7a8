"""The model file: tensors, and a JSON header in safetensors' metadata. It never holds or names code to run."""

import hashlib
import json
import math
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pfs_lib.data.decode import MAX_PIXELS
from pfs_lib.files import replacing

FORMAT, VERSION = "pfs_lib.PFSKANClassifier", 2
MAX_LABEL_BYTES = 2**16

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
    header = json.loads(metadata["header"])
    return _from_version_1(header) if int(version) == 1 else header, arrays


def check_sizes(header: dict[str, Any], arrays: Arrays) -> None:
    """Refuse a header that declares more than its file holds, before anything is built from it."""
    widths, features = header["network"]["widths"], header["settings"]["features"]["settings"]
    n_edges = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    channels = arrays["features.mean_"].size if header["convolutions"] else 0
    for _, outputs, side in (step for step in header["convolutions"] if step[0] == "conv"):
        n_edges, channels = n_edges + abs(channels * outputs) * side**2, outputs
    is_list = header["settings"]["features"]["kind"] == "PixelList"
    pooled = 16 if header["convolutions"] else 1  # more cells than this never become one input
    if (
        min(widths) < 1
        or n_edges * (header["network"]["spline_order"] + 1) > sum(array.size for array in arrays.values())
        or (features["n_pixels"] if is_list else features.get("cells", 1) ** 2) > widths[0] * pooled
        or math.prod(header["preparation"]["size"]) > MAX_PIXELS
        or np.dtype(header["label_type"]).itemsize > MAX_LABEL_BYTES
    ):
        raise ValueError("its header declares more than the file holds")


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """Its models took arrays, which `load_dataset` had stretched to size, and were not calibrated."""
    shape = header.pop("image_shape")
    header["settings"] |= {"size": None, "framing": "stretch", "calibrate": False}
    preparation = {"size": shape[:2], "colour": len(shape) == 3, "framing": "stretch"}
    return header | {"preparation": preparation, "temperature": 1.0, "convolutions": [], "mirrors": []}


def _digest(header: str, arrays: Arrays) -> str:
    return hashlib.sha256(b"".join([header.encode(), *(arrays[name].tobytes() for name in sorted(arrays))])).hexdigest()
