"""Runs. A run is a name in a store that points to a plan. Runs share results, but never a plan.

On a cluster a run is registered with its draft, and is pending until a worker has stored the plan. The id of a plan
is a digest of its draft, so that worker does not change the run's record.
"""

import getpass
import json
import os
import re
import shlex
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field, ValidationError

from paraph.orchestrator.planning.draft import Draft
from paraph.shared.digests import compute_digest, hash_bytes
from paraph.shared.errors import (
    DamagedRunError,
    InputError,
    MissingError,
    NewerFormatError,
    NotPlannedError,
    OwnershipError,
    ParaphError,
    RunDeletedError,
    StepError,
    UnknownRunError,
    suggest_choice,
)
from paraph.shared.records.base import Record
from paraph.shared.records.plan import PlanInputs
from paraph.shared.settings import Settings
from paraph.shared.store import Store, bundle, format_1, paths
from paraph.workers.plan import Plan
from paraph.workers.runtime.local_plugins import list_unregistered

RUN_FORMAT = 2
TAKE_NAME_ACTION = "take its name instead of choosing another --name"
_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_MAX_STEM_LENGTH = 93
"""Leaves room for the suffix of a renamed run: a dot and six digits of its plan id."""


class Origin(Record):
    """Who submitted a run, and from where. The paths are valid on that host."""

    user: str | None = None
    """None for a run of an earlier version."""
    host: str
    folder: str
    """The base of the experiment's relative paths."""
    corpus: str
    train_corpus: str | None


class RunRecord(Record):
    """The JSON object under `runs/`."""

    format: int = RUN_FORMAT
    name: str
    plan_id: str
    created: float
    origin: Origin
    command: tuple[str, ...] = ()
    """The arguments of the command that repeats the run."""
    replaced_plan_ids: tuple[str, ...] = ()
    """The plans of the run's earlier submissions. Their tasks may still be queued."""
    task_timeout: float | None = None
    """The `--task-timeout` of the submission, in seconds. It also applies to a retry that gives none."""
    imported_by: str | None = None
    renamed_by: str | None = None
    """The person who took this run's original name, if that was not its owner."""

    @property
    def owner(self) -> str | None:
        """The person who may cancel, change or delete the run without `force`. If it is None, anyone may."""
        return self.imported_by or self.origin.user

    @property
    def plan_ids(self) -> tuple[str, ...]:
        """Every plan that `cancel` and `delete` must stop."""
        return (*self.replaced_plan_ids, self.plan_id)


@dataclass(frozen=True)
class BaseRun(ABC):
    """A run's record with its store, whether or not the run has been planned."""

    store: Store
    record: RunRecord
    plan: PlanInputs

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def plan_id(self) -> str:
        return self.record.plan_id

    @property
    def plugin_files(self) -> list[str]:
        """The `--plug-in` files of the command that started the run."""
        return [value for option, value in pairwise(self.record.command) if option == "--plug-in"]

    @property
    def retry_command(self) -> str:
        """The shell command that computes what failed or is missing, in this directory and environment."""
        arguments = ["paraph", "retry", self.name]
        for path in self.plugin_files:
            arguments += ["--plug-in", path]
        default_store = Settings.from_environment().store
        if self.store.location not in (
            default_store.rstrip("/"),
            str(Path(default_store).expanduser().absolute()),
        ):
            arguments += ["--store", self.store.location]
        return shlex.join(arguments)

    def check_plugins_loaded(self, include_protocol: bool = False) -> None:
        """Raise an InputError unless the user has given this process the run's local plug-ins.

        A plug-in protocol is needed only to divide other samples than the plan's, which `include_protocol` says.
        A stored snapshot never runs outside a worker, because a store or an archive may come from someone else.
        """
        specs = self.plan.components + (self.plan.protocol.components if include_protocol else [])
        labels = ", ".join(f"{spec.role} {spec.name!r}" for spec in list_unregistered(specs))
        if labels and self.plugin_files:
            raise InputError(
                f"{self.name} uses {labels} from a --plug-in file. Give that file again: {self.retry_command}"
            )
        if labels:
            raise InputError(
                f"{self.name} uses {labels}, which no package provides. Give its file with --plug-in, or its class "
                "to paraph.register."
            )

    @property
    def is_cancelled(self) -> bool:
        return self.store.exists(paths.get_cancellation_key(self.plan_id))

    @property
    @abstractmethod
    def is_deleted(self) -> bool:
        """Whether the run has been deleted since it was opened."""

    @abstractmethod
    def save_plan(self) -> None:
        """Store the plan or the draft."""

    def cancel(self) -> None:
        """Prevent any further task of the run from starting, whichever submission sent it."""
        for plan_id in self.record.plan_ids:
            self.store.put(paths.get_cancellation_key(plan_id), b"")

    def check_exists(self) -> None:
        """Raise RunDeletedError if the run has been deleted since it was opened."""
        if self.is_deleted:
            raise RunDeletedError(f"The run {self.name} was deleted while it was in use.")

    @contextmanager
    def detect_deletion(self) -> Iterator[None]:
        """Raise RunDeletedError if the run is deleted during the block, in place of any error that this causes."""
        try:
            yield
        except Exception:
            self.check_exists()
            raise
        self.check_exists()


