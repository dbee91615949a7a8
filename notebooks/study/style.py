"""The look of every figure."""

from collections.abc import Iterable
from functools import cache

import seaborn as sns
from matplotlib import font_manager

from pfs_lib.models.catalogue import MODELS

_COLOURS = sns.color_palette("colorblind")
NEUTRAL = _COLOURS[7]
FAMILIES = {
    "PFSKAN-Pool": _COLOURS[3],
    "PFSKAN": _COLOURS[0],
    "PFSMLP": _COLOURS[9],
    "ConvKAN": _COLOURS[4],
    "ConvMLP": _COLOURS[1],
    "KKAN": _COLOURS[2],
    "KAN Conv": _COLOURS[6],
    "KAN": _COLOURS[5],
}

# matplotlib's own font, then those that systems ship for the scripts that it lacks.
FONTS = "DejaVu Sans", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI"


@cache
def _installed_fonts() -> list[str]:
    return [name for name in FONTS if name in font_manager.get_font_names()]


def use_style() -> None:
    settings = {"font.family": _installed_fonts(), "figure.dpi": 80, "figure.constrained_layout.use": True}
    sns.set_theme(context="notebook", style="ticks", palette="colorblind", font_scale=0.85, rc=settings)


def plain(text: str) -> str:
    """A user's text, such as a class name, made safe for matplotlib, which would typeset `$...$` as a formula.

    A character that no installed font has is spelt as its code, where matplotlib would draw the same box for each.
    """
    fonts = [font_manager.get_font(font_manager.findfont(name)) for name in _installed_fonts()]
    spelt = (
        c if c == "\n" or any(font.get_char_index(ord(c)) for font in fonts) else f"<{ord(c):X}>" for c in str(text)
    )
    return "".join(spelt).replace("$", r"\$")


def family_palette(models: Iterable[str]) -> dict[str, tuple[float, float, float]]:
    """A seaborn palette that gives each model its family's colour."""
    return {model: FAMILIES.get(MODELS[model].family, NEUTRAL) if model in MODELS else NEUTRAL for model in models}
