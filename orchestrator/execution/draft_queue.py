"""The tasks of a draft in Redis: `identify` for groups of writers, and then `plan`.

The submission's pending set holds each unidentified writer, UPLOAD and PLAN. Whoever leaves PLAN as its only member
sends that task. If Redis loses the set, the tasks stop, and the measurements that they have stored remain.
"""

import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from paraph.orchestrator.execution.planner import format_reading_stage
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.orchestrator.planning.draft import Draft
from paraph.shared.queue.fair_queue import get_share_name
from paraph.shared.queue.submission import SubmissionTracker
from paraph.shared.records.pipeline import CPU_QUEUE

IDENTIFY_TASK, PLAN_TASK = "paraph.identify", "paraph.plan"
UPLOAD, PLAN = "upload", "plan"


@dataclass(frozen=True)
class DraftQueue:
    """One submission of a draft, as the client and the workers see it."""

    tracker: SubmissionTracker
    scope: Scope
    """The trials that are submitted once the plan exists."""

    def open_submission(self, writers: Sequence[int]) -> None:
        """Mark the upload, the identification of these writers and the planning as pending."""
        self.tracker.set_value("plan", "unsent")
        self.tracker.add_pending([UPLOAD, PLAN, *writers])

    def create_work_tracker(self) -> SubmissionTracker:
        """Return a new submission for the plan's jobs. If `plan` is delivered twice, their jobs may differ."""
        submission_id = uuid.uuid4().hex
        self.tracker.set_value("work", submission_id)
        return self._get_tracker(submission_id)

    def find_work_tracker(self) -> SubmissionTracker | None:
        """Return the latest result of `create_work_tracker`, unless Redis has lost it."""
        submission_id = self.tracker.get_value("work")
        return self._get_tracker(submission_id) if submission_id else None

    def send_identify_task(self, draft: Draft, writers: Sequence[int]) -> None:
        label = " ".join(f"writer={draft.writers[writer].name}" for writer in writers)
        self._send_task(IDENTIFY_TASK, list(writers), label, CPU_QUEUE)

    def send_plan_task(self, queue_index: int, queue: str) -> None:
        """`queue` serves the one with that index in `Draft.queues`."""
        self._send_task(PLAN_TASK, queue_index, "", queue)

    def finish_members(self, draft: Draft, members: Sequence[int | str]) -> None:
        """Remove writers or UPLOAD from the pending set. If they were the last, start the planning.

        If the process dies here, its task is delivered again and repeats this call.
        """
        tracker = self.tracker
        pending_count = tracker.remove_pending(members)
        if not pending_count:
            return
        writer_count = len(draft.measurement_keys)
        unidentified_count = max(pending_count - 1 - tracker.is_pending(UPLOAD), 0)
        tracker.report_progress(
            {format_reading_stage(draft): (writer_count - unidentified_count, writer_count)}
        )
        if pending_count == 1 and draft.has_plugin_protocol:
            tracker.clear_pending()
        elif pending_count == 1 and tracker.get_value("plan") == "unsent":
            self.send_plan_task(0, CPU_QUEUE)
            tracker.set_value("plan", "sent")

    def _get_tracker(self, submission_id: str) -> SubmissionTracker:
        submission = self.tracker.submission.model_copy(update={"id": submission_id})
        return SubmissionTracker(self.tracker.broker, submission)

    def _send_task(self, name: str, argument: object, label: str, queue: str) -> None:
        submission = self.tracker.submission
        self.tracker.broker.send_task(
            name,
            (submission.model_dump(), asdict(self.scope), argument),
            label=f"run={submission.run} {label}",
            share=get_share_name(submission.plan_id, CPU_QUEUE),
            queue=queue,
        )
