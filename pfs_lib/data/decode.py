"""Image files of any size, depth and mode, decoded by Pillow into one uint8 array."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from joblib import cpu_count
from PIL import Image, ImageOps
from tqdm.auto import tqdm

MAX_PIXELS = 80_000_000
MAX_THREADS = 4  # each holds one full-size image
LARGE_FILE_BYTES = 20_000  # smaller files spend their time in Python, where threads only get in each other's way
FULL_SCALES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
MIN_CONTRAST = 0.15  # of a drawing against white, as a share of black's


def check_size(size: tuple[int, int]) -> None:
    if np.shape(size) != (2,) or not all(isinstance(side, int | np.integer) and side > 0 for side in size):
        raise ValueError(f"size must be (height, width), two positive integers; received {size!r}.")


def resize(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """Stretch to (height, width), with antialiasing."""
    return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BICUBIC, reducing_gap=3))


def read_images(paths: Sequence[Path], size: tuple[int, int]) -> np.ndarray:
    """Decode to (N, H, W) if every pixel of every file is grey, and to (N, H, W, 3) otherwise."""
    check_size(size)
    sample = [path.stat().st_size for path in paths[:: len(paths) // 100 + 1] if path.exists()]
    with ThreadPoolExecutor(min(cpu_count(), MAX_THREADS)) as pool:
        read = partial(_read_file, size=size)
        results = pool.map(read, paths) if sum(sample) > LARGE_FILE_BYTES * len(sample) else map(read, paths)
        decoded = list(tqdm(results, "Reading images", len(paths), unit="file", leave=False, delay=0.5))

    # One scale for all the deep integer files and one for the float files keeps brightness comparable between images.
    scales = {}
    for kind in {extrema.dtype.kind for _, extrema in decoded if extrema is not None}:
        values = np.array([extrema for _, extrema in decoded if extrema is not None and extrema.dtype.kind == kind])
        low, high = float(values.min()), float(values.max())
        overshot = kind == "f" and 1 < high < 64  # floats meant for 0–1, which a scale of 255 would turn black
        fits = low >= 0 and high <= FULL_SCALES[-1] and not overshot
        scales[kind] = (0, next(top for top in FULL_SCALES if high <= top)) if fits else (low, high - low or 1)

    colour = any(pixels.ndim == 3 for pixels, _ in decoded)
    images = np.empty((len(paths), *size, 3 if colour else 1), np.uint8)
    for image, (pixels, extrema) in zip(images, decoded, strict=True):
        if extrema is not None:
            offset, span = scales[extrema.dtype.kind]
            pixels = ((pixels - offset) * (255 / span)).round().clip(0, 255)
        image[:] = np.atleast_3d(pixels)
    return images if colour else images[..., 0]


def _read_file(path: Path, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray | None]:
    """The resized pixels and, for a file of more than 8 bits, its least and greatest value."""
    try:
        with path.open("rb") as file, Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.format == "TIFF" and getattr(image, "is_animated", False):
                raise ValueError("it is a stack of several pages; save each image as its own file")
            image.draft(None, (4 * max(size),) * 2)  # a JPEG decodes straight to as little as 1/8 scale
            ImageOps.exif_transpose(image, in_place=True)
            return _deep_pixels(image, size) if image.mode[0] in "IF" else (_visible_pixels(image, size), None)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise ValueError(f"{path} is over the limit of {MAX_PIXELS:,} pixels a file. Shrink or crop it.") from None
    except Image.UnidentifiedImageError:
        raise ValueError(f"Cannot read {path}: it is damaged, or in a format that Pillow does not decode.") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise ValueError(f"Cannot read {path}: {error}") from error


def _deep_pixels(image: Image.Image, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    values = np.asarray(image)
    extrema = np.array([values.min(), values.max()], float if image.mode == "F" else int)
    if not np.isfinite(extrema).all():
        raise ValueError("it holds NaN or infinite values")
    return resize(Image.fromarray(values.astype(np.float32, copy=False)), size), extrema


def _visible_pixels(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    if image.has_transparency_data:
        image = _flatten(image.convert("RGBA"))
    pixels = resize(image if image.mode in ("L", "RGB") else image.convert("RGB"), size)
    is_grey_in_rgb = pixels.ndim == 3 and (pixels[..., 1:] == pixels[..., :1]).all()
    return pixels[..., 0].copy() if is_grey_in_rgb else pixels


def _flatten(layer: Image.Image) -> Image.Image:
    """Lay an RGBA image on white, or on black if what it shows is so pale that it would vanish on white."""
    canvas = Image.new("RGB", layer.size, "white")
    canvas.paste(layer, mask=layer)
    darkness, opacity = 255 - np.asarray(canvas.convert("L")).mean(), np.asarray(layer.getchannel("A")).mean()
    if darkness < MIN_CONTRAST * opacity:
        canvas = Image.new("RGB", layer.size, "black")
        canvas.paste(layer, mask=layer)
    return canvas
