"""Selects the files on which a plug-in's results can depend.

These are the user's modules that its code imports, directly or not, and the data files beside them. The selection
errs towards too many files, because an extra file causes recomputation and a missing one causes an error.
"""

import importlib.util
import site
import sys
import sysconfig
from collections import Counter
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from itertools import islice
from pathlib import Path, PurePosixPath

from paraph.shared.errors import InputError
from paraph.workers.plugins.directories import CODE_SUFFIXES, IGNORE_FILE, FileKind, list_files
from paraph.workers.plugins.references import CodeReferences

MAX_LISTED_FILES = 500_000
MAX_UNNAMED_IMAGES = 20
"""A directory with more images under it is treated as a corpus."""

LIBRARY_DIRECTORIES = tuple(
    Path(directory).resolve()
    for directory in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)


def is_library_path(path: Path) -> bool:
    """Return whether a path is in the standard library or in site-packages."""
    resolved_path = path.resolve()
    is_in_environment = any(resolved_path.is_relative_to(directory) for directory in LIBRARY_DIRECTORIES)
    return is_in_environment or not {"site-packages", "dist-packages"}.isdisjoint(resolved_path.parts)


@dataclass
class FileSelection:
    """The result of `select_files`. Files are keyed by their path relative to the import root."""

    files: dict[str, Path] = field(default_factory=dict)
    omitted_files: dict[Path, FileKind] = field(default_factory=dict)
    """Files that the code appears to use, and that a rule excludes."""
    modules: set[str] = field(default_factory=set)
    """The top-level names of the user's modules among `files`."""
    libraries: set[str] = field(default_factory=set)
    """The top-level names of the installed libraries that the code imports."""


@dataclass
class _ImportRoot:
    """A directory from which the user's top-level modules are imported."""

    directory: Path
    module_files: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    includes_data: bool = False
    """Whether a top-level module may read the files beside it."""


def select_files(directory: Path, references: CodeReferences, entry_file: str | None = None) -> FileSelection:
    """Select the files for the code in `references`, and for `entry_file` in `directory`.

    Imports are resolved in `directory` first, as for a script, and then on `sys.path`.
    """
    roots = {directory: _ImportRoot(directory, {entry_file} if entry_file else set())}
    selection = FileSelection()
    resolved_modules = {"paraph", "__main__", *sys.stdlib_module_names}
    scanned_files: set[Path] = set()
    while True:
        for name in sorted(references.modules - resolved_modules):
            resolved_modules.add(name)
            _add_module(name, directory, roots, selection)
        for root in roots.values():
            _add_files(root, references, selection)
        new_sources = {path for path in selection.files.values() if path.suffix == ".py"} - scanned_files
        if not new_sources:
            return selection
        for path in new_sources:
            references.add_source_file(path)
            if path.parent in roots and _may_read_files(path):
                roots[path.parent].includes_data = True
        scanned_files |= new_sources


def find_module(name: str, directory: Path | None = None) -> list[Path]:
    """Return a top-level module's file, or a package's directories, without importing it."""
    local_spec = PathFinder.find_spec(name, [str(directory)]) if directory else None
    if local_spec and local_spec.origin:
        return _get_locations(local_spec)
    if name in sys.modules:
        return _get_locations(getattr(sys.modules[name], "__spec__", None))
    # A directory without __init__.py is imported only if no regular module has its name.
    spec = importlib.util.find_spec(name)
    if directory and local_spec and not (spec and spec.origin):
        return [directory / name]
    return _get_locations(spec)


def _get_locations(spec: ModuleSpec | None) -> list[Path]:
    if spec is None:
        return []
    locations = spec.submodule_search_locations or [spec.origin or ""]
    return [Path(location).absolute() for location in locations if location and Path(location).exists()]


def _may_read_files(path: Path) -> bool:
    references = CodeReferences()
    references.add_source_file(path)
    return references.may_read_files


def _add_module(name: str, directory: Path, roots: dict[Path, _ImportRoot], selection: FileSelection) -> None:
    for location in find_module(name, directory):
        is_installed = is_library_path(location) or any(location.parent.glob("*.dist-info"))
        if is_installed and location.parent != directory:
            selection.libraries.add(name)
            continue
        selection.modules.add(name)
        root = roots.setdefault(location.parent, _ImportRoot(location.parent))
        (root.packages if location.is_dir() else root.module_files).add(location.name)


def _add_files(root: _ImportRoot, references: CodeReferences, selection: FileSelection) -> None:
    def should_enter(path: PurePosixPath) -> bool:
        return root.includes_data or path.parts[0] in root.packages or references.mentions_path(path)

    listed_files = dict(islice(list_files(root.directory, should_enter), MAX_LISTED_FILES))
    if len(listed_files) == MAX_LISTED_FILES:
        raise InputError(
            f"{root.directory} holds a plug-in, and more than {MAX_LISTED_FILES:,} files. "
            f"Move the plug-in to a directory of its own, or list the other directories in {IGNORE_FILE}."
        )
    image_counts = Counter(
        parent for path, kind in listed_files.items() if kind is FileKind.IMAGE for parent in path.parents
    )
    # The root is the parent of every path, so only the images directly in it can make it a corpus.
    top_level_image_count = sum(
        len(path.parts) == 1 for path, kind in listed_files.items() if kind is FileKind.IMAGE
    )
    for path, kind in listed_files.items():
        is_top_level = len(path.parts) == 1
        is_in_package = not is_top_level and path.parts[0] in root.packages
        is_named = references.mentions_path(PurePosixPath(*path.parts[1:]) if is_in_package else path)
        is_in_corpus = not is_top_level and image_counts[path.parent] > MAX_UNNAMED_IMAGES
        is_in_used_directory = is_in_package or (not is_top_level and references.mentions_path(path.parent))
        is_imported = str(path) in root.module_files or (is_in_package and path.suffix in CODE_SUFFIXES)

        if kind is FileKind.SECRET:
            is_selected, is_used = False, is_named or is_imported
        elif kind is FileKind.IGNORED:
            # Generated modules and compiled extensions are commonly ignored by git, and are still needed.
            is_selected, is_used = is_imported, is_named
        elif kind is FileKind.IMAGE:
            is_used = is_named or is_in_used_directory
            # A pattern such as "*.png" would match a whole corpus, so there only a literal file name selects an image.
            is_among_many = is_in_corpus or (is_top_level and top_level_image_count > MAX_UNNAMED_IMAGES)
            is_selected = (is_named and path.name in references.path_parts) if is_among_many else is_used
        elif kind is FileKind.DOCUMENT:
            is_selected = is_used = is_named
        elif is_top_level and path.suffix in CODE_SUFFIXES:
            may_be_imported = references.has_dynamic_imports and path.stem not in sys.stdlib_module_names
            is_selected = is_used = is_imported or is_named or (root.includes_data and may_be_imported)
        else:
            is_data = root.includes_data and (is_in_used_directory or not is_in_corpus)
            is_selected = is_used = is_named or is_in_package or is_data

        if is_selected:
            selection.files.setdefault(str(path), root.directory / path)
        elif is_used:
            selection.omitted_files[root.directory / path] = kind
