"""Lists a directory tree: matches each image against the layouts, and reports the files that match none."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from paraph.orchestrator.corpus.layouts import (
    DIRECTORY_LAYOUTS,
    FLAT_UTSIG,
    NAME_LAYOUTS,
    SIGCOMP_2010,
    DirectoryInfo,
    Layout,
    PathParts,
)
from paraph.orchestrator.corpus.listing import MAX_FILES, Listing, format_names, get_natural_sort_key
from paraph.orchestrator.corpus.parts import MatchedFile, assign_writer_names, split_into_parts
from paraph.shared.errors import InputError
from paraph.shared.records.corpus import SYNTHETIC_NOTICE, UNLABELLED, Label

_SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_IMAGE_EXTENSIONS = {
    "png",
    "tif",
    "tiff",
    "bmp",
    "jpg",
    "jpeg",
    "jfif",
    "webp",
    "gif",
    "pbm",
    "pgm",
    "ppm",
    "pnm",
}
_IMAGE_EXTENSIONS |= {"pdf", "heic", "heif"}
_UNSUPPORTED_EXTENSIONS = {"avif", "jp2", "jxl", "svg", "psd", "pcx", "tga"}


class _SkipReason(StrEnum):
    """Why a file is not used, as a note words it. Files that are not images get no note."""

    UNMATCHED = "images whose name and directory fit no layout"
    UNSUPPORTED = "pictures in a format that is not read; save signatures as PNG, TIFF, JPEG, BMP or WebP"
    NOT_AN_IMAGE = "not an image"


@dataclass(frozen=True)
class _Directory:
    parts: PathParts
    """Relative to the root of the traversal."""
    file_names: list[str]
    skipped_names: list[str]
    """Hidden entries, and links to an ancestor. A directory's name ends in a slash."""


def list_directory(root: Path) -> Listing:
    """List the signatures under the absolute path `root`. Raises an InputError if no file matches a layout."""
    matched_files: list[MatchedFile] = []
    skipped_paths: dict[_SkipReason, list[str]] = defaultdict(list)
    notes: list[str] = []
    for directory in _walk_tree(root):
        prefix = "".join(f"{part}/" for part in directory.parts)
        absolute_parts = root.parts + directory.parts
        skipped_paths[_SkipReason.NOT_AN_IMAGE] += [prefix + name for name in directory.skipped_names]
        directory_files = []
        outcomes = _match_directory(absolute_parts, prefix, directory.file_names)
        for name, outcome in zip(directory.file_names, outcomes, strict=True):
            if isinstance(outcome, MatchedFile):
                directory_files.append(outcome)
            elif name != SYNTHETIC_NOTICE:
                skipped_paths[outcome].append(prefix + name)
        directory_files = _correct_flat_directory(directory_files, absolute_parts)
        notes += _describe_disagreements(directory_files)
        matched_files += directory_files

    ignored_paths, skip_notes = [], []
    for reason, paths in skipped_paths.items():
        paths = sorted(map(_make_printable, paths), key=get_natural_sort_key)
        ignored_paths += paths
        if reason is not _SkipReason.NOT_AN_IMAGE:
            skip_notes.append(f"Not used ({len(paths):,}): {reason}: {format_names(paths)}.")
    ignored_paths.sort(key=get_natural_sort_key)
    if not matched_files:
        raise _build_no_corpus_error(root, skip_notes, ignored_paths)

    notes += _describe_unknown_kinds(matched_files)
    parts = split_into_parts(matched_files)
    listed_files, part_notes = assign_writer_names(parts)
    bases = {part.base for part in parts}
    name = Path(*max(bases.pop(), root.parts, key=len)).name if len(bases) == 1 else root.name
    layout_name = " + ".join(sorted({part.layout.name for part in parts}))
    notes = [*part_notes, *sorted(notes), *sorted(skip_notes)]
    return Listing(name, root, layout_name, listed_files, ignored_paths, notes)


def _walk_tree(root: Path) -> Iterator[_Directory]:
    """Yield each directory, in an order that does not depend on the file system.

    Symbolic links are followed, since labs assemble corpora from them.
    """
    pending: list[tuple[PathParts, tuple[Path, ...]]] = [((), (root.resolve(),))]
    entry_count = 0
    while pending:
        parts, ancestors = pending.pop()
        directory = _Directory(parts, [], [])
        for entry in _list_entries(root.joinpath(*parts), MAX_FILES - entry_count, root):
            entry_count += 1
            is_hidden = entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES
            if not _is_directory(entry):
                (directory.skipped_names if is_hidden else directory.file_names).append(entry.name)
                continue
            real_path = Path(entry).resolve() if entry.is_symlink() else ancestors[-1] / entry.name
            if is_hidden or any(ancestor.is_relative_to(real_path) for ancestor in ancestors):
                directory.skipped_names.append(f"{entry.name}/")
            else:
                pending.append(((*parts, entry.name), (*ancestors, real_path)))
        yield directory


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A broken link is reported by name when it is read, if a layout matches it.
        return False


def _list_entries(directory: Path, max_count: int, root: Path) -> list[os.DirEntry[str]]:
    entries: list[os.DirEntry[str]] = []
    try:
        with os.scandir(directory) as iterator:
            for entry in iterator:
                entries.append(entry)
                if len(entries) > max_count:
                    raise InputError(
                        f"{root} holds more than the limit of {MAX_FILES:,} files and directories. "
                        "Name the corpus's own directory, or list the files to use in a CSV manifest."
                    )
    except OSError as error:
        raise InputError(
            f"The directory {directory} cannot be read ({error.strerror}). Fix its permissions, or move it away."
        ) from error
    return sorted(entries, key=lambda entry: entry.name)


