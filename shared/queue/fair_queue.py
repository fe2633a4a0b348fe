"""Fair queueing between runs, and the kombu transport that applies it.

Each run has a *share* of each queue: a Redis list of its own, in which its tasks wait. A free process serves the
share with the fewest running tasks. Ties go to the share that has used the least time since the latest share arrived,
and then to the newest. A share that a worker has declined comes last at that worker.

kombu stores a queue as one list for each priority, and polls the lists in order. The transport substitutes the shares
for the priorities, and sorts them again before each poll. It overrides private methods, so kombu's version is capped.
"""

import time
import uuid
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from queue import Empty
from typing import Any

from kombu.transport import redis as redis_transport
from kombu.utils.json import dumps

DECLINE_SECONDS = 30


def get_share_name(plan_id: str, queue: str) -> str:
    """Return the name of a plan's share. `queue` is the one that the job requests, even if it is rerouted."""
    return f"{plan_id}.{queue}"


def create_delivery_tag(share: str) -> str:
    """Return a unique tag that starts with `share`, so that the leases show each share's running tasks."""
    return f"{share}:{uuid.uuid4().hex}"


@dataclass(frozen=True)
class FairQueue:
    """The shares of one store's queues, and their usage."""

    redis: Any
    queue_prefix: str

    @property
    def leases_key(self) -> str:
        """The sorted set in which kombu records the delivery time of each running task, by tag."""
        return f"leases:{self.queue_prefix}"

    @property
    def _lists_key(self) -> str:
        """The sorted set of list names, as queue:share, by arrival time."""
        return f"shares:{self.queue_prefix}"

    @property
    def _usage_key(self) -> str:
        """The sorted set of shares, by the seconds that they have used."""
        return f"seconds:{self.queue_prefix}"

    def _get_declined_key(self, consumer_id: str) -> str:
        return f"declined:{self.queue_prefix}:{consumer_id}"

    def enqueue_message(self, queue: str, share: str, message: str, at_front: bool) -> None:
        """Add a message to a share. A new share resets the usage of all shares."""
        pipeline = self.redis.pipeline()
        self.append_push_commands(pipeline, queue, share, message, at_front)
        _, is_new_share = pipeline.execute()
        if is_new_share:
            self.redis.delete(self._usage_key)

    def append_push_commands(
        self, pipeline: Any, queue: str, share: str, message: str, at_front: bool
    ) -> None:
        """Append to `pipeline` the two commands that push a message and register its list."""
        list_name = f"{queue}:{share}"
        push = pipeline.rpush if at_front else pipeline.lpush
        push(list_name, message)
        pipeline.zadd(self._lists_key, {list_name: time.time()}, nx=True)

    def record_usage(self, share: str, seconds: float) -> None:
        """Add a task's duration to its share. The first task is free, so a new run can train and then score."""
        pipeline = self.redis.pipeline()
        pipeline.zadd(self._usage_key, {share: -seconds}, nx=True)
        pipeline.zincrby(self._usage_key, seconds, share)
        pipeline.execute()

    def record_decline(self, consumer_id: str, share: str) -> None:
        """Give a share the lowest priority at one worker, which cannot run it, for DECLINE_SECONDS."""
        key = self._get_declined_key(consumer_id)
        self.redis.pipeline().sadd(key, share).expire(key, DECLINE_SECONDS).execute()

    def list_shares_by_priority(self, consumer_id: str = "") -> list[str]:
        """Return all shares, starting with the one that this worker should serve next."""
        pipeline = self.redis.pipeline()
        pipeline.zrevrange(self._lists_key, 0, -1)
        pipeline.zrange(self.leases_key, 0, -1)
        pipeline.zrange(self._usage_key, 0, -1, withscores=True)
        pipeline.smembers(self._get_declined_key(consumer_id))
        list_names, tags, usage, declined = pipeline.execute()
        running_counts = Counter(map(_parse_delivery_tag, tags))
        used_seconds = {share.decode(): seconds for share, seconds in usage}
        shares = dict.fromkeys(map(_parse_list_name, list_names))
        return sorted(
            shares,
            key=lambda share: (share.encode() in declined, running_counts[share], used_seconds.get(share, 0)),
        )

    def is_idle(self, queues: Iterable[str], shares: set[str]) -> bool:
        """Return whether `shares` have no running task, and no waiting task in `queues`."""
        list_names = [f"{queue}:{share}" for queue in queues for share in shares]
        has_waiting, tags = self.redis.pipeline().exists(*list_names).zrange(self.leases_key, 0, -1).execute()
        return not has_waiting and shares.isdisjoint(map(_parse_delivery_tag, tags))

    def list_shares(self, queue: str) -> list[str]:
        """Return the shares of one queue, oldest first."""
        list_names = self.redis.zrange(self._lists_key, 0, -1)
        return [_parse_list_name(name) for name in list_names if name.startswith(f"{queue}:".encode())]

    def move_share(self, share: str, source_queue: str, target_queue: str) -> None:
        """Move a share's waiting tasks to another queue."""
        source, target = f"{source_queue}:{share}", f"{target_queue}:{share}"
        while self.redis.exists(source):
            pipeline = self.redis.pipeline()
            pipeline.lmove(source, target, "RIGHT", "LEFT")
            pipeline.zadd(self._lists_key, {target: time.time()}, nx=True)
            pipeline.execute()

    def remove_finished_shares(self) -> None:
        """Unregister the shares that have no waiting or running task."""

        def remove_if_empty(list_name: bytes, pipeline: Any) -> None:
            if not pipeline.exists(list_name):
                pipeline.multi()
                pipeline.zrem(self._lists_key, list_name)

        running_shares = set(map(_parse_delivery_tag, self.redis.zrange(self.leases_key, 0, -1)))
        for list_name in self.redis.zrange(self._lists_key, 0, -1):
            if _parse_list_name(list_name) not in running_shares and not self.redis.exists(list_name):
                self.redis.transaction(partial(remove_if_empty, list_name), list_name)


