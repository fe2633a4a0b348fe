"""Archives: zip files that move runs between stores.

An archive holds store objects byte for byte under their keys, and a manifest with the digest of each. Reading one runs
no code and extracts no path: it is opened as a read-only store, and only the objects that its runs use are copied.
"""

import json
import re
import zipfile
import zlib
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from paraph.orchestrator.execution import runs
from paraph.orchestrator.execution.deletion import list_used_keys, wait_for_deletions
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.runs import Run
from paraph.orchestrator.execution.store_snapshot import JobState, StoreSnapshot
from paraph.shared.digests import hash_bytes
from paraph.shared.errors import (
    DamagedRunError,
    InputError,
    MissingError,
    NewerFormatError,
    StoreError,
    UnknownRunError,
)
from paraph.shared.files import report_write_errors, write_atomically
from paraph.shared.records.base import Record
from paraph.shared.store import Store, bundle, paths
from paraph.shared.store.base import ObjectInfo
from paraph.shared.store.results import load_results
from paraph.shared.store.scans import read_scan_arrays
from paraph.workers.runtime.local_plugins import load_snapshot

ARCHIVE_FORMAT = 1
MANIFEST_NAME = "paraph-archive.json"
MAX_OBJECT_BYTES = 2 * 2**30
_IMAGE_FREE_PREFIXES = (paths.PLANS, paths.RESULTS, paths.SNAPSHOTS)
"""Of the objects that a run uses, only these hold nothing from which a signature could be reconstructed."""
_COMPRESSED_PREFIXES = (paths.RUNS, paths.PLANS, paths.RESULTS, paths.FAILURES, paths.SNAPSHOTS)
_SAFE_KEY_PATTERN = re.compile(r"[a-z]+(/[A-Za-z0-9][A-Za-z0-9._-]*)*/?")
_SYSTEM_FILE_NAMES = {"__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini"}
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    OSError,
    ValueError,
)


_KeysByRun = list[tuple[Run, Sequence[str]]]


class ArchiveManifest(Record):
    """The table of contents of an archive."""

    format: int = ARCHIVE_FORMAT
    runs: tuple[str, ...]
    with_scans: bool
    objects: dict[str, str]
    """The digest of each object, by key."""


