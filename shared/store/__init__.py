"""The store, which is the only record of finished work: a directory or an S3 bucket behind one interface."""

from pathlib import Path

from paraph.shared.errors import InputError
from paraph.shared.store.base import Store
from paraph.shared.store.directory import DirectoryStore

__all__ = ["Store", "open_store"]


def open_store(location: str) -> Store:
    """Open the store at a directory's path or at `s3://bucket/prefix`."""
    if location.lower().startswith("s3://"):
        from paraph.shared.store.s3 import S3Store

        return S3Store(location)
    if "://" in location:
        scheme = location.partition("://")[0]
        raise InputError(f"The store starts with {scheme}://. Give a directory, or s3://bucket/prefix.")
    return DirectoryStore(Path(location))
