"""A store in a directory, with one file for each object."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from paraph.shared.errors import MissingError, StoreError
from paraph.shared.files import write_atomically
from paraph.shared.store.base import ObjectInfo, Store
from paraph.shared.store.paths import UNFINISHED


class DirectoryStore(Store):
    """The files under `root`. The first `put` creates the directory."""

    def __init__(self, root: Path) -> None:
        self._root = root.expanduser().absolute()
        self.location = str(self._root)

    def get(self, key: str) -> bytes:
        with self._translate_errors("read"):
            try:
                return (self._root / key).read_bytes()
            except FileNotFoundError:
                raise MissingError(f"{key} is not in the store {self.location}.") from None

    def put(self, key: str, data: bytes) -> None:
        with (
            self._translate_errors("written"),
            write_atomically(self._root / key, self._root / UNFINISHED) as temporary_path,
        ):
            temporary_path.write_bytes(data)

    def exists(self, key: str) -> bool:
        with self._translate_errors("read"):
            return (self._root / key).exists()

    def list(self, prefix: str) -> dict[str, ObjectInfo]:
        listing: dict[str, ObjectInfo] = {}
        with (
            self._translate_errors("read"),
            suppress(FileNotFoundError),
            os.scandir(self._root / prefix) as children,
        ):
            for child in children:
                if child.is_dir():
                    listing |= self.list(f"{prefix}{child.name}/")
                else:
                    with suppress(FileNotFoundError):
                        metadata = child.stat()
                        listing[prefix + child.name] = ObjectInfo(metadata.st_mtime, metadata.st_size)
        return listing

    def delete(self, key: str) -> None:
        with self._translate_errors("written"):
            (self._root / key).unlink(missing_ok=True)

    @contextmanager
    def _translate_errors(self, participle: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"The store {self.location} cannot be {participle}: {error.strerror}. Its contents are intact. "
                "Fix that or choose another --store, then run the same command again."
            ) from error
