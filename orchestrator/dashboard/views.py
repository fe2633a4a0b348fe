"""Selects and formats the parts of a status that the templates show. Every list has a size limit."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from urllib.parse import urlencode

from rich.filesize import decimal

from paraph.orchestrator.execution.monitoring import get_fold_state as get_fold_state
from paraph.orchestrator.execution.status import FailureStatus, FoldStatus, RunState, Status
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.shared.store.training import TrainingLog

MAX_LOSS_CURVES = 12
FAILURES_PER_PAGE = 25


@dataclass(frozen=True)
class FailurePage:
    """One page of the failures in a scope."""

    failures: list[FailureStatus]
    total_count: int
    number: int
    page_count: int


@dataclass(frozen=True)
class LossCurve:
    points: str
    """For an SVG polyline in a box of 100 × 100, whose width stands for all planned steps."""
    min_loss: float
    max_loss: float


def group_folds(folds: list[FoldStatus]) -> dict[int, list[FoldStatus]]:
    """Return the folds by their repetition."""
    groups = defaultdict(list)
    for fold in folds:
        groups[fold.repetition].append(fold)
    return groups


def select_failures(failures: list[FailureStatus], scope: Scope, page_number: int) -> FailurePage:
    """Return a page of the failures in `scope`. A failure before the trials has no fold, and is in every scope."""
    for axis, value in vars(scope).items():
        if value is not None:
            failures = [
                failure
                for failure in failures
                if "repetition" not in failure.trial or failure.trial.get(axis) == value
            ]
    page_count = max(math.ceil(len(failures) / FAILURES_PER_PAGE), 1)
    page_number = min(max(page_number, 1), page_count)
    start = (page_number - 1) * FAILURES_PER_PAGE
    return FailurePage(failures[start : start + FAILURES_PER_PAGE], len(failures), page_number, page_count)


def build_loss_curve(log: TrainingLog) -> LossCurve:
    """Scale the smoothed losses of one network to its plot."""
    steps, losses = log.smooth_losses()
    min_loss, max_loss = float(losses.min(initial=0)), float(losses.max(initial=0))
    x, y = 100 * steps / log.steps, 100 * (max_loss - losses) / (max_loss - min_loss or 1)
    return LossCurve(
        " ".join(f"{point[0]:.1f},{point[1]:.1f}" for point in zip(x, y, strict=True)), min_loss, max_loss
    )


def get_retry_label(status: Status) -> str | None:
    """Return the label of the button that resubmits a whole run, or None if it has no trial left to submit."""
    if status.trials.total and status.trials.done == status.trials.total:
        return None
    if status.state is RunState.CANCELLED:
        return "Resume"
    return "Retry all that failed" if status.trials.failed or status.trials.blocked else "Submit again"


def format_query(scope: Scope | FoldStatus, **parameters: object) -> str:
    """Return the query string that selects a scope or a fold."""
    coordinates = {"repetition": scope.repetition, "fold": scope.fold, "writer": scope.writer}
    return "?" + urlencode(
        {name: value for name, value in (coordinates | parameters).items() if value is not None}
    )


def format_fold(fold: FoldStatus) -> str:
    """Return the label of a fold within its repetition."""
    if fold.writer is not None:
        return f"writer {fold.writer}"
    return "all writers" if fold.fold is None else f"fold {fold.fold}"


def format_coordinates(coordinates: dict[str, object]) -> str:
    """Format a trial or a scope as `name=value` pairs, as `paraph status` does."""
    return " ".join(f"{name}={value}" for name, value in coordinates.items() if value is not None)


def format_time_left(status: Status) -> str:
    """Format the estimate, with "or more" if later stages are not timed yet."""
    if status.seconds_left is None:
        return "–"
    return f"{timedelta(seconds=round(status.seconds_left))}{' or more' if status.untimed else ''}"


def format_size(status: Status) -> str:
    """Format the size of a run in the store."""
    return decimal(status.size_bytes or 0)


def format_date(timestamp: float) -> str:
    """Format a Unix time in the server's time zone."""
    return f"{datetime.fromtimestamp(timestamp).astimezone():%Y-%m-%d %H:%M %Z}"
