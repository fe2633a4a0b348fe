"""The Celery configuration, and the sending of tasks. Messages are JSON and point into a plan."""

import ssl
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import urlsplit

import certifi
from celery import Celery
from celery.loaders.app import AppLoader
from kombu.exceptions import OperationalError
from kombu.utils.functional import retry_over_time
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from paraph.shared.digests import compute_digest
from paraph.shared.errors import BrokerUnreachableError, InputError, StoreUnreachableError
from paraph.shared.queue.fair_queue import FairQueue, get_share_name
from paraph.shared.queue.heartbeat import list_live_workers, resolve_queue
from paraph.shared.records.pipeline import CPU_QUEUE, GPU_QUEUE
from paraph.shared.settings import Settings
from paraph.shared.store import Store

Result = TypeVar("Result")

REDIS_KEY_TTL_SECONDS = 30 * 24 * 3600
RETRY_TIMEOUT_SECONDS = 600
"""How long Redis or the store may be unreachable before an operation fails."""
_MESSAGE_FORMAT = 4
"""Increment it when a task's name or arguments change, because a worker discards a message that it cannot read."""
_SOCKET_OPTIONS: dict[str, Any] = {
    "socket_timeout": 20,
    "socket_connect_timeout": 5,
    "socket_keepalive": True,
}


def retry_on_disconnect(action: Callable[[], Result], log_message: Callable[[str], None]) -> Result:
    """Call `action`, and retry it every second while Redis or the store is unreachable."""

    def handle_error(error: Exception, intervals: Any, retry_count: int) -> float:
        if retry_count == 0:
            log_message(f"{error} Waiting for it.")
        return 1

    connection_errors = (StoreUnreachableError, BrokerUnreachableError, RedisError, OperationalError)
    return retry_over_time(action, connection_errors, errback=handle_error, timeout=RETRY_TIMEOUT_SECONDS)


class _Loader(AppLoader):  # type: ignore[misc]
    def read_configuration(self) -> None:
        """Do nothing. Celery's implementation imports the module in CELERY_CONFIG_MODULE."""


class _App(Celery):  # type: ignore[misc]
    """A Celery app that ignores CELERY_* environment variables, which may belong to another project."""

    backend_cls = "disabled"

    @property
    def url(self) -> str:
        return self.conf.changes["broker_url"]

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(self.url, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self.url, **options)


