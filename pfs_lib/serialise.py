"""Settings as plain data, and back: for model files, and for the specs of the study's runs."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Kinds = Mapping[str, Callable[..., Any]]  # the classes that may occur, by name


class UnknownKindError(ValueError):
    """A value is neither plain data nor one of the kinds. The message is the name of its type."""


def describe(value: Any, kinds: Kinds, omit_defaults: bool = False) -> Any:
    """`value` as JSON's types. An object becomes its kind and the arguments of its constructor."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [describe(item, kinds, omit_defaults) for item in value]
    if isinstance(value, Mapping):
        kind, settings = "dict", dict(value)
    elif type(value) in kinds.values():
        kind, settings = type(value).__name__, {}
        for name, argument in inspect.signature(type(value)).parameters.items():
            setting = getattr(value, name)
            has_default = argument.default is not argument.empty
            if not (omit_defaults and has_default and describe(setting, kinds) == describe(argument.default, kinds)):
                settings[name] = setting
    else:
        raise UnknownKindError(type(value).__name__)
    return {"kind": kind, "settings": {name: describe(item, kinds, omit_defaults) for name, item in settings.items()}}


def rebuild(description: Any, kinds: Kinds) -> Any:
    """The inverse of `describe`. It calls nothing but `kinds`, and lists come back as tuples."""
    if isinstance(description, list):
        return tuple(rebuild(item, kinds) for item in description)
    if not isinstance(description, dict):
        return description
    settings = {name: rebuild(item, kinds) for name, item in description["settings"].items()}
    return settings if description["kind"] == "dict" else kinds[description["kind"]](**settings)