@dataclass(frozen=True)
class Run(BaseRun):
    """A run that has a plan."""

    plan: Plan

    @property
    def is_deleted(self) -> bool:
        return not self.store.exists(paths.get_plan_key(self.plan_id))

    def save_plan(self) -> None:
        bundle.save(self.store, paths.get_plan_key(self.plan_id), self.plan)


PlanningStep = Literal["upload", "identify", "plan"]


class PlanningFailure(Record):
    """Why a pending run cannot be planned."""

    step: PlanningStep
    writer: str | None = None
    message: str
    is_input_error: bool
    traceback: str = ""
    host: str = Field(default_factory=socket.gethostname)
    attempts: int = 1

    def create_error(self) -> ParaphError:
        """Return the error that a local run raises for the same problem."""
        return InputError(self.message) if self.is_input_error else StepError(self.message)


@dataclass(frozen=True)
class PendingRun(BaseRun):
    """A run that has only the draft of its plan."""

    plan: Draft

    @property
    def is_deleted(self) -> bool:
        # The plan is stored before the draft is deleted.
        return not (self.store.exists(paths.get_draft_key(self.plan_id)) or self.is_planned)

    @property
    def is_planned(self) -> bool:
        return self.store.exists(paths.get_plan_key(self.plan_id))

    def save_plan(self) -> None:
        bundle.save(self.store, paths.get_draft_key(self.plan_id), self.plan)

    def load_planned(self) -> Run | None:
        """Return the run with the plan that has been built from this draft, if the store has one."""
        with suppress(MissingError):
            return Run(self.store, self.record, _load_plan(self.store, self.plan_id))
        return None

    def attach_plan(self, plan: Plan) -> Run:
        """Return the run with `plan`. No draft determines a plug-in protocol's claims, so its id covers them."""
        if not self.plan.has_plugin_protocol:
            return Run(self.store, self.record, plan)
        changes = {"plan_id": compute_digest(self.plan_id, plan.study), "replaced_plan_ids": (self.plan_id,)}
        return Run(self.store, self.record.model_copy(update=changes), plan)

    def list_unmeasured_writers(self) -> list[int]:
        """Return the writers whose scans must still be decoded."""
        stored_keys = self.store.list(self.plan.measurements_prefix)
        return [writer for writer, key in self.plan.measurement_keys.items() if key not in stored_keys]

    def load_failure(self) -> PlanningFailure | None:
        with suppress(MissingError):
            return bundle.load(self.store, self._failure_key, PlanningFailure).header
        return None

    def save_failure(self, failure: PlanningFailure) -> None:
        bundle.save(self.store, self._failure_key, failure)

    def delete_failure(self) -> None:
        self.store.delete(self._failure_key)

    @property
    def _failure_key(self) -> str:
        return paths.get_draft_key(self.plan_id, "failure")


RunT = TypeVar("RunT", Run, PendingRun)


