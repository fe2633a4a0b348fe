"""The training log of each network. It is kept after training, for the report's loss curves."""

import math
from contextlib import suppress
from statistics import fmean

import numpy as np

from paraph.shared.errors import MissingError
from paraph.shared.records.base import Array, Record
from paraph.shared.records.plan import PlanRecord
from paraph.shared.store import Store, bundle, paths
from paraph.shared.store.jobs import ArrayJob

_WINDOWS_PER_TRAINING = 20


class TrainingLog(Record):
    """The progress of one network's training."""

    steps: int
    losses: list[float]
    """One for each finished step."""
    seconds_per_step: float
    host: str
    device: str
    resumed_at: int
    """The number of steps that were finished when training last started."""

    @property
    def smoothing_window(self) -> int:
        """The number of steps over which the displayed loss is averaged."""
        return max(self.steps // _WINDOWS_PER_TRAINING, 1)

    @property
    def is_finished(self) -> bool:
        return len(self.losses) == self.steps

    def smooth_losses(self) -> Array:
        """Return the mean step and the mean loss (2, n) of each smoothing window."""
        points = np.c_[np.arange(1, len(self.losses) + 1), self.losses]
        windows = np.array_split(points, math.ceil(len(points) / self.smoothing_window))
        return np.array([window.mean(axis=0) for window in windows]).T

    def __str__(self) -> str:
        step = len(self.losses)
        loss = fmean(self.losses[-self.smoothing_window :])
        parts = [
            f"step {step:,} of {self.steps:,}",
            f"loss {loss:.3f}",
            f"on the {self.device} of {self.host}",
        ]
        if self.resumed_at:
            parts.append(f"resumed at step {self.resumed_at:,}")
        if not self.is_finished:
            parts.append(f"{(self.steps - step) * self.seconds_per_step / 60:.1f} min left")
        return ", ".join(parts)


def load_training_logs(store: Store, plan: PlanRecord) -> dict[str, TrainingLog]:
    """Return the log of each network whose training has started, named by its component and first split."""
    logs: dict[str, TrainingLog] = {}
    for fit in plan.network_fits:
        coordinates = ArrayJob(computation=fit, writer=None).get_coordinates(plan)
        split_labels = [
            f"{axis} {coordinates[axis]}" for axis in ("repetition", "fold") if axis in coordinates
        ]
        name = ", ".join([plan.computations[fit].component.name, *split_labels])
        if name in logs:
            name += f" ({len(logs) + 1})"
        with suppress(MissingError):
            logs[name] = bundle.load(store, paths.get_training_log_key(plan, fit), TrainingLog).header
    return logs