def _match_directory(parts: PathParts, prefix: str, names: list[str]) -> list[MatchedFile | _SkipReason]:
    """Match by file name if most images allow it, because a copy of CEDAR may also have a directory named genuine."""
    # Without a sibling directory of references, genuine/G001.png belongs to the lab layout.
    has_references = any(Path(*parts[:-1], name).is_dir() for name in ("Reference", "reference", "REFERENCE"))
    layouts = tuple(layout for layout in NAME_LAYOUTS if has_references or layout is not SIGCOMP_2010)
    outcomes = [_match_file(layouts, parts, prefix, name) for name in names]
    match_count = sum(isinstance(outcome, MatchedFile) for outcome in outcomes)
    if match_count and match_count >= outcomes.count(_SkipReason.UNMATCHED):
        return outcomes
    return [_match_file(DIRECTORY_LAYOUTS + layouts, parts, prefix, name) for name in names]


def _match_file(
    layouts: tuple[Layout, ...], parts: PathParts, prefix: str, name: str
) -> MatchedFile | _SkipReason:
    stem, _, extension = name.lower().rpartition(".")
    if extension not in _IMAGE_EXTENSIONS:
        return _SkipReason.UNSUPPORTED if extension in _UNSUPPORTED_EXTENSIONS else _SkipReason.NOT_AN_IMAGE
    path = prefix + name
    for layout in layouts:
        match = layout.match(parts, stem)
        if match is None:
            continue
        if path != _make_printable(path):
            raise InputError(f"The name of {_make_printable(path)} is not UTF-8 text. Rename it.")
        return MatchedFile(path, stem, layout, match)
    return _SkipReason.UNMATCHED


def _make_printable(path: str) -> str:
    return path.encode(errors="replace").decode()


def _correct_flat_directory(files: list[MatchedFile], parts: PathParts) -> list[MatchedFile]:
    """A directory named 2011 that holds every writer's files is not the directory of writer 2011."""
    max_writer_count = max(Counter(file.match.writer for file in files).values(), default=0)
    agreement_count = sum(file.writer == file.match.writer for file in files)
    if 2 * max_writer_count > len(files) or 2 * agreement_count >= len(files):
        return files
    directory = files[0].match.directory
    flat_directory = DirectoryInfo(parts[: len(directory.base) + 1], None, directory.label)
    return [replace(file, match=replace(file.match, directory=flat_directory)) for file in files]


def _describe_disagreements(files: list[MatchedFile]) -> Iterator[str]:
    """Yield a note for each way in which the names of one directory's files disagree with it or with each other."""
    paths_by_note: dict[str, list[str]] = defaultdict(list)
    stem_counts = Counter(file.stem for file in files)
    for file in files:
        match, directory = file.match, file.match.directory
        if file.writer != match.writer:
            note = (
                f"Named for writer {match.writer} but in the directory of writer {directory.writer}, "
                f"and used as writer {directory.writer}"
            )
            paths_by_note[note].append(file.path)
        if directory.label not in (None, match.label):
            note = f"Named as {match.label} but in a {directory.label} directory, and used as {match.label}"
            paths_by_note[note].append(file.path)
        if stem_counts[file.stem] > 1:
            paths_by_note["Named alike but for the extension, so perhaps one scan saved twice"].append(
                file.path
            )
    for note, paths in paths_by_note.items():
        yield f"{note}: {format_names(paths)}."


def _describe_unknown_kinds(files: list[MatchedFile]) -> Iterator[str]:
    paths = [file.path for file in files if file.match.kind == UNLABELLED]
    if paths:
        yield (
            f"The names of {len(paths):,} questioned files do not say who made them: {format_names(paths)}. "
            "They are scored, but count in no error rate. To label them, list them in a manifest."
        )
    flat_utsig_matches = (file.match for file in files if file.layout is FLAT_UTSIG)
    if any(match.label is Label.FORGERY and not match.kind for match in flat_utsig_matches):
        yield (
            "These names do not say which forgeries of UTSig are opposite-hand signatures, so all count as skilled. "
            "To tell them apart, use the original directories or a manifest."
        )


def _describe_file_types(paths: list[str]) -> str:
    if not paths:
        return "It holds no files."
    suffix_counts = Counter(Path(path).suffix.lower() or "without a suffix" for path in paths)
    counts = [f"{count:,} {suffix}" for suffix, count in suffix_counts.most_common()]
    description = f"Its files: {format_names(counts, 6)}."
    if ".fpg" in suffix_counts:
        description += " Files in .fpg hold pen movements (on-line signatures), and Paraph reads only images."
    return description


def _build_no_corpus_error(root: Path, skip_notes: list[str], ignored_paths: list[str]) -> InputError:
    lines = [
        f"{root} holds no signatures in a known layout.",
        *skip_notes,
        _describe_file_types(ignored_paths),
        "Name the files as in one of these:",
        *(f"  {layout.name}: {layout.example}" for layout in NAME_LAYOUTS + DIRECTORY_LAYOUTS),
        "Or give a CSV manifest, with the columns path, writer and label, in place of the directory.",
    ]
    csv_paths = [str(root / path) for path in ignored_paths if path.lower().endswith(".csv")]
    if csv_paths:
        lines.append(f"Perhaps this is one: {format_names(csv_paths)}.")
    return InputError("\n".join(lines))
