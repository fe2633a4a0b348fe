"""Recognises the corpora for which published protocols specify their own sizes."""

import re
from dataclasses import dataclass

from paraph.shared.records.corpus import Corpus


@dataclass(frozen=True)
class KnownCorpus:
    path_pattern: str
    """Matches the end of each file's path without its suffix, so that a manifest of the corpus is recognised too."""
    writer_count: int
    file_count: int | None = None
    """None if copies of the corpus differ."""


KNOWN_CORPORA = {
    "CEDAR": KnownCorpus(r"(original|forgeries)_\d+_\d+", 55, 2640),
    "Hindi": KnownCorpus(r"h-s-\d+-[gf]-\d+", 160, 8640),
    "Bengali": KnownCorpus(r"b-s-\d+-[gf]-\d+", 100, 5400),
    "UTSig": KnownCorpus(r"(genuine|forgery/[^/]+)/\d+/[^/]+|c\d{3}[gf]\d+", 115, 8280),
    "MCYT": KnownCorpus(r"\d{4}[vf]\d+", 75, 2250),
    "GPDS": KnownCorpus(r"cf?-\d+-\d+", 881),
}
_UTSIG_DUPLICATES = ({("86", False), ("87", False)}, {("15", True), ("15", False)})


def has_known_file_names(corpus: Corpus, name: str) -> bool:
    """Return whether the files are named as in the known corpus `name`. They may be a subset of it."""
    pattern = re.compile(rf"({KNOWN_CORPORA[name].path_pattern})\.\w+$", re.IGNORECASE)
    return all(pattern.search(f"{corpus.root}/{writer.samples[0].path}") for writer in corpus.writers)


def recognise_corpus(corpus: Corpus, require_complete: bool = False) -> str | None:
    """Return the name of the known corpus that has these writers. With `require_complete`, no file may be missing."""
    for name, known_corpus in KNOWN_CORPORA.items():
        if len(corpus.writers) == known_corpus.writer_count and has_known_file_names(corpus, name):
            file_count = sum(len(writer.samples) for writer in corpus.writers) + len(corpus.repeats)
            is_incomplete = (
                corpus.excluded or corpus.unreadable or known_corpus.file_count not in (None, file_count)
            )
            return None if require_complete and is_incomplete else name
    return None


def is_known_repeat(corpus: Corpus, first: tuple[str, bool], second: tuple[str, bool]) -> bool:
    """Return whether the published corpus itself has one file under both (writer name, is genuine) pairs."""
    entries = {(re.split(r"[^0-9]", writer)[-1].lstrip("0"), genuine) for writer, genuine in (first, second)}
    return entries in _UTSIG_DUPLICATES and has_known_file_names(corpus, "UTSig")
