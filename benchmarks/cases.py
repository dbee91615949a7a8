"""The work that `make bench` measures. Each function yields rows of the table."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from statistics import median

import numpy as np
import torch
from sklearn.preprocessing import FunctionTransformer
from torch import Tensor, nn
from torch.nn import functional

import pfs_lib
from benchmarks import peers, shapes
from benchmarks.shapes import Network
from benchmarks.timing import Work, fastest, race
from pfs_lib.models.blocks import mlp
from pfs_lib.training.loop import fit
from pfs_lib.training.recipe import Recipe

Rows = Iterator[dict[str, object]]
SEED = int(os.getenv("PFS_SHAPES", "2027"))  # the kernels were tuned on the shapes of seed 1


def _compare(case: object, rivals: dict[str, Work], device: torch.device, inkan: dict[str, Work] | None = None) -> Rows:
    chosen = {}
    if inkan:
        chosen["inkan"], rivals["inkan"] = fastest(inkan, device)
    for name, seconds in race(rivals, device).items():
        yield {"case": str(case), "who": name, "settings": chosen.get(name, ""), "value": seconds, "unit": "s"}


def _bind(models: dict[str, nn.Module], use: Callable[..., object], x: Tensor) -> dict[str, Work]:
    return {name: partial(use, model.to(x.device, x.dtype), x) for name, model in models.items()}


def _steps(models: dict[str, nn.Module], x: Tensor, target: Tensor) -> dict[str, Work]:
    """Whole training steps. The targets are noise: at zero, gradients would soon be denormal, and slow."""

    def step(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        x.grad = None
        functional.mse_loss(model(x), target).backward()
        optimizer.step()

    adamw = partial(torch.optim.AdamW, fused=True)
    return {name: partial(step, model, adamw(model.to(x.device).parameters())) for name, model in models.items()}


def _laplace_step(model: nn.Module, x: Tensor) -> None:
    """As a physics-informed network takes for Laplace's equation."""
    model.zero_grad()
    x.grad = None
    (slopes,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    curvatures = (torch.autograd.grad(each.sum(), x, create_graph=True)[0][:, i] for i, each in enumerate(slopes.T))
    sum(curvatures).square().mean().backward()


@torch.no_grad()
def _infer(model: nn.Module, x: Tensor) -> None:
    model(x)


def _uniform(*shape: int, device: torch.device) -> Tensor:
    return 2 * torch.rand(shape, device=device) - 1


def _network_step(shape: Network, grid_size: int, device: torch.device) -> Rows:
    widths, rows = shape
    x, target = _uniform(rows, widths[0], device=device), _uniform(rows, widths[-1], device=device)
    models = {"ours": pfs_lib.KAN(widths, grid_size), "nn.Linear": mlp(widths)} | peers.efficient_kan(widths, grid_size)
    models |= peers.pykan(widths, grid_size) if device.type == "cpu" else {}
    inkan = peers.inkan_settings(widths, grid_size, rows)
    return _compare(shape, _steps(models, x, target), device, _steps(inkan, x, target))


def training_step(device: torch.device) -> Rows:
    for shape in shapes.networks(SEED):
        yield from _network_step(shape, 5, device)


def fine_grid_step(device: torch.device) -> Rows:
    for shape in shapes.networks(SEED)[:2]:
        yield from _network_step(shape, 20, device)


def float64_step(device: torch.device) -> Rows:
    for shape in shapes.networks(SEED)[:3]:
        widths, rows = shape
        x, target = (_uniform(rows, widths[end], device=device).double() for end in (0, -1))
        ours = {"ours": pfs_lib.KAN(widths).double()}
        inkan = {name: model.double() for name, model in peers.inkan_settings(widths, 5, rows).items()}
        yield from _compare(shape, _steps(ours, x, target), device, _steps(inkan, x, target))


def second_derivatives(device: torch.device) -> Rows:
    for widths, rows in product(([2, 5, 1], [2, 16, 16, 1]), (256, 4096)):
        x = _uniform(rows, widths[0], device=device).requires_grad_()
        ours = _bind({"ours": pfs_lib.KAN(widths)}, _laplace_step, x)
        inkan = _bind(peers.inkan_settings(widths, 5, rows, compiled=False), _laplace_step, x)
        yield from _compare(Network(widths, rows), ours, device, inkan)


def inference(rows: int, device: torch.device) -> Rows:
    for widths, _ in shapes.networks(SEED, each=1):
        x = _uniform(rows, widths[0], device=device)
        models = {"ours": pfs_lib.KAN(widths), "nn.Linear": mlp(widths)} | peers.efficient_kan(widths, 5)
        inkan = _bind(peers.inkan_settings(widths, 5, rows), _infer, x)
        yield from _compare(Network(widths, rows), _bind(models, _infer, x), device, inkan)


def _our_loop(model: nn.Module, x: Tensor) -> None:
    fit(model, FunctionTransformer(), x, np.arange(len(x)) % 10, Recipe(1), device=x.device, progress=False)


def _plain_loop(model: nn.Module, x: Tensor) -> None:
    labels, optimizer = torch.arange(len(x), device=x.device) % 10, torch.optim.AdamW(model.parameters(), fused=True)
    for batch in torch.randperm(len(x), device=x.device).split(64):
        optimizer.zero_grad()
        functional.cross_entropy(model(x[batch]), labels[batch]).backward()
        optimizer.step()


def pfskan_epoch(device: torch.device) -> Rows:
    x = _uniform(60_000, 244, device=device)
    ours = _bind({"ours": pfs_lib.build_model("PFSKAN (M)")}, _our_loop, x)
    inkan = _bind(peers.inkan_settings([244, 24, 10], 5, 64), _plain_loop, x)
    yield from _compare("60,000 rows, batch 64", ours, device, inkan)


def convolution_step(device: torch.device) -> Rows:
    for shape in shapes.convolutions(SEED):
        rank, n_in, n_out, side, rows = shape
        # Only a first layer, which reads the image, can do without its input's gradient.
        x = _uniform(rows, n_in, *[side] * rank, device=device).requires_grad_(n_in > 3)
        target = _uniform(rows, n_out, *[side - 2] * rank, device=device)
        ours = nn.Sequential(getattr(pfs_lib, f"KANConv{rank}d")(n_in, n_out, 3))
        models = {"ours": ours, "nn.Conv": getattr(nn, f"Conv{rank}d")(n_in, n_out, 3)} | peers.convolutions(ours)
        yield from _compare(shape, _steps(models, x, target), device)


def kkan_epoch(device: torch.device) -> Rows:
    model, x = pfs_lib.build_model("KKAN (Small)"), _uniform(3008, 1, 28, 28, device=device)
    models = {"ours": model, "Medium CNN": pfs_lib.build_model("CNN (Medium)")} | peers.convolutions(model)
    yield from _compare("3,008 images, batch 64", _bind(models, _our_loop, x), device)


def _tiled(dataset: str, count: int) -> np.ndarray:
    images = pfs_lib.load_dataset(dataset).train_images
    return np.resize(images, (count, *images.shape[1:]))


def extraction(device: torch.device) -> Rows:
    from benchmarks.opencv_loop import extract

    for kind, dataset, budget in (("grey", "mnist_sample", 122), ("colour", "colour_sample", 142)):
        images = _tiled(dataset, 60_000)
        rivals = {
            "ours": partial(pfs_lib.PixelList(budget).fit_transform, images),
            "OpenCV loop": partial(extract, images, budget),
        }
        np.testing.assert_array_equal(*(work() for work in rivals.values()))
        yield from _compare(f"60,000 {kind} images", rivals, device)


def _alone(setup: str, work: str) -> tuple[float, float]:
    """Seconds, and peak gigabytes over what `setup` leaves in memory, in a fresh process on Linux."""
    code = f"""
import time, torch
{setup}
def gigabytes(field): return int(open("/proc/self/status").read().split(field)[1].split()[0]) * 1024 / 1e9
open("/proc/self/clear_refs", "w").write("5")  # forgets the peak so far
before, start = gigabytes("VmRSS:"), time.perf_counter()
{work}
print(time.perf_counter() - start, gigabytes("VmHWM:") - before)"""
    seconds, gigabytes = subprocess.check_output([sys.executable, "-c", code]).split()
    return float(seconds), float(gigabytes)


def _pooling_rate(sample: str, preset: str) -> float:
    from study.profiles import PROFILES  # needs OpenCV

    images = _tiled(sample, 60_000)
    pool = PROFILES["paper"].tunings[preset].pool_preset("full").features.fit(images)
    return len(images) / race({"ours": partial(pool.transform, images)}, torch.device("cpu"))["ours"]


def budgets(device: torch.device) -> Rows:
    if sys.platform != "linux":
        return
    scores = _alone(
        "import pfs_lib; from benchmarks.cases import _tiled; images = _tiled('colour_sample', 50_000)",
        "pfs_lib.contribution_scores(pfs_lib.KAN([6144, 128, 10]), images)",
    )
    step = _alone(
        "import pfs_lib; x = torch.rand(36_864, 784)", "pfs_lib.KANLinear(784, 64)(x).square().mean().backward()"
    )
    first_use = "import pfs_lib; pfs_lib.KAN([244, 24, 10])(torch.rand(64, 244)).sum().backward()"
    measured = {
        ("Contribution scores, 50,000 colour images", "s"): scores[0],
        ("Contribution scores, peak memory over the data", "GB"): scores[1],
        ("`KANLinear(784, 64)` step on 36,864 rows, peak memory over the input", "GB"): step[1],
        ("`import pfs_lib` after `import torch`", "s"): median(_alone("", "import pfs_lib")[0] for _ in range(3)),
        ("The same, and a first training step in that process", "s"): median(
            _alone("", first_use)[0] for _ in range(3)
        ),
    }
    for kind, sample, preset in (("grey", "mnist_sample", "mnist"), ("colour", "colour_sample", "cifar10")):
        measured[f"`SplinePool` with its masks, {kind}", "thousand images/s"] = _pooling_rate(sample, preset) / 1000
    for (case, unit), value in measured.items():
        yield {"case": case, "who": "ours", "settings": "", "value": value, "unit": unit}


MAIN_CASES: dict[str, Callable[[torch.device], Rows]] = {
    "KAN training step": training_step,
    "KAN inference on one row": partial(inference, 1),
    "Convolution training step": convolution_step,
    "KKAN (Small), 47 steps": kkan_epoch,
    "PFSKAN (M) epoch": pfskan_epoch,
}
FURTHER_CASES: dict[str, dict[str, Callable[[torch.device], Rows]]] = {
    "cpu": {
        "KAN step at grid 20": fine_grid_step,
        "KAN step in float64": float64_step,
        "KAN step with second derivatives": second_derivatives,
        "KAN inference on 2,000 rows": partial(inference, 2000),
        "EdgeFuseTrim + PixelList": extraction,
        "Budgets": budgets,
    },
}
