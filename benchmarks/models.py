"""A training step of each model that the papers' speed claims compare, with our layers and with pykan's."""

from functools import partial
from itertools import product

import kan
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.timing import race
from pfs_lib import KAN, KANConv2d, build_model
from pfs_lib.models.catalogue import PIXEL_BUDGET, models_for
from study.places import build_folder
from study.provenance import write_provenance

CPU, BATCH = torch.device("cpu"), 64
SHAPES = {"mnist": (28, 28, 1), "cifar10": (32, 32, 3)}


def pykan(widths: list[int], grid_size: int) -> nn.Module:
    return kan.KAN(widths, grid_size, auto_save=False, symbolic_enabled=False).speed()


class PykanOnPatches(nn.Module):
    """A KAN convolution as the paper's authors compute it: a full layer on every patch."""

    def __init__(self, like: KANConv2d) -> None:
        super().__init__()
        self.layer = pykan([9 * like.in_channels, like.out_channels], like.grid_size)

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.layer(functional.unfold(x, 3).mT.flatten(0, 1))
        return outputs.view(len(x), x.shape[2] - 2, x.shape[3] - 2, -1).movedim(-1, 1)


def with_pykans_layers(module: nn.Module) -> nn.Module:
    if isinstance(module, KAN):
        return pykan(module.widths, module.layers[0].grid_size)
    if isinstance(module, KANConv2d):
        return PykanOnPatches(module)
    for name, child in module.named_children():
        setattr(module, name, with_pykans_layers(child))
    return module


def step(model: nn.Module, optimizer: torch.optim.Optimizer, x: Tensor) -> None:
    optimizer.zero_grad()
    functional.cross_entropy(model(x), torch.randint(10, (len(x),))).backward()
    optimizer.step()


def main() -> None:
    torch.set_num_threads(1)
    rows = []
    for dataset, shape in SHAPES.items():
        height, width, channels = shape
        compared = {
            name: model
            for name, model in models_for(shape).items()
            if (model.size and model.family != "PFSMLP")
            or (channels == 1 and name in ("KKAN (Small)", "Conv & KAN", "CNN (Medium)"))
        }
        steps = {}
        for (name, entry), layers in product(compared.items(), ("ours", "pykan")):
            model = build_model(name, shape).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            model = with_pykans_layers(model) if layers == "pykan" else model
            size = (channels, height, width) if entry.inputs == "images" else (2 * channels * PIXEL_BUDGET[channels],)
            optimizer = torch.optim.AdamW(model.parameters(), fused=True)
            steps[f"{name}|{layers}"] = partial(step, model, optimizer, 2 * torch.rand(BATCH, *size) - 1)
        rows += [(dataset, *name.split("|"), 1000 * seconds) for name, seconds in race(steps, CPU).items()]
    table, stem = (
        pd.DataFrame(rows, columns=["dataset", "model", "layers", "step_ms"]),
        build_folder() / "benchmarks" / "model_steps",
    )
    write_provenance(stem.with_suffix(".json"), CPU)
    table.to_csv(stem.with_suffix(".csv"), index=False, float_format="%.4g")
    print(table.pivot_table("step_ms", ["dataset", "model"], "layers", sort=False).round(2))


if __name__ == "__main__":
    main()