def get_user_name() -> str:
    """Return PARAPH_USER, or else the login name. It is not authenticated, so owners prevent only accidents."""
    try:
        return Settings.from_environment().user_name or getpass.getuser()
    except (KeyError, OSError):
        # A container that runs with `--user 1234` has no account for that id.
        return f"uid-{os.getuid()}"


def check_owner(store: Store, name: str, action: str) -> None:
    """Raise OwnershipError if the run `name` belongs to another person. `action` completes "To …" in the message."""
    record = _find_foreign_record(store, name)
    if record:
        raise OwnershipError(
            f"The run {name} belongs to {record.owner}, and you are {get_user_name()}. To {action}, add --force "
            "(force=True in Python)."
        )


def validate_run_name(name: str) -> str:
    """Return `name`, or raise InputError if it cannot be part of a key."""
    if not _NAME_PATTERN.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a run. Use up to 100 letters, digits, dots, hyphens and underscores, "
            "starting with a letter or digit."
        )
    return name


def create_run(
    store: Store, draft: Draft, origin: Origin, command: Sequence[str], name: str | None = None
) -> PendingRun:
    """Return a run that is not stored yet. The default name depends on the trials and the corpus directory.

    If another person has a run of that name, the user's name is appended to it.
    """
    if name is None:
        title = f"{draft.experiment.removesuffix('.toml')[:40]} {draft.corpus.name[:40]}"
        suffix = compute_digest(draft.compute_trials_digest(), draft.corpus.root)[:6]
        name = "-".join([*re.findall(r"[A-Za-z0-9]+", title), suffix])
        if _find_foreign_record(store, name):
            name = "-".join([name, _format_user_suffix(get_user_name())])
    record = RunRecord(
        name=validate_run_name(name),
        plan_id=hash_bytes(f"{name} {draft.model_dump_json()}".encode()),
        created=time.time(),
        origin=origin,
        command=tuple(command),
    )
    return PendingRun(store, record, draft)


def register_run(run: RunT, retrying: bool = False, force: bool = False) -> tuple[RunT, str | None]:
    """Store a run, and return it with the new name of any run that it displaces.

    An existing run of the same name is continued if it has the same draft or trials. It is replaced if it could not be
    planned, or if `retrying` is set and it has no results. Otherwise it is renamed. Each of these needs `force` if it
    belongs to another person.
    """
    store, record = run.store, run.record
    if not force:
        check_owner(store, run.name, "change its plan" if retrying else TAKE_NAME_ACTION)
    previous, new_name = _find_previous_run(run), None
    if previous and retrying:
        task_timeout = record.task_timeout or previous.record.task_timeout
        record = record.model_copy(
            update={"imported_by": previous.record.imported_by, "task_timeout": task_timeout}
        )
    plan_ids: list[str] = []
    obsolete_draft_ids = list(record.plan_ids) if isinstance(run, Run) else []
    if previous is None:
        pass
    elif previous.plan_id in record.plan_ids or _have_same_trials(previous, run):
        record = record.model_copy(update={"created": previous.record.created})
        plan_ids += previous.record.plan_ids
    elif _is_replaceable(previous, retrying):
        plan_ids += previous.record.plan_ids
        obsolete_draft_ids.append(previous.plan_id)
    else:
        new_name = _format_alternative_name(previous.record)
        renamed_by = None if previous.record.owner in (None, get_user_name()) else get_user_name()
        _write_run_record(
            store, previous.record.model_copy(update={"name": new_name, "renamed_by": renamed_by})
        )

    # A plan belongs to one run, so this run takes its plan back from any run that was renamed with it.
    renamed_records = [
        renamed for renamed in _read_renamed_records(store, run.name) if run.plan_id in renamed.plan_ids
    ]
    plan_ids += [
        plan_id
        for renamed in renamed_records
        if renamed.plan_id == run.plan_id
        for plan_id in renamed.plan_ids
    ]
    record = _set_replaced_plans(record, plan_ids, excluded_id=run.plan_id)
    if isinstance(run, PendingRun) or run.is_deleted:
        run.save_plan()
    _write_run_record(store, record)
    for plan_id in obsolete_draft_ids:
        delete_draft(store, plan_id)
    for renamed in renamed_records:
        if renamed.plan_id == run.plan_id:
            store.delete(paths.get_run_key(renamed.name))
        else:
            _write_run_record(
                store, _set_replaced_plans(renamed, renamed.replaced_plan_ids, excluded_id=run.plan_id)
            )
    return replace(run, record=record), new_name


