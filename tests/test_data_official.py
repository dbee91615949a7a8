"""Downloads, against a server on loopback that holds miniature archives in the official formats."""

import gzip
import hashlib
import io
import struct
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pooch
import pytest
from PIL import Image

from pfs_lib.data import official, photographs
from pfs_lib.data.load import load_dataset
from pfs_lib.data.own import find_images

RNG = np.random.default_rng(0)
GREY = RNG.integers(256, size=(30, 28, 28), dtype=np.uint8)
COLOUR = RNG.integers(256, size=(30, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(30, dtype=np.uint8) % 10
FINE_NAMES = sorted([*official.CIFAR100_10, "apple", "cloud", "maple_tree", "rocket", "worm"])
FINE_LABELS = np.arange(30) % 15
FIRST_FILE = "train-images-idx3-ubyte.gz"


def idx_files(images):
    files = {}
    for prefix, rows in (("train", slice(20)), ("t10k", slice(20, 30))):
        count = len(images[rows])
        files[f"{prefix}-images-idx3-ubyte.gz"] = struct.pack(">4i", 2051, count, 28, 28) + images[rows].tobytes()
        files[f"{prefix}-labels-idx1-ubyte.gz"] = struct.pack(">2i", 2049, count) + LABELS[rows].tobytes()
    return {name: gzip.compress(content) for name, content in files.items()}


def tar(folder, members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        entry = tarfile.TarInfo(folder)
        entry.type = tarfile.DIRTYPE
        archive.addfile(entry)
        for name, content in members.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def records(rows, *labels):
    return b"".join(
        bytes(int(column[row]) for column in labels) + b"".join(COLOUR[row, :, :, c].tobytes() for c in range(3))
        for row in rows
    )


def png(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return buffer.getvalue()


def solar_wheel(chances):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        lines = [f"images/cell{number}.png  {chance}  mono" for number, chance in enumerate(chances)]
        archive.writestr("elpv_dataset/data/labels.csv", "\n".join(lines))
        for number in range(len(chances)):
            archive.writestr(f"elpv_dataset/data/images/cell{number}.png", png(GREY[number]))
    return buffer.getvalue()


FLOWERS = {"LICENSE.txt": b"by", "daisy/1.png": png(COLOUR[0]), "roses/2.png": png(COLOUR[1])}
CIFAR10_MEMBERS = {f"data_batch_{n + 1}.bin": records(range(4 * n, 4 * n + 4), LABELS) for n in range(5)} | {
    "test_batch.bin": records(range(20, 30), LABELS),
    "batches.meta.txt": "\n".join([*official.CIFAR10, "", ""]).encode(),
}
CIFAR100_MEMBERS = {
    "train.bin": records(range(15), LABELS, FINE_LABELS),
    "test.bin": records(range(15, 30), LABELS, FINE_LABELS),
    "fine_label_names.txt": "\n".join(FINE_NAMES).encode(),
}
FILES = {
    "mnist": idx_files(GREY),
    "fashion_mnist": idx_files(255 - GREY),
    "cifar10": {"cifar-10-binary.tar.gz": tar("cifar-10-batches-bin", CIFAR10_MEMBERS)},
    "cifar100_10": {"cifar-100-binary.tar.gz": tar("cifar-100-binary", CIFAR100_MEMBERS)},
    "tf_flowers": {"flower_photos.tgz": tar("flower_photos", FLOWERS)},
    "elpv": {"elpv_dataset-1.0.0.post1-py3-none-any.whl": solar_wheel([0.0, 0.333, 0.667, 1.0])},
}


class Mirror(BaseHTTPRequestHandler):
    """Serves /<behaviour>/<dataset>/<file>."""

    def do_GET(self):
        self.server.requests.append(self.path)
        behaviour, name, file = self.path.strip("/").split("/")
        if behaviour == "down":
            return self.send_error(503)
        content = FILES[name][file]
        body = content if behaviour == "good" else content[: len(content) // 2]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content if behaviour == "cut" else body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """Points every source at the loopback server, and the cache at an empty folder."""
    server = HTTPServer(("127.0.0.1", 0), Mirror)
    server.requests = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def use_mirrors(*behaviours):
        for name, files in FILES.items():
            mirrors = tuple(f"http://127.0.0.1:{server.server_port}/{kind}/{name}/" for kind in behaviours)
            table = official.SOURCES if name in official.SOURCES else photographs.PHOTOGRAPHS
            source = table[name]
            checksums = {file: f"md5:{hashlib.md5(files[file]).hexdigest()}" for file in source.checksums}
            monkeypatch.setitem(table, name, replace(source, mirrors=mirrors, checksums=checksums))

    use_mirrors("good")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PFS_DATA_DIR", str(tmp_path / "my data"))
    yield SimpleNamespace(use_mirrors=use_mirrors, requests=server.requests, folder=tmp_path / "my data")
    server.shutdown()
    server.server_close()


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_idx_datasets_are_downloaded_once_and_kept_apart(site, capsys):
    for name, images in [("mnist", GREY), ("fashion_mnist", 255 - GREY)] * 2:
        data = load_dataset(name)
        np.testing.assert_array_equal(data.train_images, images[:20])
        np.testing.assert_array_equal(data.test_images, images[20:])
        np.testing.assert_array_equal(np.r_[data.train_labels, data.test_labels], LABELS)
    assert (data.name, data.class_names[9]) == ("fashion_mnist", "Ankle boot")
    assert len(site.requests) == 8
    assert "100%" in capsys.readouterr().err


def canonical(rows):
    return sorted(rows, key=lambda row: hashlib.sha256(COLOUR[row].tobytes()).hexdigest())


def test_cifar10_is_decoded_to_rgb_in_canonical_order(site):
    data = load_dataset("cifar10")
    rows = canonical(range(20)) + canonical(range(20, 30))
    np.testing.assert_array_equal(np.r_[data.train_images, data.test_images], COLOUR[rows])
    np.testing.assert_array_equal(np.r_[data.train_labels, data.test_labels], LABELS[rows])
    with np.load(site.folder / "cifar10.npz") as cache:
        assert {key: cache[key].dtype.name for key in cache if key != "class_names"} == dict.fromkeys(
            ["train_images", "train_labels", "test_images", "test_labels"], "uint8"
        )


def test_cifar100_10_keeps_the_papers_ten_fine_classes():
    data = load_dataset("cifar100_10")
    rows = canonical(row for row in range(15, 30) if FINE_NAMES[FINE_LABELS[row]] in data.class_names)
    np.testing.assert_array_equal(data.test_images, COLOUR[rows])
    assert [data.class_names[label] for label in data.test_labels] == [FINE_NAMES[FINE_LABELS[row]] for row in rows]
    assert (data.class_names[0], len(data.train_labels)) == ("dolphin", 10)


@pytest.mark.parametrize("fault", ["down", "cut", "short"])
def test_a_failed_download_leaves_nothing_and_the_next_mirror_is_tried(site, fault):
    site.use_mirrors(fault)
    with pytest.raises(OSError, match="Could not download"):
        load_dataset("mnist")
    assert files_in(site.folder) == []
    site.use_mirrors(fault, "good")
    np.testing.assert_array_equal(load_dataset("mnist").train_images, GREY[:20])


@pytest.mark.parametrize("name", official.SOURCES)
def test_following_the_offline_error_makes_the_dataset_load(site, name):
    site.use_mirrors("down")
    with pytest.raises(OSError, match="To work offline") as error:
        load_dataset(name)
    for url, target in (line.strip().split(" -> ") for line in str(error.value).splitlines() if " -> " in line):
        (site.folder / target).write_bytes(FILES[name][url.rpartition("/")[2]])
    site.requests.clear()
    assert load_dataset(name).n_classes == 10
    assert site.requests == []


def test_loose_idx_files_serve_only_the_dataset_whose_checksums_they_have(site):
    site.folder.mkdir()
    for file, content in FILES["mnist"].items():
        (site.folder / file).write_bytes(content)
    np.testing.assert_array_equal(load_dataset("mnist").train_images, GREY[:20])
    assert site.requests == []
    np.testing.assert_array_equal(load_dataset("fashion_mnist").train_images, 255 - GREY[:20])


def test_a_half_copied_archive_is_reported_and_not_deleted(site):
    site.use_mirrors("down")
    (site.folder / "mnist").mkdir(parents=True)
    (site.folder / "mnist" / FIRST_FILE).write_bytes(FILES["mnist"][FIRST_FILE][:100])
    with pytest.raises(OSError, match="incomplete or has the wrong checksum"):
        load_dataset("mnist")
    assert files_in(site.folder) == [FIRST_FILE]


def test_an_interrupted_write_leaves_no_cache(site, monkeypatch):
    def interrupted(path, **arrays):
        path.write_bytes(b"PK")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        load_dataset("cifar10")
    assert files_in(site.folder) == ["cifar-10-binary.tar.gz"]


def test_a_read_only_folder_serves_its_cache_and_explains_a_miss(site, monkeypatch):
    def refuse(*args, **kwargs):  # permission bits do not bind root
        raise OSError(30, "Read-only file system")

    digest = load_dataset("mnist").digest
    site.requests.clear()
    monkeypatch.setattr("os.mkdir", refuse)
    assert load_dataset("mnist").digest == digest
    with pytest.raises(OSError, match="Set PFS_DATA_DIR to a writable folder"):
        load_dataset("cifar10")
    assert site.requests == []


def test_an_empty_setting_means_the_users_cache_folder(monkeypatch):
    monkeypatch.setenv("PFS_DATA_DIR", "")
    assert official.data_dir() == pooch.os_cache("pfs_lib")


@pytest.mark.parametrize(
    ("name", "labels", "credit"),
    [
        ("tf_flowers", {"1": "daisy", "2": "roses"}, "CC BY 2.0"),
        ("elpv", {"cell0": "working", "cell1": "working", "cell2": "defective", "cell3": "defective"}, "Deitsch"),
    ],
)
def test_photographs_are_fetched_once_with_their_credit(site, capsys, name, labels, credit):
    for _ in range(2):
        files = find_images(name)
        assert {path.stem: label for path, label in zip(files.path, files.label, strict=True)} == labels
    assert len(site.requests) == 1
    assert credit in capsys.readouterr().out and credit in (site.folder / name / "CREDIT.txt").read_text()


def test_a_cut_download_of_photographs_leaves_nothing(site):
    site.use_mirrors("cut")
    with pytest.raises(OSError, match=r"Could not download flower_photos\.tgz"):
        find_images("tf_flowers")
    assert not list(site.folder.iterdir())


def test_a_users_folder_wins_over_a_collection_of_its_name(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elpv").mkdir()
    (tmp_path / "elpv" / "mine.png").write_bytes(png(GREY[0]))
    assert [path.name for path in find_images("elpv").path] == ["mine.png"] and not site.requests
