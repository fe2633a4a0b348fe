"""What a directory or a manifest says about its files, before any of them is opened."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from paraph.shared.errors import InputError
from paraph.shared.records.corpus import GENUINE, OTHER_KINDS, SKILLED, Label, Sample, SampleRole

MAX_FILES = 5_000_000

LABEL_WORDS = {
    **dict.fromkeys(("genuine", "genuines", "original", "originals", "real"), Label.GENUINE),
    **dict.fromkeys(("forgery", "forgeries", "forged", "skilled", "skilled forgery", "fake"), Label.FORGERY),
}

ROLE_WORDS = {
    **dict.fromkeys(("train", "training", "development"), SampleRole.TRAIN),
    **dict.fromkeys(("reference", "references", "enrolment", "enrollment"), SampleRole.REFERENCE),
    **dict.fromkeys(("test", "testing", "evaluation", "questioned"), SampleRole.TEST),
}

_NUMBER = re.compile(r"[0-9]+")


class ListedFile(NamedTuple):
    writer: str
    sample: Sample


@dataclass(frozen=True)
class Listing:
    """The files of one corpus, with paths relative to `root`."""

    name: str
    root: Path
    layout: str
    files: Sequence[ListedFile]
    ignored: Sequence[str] = ()
    notes: Sequence[str] = ()


def build_sample(path: str, label: Label, kind: str = "", **fields: Any) -> Sample:
    """Return the sample at `path`. An empty `kind` means genuine or skilled, as `label` says."""
    genuine = OTHER_KINDS[kind] if label is Label.OTHER else label is Label.GENUINE
    kind = kind or (GENUINE if genuine else SKILLED)
    return Sample(path=path, genuine=genuine, kind=kind, counted=label is not Label.OTHER, **fields)


def normalise_writer_name(location: str, text: str, spellings: dict[str, str]) -> str:
    """Return `text` without stray spaces, and add it to `spellings`, which holds the names of the rows above."""
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    first_spelling = spellings.setdefault(name.casefold(), name)
    if first_spelling != name:
        raise InputError(
            f"{location}: writer {name!r} differs from {first_spelling!r} only in letter case. "
            "Spell one person one way, and give two people different names."
        )
    return name


def get_natural_sort_key(text: str) -> tuple[str, str]:
    """Return a sort key that puts 2 before 10."""
    return _NUMBER.sub(lambda number: number[0].zfill(20), text.casefold()), text


def format_names(names: Sequence[str], max_count: int = 3) -> str:
    """Return the first `max_count` names, followed by the number of remaining ones."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder
