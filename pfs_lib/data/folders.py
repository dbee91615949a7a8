"""Folders of images: which files count, and which class and split each belongs to."""

import os
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import pandas as pd

from pfs_lib.data.dataset import check_classes

IMAGE_SUFFIX = re.compile(r"\.(a?png|avif|bmp|gif|ico|j2k|jfif|jp2|jpe?g?|mpo|p[bfgnp]m|psd|qoi|tga|tiff?|webp)")
UNREADABLE_SUFFIX = re.compile(r"\.(hei[cf]|jxl|svg|eps|exr|dcm|dicom|nii|czi|nd2|dng|cr[23]|nef|arw|orf|raf|rw2)")
NOTE_SUFFIX = re.compile(r"\.(txt|md|rtf|docx?|[ct]sv|xlsx?|json|xml|xmp|aae|ya?ml|ini|db|log|py|ipynb)")
CLUTTER_FILE = re.compile(r"\..*|Icon\r|README|LICEN[CS]E")
TOOL_FOLDER = re.compile(
    r"__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|System Volume Information|\.(_.*|@__thumb|AppleDouble|Spotlight-V100"
    r"|TemporaryItems|Trash.*|cache|comments|dtrash|dvc|fseventsd|git|github|hg|idea|ipynb_checkpoints|picasaoriginals"
    r"|snapshots?|stversions|svn|thumbnails|thumbs|unfinished-.*|venv|vscode|\w+_cache)"
)
SPLIT_NAME = re.compile(r"(?:.*[ _-])?(train|val|test)(?:ing|id|idation)?(?:[ _-]?(?:set|data|images))?", re.IGNORECASE)
SPLIT_WORD = re.compile(r"(train|val|test)", re.IGNORECASE)
# Words that mark an image as made from another one, in a file's name and as a folder's.
_MADE = "mask|seg|segmentation|gt|ground[ _-]?truth|label|annotation|thumb|thumbnail|preview|depth|overlay"
COMPANION_AFFIX = re.compile(rf"[ _.-]({_MADE})s?([ _-]?\d+)?$|^({_MADE})s?[ _.-]", re.IGNORECASE)
COMPANION_FOLDER = re.compile(rf"[._]?({_MADE})s?", re.IGNORECASE)

Parts = tuple[str, ...]  # the names that lead from a folder to a file


def list_folder(root: Path, pattern: str | None = None, every_image: bool = False) -> pd.DataFrame:
    """The images in a fixed order: path, label and split. The label is None in a flat folder.

    A few images outside the class folders are skipped or, with `every_image`, refused.
    """
    files = {parts: path for parts, path in sorted(walk(root)) if matches("/".join(parts), pattern)}
    images = [parts for parts, path in files.items() if IMAGE_SUFFIX.fullmatch(path.suffix.lower())]
    splits = _find_splits(root, images)
    depth = 1 if splits else 0
    labelled = [parts for parts in images if len(parts) > depth + 1 and (not splits or parts[0] in splits)]
    chosen = labelled or images
    if every_image and len(chosen) < len(images):
        raise ValueError(
            f"{root} has images both in its subfolders and outside them. Choose with pattern='*/*' (the subfolders) "
            "or pattern='!*/*' (the rest)."
        )
    others = [files[parts] for parts in sorted(files.keys() - set(chosen))]
    _report_skipped(root, others, is_flat=not labelled)
    if not chosen:
        raise ValueError(f"Found no images in {root}" + (f" that match {pattern!r}." if pattern else "."))
    if pattern != "*":  # which says that all is as it seems
        _refuse_companions(root, chosen, depth)
        _refuse_nested_classes(root, [parts[depth:] for parts in labelled])
    if not splits and len(images) > 2 * len(chosen):
        raise ValueError(
            f"Most images of {root} lie outside its subfolders, which may or may not be classes. Move them into class "
            "folders, or choose with pattern='*/*' (the subfolders) or pattern='!*/*' (the rest)."
        )
    table = pd.DataFrame({"path": [files[parts] for parts in chosen]})
    table["label"] = [parts[depth] for parts in chosen] if labelled else None
    table["split"] = [splits.get(parts[0], "train") for parts in chosen]
    if splits:
        is_train = table.split == "train"
        advice = " Each split must directly hold its class folders; if only the train folder does, pass that."
        check_classes(root, table.label[is_train].to_numpy(), table.label[~is_train], advice)
    return table


