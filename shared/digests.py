"""Digests. A key is a digest of whatever determines the content, so an outdated result is never used."""

import hashlib
import json
import threading
from collections.abc import Iterable
from pathlib import Path

import xxhash
from cachetools import LRUCache, cached


def hash_bytes(data: bytes) -> str:
    """Return the first 128 bits of the SHA-256 of `data`, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()[:32]


@cached(LRUCache(100_000), key=xxhash.xxh3_128_intdigest, lock=threading.Lock())
def hash_file_content(data: bytes) -> str:
    """Return `hash_bytes(data)`. A scan is hashed again before its upload, and XXH3 finds the first result quickly."""
    return hash_bytes(data)


def compute_digest(*parts: object) -> str:
    """Return the digest of any JSON-serialisable values."""
    return hash_bytes(json.dumps(parts, sort_keys=True).encode())


def hash_source_files(files: Iterable[Path]) -> str:
    """Return the digest of source files. Line endings are ignored, because a checkout on Windows changes them."""
    return compute_digest(sorted(hash_bytes(file.read_bytes().replace(b"\r\n", b"\n")) for file in files))
