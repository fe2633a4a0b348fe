"""Expands the paths that a user gives for scans: files, a directory, or what a shell made of `directory/*`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from paraph.orchestrator.corpus.listing import format_names, get_natural_sort_key
from paraph.orchestrator.corpus.scan_check import has_image_suffix
from paraph.shared.errors import InputError

_SYSTEM_FILE_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", ".ds_store", "icon\r", "@eadir", "__macosx"}


@dataclass(frozen=True)
class ScanFiles:
    paths: list[Path]
    ignored: list[Path]
    """The other files and subdirectories of a directory. The files that operating systems add are not listed."""


def list_scan_files(paths: Sequence[Path]) -> ScanFiles:
    """Return the given files, or the image files directly in the one given directory.

    A directory among other paths is refused: `writer/*` could otherwise enrol `writer/forged/`.
    """
    if paths and all(map(_is_system_file, paths)):
        raise InputError(f"{paths[0]} is a file of the operating system, and not a scan. Give an image file.")
    paths = [path for path in paths if not _is_system_file(path)]
    directories = [path for path in paths if path.expanduser().is_dir()]
    if not directories:
        return ScanFiles(list(paths), [])
    if len(paths) > 1:
        raise InputError(
            f"{directories[0]} is a directory among other paths. Give one directory, or only files."
        )

    (directory,) = directories
    try:
        names = sorted((entry.name for entry in directory.expanduser().iterdir()), key=get_natural_sort_key)
    except OSError as error:
        raise InputError(f"The directory {directory} cannot be read: {error.strerror}.") from None
    entries = [
        directory / name for name in names if not (name.startswith(".") or _is_system_file(Path(name)))
    ]
    is_scan = {entry: has_image_suffix(entry.expanduser()) for entry in entries}
    if not any(is_scan.values()):
        contents = f"only {format_names([entry.name for entry in entries])}" if entries else "nothing"
        raise InputError(
            f"The directory {directory} holds no image file, but {contents}. Give the scans' directory."
        )
    return ScanFiles(
        paths=[entry for entry in entries if is_scan[entry]],
        ignored=[entry for entry in entries if not is_scan[entry]],
    )


def _is_system_file(path: Path) -> bool:
    """macOS stores a file's metadata as `._name` on other file systems."""
    return path.name.casefold() in _SYSTEM_FILE_NAMES or path.name.startswith("._")
