"""What a batch's client and a cluster's workers exchange."""

from paraph.orchestrator.verification.groups import ClaimGroup, GroupResult
from paraph.shared.records.base import Record
from paraph.shared.records.pipeline import ComponentSpec

TASK_NAME = "paraph.verify"


class BatchMessage(Record):
    """The first argument of each task of a batch. It names no file, because Redis and Flower may keep it."""

    run: str = "verify"
    plan_id: str
    """The batch's id. Heartbeats read it and `run` from every task."""
    queue: str
    code: str
    """With the next two fields, what a worker must have installed to give the client's verdicts."""
    libraries: dict[str, str]
    components: list[ComponentSpec]


class GroupInput(Record):
    """The header of an uploaded group. Each file's path is replaced by the name of the array that holds its bytes."""

    group: ClaimGroup
    read_errors: dict[str, str]
    """In place of an array, the reason why the client could not read the file."""


class GroupOutput(Record):
    """The header of a group's outcome. Exactly one field is set."""

    result: GroupResult | None = None
    crash_message: str = ""
    """Why the process that verified the group ended, which one of its files may have caused."""
    worker_error: str = ""
    """An error that no claim has caused, such as a plug-in that cannot be imported."""
