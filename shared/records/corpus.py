"""A corpus once it has been read: who wrote which file, what was left out, and what was measured on each scan."""

from collections import Counter
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import Self

from paraph.shared.digests import compute_digest
from paraph.shared.records.base import Record, Region, make_slotted_record

GENUINE = "genuine"
SKILLED = "skilled"
"""The two kinds of sample that every corpus has."""
SIMPLE = "simple"
OPPOSITE_HAND = "opposite-hand"
DISGUISED = "disguised"
UNLABELLED = "unlabelled"
OTHER_KINDS = {SIMPLE: False, DISGUISED: True, OPPOSITE_HAND: True, UNLABELLED: False}
"""Kinds that do not count in the main error rates unless they are chosen, and whether the true writer made them."""


SYNTHETIC_NOTICE = "SYNTHETIC.txt"
"""The file that Paraph puts in a corpus that it has drawn. It is not a stray file."""


def normalise_kind(words: str) -> str:
    """Return the canonical spelling of a kind, such as "opposite-hand" for "Opposite Hand"."""
    return "-".join(words.casefold().replace("_", " ").split())


class Label(IntEnum):
    """How a signature counts in the error rates. Stored arrays hold these numbers."""

    GENUINE = 0
    FORGERY = 1
    """A forgery of a kind that counts as skilled."""
    RANDOM = 2
    """A random forgery: another writer's own signature. Protocols choose these, and no corpus holds them."""
    OTHER = 3
    """Any other kind, such as a disguised signature. It is scored, but trains nothing."""

    def __str__(self) -> str:
        return self.name.lower()


class SampleRole(StrEnum):
    """The role that a corpus gives to a signature."""

    TRAIN = "train"
    REFERENCE = "reference"
    TEST = "test"


@make_slotted_record
class Sample:
    path: str
    """From the corpus's root, with forward slashes."""
    genuine: bool
    """Whether the writer made it."""
    kind: str
    """How it was made: "genuine", "skilled", "simple", "opposite-hand", "disguised", and so on."""
    counted: bool = True
    """Whether its kind takes part in training and in the main error rates."""
    role: SampleRole | None = None
    fold: int | None = None
    page: int | None = None
    region: Region | None = None
    dpi: float | None = None
    digest: str = ""
    """Of the file's bytes. It is empty until the file has been read."""
    picture: str = ""
    """Of the signature's mask. It is empty until the corpus has been identified."""

    @property
    def label(self) -> Label:
        if not self.counted:
            return Label.OTHER
        return Label.GENUINE if self.genuine and self.kind not in OTHER_KINDS else Label.FORGERY

    @property
    def name(self) -> str:
        """Its path, followed by its page and region if it has them."""
        page = f" page {self.page}" if self.page else ""
        region = f" region {','.join(map(str, self.region))}" if self.region else ""
        return self.path + page + region

    @property
    def content(self) -> tuple[object, ...]:
        """Everything that determines the decoded scan."""
        return self.digest, self.page, self.region, self.dpi


class Writer(Record):
    name: str
    samples: tuple[Sample, ...]
    """Genuine signatures first, then all others, each in the natural order of their paths."""

    def count_samples(self, label: Label) -> int:
        """Return the number of samples with `label`."""
        return self._counts[label]

    @property
    def fold(self) -> int | None:
        return self.samples[0].fold

    @cached_property
    def is_training_only(self) -> bool:
        return all(sample.role is SampleRole.TRAIN for sample in self.samples)

    @cached_property
    def reference_indices(self) -> list[int]:
        """The indices of the signatures that the corpus marks as references."""
        return [index for index, sample in enumerate(self.samples) if sample.role is SampleRole.REFERENCE]

    @property
    def max_references(self) -> int:
        """The largest K that leaves a genuine signature to question."""
        genuine_count, marked_count = self.count_samples(Label.GENUINE), len(self.reference_indices)
        if not marked_count:
            return genuine_count - 1
        return marked_count if genuine_count > marked_count else 0

    @cached_property
    def content_digest(self) -> str:
        """A digest of the writer's scans. It is part of the key of each of the writer's arrays."""
        return compute_digest([sample.content for sample in self.samples])

    @cached_property
    def _counts(self) -> Counter[Label]:
        return Counter(sample.label for sample in self.samples)


