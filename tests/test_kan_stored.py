"""A `state_dict` that release 0.1.0 saved opens whole, and gives the outputs that it gave."""

from pathlib import Path

import pytest
import torch

from pfs_lib import KAN, KANConv2d, KANLinear

# The network's grids were widened and refined before it was saved, and the convolution's widened.
BUILDERS = {
    "linear": lambda: KANLinear(5, 3, grid_size=4, spline_order=2),
    "network": lambda: KAN([3, 4, 2]),
    "convolution": lambda: KANConv2d(4, 6, (3, 2), stride=2, padding=1, groups=2, bias=True, padding_mode="reflect"),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", BUILDERS)
def test_a_released_state_dict_gives_its_outputs(name, dtype):
    saved = torch.load(Path(__file__).parent / "fixtures" / "layers_v1.pt")[name]
    model = BUILDERS[name]().to(dtype)
    model.load_state_dict(saved["state"])
    torch.testing.assert_close(model(saved["x"].to(dtype)).float(), saved["y"], rtol=1e-4, atol=1e-5)
