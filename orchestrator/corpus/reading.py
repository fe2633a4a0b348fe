"""Reads corpora: lists their files, joins those written as `first+second`, and hashes them. No image is decoded."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Union

from paraph.orchestrator.corpus.directories import list_directory
from paraph.orchestrator.corpus.hashing import DigestCache, hash_files
from paraph.orchestrator.corpus.listing import ListedFile, Listing, get_natural_sort_key
from paraph.orchestrator.corpus.manifest import list_frame, list_manifest
from paraph.orchestrator.corpus.selection import check_patterns, select_writers, split_excluded
from paraph.shared.errors import InputError
from paraph.shared.records.corpus import Corpus, Label, Sample, UnreadableFile, Writer

if TYPE_CHECKING:
    import pandas as pd

JOINER = "+"

Source = Union[Path, "pd.DataFrame"]
"""A directory in a known layout, a parent of such directories, or a manifest."""


def read_corpus(source: Source, writers: str | None = None, exclude: Sequence[str] = ()) -> Corpus:
    """Read one corpus. `writers` and `exclude` are the values of the options with those names."""
    return read_corpora([(source, writers)], exclude)[0]


def read_corpora(
    sources: Sequence[tuple[Source, str | None]],
    exclude: Sequence[str] = (),
    cache: DigestCache | None = None,
) -> list[Corpus]:
    """Read each source, restricted to its value of `--writers`. A file that cannot be opened is listed as unreadable.

    Each pattern of `exclude` must match a file in at least one of the corpora.
    """
    part_lists = [
        [_list_source(part) for part in (split_joined_path(source) if isinstance(source, Path) else [source])]
        for source, _ in sources
    ]
    listings = [_join_listings(parts) for parts in part_lists]
    check_patterns(exclude, [(listing.files, listing.root) for listing in listings])
    corpora = []
    for listing, parts, (_, writers) in zip(listings, part_lists, sources, strict=True):
        selected_files = listing.files if writers is None else _select_in_parts(listing, parts, writers)
        selected_writers = {file.writer for file in selected_files}
        unselected_files = [file for file in listing.files if file.writer not in selected_writers]
        files, excluded_names = split_excluded(selected_files, exclude, listing.root)
        empty_corpus = Corpus(
            name=listing.name,
            root=str(listing.root),
            layout=listing.layout,
            writers=(),
            excluded=tuple(excluded_names),
            unchosen=tuple(file.sample.name for file in unselected_files),
            total_writer_count=len({file.writer for file in listing.files}),
            ignored=tuple(listing.ignored),
            notes=tuple(listing.notes),
        )
        corpora.append(replace_files(empty_corpus, files, cache))
    return corpora


def replace_files(corpus: Corpus, files: Sequence[ListedFile], cache: DigestCache | None = None) -> Corpus:
    """Return `corpus` with exactly these files. Those that have no digest yet are hashed now."""

    def get_sort_key(file: ListedFile) -> tuple[bool, tuple[str, str]]:
        return file.sample.label is not Label.GENUINE, get_natural_sort_key(file.sample.name)

    unhashed_paths = list(dict.fromkeys(sample.path for _, sample in files if not sample.digest))
    digests = (cache.hash_files if cache else hash_files)(corpus.root, unhashed_paths)
    writer_samples: dict[str, list[Sample]] = defaultdict(list)
    unreadable = []
    for writer, sample in sorted(files, key=get_sort_key):
        digest = sample.digest or digests[sample.path]
        if isinstance(digest, InputError):
            unreadable.append(UnreadableFile(writer=writer, sample=sample, message=str(digest)))
        else:
            writer_samples[writer].append(replace(sample, digest=digest))
    names = sorted(writer_samples, key=get_natural_sort_key)
    writers = tuple(Writer(name=name, samples=tuple(writer_samples[name])) for name in names)
    return corpus.replace_fields(writers=writers, unreadable=unreadable)


def split_joined_path(path: Path) -> list[Path]:
    """Return the absolute paths that `path` joins with plus signs. A plus sign may also be part of a name."""
    absolute_path = path.expanduser().absolute()
    if os.path.lexists(absolute_path):
        return [absolute_path]
    segments = str(path).split(JOINER)
    for count in range(len(segments) - 1, 0, -1):
        first_path = Path(JOINER.join(segments[:count])).expanduser().absolute()
        if segments[count] and os.path.lexists(first_path):
            return [first_path, *split_joined_path(Path(JOINER.join(segments[count:])))]
    return [absolute_path]


def _list_source(source: Source) -> Listing:
    if not isinstance(source, Path):
        if not hasattr(source, "attrs"):
            raise InputError(
                f"A corpus is a path or a pandas DataFrame, and this is a {type(source).__name__}."
            )
        return list_frame(source)
    # Links are not resolved, because layouts read the names of directories.
    absolute_path = Path(os.path.normpath(source.expanduser().absolute()))
    try:
        if absolute_path.is_dir():
            return list_directory(absolute_path)
        if absolute_path.exists():
            return list_manifest(absolute_path)
    except OSError as error:
        raise InputError(
            f"The corpus {source} cannot be read ({error.strerror}). Fix its path or permissions."
        ) from error
    raise InputError(
        f"The corpus {source} does not exist. Name a directory of signatures, or a CSV manifest."
    )


def _join_listings(parts: Sequence[Listing]) -> Listing:
    """Prefix each writer with the name of its corpus. Roles and folds are dropped, since each part has its own."""
    if len(parts) == 1:
        return parts[0]
    for name, count in Counter(part.name for part in parts).items():
        if count > 1:
            raise InputError(
                f"{count} of the joined corpora are called {name}. Give each once, or rename one."
            )
    root = Path(os.path.commonpath([part.root for part in parts]))
    files: list[ListedFile] = []
    ignored_paths: list[str] = []
    notes = [note for part in parts for note in part.notes]
    for part in parts:
        directory = part.root.relative_to(root)
        for writer, sample in part.files:
            moved_sample = replace(sample, path=(directory / sample.path).as_posix(), role=None, fold=None)
            files.append(ListedFile(f"{part.name}/{writer}", moved_sample))
        ignored_paths += [(directory / path).as_posix() for path in part.ignored]
        if any(sample.role or sample.fold for _, sample in part.files):
            notes.append(
                f"The roles and folds of {part.name} are not used, because it is joined with others."
            )
    layout = ", ".join(dict.fromkeys(part.layout for part in parts))
    return Listing(JOINER.join(part.name for part in parts), root, layout, files, ignored_paths, notes)


def _select_in_parts(listing: Listing, parts: Sequence[Listing], writers: str) -> list[ListedFile]:
    """`writers` is one list for all the parts of `listing`, or a list for each, as in "1-27+1-80"."""
    writer_lists = writers.split(JOINER)
    if len(parts) == 1 or len(writer_lists) == 1:
        return select_writers(listing.files, writers, listing.name)
    if len(writer_lists) != len(parts):
        raise InputError(
            f"The writers {writers!r} are {len(writer_lists)} lists, and {listing.name} joins {len(parts)} corpora. "
            "Give one list for each."
        )
    selected_writers = {
        f"{part.name}/{file.writer}"
        for part, writer_list in zip(parts, writer_lists, strict=True)
        for file in select_writers(part.files, writer_list, part.name)
    }
    return [file for file in listing.files if file.writer in selected_writers]
