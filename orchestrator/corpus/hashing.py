"""Hashes the files of a corpus. A store remembers the digests of a large one for as long as no file changes.

As in git's index, a file counts as unchanged if its inode, size, modification time and status change time are.
"""

import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from paraph.shared.digests import compute_digest, hash_file_content
from paraph.shared.errors import InputError, MissingError
from paraph.shared.files import read_file
from paraph.shared.records.base import Record
from paraph.shared.store import Store, bundle, paths

MIN_CACHED_BYTES = 8 * 2**20
"""A smaller corpus is hashed in a few hundredths of a second."""
MIN_AGE_SECONDS = 2
"""The coarsest resolution of a file system's times. A more recent file can change again and keep its times."""

Digests = dict[str, str | InputError]
"""By path: the digest of a file's bytes, or the reason why it cannot be read."""


class _FileStamp(NamedTuple):
    inode: int = 0
    size_bytes: int = 0
    modified_ns: int = 0
    changed_ns: int = 0


class _StoredDigests(Record):
    digests: tuple[str, ...]
    """In the order of the paths. It is empty for a file that could not be read."""


def hash_files(root: str, file_paths: Sequence[str]) -> Digests:
    """Read and hash these files under the directory `root`."""
    digests: Digests = {}
    for path in file_paths:
        try:
            digests[path] = hash_file_content(read_file(Path(root, path), path))
        except InputError as error:
            digests[path] = error
    return digests


@dataclass(frozen=True)
class DigestCache:
    """Caches the results of `hash_files` in a store. If any file of a corpus changes, all are hashed again."""

    store: Store
    read_only: bool = False

    def hash_files(self, root: str, file_paths: Sequence[str]) -> Digests:
        """Return what `hash_files` returns."""
        newest_allowed_ns = time.time_ns() - MIN_AGE_SECONDS * 10**9
        stamps = [_read_stamp(f"{root}/{path}") for path in file_paths]
        if sum(stamp.size_bytes for stamp in stamps) < MIN_CACHED_BYTES:
            return hash_files(root, file_paths)
        key = paths.get_digests_key(compute_digest(socket.gethostname(), root, file_paths, stamps))
        with suppress(MissingError):
            stored = dict(
                zip(file_paths, bundle.load(self.store, key, _StoredDigests).header.digests, strict=True)
            )
            return stored | hash_files(root, [path for path, digest in stored.items() if not digest])
        digests = hash_files(root, file_paths)
        if not self.read_only and all(
            max(stamp.modified_ns, stamp.changed_ns) < newest_allowed_ns for stamp in stamps
        ):
            texts = (digest if isinstance(digest, str) else "" for digest in digests.values())
            bundle.save(self.store, key, _StoredDigests(digests=tuple(texts)))
        return digests


def _read_stamp(path: str) -> _FileStamp:
    """A file that does not exist has the default stamp. Reading it gives the message."""
    with suppress(OSError, ValueError):
        status = os.stat(path)  # noqa: PTH116, because creating a Path takes longer than the system call.
        return _FileStamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _FileStamp()
