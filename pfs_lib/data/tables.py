"""CSV files that list images and their labels, as spreadsheets and people save them."""

import csv
import io
import json
import re
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

import pandas as pd

from pfs_lib.data.folders import IMAGE_SUFFIX, SPLIT_NAME, matches, walk

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
DELIMITERS = ",;\t| "
HEADINGS = {
    "label": re.compile(r"(label|class|category|target)(s|es|[ _-]?name)?", re.IGNORECASE),
    "group": re.compile(r"groups?([ _-]?id)?", re.IGNORECASE),
    "split": re.compile(r"split|(sub)?set", re.IGNORECASE),
}
MISSING = re.compile(r"|#?N/?A|n/a|<NA>|[Nn]a[Nn]|NULL|null|\?|#[A-Z/0]+[!?]")  # "None" may well be a class

Rows = dict[int, list[str]]  # cells, by line number


def list_table(path: Path, pattern: str | None = None, label: str | int | None = None) -> pd.DataFrame:
    """The rows in their order: path, label, split and, if the file has one, group. `label` names its column."""
    header, rows = _read_rows(path)
    width = max(map(len, [header, *rows.values()]))
    cells = pd.DataFrame([row + [""] * (width - len(row)) for row in rows.values()], index=list(rows))
    columns = _find_columns(path, header, cells, label)
    table = pd.DataFrame({name: cells[column] for name, column in columns.items()})
    table["path"] = table.path.str.replace("\\", "/")
    table = table[[matches(name, pattern) for name in table.path]]
    if table.empty:
        raise ValueError(f"Found no images in {path} that match {pattern!r}.")

    faults = [(line, "more cells than the header") for line, row in rows.items() if header and len(row) > len(header)]
    for name in table:
        faults += [(line, f"no {name}") for line, cell in table[name].items() if MISSING.fullmatch(cell)]
    if "split" in table:
        kinds = split_kinds(table.split)
        faults += [(line, "a split that is not train, val or test") for line in table.index[kinds.isna()]]
    table["split"] = kinds if "split" in table else "train"
    found = _find_files(path.parent, table.path)
    faults += [
        (line, f"{table.path[line]}, which " + ("is the name of several files" if files else "does not exist"))
        for line, files in found.items()
        if len(files) != 1
    ]
    if not faults:
        table = table.assign(path=[files[0] for files in found]).drop_duplicates()
        repeated = table.path[table.path.duplicated(keep=False)]
        faults = [(line, f"{file.name}, which another line describes differently") for line, file in repeated.items()]
    if faults:
        raise ValueError("\n".join(f"Line {line} of {path} has {fault}." for line, fault in sorted(faults)))
    return table.reset_index(drop=True)


def split_kinds(names: pd.Series) -> pd.Series:
    """Each name as train, val or test; NaN where it is none of them."""
    return names.astype(str).str.extract(f"(?i)^{SPLIT_NAME.pattern}$", expand=False).str.lower()


def _is_image(cell: str) -> bool:
    return bool(IMAGE_SUFFIX.fullmatch("." + cell.rpartition(".")[2].lower())) and "." in cell


def _read_rows(path: Path) -> tuple[list[str], Rows]:
    """The header, which is empty if there is none, and the rows from the first that names an image."""
    content = path.read_bytes()
    try:
        text = unicodedata.normalize("NFC", content.decode(json.detect_encoding(content)))
        readings = [_split(text, delimiter) for delimiter in DELIMITERS]
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"Cannot read {path} ({error}). Save it as CSV UTF-8.") from None
    listings = [[line for line, row in rows.items() if len(row) > 1 and any(map(_is_image, row))] for rows in readings]
    # The first delimiter that explains most of the rows: a space may explain a few more by chance.
    most = max(map(len, listings))
    if not most:
        raise ValueError(f"No row of {path} has an image's file name, with its suffix, and a label: cat/1.png,cat.")
    rows = next(rows for rows, lines in zip(readings, listings, strict=True) if 2 * len(lines) > most)
    first = min(line for line, row in rows.items() if any(map(_is_image, row)))
    above = [row for line, row in rows.items() if line < first and len(row) > 1]
    header = above[-1] if above else []
    return header, {line: row for line, row in rows.items() if line >= first and row != header}


def _split(text: str, delimiter: str) -> Rows:
    """The rows that hold anything, without spaces around their cells or empty cells at their ends."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for row in reader:
        cells = [cell.strip("\0").strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows[reader.line_num] = cells
    return rows


def _find_columns(path: Path, header: list[str], cells: pd.DataFrame, label: str | int | None) -> dict[str, int]:
    files = [column for column in cells if cells[column].map(_is_image).any()]
    columns = {"path": files[0]}
    for name, heading in HEADINGS.items():
        if len(named := [column for column, text in enumerate(header) if heading.fullmatch(text)]) == 1:
            columns[name] = named[0]
    others = [column for column in cells if column not in (*files, *columns.values()) and cells[column].ne("").any()]
    if label is not None:
        others = [column for column in cells if label in (column, *header[column : column + 1])]
    elif "label" in columns:
        others = [columns["label"]]
    if len(others) != 1:
        raise ValueError(
            f"Cannot tell which column of {path} holds the labels, among {header or cells.iloc[0].tolist()}. "
            "Pass label= with that column's heading, or with its position, counted from 0."
        )
    return columns | {"label": others[0]}


def _find_files(folder: Path, names: pd.Series) -> pd.Series:
    """The files that each name may mean: a path from `folder`, or else the end of any path below it."""
    found = names.map(lambda name: [file] if (file := folder / Path(name).expanduser()).is_file() else [])
    if not found.map(bool).all():
        by_name = defaultdict(list)
        for parts, file in walk(folder):
            by_name[parts[-1]].append((parts, file))
        for line, name in names[~found.map(bool)].items():
            ending = PurePosixPath(name).parts or ("",)
            found[line].extend(file for parts, file in by_name[ending[-1]] if parts[-len(ending) :] == ending)
    return found