class Duplicate(Record):
    """A file that is not used, because it holds the same signature as one that is."""

    path: str
    original: str
    same_bytes: bool = True


class UnreadableFile(Record):
    """A file that is not used, because no signature can be read from it."""

    writer: str
    sample: Sample
    message: str
    """A whole sentence that starts with the file's name."""


class Corpus(Record):
    name: str
    root: str
    """The absolute directory that paths start from, on the machine that read the corpus."""
    layout: str
    writers: tuple[Writer, ...]
    """In the natural order of their names."""
    repeats: tuple[Duplicate, ...] = ()
    unreadable: tuple[UnreadableFile, ...] = ()
    excluded: tuple[str, ...] = ()
    """Files that the user left out."""
    unchosen: tuple[str, ...] = ()
    """The files of the writers that the user did not choose."""
    total_writer_count: int | None = None
    """The number of writers before `--writers` and `--exclude`. Plans of earlier versions do not record it."""
    ignored: tuple[str, ...] = ()
    """Stray files."""
    notes: tuple[str, ...] = ()
    """Sentences on whatever else the user should know, such as a name that disagrees with its directory."""

    @property
    def omitted_writer_count(self) -> int:
        """The number of the corpus's writers who are not in `writers`, or 0 if that is not recorded."""
        return (self.total_writer_count or len(self.writers)) - len(self.writers)

    @property
    def writer_selection(self) -> str | None:
        """For a part of a corpus, a phrase such as `18 of 55 writers`. For a whole corpus it is None."""
        if self.omitted_writer_count:
            return f"{len(self.writers):,} of {self.total_writer_count:,} writers"
        return f"{len(self.writers):,} selected writers" if self.unchosen else None

    @property
    def display_name(self) -> str:
        """The name for every output, such as `cedar` or `cedar (18 of 55 writers)`."""
        return f"{self.name} ({self.writer_selection})" if self.writer_selection else self.name

    def count_samples(self, label: Label) -> int:
        return sum(writer.count_samples(label) for writer in self.writers)

    def replace_fields(self, **fields: object) -> Self:
        """Return a copy with `fields` replaced. Unlike `model_copy`, this drops the cached properties."""
        return self.model_validate({name: getattr(self, name) for name in type(self).model_fields} | fields)

    @cached_property
    def kinds(self) -> set[str]:
        """The kinds of the signatures that do not count as genuine."""
        samples = (sample for writer in self.writers for sample in writer.samples)
        return {sample.kind for sample in samples if sample.label is not Label.GENUINE}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of its writers, their scans, and the labels, roles and folds of those."""

        def get_usage(sample: Sample) -> object:
            return (sample.label, sample.role, sample.fold) if sample.role or sample.fold else sample.label

        return compute_digest(
            [
                (writer.name, writer.content_digest, list(map(get_usage, writer.samples)))
                for writer in self.writers
            ]
        )


class ScanProperty(StrEnum):
    """Something about a scan, other than the signature's shape."""

    PAPER = "paper brightness"
    INK = "ink darkness"
    SIZE = "image size"
    MODE = "file mode"


class LabelLeak(Record):
    """How well one property alone separates genuine signatures from forgeries. An EER of 50% is chance."""

    cue: ScanProperty
    eer_pct: float
    """With one threshold on the property itself, in the better direction."""
    eer_relative_pct: float
    """With one threshold on its distance from the mean of half of the writer's genuine signatures."""
    leaks: bool
    genuine: str
    """Typical values, in words."""
    forged: str


@make_slotted_record
class Measurement:
    mode: str
    """The file's format and pixel mode, such as "PNG RGBA"."""
    size: tuple[int, int]
    """Width and height of the scan, in pixels."""
    ink_size: tuple[int, int]
    """Width and height of the mask."""
    paper: float
    """The typical grey level of the paper, from 0 to 255."""
    ink: float
    """The mean grey level on the mask."""
    picture: str
    """The digest of the mask."""
    fingerprint: str = ""
    """Recognises a recompressed or resized copy. It is empty if no handwriting could be isolated."""


class Measurements(Record):
    """For each of a writer's samples, its measurement or the reason why it cannot be read."""

    samples: tuple[Measurement | str, ...]
    duplicates: tuple[tuple[int, int], ...] = ()
    """The pairs (original, duplicate) of the indices of samples that show the same signature."""
