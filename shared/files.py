"""Reads a user's file, and writes a file completely or not at all."""

import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from paraph.shared.errors import InputError

MAX_FILE_BYTES = 256 * 2**20
"""More than an uncompressed colour scan at the limit on pixels."""


class FileContent(NamedTuple):
    """A user's file, which this machine need not have."""

    path: Path
    """For messages."""
    data: bytes


def read_file(file: Path, name: str, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Return the bytes of a user's file. Raises an InputError that starts with `name`."""
    try:
        status = file.stat()
        if stat.S_ISDIR(status.st_mode):
            raise InputError(f"{name} is a directory, and a file is expected. Name the file.")
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{name} is not an ordinary file. Put the file itself in its place.")
        if status.st_size == 0:
            raise InputError(f"{name} is empty (0 bytes). Copy it again, or remove it.")
        if status.st_size > max_bytes:
            raise InputError(
                f"{name} has {status.st_size:,} bytes, and the limit is {max_bytes // 2**20:,} MiB. "
                "Crop or compress it."
            )
        with file.open("rb", buffering=0) as stream:
            return stream.readall()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise InputError(f"{name} does not exist (as {file}). Fix the path, or restore the file.") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read ({error.strerror}). Fix it, or remove it.") from error


@contextmanager
def write_atomically(path: Path, temporary_directory: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` only if the block ends without an error.

    The temporary file has the same suffix. It is in `temporary_directory`, by default beside `path`.
    """
    temporary_path = (temporary_directory or path.parent) / f".{uuid.uuid4().hex}{path.suffix}"
    for directory in {temporary_path.parent, path.parent}:
        if not directory.is_dir():
            directory.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary_path
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise


@contextmanager
def create_temporary_directory(prefix: str = "paraph-", parent: Path | None = None) -> Iterator[Path]:
    """Yield a private directory that is removed after the block, even if this process is killed.

    After SIGTERM or SIGKILL, loky's resource tracker removes it. That is a separate process, which the pool uses too.
    """
    from loky.backend import resource_tracker

    resource_tracker.ensure_running()
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as name:
        path = Path(name).absolute()
        resource_tracker.register(str(path), "folder")
        try:
            yield Path(name)
        finally:
            shutil.rmtree(path, ignore_errors=True)
            resource_tracker.unregister(str(path), "folder")


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError into an InputError that names the user's output `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror or error}. Fix that, or choose another path."
        ) from None
