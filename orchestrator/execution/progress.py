"""The interface through which a run reports its progress."""

from collections.abc import Mapping, Sequence

from paraph.orchestrator.execution.runs import Run
from paraph.shared.store.training import load_training_logs


class ProgressCallback:
    """Ignores all progress. A subclass draws the command line's bars."""

    def log_message(self, message: str) -> None:
        """Report one or more lines of text."""

    def update_stage(self, stage: str, done: int, total: int) -> None:
        """Report that `done` of the `total` units of a stage are finished."""

    def update_stages(self, stages: Mapping[str, Sequence[int]]) -> None:
        """Report `done` and `total` for stages that overlap. Of those that have not started, only the next is shown."""
        is_next = True
        for stage, (done, total) in stages.items():
            if done or is_next:
                self.update_stage(stage, done, total)
            is_next = done == total

    def update_training(self, run: Run) -> None:
        """Report the finished training steps, because training a network is a single job of many minutes."""
        logs = load_training_logs(run.store, run.plan).values()
        if logs:
            total_steps = sum(run.plan.computations[fit].component.steps for fit in run.plan.network_fits)
            self.update_stage("training steps", sum(len(log.losses) for log in logs), total_steps)
