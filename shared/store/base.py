"""The interface of a store."""

from abc import ABC, abstractmethod
from typing import NamedTuple


class ObjectInfo(NamedTuple):
    """The metadata that a listing gives for one object."""

    modified_time: float
    """In epoch seconds, by the store's clock."""
    size_bytes: int


class Store(ABC):
    """A mapping from slash-separated keys to bytes."""

    location: str
    """The argument with which `open_store` opens the same store in another process."""

    @abstractmethod
    def get(self, key: str) -> bytes:
        """Return an object's content, or raise MissingError."""

    @abstractmethod
    def put(self, key: str, data: bytes) -> None:
        """Write an object atomically."""

    @abstractmethod
    def exists(self, key: str) -> bool:
        """Return whether there is an object under `key`."""

    @abstractmethod
    def list(self, prefix: str) -> dict[str, ObjectInfo]:
        """Return the objects under `prefix`, which is empty or ends in a slash, by key."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove an object if it exists."""
