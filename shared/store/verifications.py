"""The objects of a batch of claims on a cluster. They hold users' scans, so they exist only while their client lives.

The client writes a marker before anything else, renews it, and deletes it first. A worker that finds objects without
a recent marker deletes them.
"""

import re
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

from paraph.shared.errors import StoreError
from paraph.shared.store import Store, paths

MARKER_INTERVAL_SECONDS = 10
MARKER_TIMEOUT_SECONDS = 60
_KEY_PATTERN = re.compile(rf"{paths.VERIFICATIONS}([0-9a-f]{{32}})/[a-z0-9.]+")
"""Matches only Paraph's keys, since a store may share its prefix with a user's own objects."""


@dataclass(frozen=True)
class BatchKeys:
    """The keys of one batch's objects."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def prefix(self) -> str:
        return f"{paths.VERIFICATIONS}{self.id}/"

    @property
    def marker(self) -> str:
        return f"{self.prefix}active"

    @property
    def model(self) -> str:
        return f"{self.prefix}model.npz"

    def get_input_key(self, group_number: int) -> str:
        return f"{self.prefix}{group_number}.input.npz"

    def get_output_key(self, group_number: int) -> str:
        return f"{self.prefix}{group_number}.output.npz"


def delete_batch(store: Store, keys: BatchKeys) -> None:
    """Delete all objects of a batch. A worker that stores an output afterwards finds no marker, and deletes it."""
    store.delete(keys.marker)
    for key in store.list(keys.prefix):
        store.delete(key)


def delete_abandoned_batches(store: Store) -> None:
    """Delete the batches whose client was killed, or has lost its connection. Every worker calls this periodically."""
    with suppress(StoreError):
        listing = store.list(paths.VERIFICATIONS)
        matches = filter(None, map(_KEY_PATTERN.fullmatch, listing))
        for keys in {BatchKeys(match[1]) for match in matches}:
            marker = listing.get(keys.marker)
            if marker is None or time.time() - marker.modified_time > MARKER_TIMEOUT_SECONDS:
                delete_batch(store, keys)
