"""One submission of work to a cluster, and its state in Redis. Losing that state stops tasks, and loses no result."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from paraph.shared.queue.broker import REDIS_KEY_TTL_SECONDS, Broker
from paraph.shared.records.base import Record


class Submission(Record):
    """Every message of the submitted work carries this record."""

    run: str
    plan_id: str
    id: str
    timeout_seconds: float | None = None
    """For each job."""


class SubmissionState(NamedTuple):
    """What a waiting client polls."""

    pending_count: int
    """It is also 0 if Redis has lost its data."""
    worker_error: str
    """The latest error of a worker that was not a failure of the work itself."""
    stages: dict[str, list[int]]
    """The numbers of ended and of all items, by the stage's name."""


@dataclass(frozen=True)
class SubmissionTracker:
    """The Redis keys of one submission. It has ended when its set of pending members is empty."""

    broker: Broker
    submission: Submission

    def get_key(self, name: str) -> str:
        return f"paraph:{self.submission.id}:{name}"

    def get_value(self, name: str) -> str | None:
        value = self.broker.redis.get(self.get_key(name))
        return None if value is None else value.decode()

    def set_value(self, name: str, value: str, ttl_seconds: int = REDIS_KEY_TTL_SECONDS) -> None:
        self.broker.redis.set(self.get_key(name), value, ex=ttl_seconds)

    def add_pending(self, members: Collection[int | str]) -> None:
        if members:
            pipeline = self.broker.redis.pipeline()
            pipeline.sadd(self._pending_key, *members).expire(self._pending_key, REDIS_KEY_TTL_SECONDS)
            pipeline.execute()

    def remove_pending(self, members: Collection[int | str]) -> int:
        """Remove at least one member, and return the number that are left at that moment."""
        pipeline = self.broker.redis.pipeline()
        return pipeline.srem(self._pending_key, *members).scard(self._pending_key).execute()[1]

    def clear_pending(self) -> None:
        """End the client's wait, and make the remaining tasks do nothing."""
        self.broker.redis.delete(self._pending_key)

    def is_pending(self, member: int | str) -> bool:
        return bool(self.broker.redis.sismember(self._pending_key, member))

    def report_progress(self, stages: Mapping[str, tuple[int, int]]) -> None:
        """Set `SubmissionState.stages`."""
        self.set_value("stages", json.dumps(stages))

    def report_worker_error(self, message: str) -> None:
        """Set `SubmissionState.worker_error`."""
        self.set_value("error", message)

    def read_state(self) -> SubmissionState:
        """Return the state, in one request."""
        pipeline = self.broker.redis.pipeline().mget(self.get_key("error"), self.get_key("stages"))
        (message, stages), pending_count = pipeline.scard(self._pending_key).execute()
        return SubmissionState(pending_count, (message or b"").decode(), json.loads(stages or "{}"))

    @property
    def _pending_key(self) -> str:
        return self.get_key("pending")
