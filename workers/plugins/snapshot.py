"""Snapshots: copies of a plug-in that no package provides, named by their content."""

import logging
import platform
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from pathlib import Path, PurePosixPath

from paraph.shared.digests import compute_digest, hash_bytes
from paraph.shared.errors import InputError
from paraph.shared.records.base import Record
from paraph.workers.plugins.directories import IGNORE_FILE, FileKind
from paraph.workers.plugins.pickling import digest_class, pickle_class
from paraph.workers.plugins.references import CodeReferences
from paraph.workers.plugins.selection import FileSelection, select_files

MAX_SNAPSHOT_BYTES = 256 * 2**20
MAX_SNAPSHOT_FILES = 10_000
PICKLE_FILE = ".class.pickle"
"""Holds a notebook's class. It is hidden, so no selected file has its name."""
MANIFEST_FILE = ".snapshot.json"
DIRECTORY_PREFIX = "paraph-snapshot-"
"""The name of the temporary directory that receives a snapshot starts with this."""
_CODE_DIRECTORY = "code"
"""Code that looks in its parent directory must not find the files of other users in /tmp."""
DIRECTORY_PATTERN = rf"""(?<![^\s"'(])/[^\s"']*{DIRECTORY_PREFIX}[^/\s]*/{_CODE_DIRECTORY}/"""

_PARAPH_LIBRARIES = frozenset(
    {"numpy", "scipy", "numba", "sklearn", "skimage", "PIL", "pydantic", "pydantic_core"}
)
"""Workers are checked for these with every plan, or their version does not affect results."""
_NAMED_FILE_COUNT = 5
_OMISSION_REASONS = {
    FileKind.SECRET: "it may hold a secret. Read the value from an environment variable",
    FileKind.IGNORED: f"it is hidden or ignored. To include it, add the line !{{name}} to {IGNORE_FILE}",
    FileKind.IMAGE: f"it looks like a corpus. To include its images, add !{{name}}/ or !*.png to {IGNORE_FILE}",
}

logger = logging.getLogger(__name__)


class Manifest(Record):
    """Everything that identifies a snapshot."""

    entry_file: str = ""
    """The file given to `--plug-in`. It is empty for a notebook's class."""
    class_digest: str = ""
    files: dict[str, str]
    """The digest of each file, by its relative path."""
    modules: tuple[str, ...]
    """The top-level modules that are imported from the snapshot."""
    libraries: dict[str, str]
    """The version of each other distribution that the code imports, and of Python for a pickled class."""

    @cached_property
    def digest(self) -> str:
        return compute_digest(self.model_dump())

    def digest_module(self, name: str) -> str:
        """Return the digest of the code of one of `modules`."""
        return compute_digest(
            {
                path: content
                for path, content in self.files.items()
                if path.endswith((".py", ".so")) and PurePosixPath(path).parts[0].partition(".")[0] == name
            }
        )

    def list_library_differences(self) -> list[str]:
        """Describe each library that is installed here in another version. A missing one fails at its import."""
        differences = []
        for name, expected_version in self.libraries.items():
            with suppress(PackageNotFoundError):
                if _get_library_version(name) != expected_version:
                    differences.append(
                        f"{name} is {_get_library_version(name)}, and the run has {expected_version}"
                    )
        return differences


