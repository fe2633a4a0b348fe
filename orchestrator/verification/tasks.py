"""The Celery task that verifies one uploaded group of claims."""

import time
from concurrent.futures import BrokenExecutor, wait
from functools import lru_cache, partial
from typing import Any

from celery import shared_task
from celery.exceptions import Reject

from paraph.orchestrator.training.model_file import unpack_systems
from paraph.orchestrator.verification.claims import ScanFile
from paraph.orchestrator.verification.groups import CRASH_MESSAGE, GroupResult, verify_group
from paraph.orchestrator.verification.messages import TASK_NAME, BatchMessage, GroupInput, GroupOutput
from paraph.shared.errors import InputError, MissingError
from paraph.shared.records.model import ModelCard
from paraph.shared.store import Store, bundle
from paraph.shared.store.failures import MAX_ATTEMPTS
from paraph.shared.store.verifications import BatchKeys
from paraph.workers.pipeline.fitted import FittedSystem
from paraph.workers.runtime.context import open_cached_store
from paraph.workers.runtime.delivery import Delivery, accept_delivery, format_worker_error, retry_in_worker
from paraph.workers.runtime.isolation import PLUGIN_PROCESSES
from paraph.workers.runtime.supervision import POLL_SECONDS


@shared_task(name=TASK_NAME, bind=True)  # type: ignore[untyped-decorator]
def run_verification_task(task: Any, batch: dict[str, Any], group_number: int) -> str:
    """Replace a group's input with its output. The result, which Flower shows, names no file and no verdict."""
    message = BatchMessage(**batch)
    with accept_delivery(task) as delivery:
        compute_output = partial(_compute_output, delivery, message, group_number)
        try:
            output = retry_in_worker(lambda: delivery.run_attempts(compute_output))
        except MissingError:
            return "The batch has ended, or the task has run before."
        except Reject:
            raise
        except Exception as error:
            output = GroupOutput(worker_error=format_worker_error(error))
        retry_in_worker(
            lambda: _store_output(delivery.store, BatchKeys(message.plan_id), group_number, output)
        )
    return "done" if output.result else "failed"


def _compute_output(
    delivery: Delivery, message: BatchMessage, group_number: int, attempt: int
) -> GroupOutput:
    differences = delivery.describe_differences(message)
    if differences:
        delivery.decline_task(message, message.queue, differences)
        raise InputError(f"This worker differs from the client: {differences}.")
    # A child that dies is reported at once. Only a scan that kills the whole worker has several attempts.
    if attempt > MAX_ATTEMPTS:
        return GroupOutput(crash_message=CRASH_MESSAGE)
    return _verify_in_child(delivery, message, group_number)


def _verify_in_child(delivery: Delivery, message: BatchMessage, group_number: int) -> GroupOutput:
    store, limits = delivery.store, delivery.get_limits()
    child = PLUGIN_PROCESSES.acquire_process(store, message.components)
    call = child.bind_call(verify_stored_group, store.location, BatchKeys(message.plan_id), group_number)
    future, start_time = child.process.submit(call), time.monotonic()
    while not wait([future], POLL_SECONDS).done:
        violation = limits.find_violation(child.process, time.monotonic() - start_time)
        if violation:
            child.process.kill()
            return GroupOutput(crash_message=violation)
    try:
        return GroupOutput(result=future.result())
    except BrokenExecutor:
        return GroupOutput(crash_message=CRASH_MESSAGE)


def _store_output(store: Store, keys: BatchKeys, group_number: int, output: GroupOutput) -> None:
    bundle.save(store, keys.get_output_key(group_number), output)
    store.delete(keys.get_input_key(group_number))
    if not store.exists(keys.marker):
        store.delete(keys.get_output_key(group_number))


def verify_stored_group(location: str, keys: BatchKeys, group_number: int) -> GroupResult:
    """Verify an uploaded group. Its scans stay in memory, and never pass through the worker's cache directory."""
    stored = bundle.load(open_cached_store(location), keys.get_input_key(group_number), GroupInput)

    def read_content(file: ScanFile) -> bytes:
        if file.path.name in stored.header.read_errors:
            raise InputError(stored.header.read_errors[file.path.name])
        return stored.arrays[file.path.name].tobytes()

    return verify_group(*_load_systems(location, keys), stored.header.group, read_content)


@lru_cache(2)
def _load_systems(location: str, keys: BatchKeys) -> tuple[ModelCard, dict[int, FittedSystem]]:
    model = bundle.load(open_cached_store(location), keys.model, ModelCard)
    return model.header, unpack_systems(model)
