"""Resolves the names by which a file of claims or of scores refers to signatures."""

import unicodedata
from collections import defaultdict
from pathlib import Path

from paraph.shared.errors import InputError
from paraph.workers.protocols.base import Dataset, SampleId

TRAINING_PREFIX = "training:"
"""Precedes the name of a file of the training corpus, since two corpora may use the same names."""


def list_file_names(dataset: Dataset) -> list[list[str]]:
    """Return, for each writer, the name of each sample."""
    test_writer_count = len(dataset.corpus.writers)
    return [
        [(TRAINING_PREFIX if index >= test_writer_count else "") + sample.name for sample in writer.samples]
        for index, writer in enumerate(dataset.writers)
    ]


class FileNameIndex:
    """Finds a signature by its name in the corpus, by any longer path, or by a unique suffix of its path."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._names = dataset, list_file_names(dataset)
        self._by_exact_name = {
            name: (writer, sample)
            for writer, names in enumerate(self._names)
            for sample, name in enumerate(names)
        }
        self._by_normalised_name: dict[str, list[SampleId | None]] = defaultdict(list)
        self._by_suffix: dict[str, list[SampleId | None]] = defaultdict(list)
        for name, (writer, sample) in self._by_exact_name.items():
            self._add_name(
                dataset.get_corpus(writer).root, name.removeprefix(TRAINING_PREFIX), (writer, sample)
            )
        for corpus in filter(None, (dataset.corpus, dataset.training)):
            duplicates = [duplicate.path for duplicate in corpus.repeats]
            unreadable = [file.sample.name for file in corpus.unreadable]
            for name in (*duplicates, *unreadable, *corpus.excluded, *corpus.unchosen):
                self._add_name(corpus.root, name, None)

    def find_sample(self, name: str) -> SampleId | None:
        """Return the sample that `name` refers to, or None for a file of the corpus that the run does not use.

        An unknown or ambiguous name raises an InputError.
        """
        if name in self._by_exact_name:
            return self._by_exact_name[name]
        matches = self._list_matches(name.removeprefix(TRAINING_PREFIX))
        if not matches:
            raise InputError(
                f"{name} is not a signature of {self._dataset.corpus.name}. Give each file's path from the "
                f"corpus's directory, such as {self._names[0][0]}."
            )
        if name.startswith(TRAINING_PREFIX):
            if not self._dataset.training:
                raise InputError(f"{name} is a file of a training corpus. Give that with --train-corpus.")
            first_training_writer = len(self._dataset.corpus.writers)
            matches = [match for match in matches if match and match[0] >= first_training_writer] or [None]
        if len(set(matches)) > 1:
            examples = [self._names[writer][sample] for writer, sample in filter(None, matches)][:2]
            raise InputError(
                f"{name} matches {len(matches)} files, such as {' and '.join(examples)}. Add its directories."
            )
        return matches[0]

    def _list_matches(self, name: str) -> list[SampleId | None]:
        full_path, *suffixes = _list_path_suffixes(name)
        candidates = [
            self._by_normalised_name.get(full_path),
            self._by_suffix.get(full_path),
            *map(self._by_normalised_name.get, suffixes),
        ]
        return next(filter(None, candidates), [])

    def _add_name(self, root: str, name: str, sample_id: SampleId | None) -> None:
        self._by_normalised_name[_list_path_suffixes(name)[0]].append(sample_id)
        for suffix in _list_path_suffixes(f"{Path(root).as_posix()}/{name}"):
            self._by_suffix[suffix].append(sample_id)


def _list_path_suffixes(path: str) -> list[str]:
    """Return the case-folded suffixes of a path with forward slashes, longest first."""
    normalised = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    parts = [part.strip() for part in normalised.split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))] or [""]
