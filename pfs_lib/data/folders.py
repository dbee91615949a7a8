"""Folders of labelled images: which files count, and which class and split each belongs to."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pfs_lib.data.dataset import Dataset, check_classes, split_dataset, stratified_order
from pfs_lib.data.decode import read_images

DEFAULT_SIZE = (32, 32)
IMAGE_SUFFIX = re.compile(r"\.(a?png|avif|bmp|gif|ico|j2k|jfif|jp2|jpe?g?|mpo|p[bfgnp]m|psd|qoi|tga|tiff?|webp)")
UNREADABLE_SUFFIX = re.compile(r"\.(hei[cf]|jxl|svg|eps|exr|dcm|dicom|nii|czi|nd2|dng|cr[23]|nef|arw|orf|raf|rw2)")
NOTE_SUFFIX = re.compile(r"\.(txt|md|rtf|docx?|[ct]sv|xlsx?|json|xml|xmp|aae|ya?ml|ini|db|log|py|ipynb)")
CLUTTER = re.compile(r"\..*|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|Icon\r|README|LICEN[CS]E")
SPLIT_NAME = re.compile(r"(?:.*[ _-])?(train|val|test)(?:ing|id|idation)?(?:[ _-]?(?:set|data|images))?", re.IGNORECASE)
SPLIT_WORD = re.compile(r"(train|val|test)", re.IGNORECASE)


def load_image_folder(
    path: str | os.PathLike[str], size: tuple[int, int] = DEFAULT_SIZE
) -> tuple[np.ndarray, np.ndarray, list[Path]]:
    """Read `path/<class>/**` or `path/<split>/<class>/**` as (images, each image's class name, each image's file).

    `size` is (height, width). The images are uint8: (N, H, W) if all are grey, else (N, H, W, 3) in RGB.
    """
    paths, labels, _ = _list_images(Path(path).expanduser())
    return read_images(paths, size), labels, paths


def folder_dataset(root: Path, size: tuple[int, int]) -> Dataset:
    """The folder's own split if it has one, else a seeded stratified fifth for testing."""
    paths, names, splits = _list_images(root)
    class_names, labels, counts = np.unique(names, return_inverse=True, return_counts=True)
    held_out = splits == ("test" if "test" in splits else "val")
    name = root.resolve().name
    if not held_out.any():
        if too_small := class_names[counts < 2].tolist():
            raise ValueError(
                f"In {root}, the classes {too_small} are too small to split: each needs at least 2 images."
            )
        return split_dataset(name, read_images(paths, size), labels, tuple(class_names))
    check_classes(root, names[~held_out], names[held_out], " Each split must directly hold its class folders.")
    images = read_images(paths, size)
    train, test = (np.flatnonzero(side)[stratified_order(labels[side])] for side in (~held_out, held_out))
    return Dataset(name, images[train], labels[train], images[test], labels[test], tuple(class_names))


def _list_images(root: Path) -> tuple[list[Path], np.ndarray, np.ndarray]:
    """The image files in a fixed order, with each one's class and split."""
    files = sorted(_walk(root, (), (root.resolve(),)))
    images = [(parts, path) for parts, path in files if IMAGE_SUFFIX.fullmatch(path.suffix.lower())]
    splits = _find_splits(root, [parts for parts, _ in images])
    depth = 1 if splits else 0
    labelled = {
        path: (parts[depth], splits.get(parts[0], "train"))
        for parts, path in images
        if len(parts) > depth + 1 and (not splits or parts[0] in splits)
    }
    others = [path for _, path in files if path not in labelled and not NOTE_SUFFIX.fullmatch(path.suffix.lower())]
    if unreadable := [
        path for path in others if UNREADABLE_SUFFIX.fullmatch(path.suffix.lower()) and path.parent != root
    ]:
        raise ValueError(
            f"Cannot read {unreadable[0]}: Pillow does not decode this format ({len(unreadable)} such files in all). "
            "Convert them to PNG or JPEG, or move them out of the folder."
        )
    skipped = (
        f" Skipped {len(others)} file(s) of an unknown type or outside a class folder, such as {others[0]}."
        if others
        else ""
    )
    if not labelled:
        raise ValueError(
            f"Found no images in class folders of {root}. Expected <class>/<image>, as in cat/1.png.{skipped}"
        )
    labels, image_splits = (np.array(column) for column in zip(*labelled.values(), strict=True))
    check_classes(root, labels, advice=" Pass the folder that directly holds one subfolder for each class.")
    if skipped:
        warnings.warn(skipped.strip(), stacklevel=3)
    return list(labelled), labels, image_splits


def _find_splits(root: Path, images: list[tuple[str, ...]]) -> dict[str, str]:
    """Map the split folders to "train", "val" or "test". Empty if the top folders are classes: one may be "train"."""
    folders = {parts[0] for parts in images if len(parts) > 1}
    nested = {parts[0] for parts in images if len(parts) > 2}
    named = {folder: match[1].lower() for folder in folders if (match := SPLIT_NAME.fullmatch(folder))}
    splits = {folder: split for folder, split in named.items() if folder in nested}
    kinds = set(splits.values())
    if "train" in kinds and (len(kinds) > 1 or folders == set(splits)):
        return splits
    # Looser names, such as train_imgs or val2017, count when every top folder has one: "train station" is a class.
    loose = {folder: match[1].lower() for folder in nested if (match := SPLIT_WORD.search(folder))}
    if folders == set(loose) and "train" in loose.values() and len(set(loose.values())) > 1:
        return loose
    if "train" in kinds or (folders == set(named) and len(set(named.values())) > 1):
        raise ValueError(
            f"Cannot tell whether {sorted(folders)} in {root} are classes or splits. Splits are train/<class>/ and "
            "test/<class>/. If the test images have no class folders, pass the train folder; if these are classes, "
            f"rename {sorted(named)}."
        )
    return {}


def _walk(folder: Path, parts: tuple[str, ...], parents: tuple[Path, ...]) -> Iterator[tuple[tuple[str, ...], Path]]:
    """Every file that is not clutter, with the names leading to it, spelt alike on macOS (NFD) and elsewhere."""
    for path in folder.iterdir():
        if CLUTTER.fullmatch(path.name):
            continue
        name = unicodedata.normalize("NFC", os.fsencode(path.name).decode(errors="backslashreplace"))
        if not path.is_dir():
            yield (*parts, name), path
        elif (target := path.resolve()) not in parents:  # links are followed, but not in a circle
            yield from _walk(path, (*parts, name), (*parents, target))
