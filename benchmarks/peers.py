"""The peers' models, in float32 like ours. A peer that is not installed is left out."""

import copy
from importlib.util import find_spec
from itertools import pairwise

import torch
from torch import nn


def inkan_settings(widths: list[int], grid_size: int, rows: int) -> dict[str, nn.Module]:
    """Each way to run inkan that can be its fastest."""
    if not find_spec("inkan"):
        return {}
    from inkan import KANLayer

    def build(**settings: object) -> nn.Module:
        return nn.Sequential(*(KANLayer(*pair, grid_size, **settings) for pair in pairwise(widths)))

    torch.compiler.reset()  # after eight shapes, torch.compile would quietly stop compiling
    settings = {
        "defaults": build(),
        "dense bases": build(basis_mode="dense"),
        "whole model compiled": torch.compile(build(compile_basis=False), dynamic=False),
        "whole model compiled, dense bases": torch.compile(
            build(compile_basis=False, basis_mode="dense"), dynamic=False
        ),
    }
    if rows * widths[0] * widths[1] < 2**22:  # these two save overhead and add work, so they win only when small
        settings |= {"eager": build(compile_basis=False), "direct": build(contraction="direct")}
    return settings


def pykan(widths: list[int], grid_size: int) -> dict[str, nn.Module]:
    if not find_spec("kan"):
        return {}
    from kan import KAN

    return {"pykan": KAN(list(widths), grid_size, auto_save=False, symbolic_enabled=False).speed()}


def convkan(model: nn.Module) -> dict[str, nn.Module]:
    """`model` with convkan's layer in place of each `KANConv2d`."""
    if not find_spec("convkan"):
        return {}
    from convkan import ConvKAN

    from pfs_lib import KANConv2d

    twin = copy.deepcopy(model)
    for name, layer in model.named_modules():
        if isinstance(layer, KANConv2d):
            twin.set_submodule(name, ConvKAN(layer.in_channels, layer.out_channels, 3, grid_size=layer.grid_size))
    torch.compiler.reset()
    return {"convkan": twin, "convkan, compiled": torch.compile(copy.deepcopy(twin), dynamic=False)}