def _parse_delivery_tag(tag: bytes) -> str:
    """Return the share in share:id."""
    return tag.decode().partition(":")[0]


def _parse_list_name(list_name: bytes) -> str:
    """Return the share in queue:share."""
    return list_name.decode().partition(":")[2]


class _Channel(redis_transport.Channel):  # type: ignore[misc]
    @cached_property
    def _fair_queue(self) -> FairQueue:
        queue_prefix = self.connection.client.transport_options["queue_prefix"]
        return FairQueue(self.Client(connection_pool=self.pool), queue_prefix)

    def priority(self, share: Any) -> Any:
        return share

    def _put(self, queue: str, message: dict[str, Any], **options: Any) -> None:
        share = message["headers"].get("share")
        if share:
            message["properties"]["delivery_tag"] = create_delivery_tag(share)
            self._fair_queue.enqueue_message(queue, share, dumps(message), message["headers"]["at_front"])
        else:
            # Celery's control messages, such as a worker's reply to Flower, have no share.
            super()._put(queue, message, **options)

    def _do_restore_message(
        self, payload: dict[str, Any], exchange: str, routing_key: str, pipe: Any, leftmost: bool = False
    ) -> None:
        share = payload["headers"]["share"]
        self._fair_queue.append_push_commands(pipe, routing_key, share, dumps(payload), at_front=not leftmost)

    def _brpop_start(self, timeout: float | None = None) -> None:
        # Priority 0 is the queue's own list, which is always empty. BRPOP blocks on it when there is no share.
        consumer_id = self.connection.client.transport_options["consumer_id"]
        self.priority_steps = [*self._fair_queue.list_shares_by_priority(consumer_id), 0]
        super()._brpop_start(timeout)

    def _brpop_read(self, **options: Any) -> Any:
        """Ignore a connection error while a closing channel reads its pending reply.

        kombu 5.7 would leave the channel half closed, and its next use would terminate the worker.
        """
        try:
            return super()._brpop_read(**options)
        except self.connection_errors:
            if self._closing:
                raise Empty from None
            raise


class Transport(redis_transport.Transport):  # type: ignore[misc]
    """kombu's Redis transport with fair queueing."""

    Channel = _Channel
    brpop_timeout = 0.1
    """In seconds. An idle worker notices a new share only at its next poll."""