def matches(name: str, pattern: str | None) -> bool:
    """A glob, matched from the right in either case. A leading ! turns it round."""
    if not pattern:
        return True
    glob = pattern.removeprefix("!").removeprefix("**/")
    return PurePosixPath(name.lower()).match(glob.lower()) != pattern.startswith("!")


def walk(folder: Path, parts: Parts = (), parents: tuple[Path, ...] = ()) -> Iterator[tuple[Parts, Path]]:
    """Every file that is not clutter, with the names leading to it, spelt alike on macOS (NFD) and elsewhere."""
    parents = (*parents, folder.resolve())
    for path in folder.iterdir():
        name = unicodedata.normalize("NFC", os.fsencode(path.name).decode(errors="backslashreplace"))
        if not path.is_dir():
            if not CLUTTER_FILE.fullmatch(name):
                yield (*parts, name), path
        elif not TOOL_FOLDER.fullmatch(name) and path.resolve() not in parents:  # links are followed, not in a circle
            yield from walk(path, (*parts, name), parents)


def _report_skipped(root: Path, paths: list[Path], is_flat: bool) -> None:
    paths = [path for path in paths if not NOTE_SUFFIX.fullmatch(path.suffix.lower())]
    wanted = [path for path in paths if is_flat or path.parent != root]
    if unreadable := [str(path) for path in wanted if UNREADABLE_SUFFIX.fullmatch(path.suffix.lower())]:
        raise ValueError(
            f"Cannot read {', '.join(unreadable)}: Pillow does not decode this format ({len(unreadable)} such files in "
            "all). Convert them to PNG or JPEG, or leave them out with pattern=."
        )
    if paths:
        message = f"Skipped {len(paths)} file(s) of an unknown type or outside a class folder, such as {paths[0]}."
        warnings.warn(message, stacklevel=2)


def _refuse_companions(root: Path, images: list[Parts], depth: int) -> None:
    """Masks and thumbnails would be learned as photographs."""
    stems = {parts: parts[-1].rpartition(".")[0] for parts in images}
    namesakes = Counter((parts[:-1], stem) for parts, stem in stems.items())
    twins = Counter(parts[:-1] for parts, stem in stems.items() if namesakes[parts[:-1], stem] > 1)
    folder_sizes = Counter(parts[:-1] for parts in images)
    in_companion_folder = {parts for parts in images if any(map(COMPANION_FOLDER.fullmatch, parts[depth:-1]))}
    photographs = {stem for parts, stem in stems.items() if parts not in in_companion_folder}
    for parts, stem in stems.items():
        folder, original = parts[:-1], COMPANION_AFFIX.sub("", stem)
        # A class may be called "mask", as in mask/ and no_mask/, but not "masks".
        is_class = len(folder) == depth + 1 and not folder[-1].lower().endswith(("s", "truth"))
        if (
            (original != stem and (folder, original) in namesakes)
            or (namesakes[folder, stem] > 1 and 2 * twins[folder] > folder_sizes[folder])
            or (parts in in_companion_folder and original in photographs and not is_class)
        ):
            raise ValueError(
                f"{root} seems to hold masks or thumbnails beside its photographs: see {'/'.join(parts)} and its "
                "namesake. Pass the folder of photographs alone, or choose them with pattern=, as in '*.jpg', "
                "'!*_mask.png' or '!thumbnails/*'. If all are photographs, pass pattern='*'."
            )


def _refuse_nested_classes(root: Path, images: list[Parts]) -> None:
    """The same subfolders under several top folders may be the real classes, as may those of the only top folder."""
    subfolders: dict[str, set[str]] = defaultdict(set)
    for parts in images:
        subfolders[parts[0]].update(parts[1:-1][:1])
    uses = Counter(name for names in subfolders.values() for name in names)
    for top, names in subfolders.items():
        if len(names) > 1 and (len(subfolders) == 1 or any(uses[name] > 1 for name in names)):
            raise ValueError(
                f"Cannot tell whether the classes of {root} are {sorted(subfolders)} or the subfolders of {top!r}, "
                f"such as {sorted(names)[:3]}. Pass the folder that directly holds the classes, or name the splits "
                "train and test. If the upper folders are the classes, pass pattern='*'."
            )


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
