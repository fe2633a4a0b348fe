"""Installed plug-ins: their entry points, and a digest of each distribution's files."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import invalidate_caches
from importlib.metadata import Distribution, EntryPoint, EntryPoints, entry_points
from pathlib import Path
from urllib.parse import unquote, urlsplit

from paraph.shared.digests import compute_digest, hash_bytes
from paraph.shared.records.pipeline import CodeVersion
from paraph.workers.plugins.directories import FileKind
from paraph.workers.plugins.references import CodeReferences
from paraph.workers.plugins.selection import find_module, is_library_path, select_files

ENTRY_POINT_PREFIX = "paraph."


def stat_paths(paths: Iterable[str | Path]) -> list[object]:
    """Return a value that changes when any of the files or directories is written, replaced or removed."""
    stamps: list[object] = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116
            stamps.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            stamps.append(None)
    return stamps


class InstalledPlugins:
    """What is on the disk now. Files are read again only after their status has changed."""

    def __init__(self) -> None:
        self._search_path_stamps: list[object] | None = None
        self._entry_points = EntryPoints()
        self._versions: dict[Distribution, tuple[list[Path], list[object], CodeVersion]] = {}

    def list_entry_points(self, role: str) -> list[EntryPoint]:
        stamps = stat_paths(sys.path)
        if stamps != self._search_path_stamps:
            invalidate_caches()
            installed = entry_points()
            self._entry_points = EntryPoints(
                point
                for group in sorted(installed.groups)
                if group.startswith(ENTRY_POINT_PREFIX)
                for point in installed.select(group=group)
            )
            self._search_path_stamps, self._versions = stamps, {}
        return list(self._entry_points.select(group=f"{ENTRY_POINT_PREFIX}{role}"))

    def get_version(self, entry_point: EntryPoint) -> CodeVersion:
        """Identify the distribution of an entry point from `list_entry_points`, without importing any of it."""
        distribution = entry_point.dist
        assert distribution is not None
        if distribution in self._versions:
            paths, stamps, cached_version = self._versions[distribution]
            if stat_paths(paths) == stamps:
                return cached_version
        files = _list_distribution_files(distribution)
        # A directory's status changes when a file is added to it.
        paths = [*files.values(), *{path.parent for path in files.values()}]
        stamps = stat_paths(paths)
        package = f"{distribution.name} {distribution.version}"
        version = CodeVersion(version="", package=package, source=_digest_files(files))
        self._versions[distribution] = paths, stamps, version
        return version


def _list_distribution_files(distribution: Distribution) -> dict[str, Path]:
    """Return the files that the installer recorded or, for an editable install, those of the source tree."""
    modules = {
        point.module.partition(".")[0]
        for point in distribution.entry_points
        if point.group.startswith(ENTRY_POINT_PREFIX)
    }
    # Metadata and console scripts hold paths of the machine, so they differ between a client and a worker.
    files = {
        str(file): Path(str(file.locate()))
        for file in distribution.files or ()
        if file.suffix != ".pyc"
        and file.parts[0] not in ("..", "bin")
        and not file.parts[0].endswith("-info")
    }
    project_directory = _get_editable_directory(distribution)
    if project_directory:
        files = {}
    recorded_paths = {path.resolve() for path in files.values()}
    for module in sorted(modules):
        for location in find_module(module):
            if not any(path.is_relative_to(location.resolve()) for path in recorded_paths):
                files |= _list_source_files(module, location, project_directory)
    return files


def _list_source_files(module: str, location: Path, project_directory: Path | None) -> dict[str, Path]:
    if is_library_path(location):
        paths = location.rglob("*") if location.is_dir() else [location]
        return {str(p.relative_to(location.parent)): p for p in paths if p.is_file() and p.suffix != ".pyc"}
    references = CodeReferences(modules={module})
    files: dict[str, Path] = {}
    # The second pass finds the data that the code names beside src/.
    for directory in dict.fromkeys([location.parent, project_directory or location.parent]):
        selection = select_files(directory, references)
        # The code runs from its source tree, so it can read the files that a snapshot would omit.
        omitted_paths = [
            path for path, kind in selection.omitted_files.items() if kind is not FileKind.SECRET
        ]
        files |= selection.files | {os.path.relpath(path, directory): path for path in omitted_paths}
    return files


def _get_editable_directory(distribution: Distribution) -> Path | None:
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    is_editable = origin.get("dir_info", {}).get("editable")
    return Path(unquote(urlsplit(origin["url"]).path)) if is_editable else None


def _digest_files(files: dict[str, Path]) -> str:
    """Line ends of Python files do not count, because a checkout on Windows changes them."""
    digests = {}
    for name, path in files.items():
        with suppress(OSError):
            content = path.read_bytes()
            digests[name] = hash_bytes(content.replace(b"\r\n", b"\n") if path.suffix == ".py" else content)
    return compute_digest(digests)
