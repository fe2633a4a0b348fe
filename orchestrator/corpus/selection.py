"""Selects the part of a corpus that `--writers` and `--exclude` ask for."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from paraph.orchestrator.corpus.listing import ListedFile, format_names, get_natural_sort_key
from paraph.shared.errors import InputError

_RANGE = re.compile(r"([0-9]{1,9})(?:\s*[-–]\s*([0-9]{1,9}))?")
_TRAILING_NUMBER = re.compile(r"[0-9]{1,9}$")


def select_writers(files: Sequence[ListedFile], writers: str, corpus_name: str) -> list[ListedFile]:
    """Return the files of `writers`, a list of names, numbers and ranges such as "1-27,40".

    A number matches the end of a writer's name.
    """
    names = sorted({file.writer for file in files}, key=get_natural_sort_key)
    numbers = {name: int(digits) for name in names for digits in _TRAILING_NUMBER.findall(name)[:1]}
    selected_names: set[str] = set()
    for word in filter(None, map(str.strip, writers.split(","))):
        matching_names = [name for name in names if name.casefold() == word.casefold()]
        range_match = _RANGE.fullmatch(word)
        if not matching_names and range_match:
            first, last = int(range_match[1]), int(range_match[2] or range_match[1])
            matching_names = [name for name, number in numbers.items() if first <= number <= last]
        if not matching_names:
            raise InputError(
                f"{corpus_name} has no writer {word!r}. Give names, numbers or ranges, such as 1-27,40. "
                f"Its writers are {format_names(names, 5)}."
            )
        selected_names.update(matching_names)
    return [file for file in files if file.writer in selected_names]


def check_patterns(patterns: Sequence[str], corpora: Sequence[tuple[Sequence[ListedFile], Path]]) -> None:
    """Raise an InputError if a pattern matches no file of `corpora`, each given as its files and its root."""
    for pattern in patterns:
        if not any(_match_pattern(files, pattern, root) for files, root in corpora):
            raise InputError(
                f"--exclude {pattern} matches no file of the corpus. Give a file's path as messages show it, "
                "a directory, or a pattern in quotes, such as '*/forged/1.png'."
            )


def split_excluded(
    files: Sequence[ListedFile], patterns: Sequence[str], root: Path
) -> tuple[list[ListedFile], list[str]]:
    """Return the files that match none of `patterns`, and the names of those that match one."""
    excluded_names = {name for pattern in patterns for name in _match_pattern(files, pattern, root)}
    remaining_files = [file for file in files if file.sample.name not in excluded_names]
    return remaining_files, sorted(excluded_names, key=get_natural_sort_key)


def _match_pattern(files: Sequence[ListedFile], pattern: str, root: Path) -> list[str]:
    """Return the sample names that a file, directory or glob matches, relative to `root` or the working directory."""
    pattern = pattern.replace("\\", "/").rstrip("/")
    relative_to_root = Path(os.path.relpath(Path(pattern).expanduser(), root)).as_posix()
    globs = {pattern.removeprefix("./"), relative_to_root}

    def is_match(file: ListedFile) -> bool:
        path = PurePosixPath(file.sample.path)
        names = [file.sample.name, str(path), path.name, *map(str, path.parents[:-1])]
        return any(name == glob or fnmatchcase(name, glob) for glob in globs for name in names)

    return [file.sample.name for file in files if is_match(file)]