def register_imported_record(store: Store, record: RunRecord) -> str:
    """Store the record of an imported run for this user, without displacing a run, and return its name.

    If the store already has a run with the same plan, that run is left as it is, and its name is returned.
    """
    existing_names = list_run_names(store)
    for name in existing_names:
        with suppress(InputError):
            if record.plan_id in read_run_record(store, name).plan_ids:
                return name
    name = _format_alternative_name(record) if record.name in existing_names else record.name
    if name in existing_names:
        raise InputError(
            f"The store has other runs called {record.name} and {name}. Import into another --store."
        )
    changes = {"name": name, "imported_by": get_user_name(), "replaced_plan_ids": ()}
    _write_run_record(store, record.model_copy(update=changes))
    return name


def list_record_times(store: Store) -> dict[str, float]:
    """Return the modification time of each run's record by the run's name, oldest first."""
    listing = sorted(store.list(paths.RUNS).items(), key=lambda item: item[1].modified_time)
    return {
        key.removeprefix(paths.RUNS).removesuffix(".json"): info.modified_time
        for key, info in listing
        if key.endswith(".json")
    }


def list_run_names(store: Store) -> list[str]:
    """Return the names of the store's runs, oldest first."""
    return list(list_record_times(store))


def open_run(store: Store, name: str) -> Run:
    """Load a run's record and plan. Raise NotPlannedError if it is pending."""
    run = open_any_run(store, name)
    if isinstance(run, Run):
        return run
    failure = run.load_failure()
    if failure:
        raise NotPlannedError(
            f"The run {name} has no results, because it could not be planned: {failure.message}"
        )
    raise NotPlannedError(
        f"The run {name} has no results, because it has no plan yet. `paraph status {name}` shows its progress."
    )


def open_any_run(store: Store, name: str) -> Run | PendingRun:
    """Load a run's record, with its plan or else its draft."""
    record = read_run_record(store, name)
    try:
        # A worker may replace the draft with the plan between two reads.
        for _ in range(2):
            with suppress(MissingError):
                return Run(store, record, _load_plan(store, record.plan_id))
            with suppress(MissingError):
                return PendingRun(store, record, load_draft(store, record.plan_id))
    except NewerFormatError:
        raise NewerFormatError(f"The run {name!r}") from None
    read_run_record(store, name)  # Raises UnknownRunError if the run was deleted in between.
    raise DamagedRunError(f"The plan of {name!r} is damaged. Run the experiment again, or delete it.")


def load_draft(store: Store, plan_id: str) -> Draft:
    """Load a draft, or raise MissingError."""
    return bundle.load(store, paths.get_draft_key(plan_id), Draft).header


def delete_draft(store: Store, plan_id: str) -> None:
    """Delete a draft with its files, if it is stored. Its queued tasks then do nothing."""
    for key in store.list(paths.get_draft_prefix(plan_id)):
        store.delete(key)


def find_plan_record(store: Store, name: str, plan_id: str) -> RunRecord | None:
    """Return the record with which a plan was submitted as `name`, or None if that run has been deleted.

    The run may have been renamed since, or submitted again with another plan.
    """

    def generate_records() -> Iterator[RunRecord]:
        with suppress(InputError):
            yield read_run_record(store, name)
        yield from _read_renamed_records(store, name)

    for record in generate_records():
        if plan_id in record.plan_ids:
            return record.model_copy(update={"plan_id": plan_id})
    return None


def has_planned_run(store: Store, name: str) -> bool:
    """Return whether a run has this name and is not pending."""
    if store.exists(paths.get_run_key(name)):
        with suppress(InputError):
            return store.exists(paths.get_plan_key(read_run_record(store, name).plan_id))
    return False


