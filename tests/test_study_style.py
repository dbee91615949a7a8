"""Users' text in figures."""

import pytest
from matplotlib.figure import Figure

from study.style import plain, use_style


@pytest.mark.filterwarnings("error")  # matplotlib warns of each glyph that it lacks
def test_any_name_can_be_drawn_and_told_apart():
    use_style()
    figure, names = Figure(), ["cost $5 & $x_^$", "猫", "犬", "café", "кошка"]
    for name in names:
        figure.text(0, 0, plain(name))
    figure.draw_without_rendering()
    assert len(set(map(plain, names))) == len(names)
    assert [plain(name) for name in names[-2:]] == names[-2:]
