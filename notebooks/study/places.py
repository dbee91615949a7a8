"""Where a study reads and writes."""

import hashlib
import os
from pathlib import Path


def project_folder() -> Path:
    """The checkout that holds the working folder, or else this one."""
    here = Path.cwd()
    found = (
        folder for folder in (here, *here.parents) if (folder / "notebooks").is_dir() and (folder / "pfs_lib").is_dir()
    )
    return next(found, Path(__file__).parents[2])


def build_folder() -> Path:
    return Path(os.getenv("PFS_BUILD") or project_folder() / "build").resolve()


def output_folder(profile: str, data: str = "") -> Path:
    if not data:
        return build_folder() / profile
    path = Path(data).expanduser().resolve()  # two of the user's folders may share a name
    return build_folder() / f"{profile}-{path.stem}-{hashlib.sha256(bytes(path)).hexdigest()[:6]}"


def attempt_file(output: Path) -> Path:
    """Lists the runs that were trained for real since `make reproduce` last began anew."""
    return output / "trained.txt"
