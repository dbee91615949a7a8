"""A fitted classifier as the header and tensors of a model file, and back."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import nn

from pfs_lib.classifier.defaults import build_convolutions
from pfs_lib.classifier.settings import KINDS
from pfs_lib.classifier.storage import check_sizes, read_model, write_model
from pfs_lib.data.preparation import Preparation
from pfs_lib.kan.network import KAN
from pfs_lib.serialise import UnknownKindError, describe, rebuild
from pfs_lib.training.devices import seeded

SAVED_SETTINGS = ("hidden", "epochs", "augment", "balanced", "size", "framing", "calibrate")


def save_classifier(classifier: Any, path: Path) -> None:
    settings = {name: getattr(classifier, name) for name in SAVED_SETTINGS}
    settings |= {"features": classifier.features_, "random_state": classifier.seed_}
    first = classifier.network_.layers[0]
    try:
        described = {name: describe(value, KINDS) for name, value in settings.items()}
    except UnknownKindError as error:
        raise ValueError(
            f"Cannot save a {error}: a model file holds only plain values and {', '.join(KINDS)}. "
            "Use pickle for this classifier."
        ) from None
    header = {
        "settings": described,
        "network": {"widths": describe(classifier.network_.widths, KINDS), "spline_order": first.spline_order},
        "convolutions": classifier.convolution_steps_,
        "mirrors": classifier.mirrors_,
        "classes": describe(classifier.classes_, KINDS),
        "label_type": classifier.classes_.dtype.str,
        "preparation": asdict(classifier.preparation_),
        "temperature": classifier.temperature_,
    }
    modules = nn.ModuleDict({"convolutions": classifier.convolutions_, "network": classifier.network_})
    arrays = {name: value.cpu().numpy() for name, value in modules.state_dict().items()}
    arrays |= {f"features.{name}": value for name, value in vars(classifier.features_).items() if name.endswith("_")}
    write_model(path, header, arrays)


def load_classifier(kind: type, path: Path) -> Any:
    header, arrays = read_model(path)
    parts: dict[str, dict[str, np.ndarray]] = {"features": {}, "convolutions": {}, "network": {}}
    try:
        check_sizes(header, arrays)
        for key, array in arrays.items():
            part, name = key.split(".", 1)
            parts[part][name] = array
        classifier = kind(**{name: rebuild(value, KINDS) for name, value in header["settings"].items()})
        classifier.classes_ = np.array(header["classes"], header["label_type"])
        classifier.preparation_ = Preparation(
            **{name: rebuild(item, {}) for name, item in header["preparation"].items()}
        )
        classifier.temperature_, classifier.seed_ = float(header["temperature"]), header["settings"]["random_state"]
        classifier.features_ = clone(classifier.features)
        vars(classifier.features_).update(parts["features"])
        classifier.mirrors_, classifier.convolution_steps_ = (
            tuple(header["mirrors"]),
            rebuild(header["convolutions"], {}),
        )
        with seeded(0):  # building draws random weights, which must not cost the caller's generator anything
            classifier.convolutions_ = build_convolutions(classifier.features_, classifier.convolution_steps_).eval()
            classifier.network_ = KAN(**header["network"], dtype=torch.float32).eval()
        # The saved state carries each layer's grid and its size.
        for part, module in {"convolutions": classifier.convolutions_, "network": classifier.network_}.items():
            module.load_state_dict({name: torch.tensor(array) for name, array in parts[part].items()})
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} holds a model that this pfs_lib cannot build: {error!r}.") from error
    return classifier