@dataclass(frozen=True)
class Snapshot:
    manifest: Manifest
    contents: dict[str, bytes]
    """The bytes of each file by its relative path, and of PICKLE_FILE for a notebook's class."""

    def extract_files(self, parent_directory: Path) -> Path:
        """Write the files and MANIFEST_FILE to a subdirectory of an empty directory, and return that."""
        directory = parent_directory / _CODE_DIRECTORY
        for name, content in (
            self.contents | {MANIFEST_FILE: self.manifest.model_dump_json().encode()}
        ).items():
            relative_path = PurePosixPath(name)
            if relative_path.is_absolute() or ".." in relative_path.parts:
                raise InputError(
                    f"The snapshot {self.manifest.digest} holds the path {name!r}, which leaves it."
                )
            (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (directory / relative_path).write_bytes(content)
        return directory


def snapshot_file(path: Path) -> Snapshot:
    """Copy a `--plug-in` file, the user's modules that it imports, and the data files that these may read."""
    selection = select_files(path.parent, CodeReferences(), path.name)
    if path.name not in selection.files:
        raise InputError(f"--plug-in {path} has the name of a file that holds secrets. Rename it.")
    contents = _read_files(selection, f"--plug-in {path.name}")
    return Snapshot(_build_manifest(selection, contents, entry_file=path.name), contents)


def snapshot_class(component: type) -> Snapshot:
    """Pickle a class, and copy the user's modules that it uses and the files that it names."""
    try:
        pickled_class = pickle_class(component)
        class_digest, references = digest_class(component)
    except Exception as error:
        raise InputError(
            f"{component.__name__} cannot be sent to another process ({error}). "
            "Open files and load models inside the class."
        ) from None
    selection = select_files(Path.cwd(), references)
    contents = _read_files(selection, component.__name__, len(pickled_class))
    manifest = _build_manifest(selection, contents, class_digest=class_digest)
    return Snapshot(manifest, contents | {PICKLE_FILE: pickled_class})


def _read_files(selection: FileSelection, label: str, pickle_bytes: int = 0) -> dict[str, bytes]:
    sizes = {name: path.stat().st_size for name, path in selection.files.items()}
    if pickle_bytes:
        sizes["the values that the class uses"] = pickle_bytes
    if sum(sizes.values()) > MAX_SNAPSHOT_BYTES or len(sizes) > MAX_SNAPSHOT_FILES:
        largest_names = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_NAMED_FILE_COUNT]
        largest = ", ".join(f"{name} ({sizes[name] / 2**20:,.1f} MiB)" for name in largest_names)
        raise InputError(
            f"The snapshot of {label} has {len(sizes):,} files and {sum(sizes.values()) / 2**20:,.0f} MiB, and the "
            f"limits are {MAX_SNAPSHOT_FILES:,} files and {MAX_SNAPSHOT_BYTES // 2**20} MiB. The largest are "
            f"{largest}. List what the plug-in does not read in {IGNORE_FILE}, or move it to another directory."
        )
    omitted_paths = {
        path.parent if kind is FileKind.IMAGE else path: kind
        for path, kind in selection.omitted_files.items()
    }
    for path, kind in list(omitted_paths.items())[:_NAMED_FILE_COUNT]:
        reason = _OMISSION_REASONS[kind].format(name=path.name)
        logger.warning("%s appears to use %s, which is not in its snapshot because %s.", label, path, reason)
    return {name: path.read_bytes() for name, path in sorted(selection.files.items())}


def _build_manifest(
    selection: FileSelection, contents: dict[str, bytes], entry_file: str = "", class_digest: str = ""
) -> Manifest:
    # Listing the installed distributions takes about 0.3 s, and most plug-ins import only Paraph's libraries.
    libraries = selection.libraries - _PARAPH_LIBRARIES - {"cloudpickle"}
    names = {name for module in libraries for name in _map_modules_to_distributions().get(module, ())}
    if class_digest:
        names.add("Python")
    return Manifest(
        entry_file=entry_file,
        class_digest=class_digest,
        files={name: hash_bytes(content) for name, content in contents.items()},
        modules=tuple(sorted(selection.modules)),
        libraries={name: _get_library_version(name) for name in sorted(names)},
    )


_map_modules_to_distributions = cache(packages_distributions)


def _get_library_version(name: str) -> str:
    """Return a version without its build, such as "+cpu". Python's bytecode is stable within a minor version."""
    if name == "Python":
        return ".".join(platform.python_version_tuple()[:2])
    return version(name).partition("+")[0]
