"""The layers as good citizens of torch: saving, dtypes, compilation, threads, memory and global state."""

import copy
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.optim import swa_utils
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from pfs_lib import KAN, KANConv2d, KANLinear
from pfs_lib.kan.recording import layer_inputs
from tests.kan_reference import run_python


def small_model(**settings):
    return nn.Sequential(KANConv2d(2, 3, 3, padding=1, **settings), nn.Flatten(), KANLinear(48, 4, **settings))


@pytest.fixture
def x():
    return torch.randn(5, 2, 4, 4)


def test_copies_after_a_forward_pass_carry_the_grid(x):
    model, fresh = small_model(), small_model()
    model[0].update_grid(x)
    model[0].refine(8)
    y = model(x)
    fresh.load_state_dict(model.state_dict())
    for twin in (fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin(x), y)


def test_training_resumes_from_a_refined_checkpoint():
    trained, fresh = KANLinear(2, 2), KANLinear(2, 2)
    optimizer = torch.optim.Adam(fresh.parameters())
    trained.refine(10)
    fresh.load_state_dict(trained.state_dict())
    fresh(torch.rand(9, 2)).sum().backward()
    optimizer.step()
    assert not torch.equal(fresh.coefficients, trained.coefficients)


def test_an_averaged_model_still_loads():
    layer = KANLinear(2, 2)
    average = swa_utils.AveragedModel(layer, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.9), use_buffers=True)
    for _ in range(3):
        average.update_parameters(layer)
    twin = KANLinear(2, 2)
    twin.load_state_dict(average.module.state_dict())
    assert_close(twin.state_dict(), layer.state_dict())


def test_another_spline_order_does_not_load():
    with pytest.raises(ValueError, match="spline_order=2"):
        KANLinear(2, 2).load_state_dict(KANLinear(2, 2, grid_size=6, spline_order=2).state_dict())


def test_a_pruned_and_refined_model_reloads_in_a_fresh_process(tmp_path):
    net, x = KAN([3, 9, 2]), 2 * torch.randn(30, 3)
    net.update_grid(x)
    net = net.prune(x, threshold=0.03)
    net.refine(10)
    assert 1 < net.widths[1] < 9
    torch.save({"widths": net.widths, "state": net.state_dict(), "x": x, "y": net(x)}, tmp_path / "net.pt")
    code = """
import torch, pfs_lib
saved = torch.load("net.pt")
net = pfs_lib.KAN(saved["widths"])
net.load_state_dict(saved["state"])
print(torch.equal(net(saved["x"]), saved["y"]))"""
    assert run_python(code, tmp_path) == "True\n"


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-5), (torch.bfloat16, 0.03), (torch.float16, 0.005)]
)
def test_other_dtypes(dtype, tolerance, x):
    model = small_model()
    expected = model(x)
    y = model.to(dtype)(x.to(dtype))
    y.sum().backward()
    assert y.dtype == model[0].coefficients.grad.dtype == dtype
    assert_close(y.float(), expected, atol=tolerance, rtol=0)
    assert model[0].update_grid(x.to(dtype)) > 0 and model[0].refine(10) < tolerance


def test_autocast(x):
    model = small_model()
    with torch.autocast("cpu", torch.bfloat16), layer_inputs(model) as seen:
        y = model(x)
    (y.sum() + model[2].regularization_loss(seen[model[2]])).backward()
    assert_close(y.float(), model(x), atol=0.03, rtol=0)
    assert model[0].coefficients.grad.any()


def test_a_device_without_kernels_takes_the_plain_formula(x):
    assert small_model().to("meta")(x.to("meta")).shape == small_model(device="meta")(x.to("meta")).shape == (5, 4)


def test_compile_traces_one_graph(x):
    model = small_model()
    y = torch.compile(model, fullgraph=True, backend="inductor" if shutil.which("g++") else "aot_eager")(x)
    assert_close(y, model(x))
    assert_close(*(torch.autograd.grad(out.sum(), model.parameters()) for out in (y, model(x))))


def test_export_with_any_batch_size(x):
    model = small_model()
    exported = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert_close(exported.module()(x[:3] * 2), model(x[:3] * 2))


@pytest.mark.filterwarnings("error:There is a performance drop")
def test_vmap_and_jacobians(x):
    model = small_model()
    assert_close(torch.vmap(model)(x[:, None])[:, 0], model(x))
    jacobian = torch.autograd.functional.jacobian(model, x)
    assert_close(torch.func.jacrev(model)(x), jacobian)
    assert_close(torch.autograd.functional.jacobian(model, x, vectorize=True), jacobian)
    with torch.no_grad(), forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(x, torch.ones_like(x)))).tangent
    assert_close(tangent, jacobian.flatten(2).sum(2))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("stacked", [False, True])
def test_a_transformer_computes_the_same_in_evaluation_mode(stacked, padded):
    model, x = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True), torch.randn(3, 5, 8)
    model.linear1, model.linear2 = KANLinear(8, 16), KANLinear(16, 8, bias=True)
    model = nn.TransformerEncoder(model, 2) if stacked else model
    real = torch.arange(5) < torch.tensor([[5], [3], [4]] if padded else [[5]] * 3)
    mask = {"src_key_padding_mask": ~real} if padded else {}
    expected = model(x, **mask)[real]
    assert_close(model.eval()(x, **mask)[real], expected)
    with torch.no_grad():
        assert_close(model(x, **mask)[real], expected)


