"""How images of any size, mode and depth become uint8 arrays of one shape: learned once, then the same for each."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from pfs_lib.data.dataset import check_bytes, is_stack
from pfs_lib.data.decode import Picture, Sources, decode_each

FRAMINGS = ("crop", "pad", "stretch")
SURVEYED = 256  # images, from which the size, the ranges and the background are learned
FULL_SCALES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
NO_DATA = -9999  # how instruments and maps mark a missing value
BACKGROUNDS = (255, 0, 128)  # in order of preference
MIN_CONTRAST = 0.15 * 255  # of a drawing against its background
MAX_CROPPED = 0.25  # the share of the average image that cropping may lose

Size = tuple[int, int]  # (height, width)
Range = tuple[float, float]  # the values that become 0 and 255


@dataclass(frozen=True)
class Preparation:
    """Where a range or the background is None, an image that needs one gets it from itself alone.

    framing: an image of another shape fills `size` and loses its ends ("crop"), fits inside it with its border
        repeated ("pad"), or is distorted ("stretch").
    """

    size: Size
    colour: bool = True
    framing: str = "crop"
    integer_range: Range | None = None  # for integers other than uint8
    float_range: Range | None = None
    background: int | None = None  # the grey under transparent pixels

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, 3) if self.colour else self.size

    @property
    def decoded_side(self) -> int:
        """Enough pixels to resample from."""
        return max(2 * max(self.size), 128)

    def __call__(self, picture: Picture) -> np.ndarray:
        image = Image.fromarray(self.visible(picture))
        if image.mode == "RGB" and not self.colour:
            image = image.convert("L")
        down, across = map(_near_frame, self.place(picture.shape), self.size, (image.height, image.width), strict=True)
        (top, height, upper, lower), (left, width, leftmost, rightmost) = down, across
        box = leftmost, upper, rightmost, lower
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC, box, reducing_gap=3))
        if (height, width) != self.size:
            pixels = pixels.take(np.arange(self.size[0]) - top, axis=0, mode="clip")
            pixels = pixels.take(np.arange(self.size[1]) - left, axis=1, mode="clip")
        return np.dstack([pixels] * 3) if self.colour and pixels.ndim == 2 else pixels

    def visible(self, picture: Picture) -> np.ndarray:
        """The whole picture in 8 bits, on its background."""
        pixels = self._levels(picture.values)
        if picture.opacity is None:
            return pixels
        background = self.background
        if background is None:
            background = _background([_contrasts(pixels, picture.opacity)])
        opacity = picture.opacity if pixels.ndim == 2 else picture.opacity[..., None]
        return np.rint(opacity * pixels + (1 - opacity) * background).astype(np.uint8)

    def preview(self, picture: Picture, side: int) -> np.ndarray:
        """`visible`, shrunk to at most `side` pixels a side."""
        image = Image.fromarray(self.visible(picture))
        image.thumbnail((side, side))
        return np.asarray(image)

    def place(self, shape: Size) -> list[tuple[int, int]]:
        """Where an image of `shape` lies in the prepared one: its (start, length) down, and then across."""
        scales = np.divide(self.size, shape)
        if self.framing != "stretch":
            scales[:] = scales.max() if self.framing == "crop" else scales.min()
        lengths = [max(round(length), 1) for length in scales * shape]
        return [((side - length) // 2, length) for side, length in zip(self.size, lengths, strict=True)]

    def restore(self, values: np.ndarray, shape: Size, resolution: Size | None = None) -> np.ndarray:
        """Share out each prepared pixel's value among the pixels of the original that it came from."""
        resolution = resolution or shape
        if shape == resolution == self.size:
            return values
        shares = []  # for each axis, (original pixels, prepared pixels)
        for (start, length), side, pixels in zip(self.place(shape), self.size, resolution, strict=True):
            edges = np.linspace(start, start + length, pixels + 1)
            edges[0], edges[-1] = min(start, 0), max(start + length, side)  # padding came from the border
            covered = np.clip(edges[:, None] - np.arange(side), 0, 1)
            shares.append(np.diff(covered, axis=0).astype(np.float32))
        return shares[0] @ values @ shares[1].T

    def batches(self, sources: Sources, count: int) -> Iterator[tuple[np.ndarray, list[Size]]]:
        """Prepared images, `count` at a time, with the shapes of their originals."""
        if is_stack(sources) and np.shape(sources)[1:] == self.shape:
            for start in range(0, len(sources), count):
                images = np.asarray(sources[start : start + count])
                yield images, [self.size] * len(images)
            return
        results = decode_each(lambda picture: (self(picture), picture.shape), sources, self.decoded_side)
        while batch := list(islice(results, count)):
            yield np.stack([pixels for pixels, _ in batch]), [shape for _, shape in batch]

    def _levels(self, values: np.ndarray) -> np.ndarray:
        if values.dtype == np.uint8:
            return values
        is_float = values.dtype.kind == "f"
        low, high = (self.float_range if is_float else self.integer_range) or _range([_extremes(values)], is_float)
        floats_of_unit_scale = is_float and high - low >= 255 and 0 <= values.min() < values.max() <= 1
        if floats_of_unit_scale or np.mean(values > high + 3 * (high - low)) > 0.5:
            message = f"An image comes out nearly blank on the scale of the training images, {low:g} to {high:g}."
            warnings.warn(f"{message} Give it on that scale, or as uint8.", stacklevel=1)
        clipped = values.astype(np.promote_types(values.dtype, np.float32)).clip(low, high)
        return np.rint((clipped - low) * (255 / (high - low))).astype(np.uint8)