class Broker:
    """A Redis server, as the clients and workers of one store use it."""

    def __init__(self, url: str, store_location: str) -> None:
        if not store_location.startswith("s3://"):
            raise InputError(
                f"A cluster shares no folder, and the store is {store_location}. Set --store to s3://bucket/prefix."
            )
        settings = Settings.from_environment()
        self.address = _parse_address(url)
        tls_options: dict[str, Any] = {}
        if urlsplit(url).scheme == "rediss":
            ca_file = str(settings.ca_file or certifi.where())
            tls_options = {
                "ssl_cert_reqs": ssl.CERT_REQUIRED,
                "ssl_ca_certs": ca_file,
                "ssl_check_hostname": True,
            }

        # Each store has its own queues, because the workers of another store could not load its plans.
        self.queue_prefix = f"paraph.{compute_digest(store_location, _MESSAGE_FORMAT)[:8]}"
        self.lease_seconds = settings.lease_seconds
        self.redis: Any = Redis.from_url(url, retry=Retry(NoBackoff(), 1), **_SOCKET_OPTIONS, **tls_options)
        self.fair_queue = FairQueue(self.redis, self.queue_prefix)
        self.app = _App("paraph", loader=_Loader, set_as_current=False)
        self.app.conf.update(
            broker_url=url,
            broker_transport="paraph.shared.queue.fair_queue:Transport",
            paraph_store=store_location,
            task_default_queue=self.queue_prefix,
            accept_content=["json"],
            task_ignore_result=True,
            task_acks_late=True,
            task_reject_on_worker_lost=True,
            worker_prefetch_multiplier=1,
            worker_lost_wait=1,
            worker_send_task_events=True,
            task_send_sent_event=True,
            task_publish_retry_policy={
                "max_retries": 60,
                "interval_start": 0,
                "interval_step": 0.5,
                "interval_max": 2,
            },
            broker_use_ssl=tls_options or None,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_transport_options={
                "visibility_timeout": settings.lease_seconds,
                "queue_prefix": self.queue_prefix,
                "consumer_id": uuid.uuid4().hex,
                "unacked_index_key": self.fair_queue.leases_key,
                "unacked_key": f"taken:{self.queue_prefix}",
                "unacked_mutex_key": f"sweeping:{self.queue_prefix}",
                "unacked_restore_interval": min(5, settings.lease_seconds // 3),
                "unacked_restore_throttle": 1,
                "unacked_mutex_expire": 30,
                "sep": ":",
                "health_check_interval": 10,
                **_SOCKET_OPTIONS,
            },
        )

    def get_queue_name(self, queue: str) -> str:
        """Return Celery's name for a queue that a component or `--queues` names."""
        return self.queue_prefix if queue == CPU_QUEUE else f"{self.queue_prefix}.{queue}"

    def reroute_gpu_tasks(self, store: Store) -> None:
        """Move waiting GPU tasks to the CPU queue if no live worker serves the GPU queue any more."""
        gpu_queue, cpu_queue = self.get_queue_name(GPU_QUEUE), self.get_queue_name(CPU_QUEUE)
        shares = self.fair_queue.list_shares(gpu_queue)
        # Every worker calls this. The lock lets only one of them list the heartbeats.
        has_lock = shares and self.redis.set(f"rescuing:{self.queue_prefix}", "", nx=True, ex=2)
        if has_lock and resolve_queue(GPU_QUEUE, list_live_workers(store)) == CPU_QUEUE:
            for share in shares:
                self.fair_queue.move_share(share, gpu_queue, cpu_queue)

    def send_task(
        self,
        task_name: str,
        arguments: Sequence[object],
        label: str,
        share: str,
        queue: str = CPU_QUEUE,
        task_id: str | None = None,
        at_front: bool = False,
    ) -> None:
        """Add a task to a share. Flower shows `label` in place of the arguments."""
        self.app.send_task(
            task_name,
            arguments,
            task_id=task_id,
            queue=self.get_queue_name(queue),
            argsrepr=label,
            kwargsrepr="",
            headers={"share": share, "at_front": at_front},
            ignore_result=True,
        )

    def count_attempt(self, task_id: str) -> int:
        """Increment and return a task's number of attempts. Call it before the work, which may kill the worker."""
        key = _get_attempts_key(task_id)
        return self.redis.pipeline().incr(key).expire(key, REDIS_KEY_TTL_SECONDS).execute()[0]

    def clear_attempts(self, task_id: str) -> None:
        """Call this when an attempt ends with its process alive."""
        self.redis.delete(_get_attempts_key(task_id))

    def is_idle(self, plan_id: str, queues: set[str]) -> bool:
        """Return whether a plan has no waiting or running task. `queues` are those that its jobs request."""
        shares = {get_share_name(plan_id, queue) for queue in queues}
        return self.fair_queue.is_idle(map(self.get_queue_name, queues | {CPU_QUEUE}), shares)


def _get_attempts_key(task_id: str) -> str:
    return f"paraph:attempts:{task_id}"


def _parse_address(url: str) -> str:
    """Validate a broker's URL, and return its host:port."""
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("redis", "rediss") or not parts.hostname or parts.query or parts.fragment:
            raise ValueError
        int(parts.path.strip("/") or 0)
        return f"{parts.hostname}:{parts.port or 6379}"
    except ValueError:
        # The message omits the URL, because it contains a password.
        raise InputError(
            "The broker must be redis://:PASSWORD@host:port/0 or rediss://…, with any / ? # or @ in the "
            "password percent-encoded."
        ) from None
