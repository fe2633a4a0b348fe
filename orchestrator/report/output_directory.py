"""The output directory. A report replaces the previous one only when it is complete, and never a user's file."""

import hashlib
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from paraph.shared.errors import InputError
from paraph.shared.files import create_temporary_directory, report_write_errors, write_atomically

PAGE_NAME = "report.html"
MANIFEST_NAME = ".paraph-files"
"""It has a line for each file of the last report: a SHA-256 digest, and then the path."""
FILE_NAME_PATTERN = r"(?:[a-z]+/)*[a-z0-9][a-z0-9.-]*"
"""Matches the path of every file of a report, and no path that leaves the directory."""
_MANIFEST_LINE = re.compile(rf"^([0-9a-f]{{64}})  ({FILE_NAME_PATTERN})$", re.MULTILINE)
_MAIN_TABLES = ("summary.csv", "trials.csv")


def check_output_directory(directory: Path, html: bool) -> None:
    """Raise an InputError unless a report can be written to `directory`. The check creates nothing."""
    with report_write_errors(directory):
        existing_parent = next(
            path for path in (directory.absolute(), *directory.absolute().parents) if path.exists()
        )
        tempfile.TemporaryFile(dir=existing_parent).close()
        previous_files = _find_previous_files(directory)
    # Scripts read these files by name. Writing them under another name would leave the scripts with old figures.
    for name in (*_MAIN_TABLES, PAGE_NAME) if html else _MAIN_TABLES:
        path = directory / name
        if path.exists() and path not in previous_files:
            raise InputError(
                f"{path} was not written by Paraph, or was edited since. Move it, or choose another --out."
            )


@contextmanager
def replace_report(directory: Path) -> Iterator[Path]:
    """Yield an empty staging directory, whose files replace the previous report's when the block ends."""
    with report_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with create_temporary_directory(prefix=".paraph-draft-", parent=directory) as staging_directory:
            yield staging_directory
            _publish_files(staging_directory, directory)


def list_renamed_files(directory: Path) -> list[Path]:
    """Return the report's files that were given another name, because a user's file has the usual one."""
    return [directory / name for _, name in _read_manifest(directory) if re.search(r"\.new\d*\.\w+$", name)]


def _publish_files(staging_directory: Path, directory: Path) -> None:
    previous_files = _find_previous_files(directory)
    digests = {path: _hash_file(path) for path in sorted(staging_directory.rglob("*")) if path.is_file()}
    targets = {
        path: _find_free_path(directory / path.relative_to(staging_directory), digest, previous_files)
        for path, digest in digests.items()
    }
    new_files = [(targets[path], digest) for path, digest in digests.items()]
    # The manifest lists both reports during the move, so that an interruption leaves no file unlisted.
    _write_manifest(directory, [*previous_files.items(), *new_files])
    for target in targets.values():
        target.parent.mkdir(parents=True, exist_ok=True)
    for path, target in targets.items():
        path.replace(target)
    outdated_files = previous_files.keys() - targets.values()
    for path in outdated_files:
        path.unlink()
    subdirectories = {
        parent for path in outdated_files for parent in path.relative_to(directory).parents[:-1]
    }
    for subdirectory in sorted(subdirectories, reverse=True):
        with suppress(OSError):
            (directory / subdirectory).rmdir()
    _write_manifest(directory, new_files)


def _find_previous_files(directory: Path) -> dict[Path, str]:
    """Return the digests of the previous report's files that have not been edited since."""
    return {
        directory / name: digest
        for digest, name in _read_manifest(directory)
        if (directory / name).is_file() and _hash_file(directory / name) == digest
    }


def _find_free_path(default_path: Path, digest: str, previous_files: dict[Path, str]) -> Path:
    """If a user's file has the default name, the report's file is written beside it as `name.new.suffix`."""
    alternatives = (
        default_path.with_suffix(f".new{number or ''}{default_path.suffix}") for number in count()
    )
    path = default_path
    while (
        path not in previous_files and path.exists() and not (path.is_file() and _hash_file(path) == digest)
    ):
        path = next(alternatives)
    return path


def _read_manifest(directory: Path) -> list[tuple[str, str]]:
    with suppress(FileNotFoundError):
        return _MANIFEST_LINE.findall((directory / MANIFEST_NAME).read_text("ascii", errors="replace"))
    return []


def _write_manifest(directory: Path, files: list[tuple[Path, str]]) -> None:
    lines = [f"{digest}  {path.relative_to(directory).as_posix()}\n" for path, digest in files]
    with write_atomically(directory / MANIFEST_NAME) as temporary_path:
        temporary_path.write_text("".join(lines), "ascii")


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
