"""The store's cache of digests never hides a change."""

import os
import time

import pytest

from paraph.orchestrator.corpus import hashing
from paraph.shared.digests import hash_bytes
from paraph.shared.store import open_store

PATHS = ["a.png", "b.png", "absent.png"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "MIN_CACHED_BYTES", 1)
    monkeypatch.setattr(hashing, "MIN_AGE_SECONDS", 0)
    for name in PATHS[:2]:
        (tmp_path / name).write_bytes(name.encode())
    return hashing.DigestCache(open_store(str(tmp_path / "store")))


def test_only_unreadable_files_are_read_again(cache, tmp_path, monkeypatch):
    expected = cache.hash_files(str(tmp_path), PATHS)
    monkeypatch.setattr(hashing, "hash_file_content", lambda _: pytest.fail("A file was hashed again."))
    digests = cache.hash_files(str(tmp_path), PATHS)
    assert digests["b.png"] == hash_bytes(b"b.png")
    assert str(digests["absent.png"]) == str(expected["absent.png"])


def test_edit_that_keeps_the_size_and_the_modification_time_is_detected(cache, tmp_path):
    cache.hash_files(str(tmp_path), PATHS)
    path = tmp_path / "a.png"
    status = path.stat()
    time.sleep(0.02)  # Longer than a tick of the kernel's clock for file times.
    path.write_bytes(b"other")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cache.hash_files(str(tmp_path), PATHS)["a.png"] == hash_bytes(b"other")


def test_nothing_is_stored_in_a_dry_run_or_for_recent_files(cache, tmp_path, monkeypatch):
    hashing.DigestCache(cache.store, read_only=True).hash_files(str(tmp_path), PATHS)
    monkeypatch.setattr(hashing, "MIN_AGE_SECONDS", 600)
    cache.hash_files(str(tmp_path), PATHS)
    assert not cache.store.list("")