def export_runs(
    store: Store, names: Sequence[str], path: Path, with_scans: bool, progress: ProgressCallback
) -> None:
    """Write runs to a new archive at `path`.

    Without `with_scans`, it holds the records, plans, scores, failures, loss curves and code snapshots. With it, it
    also holds the scans, the logs, and every array and model that was computed from the scans.
    """
    if not names:
        raise InputError("Name at least one run to export.")
    if path.exists():
        raise InputError(f"{path} exists, and an export never overwrites a file. Choose another --out.")
    snapshots = [StoreSnapshot(runs.open_run(store, name)) for name in dict.fromkeys(names)]
    if not with_scans:
        for snapshot in snapshots:
            _check_code_holds_no_scan(snapshot.run)
    digests: dict[str, str] = {}
    with (
        report_write_errors(path),
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        for snapshot in snapshots:
            if (snapshot.trial_states != JobState.DONE).any():
                progress.log_message(
                    f"{snapshot.run.name} is partial, and the archive holds only its finished trials."
                )
            with snapshot.run.detect_deletion():
                for key, data in _read_objects(snapshot, with_scans, digests.keys(), progress):
                    is_compressed = key.startswith(_COMPRESSED_PREFIXES)
                    archive.writestr(key, data, zipfile.ZIP_DEFLATED if is_compressed else zipfile.ZIP_STORED)
                    digests[key] = hash_bytes(data)
        manifest = ArchiveManifest(runs=tuple(dict.fromkeys(names)), with_scans=with_scans, objects=digests)
        archive.writestr(MANIFEST_NAME, manifest.model_dump_json(indent=1), zipfile.ZIP_DEFLATED)


def import_runs(store: Store, path: Path, progress: ProgressCallback) -> list[str]:
    """Copy an archive's runs into `store`, and return their names there.

    The whole archive is verified before anything is written. No object in `store` is replaced.
    """
    with _open_archive(path) as archive:
        keys_by_run = archive.verify_runs()
        used_keys = {key for run, keys in keys_by_run for key in (paths.get_run_key(run.name), *keys)}
        ignored_names = sorted(archive.member_names - used_keys - {MANIFEST_NAME})
        if ignored_names:
            progress.log_message(
                f"These files belong to no run, and are ignored: {', '.join(ignored_names)}."
            )
        names = []
        for run, keys in keys_by_run:
            plan_key = paths.get_plan_key(run.plan_id)
            if not store.exists(plan_key):
                store.put(plan_key, archive.get(plan_key))
            # The run is registered before its objects are copied, so that a concurrent deletion keeps them.
            names.append(runs.register_imported_record(store, run.record))
            if names[-1] != run.name:
                progress.log_message(f"The run {run.name} is called {names[-1]} in this store.")
            wait_for_deletions(store, progress)
            for copied_count, key in enumerate(keys, 1):
                if not store.exists(key):
                    store.put(key, archive.get(key))
                progress.update_stage(f"importing {run.name}", copied_count, len(keys))
    return names


def _check_code_holds_no_scan(run: Run) -> None:
    """Raise InputError if a plug-in's snapshot contains a file of the run's corpora, such as a test image."""
    scan_digests = {sample.digest for writer in run.plan.writers for sample in writer.samples}
    for digest in filter(None, {spec.code.snapshot for spec in run.plan.components}):
        for name, file_digest in load_snapshot(run.store, digest).manifest.files.items():
            if file_digest in scan_digests:
                raise InputError(
                    f"The plug-in of {run.name} names the scan {name}, so its code snapshot holds that signature. "
                    "Export it with --with-scans, or list that file in .paraphignore and run the experiment again."
                )


def _list_archived_keys(snapshot: StoreSnapshot, with_scans: bool) -> list[str]:
    """Return the keys of the stored objects that an archive holds for a run, apart from its record."""
    run, plan = snapshot.run, snapshot.plan
    keys = {key for key in list_used_keys(snapshot) if with_scans or key.startswith(_IMAGE_FREE_PREFIXES)}
    keys.update(paths.get_training_log_key(plan, fit) for fit in plan.network_fits)
    keys.update(run.store.list(paths.get_failures_prefix(run.plan_id)))
    # A plug-in may print its inputs, so logs count as derived from the scans.
    if with_scans:
        keys.update(run.store.list(paths.get_logs_prefix(run.plan_id)))
    return sorted(filter(snapshot.find_object, keys))


def _read_objects(
    snapshot: StoreSnapshot, with_scans: bool, skipped_keys: Container[str], progress: ProgressCallback
) -> Iterator[tuple[str, bytes]]:
    """Yield the key and content of each object that an archive holds for a run, except for `skipped_keys`."""
    run, plan = snapshot.run, snapshot.plan
    yield paths.get_run_key(run.name), run.store.get(paths.get_run_key(run.name))
    keys = [key for key in _list_archived_keys(snapshot, with_scans) if key not in skipped_keys]
    for read_count, key in enumerate(keys, 1):
        data = run.store.get(key)
        if not bundle.has_valid_checksum(key, data):
            run.store.delete(key)
            raise StoreError(
                f"{key} was damaged, and is now removed. Use `paraph retry {run.name}`, and export again."
            )
        yield key, data
        progress.update_stage(f"exporting {run.name}", read_count, len(keys))
    # Only a cluster's run has its scans in the store.
    for writer in range(len(plan.writers)) if with_scans else ():
        key = paths.get_scans_key(plan, writer)
        if key not in skipped_keys:
            yield key, bundle.encode(key, None, read_scan_arrays(plan, writer))


class _ArchiveStore(Store):
    """An archive as a read-only store. Every read is checked against the manifest."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.location = str(path)
        self._archive = archive
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
        for name in names:
            # This parser knows drives and both kinds of slash.
            if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
                raise InputError(f"{path} is refused, because its path {name!r} leaves the archive.")
        names = [name for name in names if _SYSTEM_FILE_NAMES.isdisjoint(name.split("/"))]
        manifest_names = [name for name in names if name.rpartition("/")[2] == MANIFEST_NAME]
        if len(manifest_names) != 1:
            raise InputError(
                f"{path} has {len(manifest_names)} files called {MANIFEST_NAME}, and must have one. Give a file that "
                "`paraph export` wrote."
            )
        # An archive that was unpacked and zipped again has a directory around its contents.
        self._root = manifest_names[0].removesuffix(MANIFEST_NAME)
        self.manifest = self._read_manifest()
        self.member_names = {name.removeprefix(self._root) for name in names}

    def verify_runs(self) -> _KeysByRun:
        """Check every object, and return each run with the keys of its objects."""
        for key in self.manifest.objects:
            data = self.get(key)
            if not key.startswith(paths.RUNS) and not bundle.has_valid_checksum(key, data):
                raise self._make_damage_error(f"{key} fails its checksum")
        try:
            keys_by_run = [self._verify_run(name) for name in self.manifest.runs]
        except (UnknownRunError, DamagedRunError, LookupError, TypeError, *_ZIP_ERRORS) as error:
            raise self._make_damage_error(f"a run cannot be read ({type(error).__name__})") from None
        return keys_by_run

    def get(self, key: str) -> bytes:
        if not self.exists(key):
            raise MissingError(f"{key} is not in the archive {self.location}.")
        data = self._read_member(key)
        if hash_bytes(data) != self.manifest.objects[key]:
            raise self._make_damage_error(f"{key} has changed since the export")
        return data

    def exists(self, key: str) -> bool:
        self._check_key(key)
        return key in self.manifest.objects

    def list(self, prefix: str) -> dict[str, ObjectInfo]:
        self._check_key(prefix)
        return {key: ObjectInfo(0, 0) for key in self.manifest.objects if key.startswith(prefix)}

    def put(self, key: str, data: bytes) -> None:
        raise StoreError(f"The archive {self.location} is read-only.")

    def delete(self, key: str) -> None:
        raise StoreError(f"The archive {self.location} is read-only.")

    def _verify_run(self, name: str) -> tuple[Run, Sequence[str]]:
        run = runs.open_run(self, name)
        snapshot = StoreSnapshot(run)
        for key in (*list_used_keys(snapshot), *map(paths.get_plan_key, run.record.plan_ids)):
            self._check_key(key)
        for key in {listed_split.key for listed_split in snapshot.results}:
            load_results(self, run.plan, key)
        return run, _list_archived_keys(snapshot, self.manifest.with_scans)

    def _check_key(self, key: str) -> None:
        """Keys also come from the archive's plans. In a directory store, a key is a path."""
        if not _SAFE_KEY_PATTERN.fullmatch(key):
            raise InputError(f"{self.location} is refused, because its key {key!r} could leave the store.")

    def _read_manifest(self) -> ArchiveManifest:
        data = self._read_member(MANIFEST_NAME)
        try:
            if json.loads(data)["format"] > ARCHIVE_FORMAT:
                raise NewerFormatError(self.location)
            return ArchiveManifest.model_validate_json(data)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise self._make_damage_error(f"{MANIFEST_NAME} cannot be parsed") from None

    def _read_member(self, name: str) -> bytes:
        try:
            member = self._archive.getinfo(self._root + name)
            if member.file_size > MAX_OBJECT_BYTES:
                raise InputError(
                    f"{name} in {self.location} has {member.file_size:,} bytes, and the limit is "
                    f"{MAX_OBJECT_BYTES // 2**30} GiB."
                )
            with self._archive.open(member) as stream:
                return stream.read(member.file_size)
        except KeyError:
            raise self._make_damage_error(f"{name} is missing") from None
        except _ZIP_ERRORS as error:
            raise self._make_damage_error(f"{name} cannot be read ({error})") from None

    def _make_damage_error(self, cause: str) -> InputError:
        return InputError(f"{self.location} is damaged: {cause}. Copy it again, or export it again.")


@contextmanager
def _open_archive(path: Path) -> Iterator[_ArchiveStore]:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the zip file that `paraph export` wrote.")
    try:
        archive = zipfile.ZipFile(path)
    except _ZIP_ERRORS as error:
        raise InputError(
            f"{path} is damaged, or is not a zip file ({error}). Copy it again, or export it again."
        ) from None
    with archive:
        yield _ArchiveStore(path, archive)
