"""A disk cache on a worker's machine, so that the machine fetches an object once for all its processes."""

import fcntl
import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from paraph.shared.digests import compute_digest
from paraph.shared.errors import InputError
from paraph.shared.store import bundle
from paraph.shared.store.base import ObjectInfo, Store

MAX_IDLE_SECONDS = 600
"""Cached files contain signatures, which are personal data, so they expire early."""


def get_cache_directory() -> Path:
    """Return the private directory that all of this user's workers on the machine share. Create it if needed."""
    directory = Path(tempfile.gettempdir(), f"paraph-cache-{os.getuid()}")
    with suppress(FileExistsError):
        directory.mkdir(mode=0o700)
    metadata = directory.lstat()
    if not stat.S_ISDIR(metadata.st_mode) or metadata.st_uid != os.getuid() or metadata.st_mode & 0o077:
        raise InputError(
            f"{directory} must be a directory of this user with mode 700. Remove it, or set TMPDIR to another path."
        )
    return directory


def evict_cache_files(max_idle_seconds: float = MAX_IDLE_SECONDS) -> None:
    """Remove idle files, and limit the cache to half of the disk space that is available to it."""
    with suppress(OSError, InputError):
        directory = get_cache_directory()
        # Trials read the writers cyclically, so LRU eviction would make every read miss. Name order is random.
        metadata_by_file = {file: file.stat() for file in sorted(directory.iterdir())}
        cached_bytes = sum(metadata.st_size for metadata in metadata_by_file.values())
        capacity_bytes = (shutil.disk_usage(directory).free + cached_bytes) / 2
        for file, metadata in metadata_by_file.items():
            is_idle = time.time() - metadata.st_mtime >= max_idle_seconds
            if not is_idle:
                capacity_bytes -= metadata.st_size
            if is_idle or capacity_bytes < 0:
                file.unlink(missing_ok=True)


@dataclass(eq=False)
class CachedStore(Store):
    """A read-through cache for immutable bundles. A copy that fails its checksum is fetched again."""

    store: Store
    scope: str
    """The namespace of the copies. A deleted key may be written again with other random weights."""

    def __post_init__(self) -> None:
        self.location = self.store.location

    def get(self, key: str) -> bytes:
        data = None
        # If the disk is full or read-only, fall back to the store.
        with suppress(OSError, InputError):
            path = get_cache_directory() / compute_digest(self.scope, key)
            with path.open("a+b", buffering=0) as file:
                # Readers share the file. If it is invalid, one fetches the object while the others wait.
                for lock_mode in (fcntl.LOCK_SH, fcntl.LOCK_EX):
                    fcntl.flock(file, lock_mode)
                    os.utime(file.fileno())
                    file.seek(0)
                    cached_data = file.read()
                    if bundle.has_valid_checksum(key, cached_data):
                        return cached_data
                data = self.store.get(key)
                file.truncate(0)
                file.write(data)
        return self.store.get(key) if data is None else data

    def put(self, key: str, data: bytes) -> None:
        self.store.put(key, data)

    def exists(self, key: str) -> bool:
        return self.store.exists(key)

    def list(self, prefix: str) -> dict[str, ObjectInfo]:
        return self.store.list(prefix)

    def delete(self, key: str) -> None:
        self.store.delete(key)
