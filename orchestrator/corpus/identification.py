"""Decides which files of a corpus are used, once and for all systems.

Each signature is used once, because a reference that came back as a questioned signature would improve the result.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from paraph.orchestrator.corpus.listing import ListedFile, format_names
from paraph.shared.errors import InputError
from paraph.shared.records.corpus import (
    Corpus,
    Duplicate,
    Measurement,
    Measurements,
    Sample,
    UnreadableFile,
    Writer,
)
from paraph.workers.preprocessing.near_duplicates import find_originals
from paraph.workers.protocols.known_corpora import is_known_repeat

_MAX_ERRORS_SHOWN = 5


@dataclass(frozen=True)
class IdentifiedCorpus:
    corpus: Corpus
    """Without duplicates and unreadable files, which it lists."""
    measurements: dict[str, Measurement]
    """By the name of the sample."""
    conflicts: dict[str, str]
    """A message for each duplicate whose writer or label differs from its original's, by the duplicate's name."""


def apply_measurements(
    corpus: Corpus, outcomes: Mapping[str, Measurements], earlier_outcomes: Iterable[Measurements] = ()
) -> IdentifiedCorpus:
    """Set aside the unreadable files and the duplicates of `corpus`. Only different writers are compared here.

    `outcomes` is keyed by writer name. A writer who is not in it has been identified before, and their files are
    compared by the fingerprints in `earlier_outcomes`.
    """
    earlier_measurements = {
        outcome.picture: outcome
        for writer_outcomes in earlier_outcomes
        for outcome in writer_outcomes.samples
        if not isinstance(outcome, str)
    }
    files: list[ListedFile] = []
    writer_indices, known_pairs = [], []
    measurements = {}
    unreadable = list(corpus.unreadable)
    for writer_index, writer in enumerate(corpus.writers):
        measured = outcomes.get(writer.name)
        file_indices = {}
        for index, sample in enumerate(writer.samples):
            outcome = measured.samples[index] if measured else earlier_measurements.get(sample.picture)
            if isinstance(outcome, str):
                unreadable.append(UnreadableFile(writer=writer.name, sample=sample, message=outcome))
                continue
            if outcome:
                measurements[sample.name] = outcome
            file_indices[index] = len(files)
            files.append(
                ListedFile(writer.name, replace(sample, picture=outcome.picture) if outcome else sample)
            )
            writer_indices.append(writer_index)
        if measured:
            known_pairs += [
                (file_indices[first], file_indices[second]) for first, second in measured.duplicates
            ]

    originals = find_originals(
        [file.sample.picture for file in files],
        [_get_fingerprint(measurements, file.sample) for file in files],
        [_get_class(file) for file in files],
        writer_indices,
        known_pairs,
    )
    writer_samples = defaultdict(list)
    duplicates = list(corpus.repeats)
    conflicts = {}
    for file, original_index in zip(files, originals, strict=True):
        original = files[original_index]
        if original is file:
            writer_samples[file.writer].append(file.sample)
            continue
        same_bytes = file.sample.content == original.sample.content
        duplicates.append(
            Duplicate(path=file.sample.name, original=original.sample.name, same_bytes=same_bytes)
        )
        classes = _get_class(original), _get_class(file)
        if classes[0] != classes[1] and not is_known_repeat(corpus, *classes):
            conflicts[file.sample.name] = _describe_conflict(file, original)

    writers = [Writer(name=name, samples=tuple(samples)) for name, samples in writer_samples.items()]
    distinct_corpus = corpus.replace_fields(writers=writers, repeats=duplicates, unreadable=unreadable)
    return IdentifiedCorpus(distinct_corpus, measurements, conflicts)


def validate_corpora(identified_corpora: Sequence[IdentifiedCorpus]) -> list[Corpus]:
    """Return the test corpus, followed by the training corpus if there is one.

    Raises an InputError if a run cannot use one of them, or if the two have a signature in common.
    """
    for identified in identified_corpora:
        _check_usable(identified)
    if len(identified_corpora) > 1:
        test, training = identified_corpora
        check_disjoint(test.corpus, training.corpus, test.measurements, training.measurements)
    return [identified.corpus for identified in identified_corpora]


def check_disjoint(
    test: Corpus,
    training: Corpus,
    test_measurements: Mapping[str, Measurement] | None = None,
    training_measurements: Mapping[str, Measurement] | None = None,
) -> None:
    """Raise an InputError if the corpora share a file, a mask or, given their measurements, a near-duplicate."""
    samples: list[Sample] = []
    fingerprints, groups = [], []
    for corpus, measurements in ((training, training_measurements), (test, test_measurements)):
        for writer in corpus.writers:
            samples += writer.samples
            fingerprints += [_get_fingerprint(measurements or {}, sample) for sample in writer.samples]
            groups += [(corpus is test, writer.name, sample.genuine) for sample in writer.samples]
    training_count = sum(len(writer.samples) for writer in training.writers)
    digests = [sample.picture or sample.content for sample in samples]
    originals = find_originals(digests, fingerprints, groups, [is_test for is_test, *_ in groups])
    shared_indices = [
        index for index in range(training_count, len(samples)) if originals[index] < training_count
    ]
    if not shared_indices:
        return
    first_name, *remaining_names = [samples[index].name for index in shared_indices]
    remainder = f", and so are {format_names(remaining_names)}" if remaining_names else ""
    raise InputError(
        f"{first_name} of {test.name} is also {samples[originals[shared_indices[0]]].name} of the training "
        f"corpus{remainder}. Test writers must be new to the classifier: remove them from one corpus."
    )


def _check_usable(identified: IdentifiedCorpus) -> None:
    corpus = identified.corpus
    errors = list(identified.conflicts.values())
    if not corpus.writers:
        errors.append(f"{corpus.name} has no signature that can be used.")
        errors += [file.message for file in corpus.unreadable]
    if len(errors) > _MAX_ERRORS_SHOWN:
        errors[_MAX_ERRORS_SHOWN:] = [
            f"`paraph check` lists these and {len(errors) - _MAX_ERRORS_SHOWN:,} more."
        ]
    if errors:
        # The notes often hold the cause, such as a corpus that was unpacked twice.
        raise InputError("\n".join([*errors, *corpus.notes]))


def _get_fingerprint(measurements: Mapping[str, Measurement], sample: Sample) -> str:
    return measurements[sample.name].fingerprint if sample.name in measurements else ""


def _get_class(file: ListedFile) -> tuple[str, bool]:
    return file.writer, file.sample.genuine


def _describe_conflict(duplicate: ListedFile, original: ListedFile) -> str:
    def describe_file(file: ListedFile) -> str:
        return f"{file.sample.name} (writer {file.writer}, {'genuine' if file.sample.genuine else 'forgery'})"

    if duplicate.sample.content == original.sample.content:
        relation = "has the same bytes as"
    elif duplicate.sample.picture == original.sample.picture:
        relation = "has the same mask as"
    else:
        relation = "shows the same signature as"
    return (
        f"{describe_file(duplicate)} {relation} {describe_file(original)}. "
        "Remove the one that is wrong, or leave it out with --exclude."
    )