def read_run_record(store: Store, name: str) -> RunRecord:
    """Load a run's record, without its plan."""
    try:
        data = store.get(paths.get_run_key(validate_run_name(name)))
    except MissingError:
        names = list_run_names(store)
        hint = suggest_choice(name, names) if names else "It has none: check --store."
        raise UnknownRunError(f"The store {store.location} has no run {name!r}. {hint}") from None
    try:
        fields = json.loads(data)
        if fields["format"] > RUN_FORMAT:
            raise NewerFormatError(f"The run {name!r}")
        return RunRecord.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        error_types = (
            {item["type"] for item in error.errors()} if isinstance(error, ValidationError) else None
        )
        if error_types == {"extra_forbidden"}:
            raise NewerFormatError(f"The run {name!r}") from None
        raise DamagedRunError(
            f"The record of {name!r} is damaged. Run the experiment again, or delete it."
        ) from None


def _write_run_record(store: Store, record: RunRecord) -> None:
    """Store a record under its name."""
    store.put(paths.get_run_key(record.name), record.model_dump_json().encode())


def _find_foreign_record(store: Store, name: str) -> RunRecord | None:
    """Return the record of the run `name` if it exists and has an owner other than this user."""
    if not store.exists(paths.get_run_key(validate_run_name(name))):
        return None
    with suppress(UnknownRunError, DamagedRunError):
        record = read_run_record(store, name)
        if record.owner not in (None, get_user_name()):
            return record
    return None


def _format_user_suffix(user_name: str) -> str:
    """Return at most 10 characters that are valid in a run's name, and differ between users."""
    return user_name if re.fullmatch(r"[A-Za-z0-9]{1,10}", user_name) else compute_digest(user_name)[:6]


def _format_alternative_name(record: RunRecord) -> str:
    return f"{record.name[:_MAX_STEM_LENGTH]}.{record.plan_id[:6]}"


def _load_plan(store: Store, plan_id: str) -> Plan:
    return bundle.load(store, paths.get_plan_key(plan_id), Plan, format_1.migrate_plan).header


def _find_previous_run(run: Run | PendingRun) -> Run | PendingRun | None:
    """Return the stored run that has the name of `run`. If it has the same plan, that is not loaded again."""
    if run.store.exists(paths.get_run_key(run.name)):
        with suppress(UnknownRunError, DamagedRunError):
            record = read_run_record(run.store, run.name)
            return (
                replace(run, record=record)
                if record.plan_id == run.plan_id
                else open_any_run(run.store, run.name)
            )
    return None


def _is_replaceable(run: Run | PendingRun, retrying: bool) -> bool:
    if isinstance(run, PendingRun):
        return retrying or run.load_failure() is not None
    return retrying and not run.store.list(paths.get_results_prefix(run.plan))


def _read_renamed_records(store: Store, name: str) -> list[RunRecord]:
    """Return the readable records whose names have the form that `register_run` gives to a run called `name`."""
    pattern = re.compile(re.escape(name[:_MAX_STEM_LENGTH]) + r"\.[0-9a-f]{6}")
    records = []
    for other_name in filter(pattern.fullmatch, list_run_names(store)):
        if other_name != name:
            with suppress(InputError):
                records.append(read_run_record(store, other_name))
    return records


def _set_replaced_plans(record: RunRecord, plan_ids: Sequence[str], excluded_id: str) -> RunRecord:
    unique_ids = tuple(plan_id for plan_id in dict.fromkeys(plan_ids) if plan_id != excluded_id)
    return record.model_copy(update={"replaced_plan_ids": unique_ids})


def _have_same_trials(first: BaseRun, second: BaseRun) -> bool:
    if isinstance(first, Run) and isinstance(second, Run):
        return _identify_trials(first.plan) == _identify_trials(second.plan)
    if isinstance(first, PendingRun) and isinstance(second, PendingRun):
        return first.plan.compute_trials_digest() == second.plan.compute_trials_digest()
    return False


def _identify_trials(plan: Plan) -> list[object]:
    """Return a value that is equal for two plans that give the same tables."""
    return [
        plan.study,
        [(system.key, system.columns) for system in plan.systems],
        [split.key for split in plan.splits],
    ]