def test_code_that_takes_a_layer_for_a_matrix_is_told():
    with pytest.raises(TypeError, match="no weight matrix"):
        nn.functional.linear(torch.zeros(2), KANLinear(2, 2).weight)
    with pytest.raises(AttributeError, match="no weight matrix"):
        KANLinear(2, 2).weight.data.zero_()


def test_flops_are_counted_alike_in_every_dtype(x):
    def count(model, x, backward):
        with FlopCounterMode(display=False) as counter:
            y = model(x)
            if backward:
                y.sum().backward()
        return counter.get_total_flops()

    for_bases, for_edges = 4 * 4, 9 * 32  # multiply-adds for each input
    assert count(KANLinear(64, 32), torch.randn(10, 64), False) == 2 * 10 * 64 * (for_bases + for_edges)
    assert count(small_model(), x, True) == count(small_model().double(), x.double(), True)


def test_the_plain_formula_takes_few_operations():
    """On a GPU each is a launch, and launches bound a small network."""
    operations = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            operations.append(operation)
            return operation(*args, **(kwargs or {}))

    net, x = KAN([244, 24, 10], dtype=torch.float64), torch.rand(64, 244, dtype=torch.float64)
    upstream = torch.ones_like(net(x))  # the first call also makes the constants
    with Record():
        net(x).backward(upstream)
    assert 0 < sum(not operation.is_view for operation in operations) <= 64


def test_the_half_precision_regulariser_does_not_overflow():
    conv, x = KANConv2d(1, 2, 1), torch.full((1, 1, 400, 400), 5.0)
    assert conv.regularization_loss(x).item() == pytest.approx(
        conv.half().regularization_loss(x.half()).item(), rel=0.01
    )


def test_an_edit_to_what_a_kernel_imports_recompiles_it(tmp_path):
    (tmp_path / "kernel.py").write_text(
        "from pfs_lib.kernel_cache import cached_kernel\nfrom pfs_lib.helper import answer\n"
        "@cached_kernel()\ndef kernel(): return answer()"
    )
    for value in (1, 22):
        (tmp_path / "helper.py").write_text(f"import numba\n@numba.njit\ndef answer(): return {value}")
        code = "import os, pfs_lib; pfs_lib.__path__.append(os.getcwd()); import kernel; print(kernel.kernel())"
        assert run_python(code, tmp_path) == f"{value}\n"


def test_the_same_seed_gives_the_same_bits_from_any_python_thread(two_threads):
    def gradients(net, x):
        return torch.autograd.grad(net(x).square().sum(), net.parameters())

    pairs = []
    for _ in range(6):
        torch.manual_seed(1)
        pairs.append((KAN([300, 40, 5]), torch.randn(200, 300)))
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda pair: gradients(*pair), pairs):
            assert_close(result, gradients(*pairs[0]), atol=0, rtol=0)


def test_importing_starts_no_thread_pool_but_the_first_large_job_does():
    code = """
import importlib, pkgutil, threading, numba, pytest, torch, pfs_lib
for module in pkgutil.walk_packages(pfs_lib.__path__, "pfs_lib."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
layer = pfs_lib.KANLinear(200, 200)
torch.set_num_threads(2)
with pytest.raises(ValueError, match="not initialized"):
    numba.threading_layer()
print(threading.active_count())
layer(torch.zeros(200, 200))
numba.threading_layer()"""
    assert run_python(code) == "1\n"


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_no_global_side_effects_and_forked_workers_survive(layer, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_THREADING_LAYER", layer)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    monkeypatch.setenv("PATH", "")  # no compiler
    code = """
import multiprocessing, random, sys, numpy, torch
torch.set_num_threads(2)
def state():
    return random.getstate(), numpy.random.get_state()[1].tolist(), torch.initial_seed(), torch.get_num_threads()
before = state()
from pfs_lib import KAN, KANConv2d, build_model
net, x = KAN([300, 10]), torch.randn(400, 300)
y = net(x).detach()
multiprocessing.set_start_method("spawn")  # raises if an import has fixed it
loader = torch.utils.data.DataLoader(
    x, 200, num_workers=2, multiprocessing_context="fork", collate_fn=lambda rows: net(torch.stack(rows)).detach()
)
torch.testing.assert_close(torch.cat(list(loader)), y)
print(state() == before, [name for name in ("cv2", "kan", "IPython", "matplotlib") if name in sys.modules])"""
    assert run_python(code, tmp_path) == "True []\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("layer", "shape"), [("KANLinear(784, 64)", (36_864, 784)), ("KANConv2d(64, 128, 3, padding=1)", (32, 64, 32, 32))]
)
def test_a_large_training_step_stays_under_a_gigabyte(layer, shape):
    code = f"""
import torch
from pfs_lib import KANConv2d, KANLinear
def megabytes(field): return int(open("/proc/self/status").read().split(field)[1].split()[0]) / 1024
layer, x = {layer}, torch.randn({shape}, requires_grad=True)
before = megabytes("VmRSS:")
layer(x).square().mean().backward()
print(megabytes("VmHWM:") - before)"""
    assert float(run_python(code)) < 1000
