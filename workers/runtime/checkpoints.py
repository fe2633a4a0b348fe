"""Keeps a network's training in the store, so that `status` can show it and another worker can resume it."""

import socket
import time
from collections.abc import Callable, Sequence

from paraph.shared.errors import MissingError, StepError
from paraph.shared.records.base import Arrays
from paraph.shared.settings import Settings
from paraph.shared.store import bundle, paths
from paraph.shared.store.training import TrainingLog
from paraph.workers.networks.base import TrainingCallback
from paraph.workers.runtime.context import Context

LOG_INTERVAL_SECONDS = 5
listeners: list[Callable[[TrainingLog], None]] = []
"""Each is called with every log that this process stores."""


class StoreCallback(TrainingCallback):
    """The callback of the plan's computation `fit_index`. It also stops a training whose run is cancelled."""

    def __init__(self, context: Context, fit_index: int, step_count: int) -> None:
        self._context, self._fit_index, self._step_count = context, fit_index, step_count
        self._checkpoint_key = paths.get_checkpoint_key(context.plan, fit_index)
        self._checkpoint_seconds = Settings.from_environment().checkpoint_seconds
        self._start_time = self._log_time = self._checkpoint_time = time.monotonic()
        self._first_step = 0

    def load_initial_weights(self) -> Arrays:
        digest = self._context.plan.computations[self._fit_index].component.weights
        if not digest:
            return {}
        try:
            return bundle.load_arrays(self._context.store, paths.get_weights_key(digest))
        except MissingError:
            raise MissingError(
                "The initial weights are missing from the store. Run the experiment again."
            ) from None

    def load_checkpoint(self) -> Arrays | None:
        self._start_time = time.monotonic()
        try:
            checkpoint = bundle.load_arrays(self._context.store, self._checkpoint_key)
        except MissingError:
            return None
        self._first_step = len(checkpoint["losses"])
        return checkpoint

    def record_progress(self, losses: Sequence[float], device: str, checkpoint: Callable[[], Arrays]) -> None:
        context, now = self._context, time.monotonic()
        is_running = len(losses) < self._step_count
        if is_running and now - self._log_time < min(LOG_INTERVAL_SECONDS, self._checkpoint_seconds):
            return
        self._log_time = now
        if not context.store.exists(paths.get_plan_key(context.plan_id)):
            raise StepError("The run was deleted.")
        is_cancelled = is_running and context.store.exists(paths.get_cancellation_key(context.plan_id))
        if is_cancelled or (is_running and now - self._checkpoint_time >= self._checkpoint_seconds):
            self._checkpoint_time = now
            context.save_bundle(self._checkpoint_key, None, checkpoint())
        log = TrainingLog(
            steps=self._step_count,
            losses=list(losses),
            seconds_per_step=(now - self._start_time) / (len(losses) - self._first_step),
            host=socket.gethostname(),
            device="CPU" if device == "cpu" else "GPU",
            resumed_at=self._first_step,
        )
        context.save_bundle(paths.get_training_log_key(context.plan, self._fit_index), log, {})
        for listener in listeners:
            listener(log)
        if is_cancelled:
            raise StepError("The run was cancelled. Its training can resume from the last checkpoint.")
