"""Separates the corpora under one directory, because writer 1 of each is a different person."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import chain, product, takewhile

from paraph.orchestrator.corpus.layouts import Layout, Match, PathParts
from paraph.orchestrator.corpus.listing import ListedFile, build_sample, format_names, get_natural_sort_key
from paraph.shared.records.corpus import Label, Sample, SampleRole

_MIN_LABEL_FRACTION = 0.9
"""A part holds one label if this fraction of its files have it, which allows for a few misplaced files."""


@dataclass(frozen=True, slots=True)
class MatchedFile:
    path: str
    stem: str
    layout: Layout
    match: Match

    @property
    def writer(self) -> str:
        """The directory takes precedence: a release of BHSig260 names all of writer 123's files for writer 124."""
        return self.match.directory.writer or self.match.writer

    @property
    def sample(self) -> Sample:
        return build_sample(self.path, self.match.label, self.match.kind, role=self.match.role)


@dataclass(frozen=True)
class Part:
    """One corpus under the listed directory."""

    layout: Layout
    base: PathParts
    series: str

    @property
    def parent(self) -> "Part":
        return replace(self, base=self.base[:-1])


Parts = dict[Part, list[MatchedFile]]


def split_into_parts(files: list[MatchedFile]) -> Parts:
    """Group `files` by corpus."""
    groups: dict[tuple[Layout, PathParts, str], list[MatchedFile]] = defaultdict(list)
    for file in files:
        groups[file.layout, file.match.directory.base, file.match.series].append(file)
    parts = {Part(*key): group for key, group in groups.items()}
    parts = _merge_label_directories(parts)
    parts = _merge_writer_directories(parts)
    return _merge_training_and_test_sets(parts)


def assign_writer_names(parts: Parts) -> tuple[list[ListedFile], list[str]]:
    """Return the files and a list of notes. With several parts, a writer's name starts with the part's title."""
    if len(parts) == 1:
        return [ListedFile(file.writer, file.sample) for files in parts.values() for file in files], []
    titles = _choose_titles(list(parts))
    listed_files = [
        ListedFile(f"{titles[part]}/{file.writer}", file.sample)
        for part, files in parts.items()
        for file in files
    ]
    summaries = [
        f"{titles[part]} ({part.layout.name}, {len(files):,} files)" for part, files in parts.items()
    ]
    summaries.sort(key=get_natural_sort_key)
    note = (
        f"This directory holds {len(parts)} corpora: {format_names(summaries, 6)}. They are used together, with their "
        f"writers kept apart under names such as {listed_files[0].writer}. To use one alone, name its own directory."
    )
    return listed_files, [note]


def _merge_label_directories(parts: Parts) -> Parts:
    """A directory of genuine signatures and its one sibling of forgeries are one corpus, whatever their names.

    If a directory's name is a known label, its base is already the parent.
    """
    labels = {}
    siblings: dict[Part, list[Part]] = defaultdict(list)
    for part, files in parts.items():
        [(label, count)] = Counter(file.match.label for file in files).most_common(1)
        if count >= _MIN_LABEL_FRACTION * len(files):
            labels[part] = label
            is_named_for_label = files[0].match.directory.label is not None
            siblings[part if is_named_for_label else part.parent].append(part)
    merged_parts = dict(parts)
    for parent, children in siblings.items():
        has_both_labels = sorted(labels[child] for child in children) == [Label.GENUINE, Label.FORGERY]
        if has_both_labels and (parent in children or parent not in parts):
            merged_parts[parent] = [file for child in children for file in merged_parts.pop(child)]
    return merged_parts


def _merge_writer_directories(parts: Parts) -> Parts:
    """Sibling directories that each hold one writer, and no two the same, are one corpus."""
    siblings: dict[Part, list[Part]] = defaultdict(list)
    for part, files in parts.items():
        if len({file.writer for file in files}) == 1:
            siblings[part.parent].append(part)
    merged_parts = dict(parts)
    for parent, children in siblings.items():
        writer_count = len({parts[child][0].writer for child in children})
        if writer_count == len(children) > 1 and parent not in parts:
            merged_parts[parent] = [file for child in children for file in merged_parts.pop(child)]
    return merged_parts


def _merge_training_and_test_sets(parts: Parts) -> Parts:
    """A competition's training set and its one test set are one corpus, wherever they were unpacked."""
    training_parts = [part for part, files in parts.items() if files[0].match.role is SampleRole.TRAIN]
    test_parts = [part for part, files in parts.items() if files[0].match.role and part not in training_parts]
    candidate_pairs = [
        (training, test)
        for training, test in product(training_parts, test_parts)
        if training.layout is test.layout and len({training.series, test.series} - {""}) < 2
    ]
    pair_counts = Counter(chain.from_iterable(candidate_pairs))
    merged_parts = dict(parts)
    for training, test in candidate_pairs:
        if pair_counts[training] == pair_counts[test] == 1:
            base = training.base[: _count_common_levels([training, test])]
            parent = Part(training.layout, base, training.series or test.series)
            merged_parts[parent] = merged_parts.pop(training) + merged_parts.pop(test)
    return merged_parts


def _count_common_levels(parts: list[Part]) -> int:
    levels = zip(*(part.base for part in parts), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _choose_titles(parts: list[Part]) -> dict[Part, str]:
    """Title each part by its directory, followed by its series or layout where the directory is not unique."""
    common_level_count = _count_common_levels(parts)
    directories = {part: "/".join(part.base[common_level_count:]) for part in parts}
    part_counts = Counter(directories.values())
    titles = {}
    for part, directory in directories.items():
        is_unique = directory and part_counts[directory] == 1
        titles[part] = (
            directory if is_unique else f"{directory}/{part.series or part.layout.name}".lstrip("/")
        )
    return titles
