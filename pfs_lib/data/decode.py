"""One image, from a file, Pillow or an array, as upright pixels of its own depth."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from joblib import cpu_count
from PIL import ExifTags, Image
from tqdm.auto import tqdm

MAX_PIXELS = 80_000_000
MAX_THREADS = 4  # each holds one full-size image
READ_AHEAD = 64  # files
LARGE_FILE_BYTES = 20_000  # smaller files spend their time in Python, where threads only get in each other's way
# For each EXIF orientation: whether to mirror left to right, and then how many quarter turns to make anticlockwise.
ORIENTATIONS = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}

Tag = ExifTags.Base
Sources = Sequence[Any] | np.ndarray  # each a Path, a PIL image or an array


class Picture(NamedTuple):
    values: np.ndarray  # (H, W) or (H, W, 3), of any number type
    opacity: np.ndarray | None  # (H, W), from 0 to 1; None if nothing is transparent
    shape: tuple[int, int]  # the full (height, width), which a JPEG's `values` may be smaller than


def decode_each[Result](
    function: Callable[[Picture], Result], sources: Sources, side: int, numbers: Sequence[int] | None = None
) -> Iterator[Result]:
    """`function` of each picture in turn, or of those at `numbers`. One error names all that cannot be read."""

    def attempt(number: int) -> Result | ValueError:
        source = sources[number]
        name = source if isinstance(source, Path) else f"image {number}"
        try:
            return function(decode(source, side))
        except Image.DecompressionBombError, Image.DecompressionBombWarning:
            return ValueError(f"Cannot read {name}: it is over the limit of {MAX_PIXELS:,} pixels. Shrink or crop it.")
        except Image.UnidentifiedImageError:
            return ValueError(f"Cannot read {name}: it is damaged, or in a format that Pillow does not decode.")
        except Exception as error:  # Pillow's decoders raise many types on damaged files
            return ValueError(f"Cannot read {name}: {error}")

    numbers = range(len(sources)) if numbers is None else numbers
    sample = [sources[number] for number in numbers[:: len(numbers) // 100 + 1]]
    sizes = [source.stat().st_size for source in sample if isinstance(source, Path) and source.exists()]
    failures = []
    with (
        ThreadPoolExecutor(min(cpu_count(), MAX_THREADS)) as pool,
        tqdm(desc="Reading images", total=len(numbers), unit="image", leave=False, delay=2) as progress,
    ):
        mapper = pool.map if sum(sizes) > LARGE_FILE_BYTES * len(sizes) else map
        for start in range(0, len(numbers), READ_AHEAD):
            for result in mapper(attempt, numbers[start : start + READ_AHEAD]):
                progress.update()
                if isinstance(result, ValueError):
                    failures.append(str(result))
                elif not failures:
                    yield result
    if failures:
        raise ValueError("\n".join(failures))


def decode(source: Any, side: int) -> Picture:
    """A JPEG file decodes straight to as little as 1/8 scale, while both of its sides keep `side` pixels."""
    if isinstance(source, Image.Image):
        return _from_pillow(source, source.size)
    if not isinstance(source, os.PathLike):
        return _from_array(np.asarray(source))
    with Path(source).open("rb") as file, Image.open(file) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if image.format == "TIFF" and getattr(image, "is_animated", False):
            raise ValueError("it is a stack of several pages; save each image as its own file")
        full_size = image.size
        image.draft(None, (side, side))
        return _from_pillow(image, full_size)


def _from_pillow(image: Image.Image, full_size: tuple[int, int]) -> Picture:
    values = _stored_values(image)
    try:
        orientation = 1 if image.format == "TIFF" else image.getexif().get(Tag.Orientation, 1)  # TIFFs load upright
    except Exception:  # junk in the metadata says nothing about the pixels
        orientation = 1
    mirrored, turns = ORIENTATIONS.get(orientation, (False, 0))
    picture = _from_array(np.rot90(values[:, ::-1] if mirrored else values, turns))
    if image.size == full_size:
        return picture
    return picture._replace(shape=full_size if turns % 2 else (full_size[1], full_size[0]))


def _stored_values(image: Image.Image) -> np.ndarray:
    """The samples at their full depth, with black at the low end and any transparency as a last channel."""
    tags = getattr(image, "tag_v2", {})
    if image.mode in ("RGB", "RGBA") and _has_deep_colour(image):
        if tags.get(Tag.PlanarConfiguration) == 2:
            raise ValueError("it stores 16-bit colour in separate planes; save it with interleaved channels")
        image.fp.seek(0)  # type: ignore[attr-defined]
        values = cv2.imdecode(np.frombuffer(image.fp.read(), np.uint8), cv2.IMREAD_UNCHANGED)  # type: ignore[attr-defined]
        if values is None:
            raise Image.UnidentifiedImageError
        return values[..., [2, 1, 0, 3][: len(image.mode)]]  # OpenCV's order is BGRA
    is_signed = 2 in tags.get(Tag.SampleFormat, ())
    if image.mode[0] in "IF" or is_signed:
        values = np.asarray(image)
        if tags.get(Tag.BitsPerSample) in ((8,), (32,)) and image.mode != "F":  # Pillow ignores the sign of these
            values = values.view(f"{'i' if is_signed else 'u'}{values.itemsize}")
        if tags.get(Tag.PhotometricInterpretation) != 0:
            return values
        if values.dtype.kind != "u":
            raise ValueError("its white is zero, but its samples have no greatest value to stand for black")
        return np.invert(values)
    if image.has_transparency_data:
        return np.asarray(image.convert("RGBA"))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _has_deep_colour(image: Image.Image) -> bool:
    """Pillow would keep only the top 8 bits. Until an image loads, its tiles say how its samples are stored."""
    layouts = [str(tile[3]) for tile in getattr(image, "tile", ())]
    if image.format == "TIFF":
        return bool(layouts) and max(image.tag_v2[Tag.BitsPerSample]) > 8  # type: ignore[attr-defined]
    return image.format in ("PNG", "PPM") and any(";16" in layout or "65535" in layout for layout in layouts)


def _from_array(values: np.ndarray) -> Picture:
    if values.dtype.kind not in "biuf" or values.ndim not in (2, 3) or np.atleast_3d(values).shape[2] > 4:
        raise ValueError(
            "expected a path, a PIL image, or numbers of shape (H, W) or (H, W, channels) with 1 to 4 channels last; "
            f"received {values.dtype} of shape {values.shape}. Volumes and multispectral images are not supported"
        )
    if not values.size:
        raise ValueError("it has no pixels")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinite values")
    values = np.atleast_3d(values * np.uint8(255) if values.dtype == bool else values)
    opacity = None
    if values.shape[2] in (2, 4):
        values, alpha = values[..., :-1], values[..., -1]
        opaque = 255 if alpha.dtype == np.uint8 else next(top for top in (1, 255, 65535) if alpha.max() <= top)
        opacity = alpha.astype(np.float32) / opaque if alpha.min() < opaque else None
    return Picture(values[..., 0] if values.shape[2] == 1 else values, opacity, values.shape[:2])
