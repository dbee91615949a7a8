"""`KANConv2d` against a plain loop over Convolutional KANs Eq. 3."""

import copy
from itertools import product

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from pfs_lib import KANConv2d
from pfs_lib.models.blocks import SharedKANConv2d
from tests.kan_reference import scipy_edges, scrambled

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def edge_maps(conv, padded):
    """Each edge's activation at each output position: (inputs, N, H, W, outputs of its group)."""
    (rows, columns), (down, across), (skip_y, skip_x) = conv.kernel_size, conv.stride, conv.dilation
    tops = np.arange(0, padded.shape[2] - skip_y * (rows - 1), down)
    lefts = np.arange(0, padded.shape[3] - skip_x * (columns - 1), across)
    maps = []
    for index, (channel, row, column) in enumerate(product(range(conv.in_channels), range(rows), range(columns))):
        pixels = padded[:, channel].numpy()[:, tops[:, None] + row * skip_y, lefts + column * skip_x]
        maps.append(scipy_edges(conv, index, pixels.ravel()).reshape(*pixels.shape, -1))
    return np.stack(maps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("form", "margins"),
    [
        ({"kernel_size": 3}, (0, 0, 0, 0)),
        ({"kernel_size": 1, "padding": "valid"}, (0, 0, 0, 0)),
        ({"kernel_size": (2, 3), "stride": (2, 1), "padding": (1, 2)}, (2, 2, 1, 1)),
        ({"kernel_size": [3, 2], "padding": "same"}, (0, 1, 1, 1)),
        ({"kernel_size": 3, "padding": "same", "dilation": (2, 1), "groups": 2}, (1, 1, 2, 2)),
        ({"kernel_size": 2, "stride": 3, "dilation": 2, "padding": 1, "groups": 4}, (1, 1, 1, 1)),
        ({"kernel_size": 3, "padding": 1, "padding_mode": "reflect"}, (1, 1, 1, 1)),
    ],
)
def test_every_form_of_conv2d_agrees_with_the_loop(form, margins, dtype):
    conv, x = scrambled(KANConv2d(4, 8, **form, dtype=dtype), 0.3), 1.5 * torch.randn(2, 4, 7, 9, dtype=dtype)
    conv.grid += torch.rand(2, 4) / 2
    maps = edge_maps(conv, functional.pad(x, margins, form.get("padding_mode", "constant")))
    expected = np.concatenate([group.sum(0) for group in np.split(maps, conv.groups)], -1).transpose(0, 3, 1, 2)
    assert conv(x).shape == nn.Conv2d(4, 8, **form)(x.float()).shape
    np.testing.assert_allclose(conv(x).detach(), expected, atol=1e-5, rtol=0)
    np.testing.assert_allclose(conv.edge_norms(x).detach(), np.abs(maps).mean((1, 2, 3)).T, atol=1e-5, rtol=0)


def test_padding_pads_the_pixels():
    padded, plain, x = scrambled(KANConv2d(2, 3, 3, padding=1)), scrambled(KANConv2d(2, 3, 3)), torch.randn(2, 2, 5, 6)
    assert_close(padded(x), plain(functional.pad(x, (1, 1, 1, 1))))


@pytest.mark.parametrize("channels", [1, 3, 19])
def test_kernel_gradients_agree_with_the_plain_formula(channels, two_threads):
    fast, x, results = scrambled(KANConv2d(channels, 4, 3, padding=1), 0.1), torch.randn(20, channels, 15, 14), []
    fast.grid += torch.rand(2, channels) / 2
    for conv in (fast, copy.deepcopy(fast).double()):
        inputs = x.to(conv.grid.dtype, copy=True).requires_grad_()
        wanted = [inputs, *conv.parameters()]
        first = torch.autograd.grad(conv(inputs).sin().sum(), wanted)
        (slope,) = torch.autograd.grad(conv(inputs).sum(), inputs, create_graph=True)
        results.append([*first, *torch.autograd.grad(slope.square().sum(), wanted)])
    for ours, expected in zip(*results, strict=True):
        assert_close(ours.double(), expected, rtol=0, atol=1e-4 * expected.abs().max().item())


def test_gradcheck():
    conv = scrambled(KANConv2d(2, 2, 2, padding=1, dtype=torch.float64))
    assert torch.autograd.gradcheck(conv, torch.randn(1, 2, 3, 2, dtype=torch.float64, requires_grad=True))


def test_unbatched_empty_and_strided_input():
    conv, x = KANConv2d(3, 4, 3), torch.randn(2, 6, 8, 3).permute(0, 3, 2, 1)
    assert_close(conv(x), conv(x.contiguous()))
    assert_close(conv(x[1]), conv(x)[1])
    assert conv(x[:0]).shape == (0, 4, 6, 4)
    assert conv(x).view(2, -1).shape == (2, 96)


def test_a_bias_is_optional():
    conv, x = KANConv2d(1, 2, 3, bias=True), torch.randn(1, 1, 4, 4)
    before = conv(x)
    conv.bias.data += 1
    assert_close(conv(x), before + 1)
    assert sum(p.numel() for p in KANConv2d(3, 8, 3).parameters()) == 3 * 8 * 9 * 10


def test_wrong_channels_and_arguments_raise():
    with pytest.raises(ValueError, match=r"3, H, W\); got torch.float32 \(1, 2, 5, 5\)"):
        KANConv2d(3, 4, 3)(torch.zeros(1, 2, 5, 5))
    with pytest.raises(ValueError, match="divisible by groups"):
        KANConv2d(3, 4, 3, groups=2)
    with pytest.raises(ValueError, match="same"):
        KANConv2d(3, 4, 3, stride=2, padding="same")


def test_the_papers_layer_applies_the_same_kernels_to_each_channel():
    shared, x = SharedKANConv2d(5, 5), torch.randn(2, 3, 6, 6)
    assert_close(shared(x), torch.cat([shared.kernels(x[:, [channel]]) for channel in range(3)], 1))
