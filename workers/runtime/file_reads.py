"""Tracks the files that a snapshot's code reads from outside the snapshot, such as weights on a shared disk.

An audit hook sees each file that Python opens. The paths and digests are stored under the code version that read
them, before any result is. When a later run finds that such a file has changed, it derives another code version,
and so other keys. Files that a C library opens by itself are not seen.
"""

import hashlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from types import FrameType
from typing import Any

import xxhash

from paraph.shared.digests import compute_digest
from paraph.shared.errors import MissingError
from paraph.shared.records.base import Record
from paraph.shared.records.pipeline import CodeVersion, ComponentSpec
from paraph.shared.store import Store, bundle, paths
from paraph.workers.plugins.distributions import stat_paths
from paraph.workers.plugins.selection import LIBRARY_DIRECTORIES
from paraph.workers.plugins.snapshot import DIRECTORY_PREFIX

_LIBRARY_PREFIXES = tuple(f"{directory}{os.sep}" for directory in LIBRARY_DIRECTORIES)
_SYSTEM_PREFIXES = ("/proc/", "/sys/", "/dev/", "/etc/", *_LIBRARY_PREFIXES)


class FileReads(Record):
    files: tuple[tuple[str, str], ...]
    """The absolute path and the digest of each file."""


class _Tracker:
    def __init__(self) -> None:
        self.is_active = False
        self._thread_state = threading.local()
        self.reset()

    def reset(self) -> None:
        self.reads: set[tuple[str, str]] = set()
        self.written_paths: set[str] = set()
        """A file that the plug-in also writes, such as a cache, is not an input."""
        self.saved_reads: dict[tuple[str, str], set[tuple[str, str]]] = {}
        """By the store's location and the code version."""

    def handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not self.is_active or isinstance(arguments[0], int):
            return
        # Hashing a file opens it too.
        if getattr(self._thread_state, "is_recording", False):
            return
        self._thread_state.is_recording = True
        try:
            with suppress(OSError, ValueError):
                self._record_open(os.path.abspath(os.fsdecode(arguments[0])), flags=arguments[2])  # noqa: PTH100
        finally:
            self._thread_state.is_recording = False

    def _record_open(self, path: str, flags: int) -> None:
        if path.startswith(_SYSTEM_PREFIXES) or DIRECTORY_PREFIX in path or _is_opened_by_paraph():
            return
        if flags & (os.O_WRONLY | os.O_CREAT):
            self.written_paths.add(path)
            return
        if path.endswith(".pyc"):
            path = importlib.util.source_from_cache(path)
        if os.path.isfile(path):  # noqa: PTH113
            self.reads.add((path, _hash_file(path)))


_tracker = _Tracker()
_install_hook = cache(lambda: sys.addaudithook(_tracker.handle_event))


@contextmanager
def track_file_reads() -> Iterator[None]:
    """Record the files that user code reads inside the block."""
    _install_hook()
    was_active, _tracker.is_active = _tracker.is_active, True
    try:
        yield
    finally:
        _tracker.is_active = was_active


def forget_file_reads() -> None:
    _tracker.reset()


def save_file_reads(store: Store, specs: Iterable[ComponentSpec]) -> None:
    """Store the reads that are not stored yet, under the code version of each snapshot component in `specs`."""
    reads = {read for read in _tracker.reads.copy() if read[0] not in _tracker.written_paths}
    for code in {spec.code for spec in specs if spec.code.snapshot}:
        saved_reads = _tracker.saved_reads.setdefault((store.location, str(code.source)), set())
        record = FileReads(files=tuple(sorted(reads - saved_reads)))
        if record.files:
            bundle.save(store, f"{_get_key_stem(code)}{compute_digest(record.files)}.npz", record)
            saved_reads.update(record.files)


def add_file_versions(store: Store, spec: ComponentSpec) -> ComponentSpec:
    """Return `spec` with a code version under which no stored result has read a file that has changed since.

    A file that this machine lacks cannot be compared, and counts as unchanged.
    """
    if not spec.code.snapshot:
        return spec
    code = spec.code.model_copy(update={"source": spec.code.snapshot})
    while True:
        changed_files = _find_changed_files(store, code)
        if not changed_files:
            return spec.model_copy(update={"code": code})
        source = f"{code.snapshot}+{compute_digest(code.source, changed_files)}"
        code = code.model_copy(update={"source": source})


def _get_key_stem(code: CodeVersion) -> str:
    return f"{paths.get_snapshot_prefix(str(code.snapshot))}reads-{compute_digest(code.source)}-"


def _find_changed_files(store: Store, code: CodeVersion) -> dict[str, str]:
    """Return the current digest of each recorded file that has another recorded digest."""
    changed_files = {}
    keys = store.list(paths.get_snapshot_prefix(str(code.snapshot)))
    for key in [key for key in keys if key.startswith(_get_key_stem(code))]:
        with suppress(MissingError):
            for path, recorded_digest in bundle.load(store, key, FileReads).header.files:
                with suppress(OSError):
                    if os.path.isfile(path) and _hash_file(path) != recorded_digest:  # noqa: PTH113
                        changed_files[path] = _hash_file(path)
    return changed_files


def _is_opened_by_paraph() -> bool:
    """Return whether the innermost frame outside the libraries and this module is Paraph's."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module_name = str(frame.f_globals.get("__name__"))
        if module_name.startswith("paraph.") and module_name != __name__:
            return True
        is_library = frame.f_code.co_filename.startswith(("<frozen", *_LIBRARY_PREFIXES))
        if not is_library and module_name != __name__:
            return False
        frame = frame.f_back
    return False


def _hash_file(path: str) -> str:
    return _hash_file_version(path, *stat_paths([path]))


@lru_cache(4096)
def _hash_file_version(path: str, stamp: object) -> str:
    with open(path, "rb") as file:  # noqa: PTH123
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
