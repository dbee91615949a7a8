"""Machines unlike the one that runs the tests: Macs, old drivers, read-only containers and full disks."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import matplotlib
import numba
import numpy as np
import pytest
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

import pfs_lib
from pfs_lib import KAN, KANConv2d, PFSKANClassifier
from pfs_lib.kernel_cache import cached_kernel
from pfs_lib.training.devices import choose_device, seeded
from tests.kan_reference import run_python
from tests.stand_in import DEVICE, stand_in


@pytest.mark.parametrize(("working", "chosen"), [("cuda", "cuda"), ("backends.mps", "cpu"), ("xpu", "cpu")])
def test_only_cuda_is_chosen_unasked(working, chosen, monkeypatch):
    for kind in ("cuda", "backends.mps", "xpu"):
        monkeypatch.setattr(f"torch.{kind}.is_available", Mock(return_value=kind == working))
    assert choose_device() == choose_device("") == torch.device(chosen)
    assert choose_device("mps") == torch.device("mps")


@pytest.mark.parametrize("device", [None, "cpu"])
def test_work_on_the_cpu_touches_no_other_device(device, monkeypatch, tmp_path):
    """As with a driver too old for torch, which counts a card and fails on its first use."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for name in ("cuda._lazy_init", "cuda.manual_seed_all", "mps.manual_seed", "xpu.manual_seed_all"):
        monkeypatch.setattr(f"torch.{name}", Mock(side_effect=AssertionError(name)))
    images = np.random.default_rng(0).integers(256, size=(8, 12, 12), dtype=np.uint8)
    PFSKANClassifier(epochs=1, device=device).fit(images, np.arange(8) % 2).save(tmp_path / "model")
    assert PFSKANClassifier.load(tmp_path / "model").explain(images).shape == images.shape
    assert KAN.from_pykan(KAN([2, 1]).to_pykan()).widths == [2, 1]


def test_the_generator_of_the_device_in_use_is_seeded_and_restored():
    with stand_in() as mode:
        before, inside = (mode.random_state, torch.get_rng_state()), []
        for seed in (1, 1, 2):
            with seeded(seed, DEVICE):
                inside.append(mode.random_state)
        assert torch.equal(inside[0], inside[1]) and not torch.equal(inside[0], inside[2])
        assert torch.equal(mode.random_state, before[0]) and torch.equal(torch.get_rng_state(), before[1])


@pytest.mark.parametrize("allowed", [False, True])
def test_a_convolution_leaves_tf32_to_torchs_switch(allowed):
    seen = []

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.conv2d:
                seen.append(torch.backends.cudnn.allow_tf32)
            return function(*args, **(kwargs or {}))

    with torch.backends.cudnn.flags(allow_tf32=allowed), Watch():
        KANConv2d(1, 2, 3, device="meta")(torch.zeros(1, 1, 4, 4, device="meta"))
    assert seen == [allowed]


def test_everything_imports_and_compiles_where_nothing_can_be_written(tmp_path, monkeypatch):
    package = Path(pfs_lib.__file__).parent
    copied = shutil.copytree(package, tmp_path / "pfs_lib", ignore=shutil.ignore_patterns("__pycache__"))
    # Files where the folders would go, since permissions do not stop root.
    for module in list(copied.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    monkeypatch.setenv("MPLCONFIGDIR", matplotlib.get_cachedir())  # it copes too, but would list the fonts again
    for name in ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        monkeypatch.setenv(name, str(copied / "__pycache__"))
    code = """
import importlib, os, pkgutil, numpy, pfs_lib
from pfs_lib.pixels.encoding import encode_pixels
for module in pkgutil.walk_packages(pfs_lib.__path__, "pfs_lib."):
    importlib.import_module(module.name)
print(os.path.samefile(pfs_lib.__path__[0], "pfs_lib"), encode_pixels(numpy.ones((1, 4, 4), "uint8")).shape)"""
    assert run_python(code, tmp_path) == "True (1, 32)\n"


@pytest.fixture
def call_kernel(tmp_path, monkeypatch):
    """Defines a kernel afresh, as a new process would, and gives its answer and whether it came from the disk."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (path := tmp_path / "kernel.py").write_text("def answer(): return 1")

    def call():
        exec(compile(path.read_text(), path, "exec"), names := {"__name__": __name__})
        kernel = cached_kernel()(names["answer"])
        return kernel(), bool(kernel.stats.cache_hits)

    return call


@pytest.mark.parametrize(
    ("pattern", "content"), [("*.nbi", b""), ("*.nbi", b"junk"), ("*.nbc", b""), ("*.nbc", b"junk")]
)
def test_a_damaged_cache_is_compiled_again_and_mended(pattern, content, call_kernel, tmp_path):
    call_kernel()
    next(tmp_path.rglob(pattern)).write_bytes(content)
    assert [call_kernel(), call_kernel()] == [(1, False), (1, True)]


@pytest.mark.parametrize("room", [0, 2000])  # bytes: for nothing, or for the index but not the code
def test_a_full_disk_neither_stops_a_kernel_nor_leaves_its_old_code_in_use(room, call_kernel, tmp_path):
    resource = pytest.importorskip("resource")
    call_kernel()
    (tmp_path / "kernel.py").write_text("def answer(): return 22")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        while_full = call_kernel()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert while_full == call_kernel() == (22, False)


def test_every_kernel_goes_through_that_cache():
    sources = Path(pfs_lib.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "cache=True" in path.read_text()] == ["kernel_cache.py"]


def test_an_avif_file_loads(tmp_path):
    for name, grey in (("dark", 50), ("light", 200)):
        (tmp_path / name).mkdir()
        Image.new("L", (8, 8), grey).save(tmp_path / name / "grey.avif")
    images, *_ = pfs_lib.load_image_folder(tmp_path, (8, 8))
    np.testing.assert_allclose(images.reshape(2, -1).mean(1), [50, 200], atol=2)
