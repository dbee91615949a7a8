import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

BEYOND_THE_WHEEL = "test_docs", "test_golden", "test_notebooks", "test_published", "test_study"


def pytest_itemcollected(item):
    if not item.path.name.startswith(BEYOND_THE_WHEEL):
        item.add_marker("library")


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def two_threads():
    previous = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(previous)
