"""Verifies many claims in parallel. An unusable row, file or reference affects only the claims that need it."""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from paraph.orchestrator.execution.executors import create_local_executor
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.training.model_file import read_model, unpack_systems, write_model
from paraph.orchestrator.verification.claims import Claim, InvalidRow, ReferenceSource, ScanFile
from paraph.orchestrator.verification.enrolment import ScanOrigin
from paraph.orchestrator.verification.groups import (
    CRASH_MESSAGE,
    ClaimGroup,
    GroupResult,
    QuestionedResult,
    ReferenceResult,
    describe_reference_error,
    verify_group,
)
from paraph.orchestrator.verification.loading import check_reference_count
from paraph.orchestrator.verification.scan_files import list_scan_files
from paraph.shared.errors import InputError
from paraph.shared.files import create_temporary_directory
from paraph.shared.records.model import ModelCard, Verdict
from paraph.shared.store.bundle import Bundle
from paraph.workers.networks.gpus import count_gpu_processes
from paraph.workers.pipeline.fitted import FittedSystem

MAX_GROUP_CLAIMS = 25
"""A writer with more claims is enrolled several times, so that all processes share the work."""
MAX_GROUP_BYTES = 32 * 2**20
"""A group takes no further claim once its questioned files are this large, since a cluster gets it as one object."""
MAX_IN_PROCESS_CLAIMS = 25
"""So few claims take less time than starting a process does."""

PendingGroups = deque[tuple[ClaimGroup]]
GroupOutcomes = Generator[tuple[ClaimGroup, GroupResult | str], None, None]
"""Each group with its result, or with the message that says why its process ended without one."""


@dataclass(frozen=True)
class ClaimResult:
    """The result of one row."""

    questioned: QuestionedResult
    writer: str = ""
    references: tuple[ReferenceResult, ...] = ()
    ignored: tuple[str, ...] = ()
    """The entries of the references' directory that are not image files."""
    enrolment: ScanOrigin | None = None

    @property
    def verdict(self) -> Verdict:
        return self.questioned.verdict


class GroupExecutor(ABC):
    """Verifies groups of claims, on this machine or on a cluster."""

    @abstractmethod
    def verify_groups(
        self, model: Bundle[ModelCard], groups: PendingGroups, progress: ProgressCallback
    ) -> GroupOutcomes:
        """Yield the outcome of each group as it ends. The caller may append to `groups` while it iterates."""


@dataclass(frozen=True)
class LocalGroupExecutor(GroupExecutor):
    jobs: int | None = None
    """The number of processes. The default is one for each core."""

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"jobs = {self.jobs} must be at least 1.")

    def verify_groups(
        self, model: Bundle[ModelCard], groups: PendingGroups, progress: ProgressCallback
    ) -> GroupOutcomes:
        jobs, components = self.jobs, model.header.components
        if jobs is None and sum(len(group.questioned) for (group,) in groups) <= MAX_IN_PROCESS_CLAIMS:
            jobs = 1
        elif jobs is None and any(spec.torch for spec in components):
            jobs = count_gpu_processes()
        with (
            create_temporary_directory() as directory,
            closing(create_local_executor(jobs, components)) as pool,
        ):
            model_path = directory / "model"
            write_model(model_path, model)
            for (group,), future in pool.map_unordered(partial(verify_local_group, model_path), groups):
                has_crashed = isinstance(future.exception(), BrokenExecutor)
                yield group, CRASH_MESSAGE if has_crashed else future.result()


def verify_claims(
    model: Bundle[ModelCard],
    rows: Sequence[Claim | InvalidRow],
    executor: GroupExecutor,
    progress: ProgressCallback,
    with_images: bool,
) -> list[ClaimResult]:
    """Return the result of each row, in order. With `with_images`, they hold the images of the case report."""
    results = {}
    files_by_source: dict[ReferenceSource, dict[int, ScanFile]] = defaultdict(dict)
    for index, row in enumerate(rows):
        if isinstance(row, InvalidRow):
            results[index] = ClaimResult(
                QuestionedResult(Verdict.from_error(row.questioned, row.error)), row.writer
            )
        else:
            files_by_source[row.references][index] = row.questioned

    ignored_by_index: dict[int, tuple[str, ...]] = {}

    def add_results(result: GroupResult) -> None:
        for index, questioned in result.questioned.items():
            ignored = ignored_by_index.get(index, ())
            results[index] = ClaimResult(
                questioned, rows[index].writer, result.references, ignored, result.enrolment
            )

    groups: PendingGroups = deque()
    for source, files in files_by_source.items():
        try:
            references, ignored = _expand_directory(source)
        except InputError as error:
            group = ClaimGroup(source, files, with_images)
            add_results(GroupResult.from_error(group, describe_reference_error(error)))
        else:
            ignored_by_index |= dict.fromkeys(files, ignored)
            groups.extend((ClaimGroup(references, chunk, with_images),) for chunk in _split_files(files))

    with closing(executor.verify_groups(model, groups, progress)) as outcomes:
        for group, outcome in outcomes:
            if isinstance(outcome, GroupResult):
                add_results(outcome)
            elif len(group.questioned) > 1:
                groups.extend((claim,) for claim in group.split_into_claims())
            else:
                add_results(GroupResult.from_error(group, outcome))
            progress.update_stage("claims", len(results), len(rows))
    return [results[index] for index in range(len(rows))]


def verify_local_group(model_path: Path, group: ClaimGroup) -> GroupResult:
    """Verify a group whose files are on this machine."""
    return verify_group(*_load_systems(model_path), group, ScanFile.read_content)


@lru_cache(1)
def _load_systems(path: Path) -> tuple[ModelCard, dict[int, FittedSystem]]:
    model = read_model(path)
    return model.header, unpack_systems(model)


def _expand_directory(source: ReferenceSource) -> tuple[ReferenceSource, tuple[str, ...]]:
    """Return the source with a directory replaced by its image files, and the names of its other entries."""
    if source.enrolment:
        return source, ()
    listing = list_scan_files([file.path for file in source.files])
    check_reference_count(len(listing.paths))
    given_files, directory = {file.path: file for file in source.files}, source.files[0]

    def locate_file(path: Path) -> ScanFile:
        return given_files.get(path) or replace(
            directory, path=path, name=str(Path(directory.name, path.name))
        )

    ignored = tuple(locate_file(path).name for path in listing.ignored)
    return ReferenceSource(tuple(map(locate_file, listing.paths))), ignored


def _split_files(files: dict[int, ScanFile]) -> Iterator[dict[int, ScanFile]]:
    chunk: dict[int, ScanFile] = {}
    sizes: dict[Path, int] = {}
    for index, file in files.items():
        if len(chunk) == MAX_GROUP_CLAIMS or sum(sizes.values()) >= MAX_GROUP_BYTES:
            yield chunk
            chunk, sizes = {}, {}
        chunk[index] = file
        # Reading the file reports why it cannot be used.
        with suppress(OSError, ValueError):
            sizes[file.path] = file.path.stat().st_size
    yield chunk
