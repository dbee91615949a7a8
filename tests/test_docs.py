"""The examples in the README and the docs run, and their links lead somewhere."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

import pfs_lib
from pfs_lib import load_dataset

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """A user's folder, with `my_images/` in it and no datasets."""
    data = load_dataset("mnist_sample").subset(200)
    for index, (image, label) in enumerate(zip(data.train_images, data.train_labels, strict=True)):
        (tmp_path / "my_images" / f"digit {label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "my_images" / f"digit {label}" / f"{index}.png")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PFS_DATA_DIR", str(tmp_path / "no datasets"))
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run(page, workplace):
    exec(compile(examples(page), page.name, "exec"), {})


def test_the_readme_runs_from_a_wheel(workplace):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", workplace], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(workplace.glob("*.whl"))) as wheel:
        assert "pfs_lib/py.typed" in wheel.namelist() and not [name for name in wheel.namelist() if "study" in name]
        wheel.extractall("site")
    missing = "import sys\nsys.modules.update(dict.fromkeys(['study', 'seaborn', 'loky', 'papermill']))\n"
    code = missing + examples(PAGES[0]) + "\nimport pfs_lib\nprint(pfs_lib.__file__)"
    environment = os.environ | {"PYTHONPATH": str(workplace / "site")}
    accuracy, *_, source = subprocess.check_output(
        [sys.executable, "-c", code], env=environment, text=True
    ).splitlines()
    assert float(accuracy) > 0.7
    assert Path(source).is_relative_to(workplace)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"`(\w+)[(`]", (ROOT / "docs" / "api.md").read_text())
    assert set(pfs_lib.__all__) <= set(listed)


def test_the_index_has_every_figure_and_table_of_both_papers():
    sections = (ROOT / "docs" / "figures.md").read_text().split("\n## ")
    for section, figures, tables in ((sections[1], 16, 7), (sections[2], 6, 2)):
        for kind, count in (("Fig.", figures), ("Table", tables)):
            assert sorted(map(int, re.findall(rf"{kind} (\d+)", section))) == list(range(1, count + 1))
