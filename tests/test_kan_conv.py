"""The convolutions against a plain loop over Convolutional KANs Eq. 3."""

import copy
import math
from functools import partial
from inspect import signature
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from pfs_lib import KANConv1d, KANConv2d, KANConv3d, KANLinear
from pfs_lib.kan import dispatch, splines
from pfs_lib.kan.kernels import convolution
from pfs_lib.models.blocks import SharedKANConv2d
from tests.kan_reference import misplaced, scipy_edges, scrambled

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


RANKS = {1: (KANConv1d, nn.Conv1d), 2: (KANConv2d, nn.Conv2d), 3: (KANConv3d, nn.Conv3d)}


def edge_maps(conv, padded):
    """Each edge's activation at each output position: (inputs, N, *positions, outputs of its group)."""
    axes = zip(padded.shape[2:], conv.kernel_size, conv.stride, conv.dilation, strict=True)
    corners = [np.arange(0, length - skip * (size - 1), step) for length, size, step, skip in axes]
    maps = []
    for index, (channel, *entry) in enumerate(np.ndindex(conv.in_channels, *conv.kernel_size)):
        places = [corner + tap * skip for corner, tap, skip in zip(corners, entry, conv.dilation, strict=True)]
        pixels = padded[:, channel].numpy()[:, *np.ix_(*places)]
        maps.append(scipy_edges(conv, index, pixels.ravel()).reshape(*pixels.shape, -1))
    return np.stack(maps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("form", "margins"),
    [
        ({"kernel_size": 3}, (0, 0)),
        ({"kernel_size": (4,), "padding": "same", "padding_mode": "replicate"}, (1, 2)),
        ({"kernel_size": 2, "stride": 2, "dilation": 3, "padding": 2, "groups": 2, "padding_mode": "circular"}, (2, 2)),
        ({"kernel_size": 3}, (0, 0, 0, 0)),
        ({"kernel_size": 1, "padding": "valid"}, (0, 0, 0, 0)),
        ({"kernel_size": (2, 3), "stride": (2, 1), "padding": (1, 2)}, (2, 2, 1, 1)),
        ({"kernel_size": [3, 2], "padding": "same"}, (0, 1, 1, 1)),
        ({"kernel_size": 3, "padding": "same", "dilation": (2, 1), "groups": 2}, (1, 1, 2, 2)),
        ({"kernel_size": 2, "stride": 3, "dilation": 2, "padding": 1, "groups": 4}, (1, 1, 1, 1)),
        ({"kernel_size": 3, "padding": 1, "padding_mode": "reflect"}, (1, 1, 1, 1)),
        ({"kernel_size": (2, 1, 3), "stride": (2, 1, 3), "padding": (0, 1, 2), "groups": 2}, (2, 2, 1, 1, 0, 0)),
        ({"kernel_size": 2, "padding": "same", "dilation": (2, 1, 3), "padding_mode": "reflect"}, (1, 2, 0, 1, 1, 1)),
    ],
)
def test_every_form_of_every_rank_agrees_with_the_loop(form, margins, dtype):
    rank = len(margins) // 2
    ours, namesake = RANKS[rank]
    conv = misplaced(scrambled(ours(4, 8, **form, dtype=dtype), 0.3))
    x = 1.5 * torch.randn(2, 4, *(5, 7, 9)[-rank:], dtype=dtype)
    maps = edge_maps(conv, functional.pad(x, margins, form.get("padding_mode", "constant")))
    expected = np.moveaxis(np.concatenate([group.sum(0) for group in np.split(maps, conv.groups)], -1), -1, 1)
    norms = np.abs(maps).reshape(len(maps), -1, maps.shape[-1]).mean(1).T
    assert conv(x).shape == namesake(4, 8, **form)(x.float()).shape
    np.testing.assert_allclose(conv(x).detach(), expected, atol=1e-5, rtol=0)
    np.testing.assert_allclose(conv.edge_norms(x).detach(), norms, atol=1e-5, rtol=0)


@pytest.mark.parametrize("rank", RANKS)
def test_each_rank_takes_its_namesakes_arguments_and_the_kernels(rank, monkeypatch):
    ours, namesake = RANKS[rank]
    assert list(signature(ours).parameters)[:11] == list(signature(namesake).parameters)
    monkeypatch.setattr(splines, "local_bases", None)
    conv, x = ours(2, 3, 2, bias=True), torch.randn(4, 2, *[5] * rank)
    (conv(x).sum() + conv.regularization_loss(x)).backward()
    assert all(parameter.grad.any() for parameter in conv.parameters())
    assert_close(conv(x[1]), conv(x)[1])
    assert conv(x[:0]).shape == (0, 3, *[4] * rank)
    with pytest.raises(ValueError, match="expected floats of shape"):
        conv(x[None])


def test_padding_pads_the_pixels():
    padded, plain, x = scrambled(KANConv2d(2, 3, 3, padding=1)), scrambled(KANConv2d(2, 3, 3)), torch.randn(2, 2, 5, 6)
    assert_close(padded(x), plain(functional.pad(x, (1, 1, 1, 1))))


