"""The peers' models. A peer that is not installed is left out."""

import copy
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import pairwise

import torch
from torch import nn

from pfs_lib.kan.conv import KANConv

MODULES = "inkan", "kan", "efficient_kan", "convkan", "kan_convs"


def inkan_settings(widths: list[int], grid_size: int, rows: int, compiled: bool = True) -> dict[str, nn.Module]:
    """Each way to run inkan that can be its fastest. Second derivatives rule out those that are `compiled`."""
    if not find_spec("inkan"):
        return {}
    from inkan import KANLayer

    def build(**settings: object) -> nn.Module:
        return nn.Sequential(*(KANLayer(*pair, grid_size, **settings) for pair in pairwise(widths)))

    if not compiled:
        return {f"eager, {mode} bases": build(compile_basis=False, basis_mode=mode) for mode in ("local", "dense")}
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


def efficient_kan(widths: list[int], grid_size: int) -> dict[str, nn.Module]:
    if not find_spec("efficient_kan"):
        return {}
    from efficient_kan import KAN

    return {"efficient-kan": KAN(widths, grid_size)}


def convolutions(model: nn.Module) -> dict[str, nn.Module]:
    """`model` with each peer's layer in place of each KAN convolution."""
    twins = {}
    rank = next(len(layer.kernel_size) for layer in model.modules() if isinstance(layer, KANConv))
    if find_spec("convkan") and rank == 2:
        from convkan import ConvKAN

        torch.compiler.reset()
        twins["convkan, compiled"] = torch.compile(_with_layers(model, ConvKAN), dynamic=False)
    if find_spec("kan_convs"):
        import kan_convs

        # It would also normalise its output, which is work that we do not do.
        layer = partial(getattr(kan_convs, f"KANConv{rank}DLayer"), base_activation=nn.SiLU, norm_layer=nn.Identity)
        twins["torch-conv-kan"] = _with_layers(model, layer)
    return twins


def _with_layers(model: nn.Module, build: Callable[..., nn.Module]) -> nn.Module:
    twin = copy.deepcopy(model)
    for name, layer in model.named_modules():
        if isinstance(layer, KANConv):
            parent, _, child = name.rpartition(".")
            replacement = build(layer.in_channels, layer.out_channels, 3, grid_size=layer.grid_size)
            setattr(twin.get_submodule(parent), child, replacement)
    return twin
