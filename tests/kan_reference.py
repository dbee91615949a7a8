"""Independent references for the KAN tests."""

import subprocess
import sys

import numpy as np
import torch
from scipy.interpolate import BSpline
from scipy.special import expit


def scrambled(module, scale=1.0):
    """Weights large and unequal enough that no term can hide."""
    generator = torch.Generator().manual_seed(0)
    for parameter in module.parameters():
        parameter.data.copy_(scale * torch.randn(parameter.shape, generator=generator))
    return module


def scipy_bases(x, low, high, grid_size, order):
    knots = low + (high - low) / grid_size * np.arange(-order, grid_size + order + 1)
    elements = (BSpline.basis_element(knots[n : n + order + 2], extrapolate=False) for n in range(grid_size + order))
    return np.stack([np.nan_to_num(element(x)) for element in elements], -1)


def scipy_edges(layer, index, x):
    """φ from the layer's input `index` to each output: (len(x), outputs)."""
    c, spline, base = (
        p[index].detach().double().numpy() for p in (layer.coefficients, layer.spline_weight, layer.base_weight)
    )
    x = np.asarray(x, np.float64)
    bases = scipy_bases(x, *layer.input_grid()[:, index].tolist(), layer.grid_size, layer.spline_order)
    centre, radius = layer.scaling[:, index * layer.scaling.shape[1] // len(layer.coefficients)].tolist()
    scaled = (x - centre) / radius
    return spline * (bases @ c) + base * (scaled * expit(scaled))[:, None]


def misplaced(layer):
    """A grid and a scaling of its own for each channel."""
    layer.grid += torch.rand(layer.grid.shape) / 2
    layer.scaling += torch.rand(layer.scaling.shape)
    return layer


def train(model, x, y, steps=300, optimizer=None):
    """Full-batch training; returns the root-mean-square error."""
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(x) - y).square().mean().backward()
        optimizer.step()
    return (model(x) - y).square().mean().sqrt().item()


def gas(rows=400):
    """Kelvins and pascals, and a function of both."""
    kelvins, pascals = 290 + 20 * torch.rand(rows, 1), 0.001 * torch.rand(rows, 1)
    return torch.cat([kelvins, pascals], 1), torch.sin((kelvins - 300) / 3) + (1000 * pascals) ** 2


def scipy_activations(layer, x):
    """(rows, outputs, inputs)."""
    return np.stack([scipy_edges(layer, i, x[:, i].detach().double().numpy()) for i in range(x.shape[1])], -1)


def run_python(code, cwd=None):
    """The output of `code` in a fresh process."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=cwd, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout
