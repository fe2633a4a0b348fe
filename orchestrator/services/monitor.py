"""Flower for Paraph's broker: behind a login, read-only, and with each task's trial in view."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from flower.app import Flower  # type: ignore[import-untyped]
from flower.options import options  # type: ignore[import-untyped]
from flower.urls import settings as web_settings  # type: ignore[import-untyped]
from flower.views.monitor import Metrics  # type: ignore[import-untyped]
from redis import RedisError
from tornado.ioloop import PeriodicCallback
from tornado.web import RequestHandler, authenticated

from paraph.orchestrator.dashboard.handlers import mount_dashboard
from paraph.orchestrator.execution.celery_executor import CeleryExecutor
from paraph.orchestrator.execution.monitoring import RunMonitor
from paraph.orchestrator.services.config import FlowerSettings
from paraph.orchestrator.services.endpoint import Endpoint
from paraph.shared.errors import InputError
from paraph.shared.queue.broker import Broker
from paraph.shared.store import open_store

MAX_TASKS = 20_000
"""Flower saves all its tasks at once, and serves no request meanwhile."""
SAVE_INTERVAL_SECONDS = 10


class _PrivateMetrics(Metrics):  # type: ignore[misc]
    """Requires the login for /metrics, which Flower leaves open."""

    get = authenticated(Metrics.get)


class _Stylesheet(RequestHandler):
    """Lifts Flower's limit of 400 pixels on a task's arguments, which would hide the fold and K."""

    def get(self) -> None:
        original = Path(self.settings["static_path"], "css/flower.css").read_text(encoding="utf-8")
        self.set_header("Content-Type", "text/css")
        self.write(original + ".tasks-table .overflow-auto { max-width: none; }")


def serve_flower(endpoint: Endpoint, state_directory: Path, log_message: Callable[[str], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. The list of tasks is saved in `state_directory`."""
    settings = FlowerSettings.from_environment()
    user, password = settings.get_login()
    if settings.broker is None:
        raise InputError("Flower monitors a cluster. Set PARAPH_BROKER to its Redis URL.")
    store = open_store(settings.store)
    executor = CeleryExecutor(Broker(settings.broker.get_secret_value(), store.location))
    executor.check_broker()
    monitor = RunMonitor(store, executor)
    # Flower supports only the standard transport, so it has a Celery app of its own. That app sends no task.
    broker = Broker(settings.broker.get_secret_value(), store.location)
    broker.app.conf.broker_transport = None
    endpoint.check_port_free("Flower")
    _create_state_directory(state_directory)

    options.basic_auth = [f"{user}:{password}"]
    options.address = endpoint.address
    options.port = endpoint.port
    options.tasks_columns = "name,state,args,exception,runtime,worker,received,uuid"
    options.persistent = True
    options.db = str(state_directory / "state")
    options.max_tasks = MAX_TASKS
    options.state_save_interval = SAVE_INTERVAL_SECONDS * 1000
    # Revoking or sending a task through Flower's API would bypass the store. `cancel` and `retry` do not.
    options.read_only = True
    # Workers send events from their start, so Flower need not enable them every five seconds.
    options.enable_events = False
    ssl_context = endpoint.tls.create_context() if endpoint.tls else None
    flower = Flower(options, broker.app, ssl_options=ssl_context, **web_settings)
    flower.add_handlers(".*", [("/metrics", _PrivateMetrics), ("/static/css/flower.css", _Stylesheet)])
    PeriodicCallback(partial(_update_priority_steps, broker), callback_time=1000).start()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), mount_dashboard(flower, monitor):
        flower.start_http_server()
        log_message(f"Flower is at {endpoint.format_url()}, for the user {user}.")
        flower.start()
    flower.stop()


def _update_priority_steps(broker: Broker) -> None:
    """Tell Flower the current shares. It computes a queue's length as a sum over `priority_steps`."""
    with suppress(RedisError):
        shares = broker.fair_queue.list_shares_by_priority()
        broker.app.conf.broker_transport_options["priority_steps"] = [*shares, 0]


def _create_state_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True)
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise InputError(f"Flower cannot write its state to {directory}. Choose another --folder.")
