"""Verifies groups of claims on a cluster. Only a few groups are in the store at a time, and none afterwards."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from paraph.orchestrator.execution.celery_executor import CeleryExecutor
from paraph.orchestrator.execution.dispatch import MAX_DISPATCH_ROUNDS
from paraph.orchestrator.execution.polling import MAX_IDLE_CHECKS, translate_redis_errors
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.verification.batch import GroupExecutor, GroupOutcomes, PendingGroups
from paraph.orchestrator.verification.claims import ReferenceSource, ScanFile, escape_surrogates
from paraph.orchestrator.verification.groups import ClaimGroup
from paraph.orchestrator.verification.messages import TASK_NAME, BatchMessage, GroupInput, GroupOutput
from paraph.shared.errors import ClusterError, InputError, MissingError, StoreError
from paraph.shared.queue.broker import Broker, retry_on_disconnect
from paraph.shared.queue.fair_queue import get_share_name
from paraph.shared.queue.heartbeat import list_live_workers, resolve_queue, run_periodically
from paraph.shared.records.base import Arrays
from paraph.shared.records.model import ModelCard
from paraph.shared.records.pipeline import CPU_QUEUE
from paraph.shared.settings import Settings
from paraph.shared.store import Store, bundle, open_store
from paraph.shared.store.bundle import Bundle
from paraph.shared.store.verifications import MARKER_INTERVAL_SECONDS, BatchKeys, delete_batch
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.local_plugins import save_snapshots

GROUPS_PER_PROCESS = 2
"""The number of uploaded groups for each process of the cluster: one that runs, and one that waits."""
POLL_INTERVAL_SECONDS = 0.1
POLLS_PER_CHECK = 10
"""The workers and the queue are checked once a second."""


class ClusterGroupExecutor(GroupExecutor):
    """`store` and `broker` default to PARAPH_STORE and PARAPH_BROKER."""

    def __init__(self, store: str | None, broker: str | None) -> None:
        settings = Settings.from_environment()
        broker_url = broker or (settings.broker and settings.broker.get_secret_value())
        if not broker_url:
            raise InputError(
                "--cluster needs a cluster. Set PARAPH_BROKER to its Redis URL; `paraph cluster up` starts one."
            )
        self._store = open_store(store or settings.store)
        self._broker = Broker(broker_url, self._store.location)
        CeleryExecutor(self._broker).check_broker()

    def verify_groups(
        self, model: Bundle[ModelCard], groups: PendingGroups, progress: ProgressCallback
    ) -> GroupOutcomes:
        batch = _ClusterBatch(self._store, self._broker, model)
        process_count, reasons = batch.count_processes()
        if not process_count:
            summary = (
                f"No worker of the store {self._store.location} can verify these claims, so no scan was sent. "
                "Start one with `paraph worker`, or leave out --cluster."
            )
            raise ClusterError("\n".join([summary, *reasons]))
        progress.log_message(f"The files are sent to {self._store.location}, and deleted after verification.")
        with batch.hold_objects():
            yield from _exchange_groups(batch, groups, process_count, progress)


def _exchange_groups(
    batch: "_ClusterBatch", groups: PendingGroups, process_count: int, progress: ProgressCallback
) -> GroupOutcomes:
    """Send groups as processes become free, and yield their outcomes until none is left."""
    retry = partial(retry_on_disconnect, log_message=progress.log_message)
    idle_check_count = lost_round_count = 0
    for poll_number in count(1):
        while groups and len(batch.sent_groups) < GROUPS_PER_PROCESS * max(process_count, 1):
            retry(partial(batch.send_group, *groups.popleft()))
        if not batch.sent_groups:
            return
        time.sleep(POLL_INTERVAL_SECONDS)
        for group_number in retry(batch.list_ended_groups):
            # A damaged output counts as lost.
            with suppress(MissingError):
                group, output = retry(partial(batch.receive_output, group_number))
                yield group, output.result or output.crash_message
        if poll_number % POLLS_PER_CHECK:
            continue
        previous_count, (process_count, _) = process_count, retry(batch.count_processes)
        if previous_count and not process_count:
            progress.log_message("No worker is left. The claims wait for one; Ctrl-C deletes their files.")
        idle_check_count = idle_check_count + 1 if retry(batch.is_idle) else 0
        if idle_check_count == MAX_IDLE_CHECKS:
            idle_check_count, lost_round_count = 0, lost_round_count + 1
            if lost_round_count > MAX_DISPATCH_ROUNDS:
                raise ClusterError("The cluster keeps losing the batch's tasks. Check the workers' logs.")
            progress.log_message("Sending lost claims again.")
            groups.extend((group,) for group in retry(batch.withdraw_groups))


class _ClusterBatch:
    """The objects and the tasks of one batch. A method may be called again after a connection error."""

    def __init__(self, store: Store, broker: Broker, model: Bundle[ModelCard]) -> None:
        self._store, self._broker, self._model = store, broker, model
        self._keys, self._group_numbers, self._has_sent_model = BatchKeys(), count(1), False
        self.sent_groups: dict[int, ClaimGroup] = {}
        """The groups whose output has not been received, by their number."""
        # The model names the versions that trained it. The workers need those that the client has checked it with.
        specs = model.header.components
        queues = (REGISTRY.get_class(spec.role, spec.name).queue for spec in specs)
        self._message = BatchMessage(
            plan_id=self._keys.id,
            queue=next((queue for queue in queues if queue != CPU_QUEUE), CPU_QUEUE),
            code=REGISTRY.source_digest,
            libraries=REGISTRY.library_versions,
            components=[REGISTRY.get_spec(spec.role, spec.name) for spec in specs],
        )
        self._served_queue = self._message.queue

    def count_processes(self) -> tuple[int, list[str]]:
        """Return the number of live processes that can verify the batch, and why the other workers cannot."""
        workers = list_live_workers(self._store)
        self._served_queue = resolve_queue(self._message.queue, workers)
        process_count, reasons = 0, []
        for worker in workers:
            assert worker.installation, "Only the heartbeat of a local run has none."
            differences = worker.installation.list_differences(self._message)
            if self._served_queue not in worker.queues:
                differences.append(f"it does not serve the queue {self._served_queue!r}")
            if differences:
                reasons.append(f"{worker.name}: {'; '.join(differences)}.")
            else:
                process_count += worker.processes
        return process_count, reasons

    @contextmanager
    def hold_objects(self) -> Iterator[None]:
        """Keep the batch's marker recent during the block, and delete all its objects afterwards."""

        def renew_marker() -> None:
            with suppress(StoreError):
                self._store.put(self._keys.marker, b"")

        self._store.put(self._keys.marker, b"")
        try:
            with run_periodically(renew_marker, MARKER_INTERVAL_SECONDS):
                yield
        finally:
            delete_batch(self._store, self._keys)

    def send_group(self, group: ClaimGroup) -> None:
        """Upload a group's files, and send its task."""
        if not self._has_sent_model:
            save_snapshots(self._store, self._message.components)
            bundle.save(self._store, self._keys.model, self._model.header, self._model.arrays)
            self._has_sent_model = True
        group_number = next(self._group_numbers)
        bundle.save(self._store, self._keys.get_input_key(group_number), *_pack_group(group))
        with translate_redis_errors(self._broker):
            self._broker.send_task(
                TASK_NAME,
                [self._message.model_dump(mode="json"), group_number],
                label=f"run={self._message.run} group={group_number} claims={len(group.questioned)}",
                share=get_share_name(self._keys.id, self._message.queue),
                queue=self._served_queue,
            )
        self.sent_groups[group_number] = group

    def list_ended_groups(self) -> list[int]:
        listing = self._store.list(self._keys.prefix)
        return [number for number in self.sent_groups if self._keys.get_output_key(number) in listing]

    def receive_output(self, group_number: int) -> tuple[ClaimGroup, GroupOutput]:
        """Return a group and its output, which is then deleted. Raise ClusterError for an error of the worker."""
        key = self._keys.get_output_key(group_number)
        output = bundle.load(self._store, key, GroupOutput).header
        if output.worker_error:
            raise ClusterError(f"A worker cannot verify the claims. {output.worker_error}")
        self._store.delete(key)
        return self.sent_groups.pop(group_number), output

    def is_idle(self) -> bool:
        """Return whether the batch has no waiting or running task."""
        with translate_redis_errors(self._broker):
            return self._broker.is_idle(self._keys.id, {self._message.queue})

    def withdraw_groups(self) -> list[ClaimGroup]:
        """Delete and return the sent groups. The model is sent again with the next, since it may be lost too."""
        for group_number in self.sent_groups:
            self._store.delete(self._keys.get_input_key(group_number))
        groups, self.sent_groups, self._has_sent_model = list(self.sent_groups.values()), {}, False
        return groups


def _pack_group(group: ClaimGroup) -> tuple[GroupInput, Arrays]:
    """Read the group's files. A file that several claims name is sent once."""
    array_names: dict[tuple[Path, str], str] = {}
    arrays, read_errors = {}, {}

    def pack_file(file: ScanFile) -> ScanFile:
        if (file.path, file.name) not in array_names:
            name = array_names[file.path, file.name] = str(len(array_names))
            try:
                arrays[name] = np.frombuffer(file.read_content(), np.uint8)
            except InputError as error:
                read_errors[name] = escape_surrogates(str(error))
        return replace(file, path=Path(array_names[file.path, file.name]))

    source = group.references
    references = ReferenceSource(
        tuple(map(pack_file, source.files)), source.enrolment and pack_file(source.enrolment)
    )
    questioned = {index: pack_file(file) for index, file in group.questioned.items()}
    packed_group = replace(group, references=references, questioned=questioned)
    return GroupInput(group=packed_group, read_errors=read_errors), arrays