def _near_frame(place: tuple[int, int], side: int, pixels: int) -> tuple[int, int, float, float]:
    """The (start, length) of what lies within a frame's length of the frame, and its ends among the image's `pixels`.

    All of a long, thin image would not fit in memory once it was enlarged to fill the frame.
    """
    start, length = place
    first, last = max(start, -side), min(start + length, 2 * side)
    return first, last - first, (first - start) * pixels / length, (last - start) * pixels / length


def prepare(
    sources: Sources, size: Size | Callable[[np.ndarray], Size], framing: str | None, colour: bool | None = None
) -> tuple[np.ndarray, Preparation]:
    """Learn a preparation from the images, and apply it to them.

    size: (height, width), or a function that chooses it from the images' own, (n, 2).
    framing: None crops, unless the images' shapes differ so much that this would lose over `MAX_CROPPED` of them.
    colour: None is True if any prepared pixel has colour.
    """
    if not callable(size):
        check_size(size, len(sources))
    notes = _survey(sources)
    shapes = np.array([note.shape for note in notes])
    height, width = map(int, size(shapes) if callable(size) else size)
    if framing is None:
        stretches = shapes[:, 0] / shapes[:, 1] * width / height
        framing = "pad" if 1 - np.minimum(stretches, 1 / stretches).mean() > MAX_CROPPED else "crop"
    integer_range, float_range = (
        _range(extremes, kind == "f") if (extremes := [note.extremes for note in notes if note.kind == kind]) else None
        for kind in "if"
    )
    contrasts = [note.contrasts for note in notes if note.contrasts]
    background = _background(contrasts) if contrasts else None
    preparation = Preparation((height, width), colour is not False, framing, integer_range, float_range, background)
    if is_stack(sources) and np.shape(sources)[1:3] == preparation.size and colour is None:
        return np.asarray(sources), replace(preparation, colour=np.ndim(sources) == 4)

    check_bytes(len(sources) * height * width, f"{len(sources):,} images of {height}×{width}")
    images = np.empty((len(sources), height, width), np.uint8)
    for number, pixels in enumerate(decode_each(preparation, sources, preparation.decoded_side)):
        if images.ndim == 3 and preparation.colour and (colour or (pixels[..., 1:] != pixels[..., :1]).any()):
            check_bytes(3 * images.size, f"{len(sources):,} colour images of {height}×{width}")
            greys, images = images[:number], np.empty((*images.shape, 3), np.uint8)
            images[:number] = greys[..., None]
        images[number] = pixels[..., 0] if images.ndim == 3 and preparation.colour else pixels
    return images, replace(preparation, colour=images.ndim == 4)


def check_size(size: Size, n_images: int = 1) -> None:
    if np.shape(size) != (2,) or not all(isinstance(side, int | np.integer) and side > 0 for side in size):
        raise ValueError(f"size must be (height, width), two positive integers; received {size!r}.")
    check_bytes(n_images * int(size[0]) * int(size[1]), f"{n_images:,} images of {size[0]}×{size[1]}")


class _Note(NamedTuple):
    shape: Size
    kind: str  # "f" for floats, "i" for integers other than uint8, or ""
    extremes: Range
    contrasts: list[float]  # against each background, if the image is transparent


def _survey(sources: Sources) -> list[_Note]:
    def note(picture: Picture) -> _Note:
        values, opacity, shape = picture
        kind = "" if values.dtype == np.uint8 else "f" if values.dtype.kind == "f" else "i"
        contrasts = []
        if opacity is not None and opacity.any():
            contrasts = _contrasts(Preparation(shape)._levels(values), opacity)
        return _Note(shape, kind, _extremes(values) if kind else (0, 255), contrasts)

    numbers = np.random.default_rng(0).permutation(len(sources))[:SURVEYED].tolist()
    try:
        return list(decode_each(note, sources, 1, numbers))
    except ValueError:
        return list(decode_each(note, sources, 1))  # fails too, and names every bad image


def _extremes(values: np.ndarray) -> Range:
    """The least and greatest value, but for a few dead or hot pixels."""
    known = values[values != NO_DATA] if values.min() == NO_DATA < values.max() else values.ravel()
    spared = known.size // 1000 + 3 * (known.size >= 256)
    low, high = np.partition(known, [spared, -1 - spared])[[spared, -1 - spared]]
    return (float(low), float(high)) if low < high else (float(known.min()), float(known.max()))


def _nearly_least(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """The least along the first axis, but for an odd image or two."""
    return np.sort(values, axis=0)[len(values) // 50 + (len(values) >= 5)]


def _range(extremes: list[Range], is_float: bool) -> Range:
    lows, highs = np.array(extremes).T
    low, high = float(_nearly_least(lows)), -float(_nearly_least(-highs))
    overshot = is_float and 1 < high < 64  # floats meant for 0–1, which a scale of 255 would turn black
    if low >= 0 and high <= FULL_SCALES[-1] and not overshot:
        return 0, next(top for top in FULL_SCALES if high <= top)
    return (low, high) if low < high else (low - abs(low), high + abs(high))


def _contrasts(pixels: np.ndarray, opacity: np.ndarray) -> list[float]:
    """How far the visible pixels are from each background, on average."""
    grey = np.asarray(Image.fromarray(pixels).convert("L"), np.float32)
    return [float((opacity * np.abs(grey - level)).sum() / (opacity.sum() or 1)) for level in BACKGROUNDS]


def _background(contrasts: list[list[float]]) -> int:
    """The first on which all the drawings show, or else the one on which the faintest shows best."""
    faintest = _nearly_least(np.array(contrasts))
    return BACKGROUNDS[np.minimum(faintest, MIN_CONTRAST).argmax()]
