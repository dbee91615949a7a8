"""The look of every figure."""

from collections.abc import Iterable

import seaborn as sns

_COLOURS = sns.color_palette("colorblind")
# By how a model's name begins; the first match wins.
FAMILIES = {
    "PFSKAN-Pool": _COLOURS[3],
    "PFSKAN": _COLOURS[0],
    "PFSMLP": _COLOURS[9],
    "ConvKAN": _COLOURS[4],
    "Conv & KAN": _COLOURS[4],
    "ConvMLP": _COLOURS[1],
    "CNN": _COLOURS[1],
    "KKAN": _COLOURS[2],
    "KAN Conv": _COLOURS[6],
    "1-Layer KAN": _COLOURS[5],
    "": _COLOURS[7],
}


def use_style() -> None:
    settings = {"figure.dpi": 80, "figure.constrained_layout.use": True}
    sns.set_theme(context="notebook", style="ticks", palette="colorblind", font_scale=0.85, rc=settings)


def plain(text: str) -> str:
    """A user's text, such as a class name, made safe for matplotlib, which would typeset `$...$` as a formula."""
    return str(text).replace("$", r"\$")


def family_palette(models: Iterable[str]) -> dict[str, tuple[float, float, float]]:
    """A seaborn palette that gives each model its family's colour."""
    return {model: next(colour for start, colour in FAMILIES.items() if model.startswith(start)) for model in models}