@pytest.mark.parametrize("channels", [1, 3, 19])
def test_kernel_gradients_agree_with_the_plain_formula(channels, two_threads):
    fast, x, results = scrambled(KANConv2d(channels, 4, 3, padding=1), 0.1), torch.randn(20, channels, 15, 14), []
    misplaced(fast)
    for conv in (fast, copy.deepcopy(fast).double()):
        inputs = x.to(conv.grid.dtype, copy=True).requires_grad_()
        wanted = [inputs, *conv.parameters()]
        first = torch.autograd.grad(conv(inputs).sin().sum(), wanted)
        (slope,) = torch.autograd.grad(conv(inputs).sum(), inputs, create_graph=True)
        results.append([*first, *torch.autograd.grad(slope.square().sum(), wanted)])
    for ours, expected in zip(*results, strict=True):
        assert_close(ours.double(), expected, rtol=0, atol=1e-4 * expected.abs().max().item())


@given(
    sides=st.lists(st.integers(7, 40), min_size=1, max_size=3),
    size=st.integers(1, 4),
    dilation=st.integers(1, 2),
    channels=st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 11)),
    spline=st.sampled_from([(5, 3), (1, 1), (9, 3)]),
    n_images=st.integers(1, 5),
    threads=st.integers(1, 2),
)
def test_our_convolution_agrees_with_torchs(sides, size, dilation, channels, spline, n_images, threads):
    (groups, n_in, n_out), (ours, _), sides = channels, RANKS[len(sides)], [7, 8, sides[0]] if sides[2:] else sides
    settings = {"dilation": dilation, "groups": groups, "grid_size": spline[0], "spline_order": spline[1]}
    conv = misplaced(scrambled(ours(groups * n_in, groups * n_out, size, bias=True, **settings), 0.2))
    x, results, previous = torch.randn(n_images, groups * n_in, *sides, requires_grad=True), [], torch.get_num_threads()
    torch.set_num_threads(threads)
    for most_outputs in (math.inf, 0):
        with patch.object(convolution, "MOST_OUTPUTS", most_outputs):
            y = conv(x)
        assert ("Convolve" in str(y.grad_fn.next_functions)) == bool(most_outputs) and y.is_contiguous()
        results.append([y, *torch.autograd.grad(y.sin().sum(), [x, *conv.parameters()])])
    torch.set_num_threads(previous)
    for got, expected in zip(*results, strict=True):
        assert_close(got, expected, rtol=0, atol=1e-4 * max(1, expected.abs().max().item()))


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_value_that_is_not_finite_spoils_only_the_outputs_that_see_it(value):
    conv, x = scrambled(KANConv2d(2, 3, 3)), torch.randn(3, 2, 9, 9)
    x[1, 0, 8, 8] = value
    assert (~conv(x).isfinite()).nonzero().tolist() == [[1, channel, 6, 6] for channel in range(3)]
    assert conv(torch.randn(2, 2, 7, 7)).isfinite().all()


def test_one_number_stands_for_every_axis():
    conv, x = scrambled(KANConv2d(1, 2, 3, dilation=(2,))), torch.randn(2, 1, 19, 19)
    expected = copy.deepcopy(conv).double()(x.double()).float()
    assert_close(conv(x), expected)
    conv.stride, conv.dilation = 2, [2, 2]
    assert_close(conv(x), expected[..., ::2, ::2])


@pytest.mark.parametrize(
    "build", [partial(KANConv2d, 1, 2, 3), partial(KANConv2d, 1, 2, 3, 2), partial(KANLinear, 9, 2)]
)
def test_a_gradient_with_no_memory_behind_it(build):
    """The second derivative of `abs` is one."""
    fast, x, results = scrambled(build()), torch.randn(2, 1, 9, 9), []
    for layer in (fast, copy.deepcopy(fast).double()):
        inputs = x.to(layer.grid.dtype, copy=True).requires_grad_()
        (slope,) = torch.autograd.grad(layer(inputs).abs().sum(), inputs, create_graph=True)
        results.append(torch.autograd.grad(slope.square().sum(), layer.coefficients))
    assert_close(*results, check_dtype=False, atol=1e-2, rtol=1e-3)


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


def test_the_plain_formula_holds_no_expanded_input_and_gives_the_same_in_chunks(monkeypatch):
    conv, x = KANConv2d(2, 3, 3, bias=True).double(), torch.randn(7, 2, 6, 6, dtype=torch.float64, requires_grad=True)

    def results():
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda held: sizes.append(held.numel()) or held, lambda t: t):
            y = conv(x)
        return max(sizes), [y, *torch.autograd.grad(y.square().sum(), [x, *conv.parameters()])]

    held_whole, whole = results()
    monkeypatch.setattr(dispatch, "PLAIN_CHUNK", 1500)
    held, chunked = results()
    assert_close(chunked, whole)
    assert held < 1500 < held_whole
