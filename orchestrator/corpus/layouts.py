"""The layouts of published corpora, each a function that reads a file's writer and label from its path."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from paraph.orchestrator.corpus.listing import LABEL_WORDS
from paraph.shared.records.corpus import DISGUISED, OTHER_KINDS, UNLABELLED, Label, SampleRole, normalise_kind

PathParts = tuple[str, ...]
"""The components of an absolute directory path."""


@dataclass(frozen=True, slots=True)
class DirectoryInfo:
    """What the directories above a file say about it."""

    base: PathParts
    """The corpus's top directory. Writers under different bases are different people."""
    writer: str | None = None
    label: Label | None = None


@dataclass(frozen=True, slots=True)
class Match:
    """What a layout reads from one path."""

    directory: DirectoryInfo
    writer: str
    label: Label
    series: str = ""
    """Distinguishes collections that share a layout and the same writer numbers."""
    kind: str = ""
    """Empty for the kinds "genuine" and "skilled"."""
    role: SampleRole | None = None


@dataclass(frozen=True, eq=False)
class Layout:
    name: str
    example: str
    match: Callable[[PathParts, str], Match | None]
    """Takes a file's directory, and its name in lower case without the extension."""


_WRITER_DIRECTORY = re.compile(r"(?:(?:signatures?|writer|user|person)[-_ ]?)?([0-9]+)", re.IGNORECASE)
_LABEL_DIRECTORIES = {**LABEL_WORDS, "full_org": Label.GENUINE, "full_forg": Label.FORGERY}
_BHSIG260_SCRIPTS = {"h": "Hindi", "b": "Bengali"}


def _strip_zeros(digits: str) -> str:
    """Copies of a corpus pad the same writer number to different widths."""
    return digits.lstrip("0") or "0"


def _get_label(is_forged: object) -> Label:
    return Label.FORGERY if is_forged else Label.GENUINE


@lru_cache(maxsize=64)
def _parse_directory(parts: PathParts) -> DirectoryInfo:
    """Copies of a corpus have a directory for each writer, for each label, for both in either order, or for none."""
    writer, label = None, None
    while len(parts) > 1:
        writer_match = _WRITER_DIRECTORY.fullmatch(parts[-1])
        if writer is None and writer_match:
            writer = _strip_zeros(writer_match[1])
        elif label is None and parts[-1].lower() in _LABEL_DIRECTORIES:
            label = _LABEL_DIRECTORIES[parts[-1].lower()]
        else:
            break
        parts = parts[:-1]
    return DirectoryInfo(parts, writer, label)


def _build_name_matcher(pattern: str) -> Callable[[PathParts, str], Match | None]:
    """Return the `match` function of a layout whose file names hold the writer and the label.

    `pattern` has a group `writer`. A file is forged if the group `forged` matches, or if a group `signer` differs from
    `writer`. A group `script` distinguishes the two halves of BHSig260.
    """
    name_pattern = re.compile(pattern)

    def match_name(parts: PathParts, stem: str) -> Match | None:
        name_match = name_pattern.fullmatch(stem)
        if not name_match:
            return None
        groups = name_match.groupdict()
        writer = groups["writer"]
        is_forged = groups.get("forged") or groups.get("signer", writer) != writer
        series = _BHSIG260_SCRIPTS.get(groups.get("script", ""), "")
        return Match(_parse_directory(parts), _strip_zeros(writer), _get_label(is_forged), series)

    return match_name


def _match_lab(parts: PathParts, stem: str) -> Match | None:
    """A lab's own corpus has anna/genuine/ and anna/forged/, with files of any name."""
    kind = normalise_kind(parts[-1])
    label = Label.OTHER if kind in OTHER_KINDS else LABEL_WORDS.get(parts[-1].lower())
    if label is None or len(parts) < 3:
        return None
    writer = parts[-2]
    return Match(
        DirectoryInfo(parts[:-2], writer, label), writer, label, kind=kind if label is Label.OTHER else ""
    )


_UTSIG_WRITER = re.compile(r"[0-9]{1,3}")
_match_utsig_name = _build_name_matcher(r"c(?P<writer>[0-9]{3})(?:g|(?P<forged>f))[0-9]{2}")


def _match_utsig(parts: PathParts, stem: str) -> Match | None:
    """UTSig has Genuine/15/ and Forgery/Skilled/15/. Forgery also holds Simple and Opposite Hand."""
    if len(parts) < 3 or not _UTSIG_WRITER.fullmatch(parts[-1]):
        return None
    writer = _strip_zeros(parts[-1])
    if parts[-2].lower() == "genuine":
        return Match(DirectoryInfo(parts[:-2], writer), writer, Label.GENUINE)
    if parts[-3].lower() != "forgery":
        return None
    kind = normalise_kind(parts[-2])
    # UTSig's authors count the forgeries in Simple as skilled too.
    is_counted = kind == "simple" or kind not in OTHER_KINDS
    return Match(
        DirectoryInfo(parts[:-3], writer), writer, Label.FORGERY if is_counted else Label.OTHER, kind=kind
    )


def _match_flat_utsig(parts: PathParts, stem: str) -> Match | None:
    """The original directories take precedence over a name such as C001F01, because they give the kind of forgery."""
    name_match = _match_utsig_name(parts, stem)
    return name_match and (_match_utsig(parts, stem) or name_match)


_SIGCOMP2010_NAME = re.compile(r"(?P<initial>[a-z])[0-9]{3}")
_SIGCOMP2010_DIRECTORIES = {
    "reference": (Label.GENUINE, ""),
    "questioned": (Label.OTHER, UNLABELLED),
    "genuine": (Label.GENUINE, ""),
    "simulated": (Label.FORGERY, ""),
    "disguise": (Label.OTHER, DISGUISED),
    "disguised": (Label.OTHER, DISGUISED),
}


def _match_sigcomp2010(parts: PathParts, stem: str) -> Match | None:
    """4NSigComp 2010 has one writer. A file's name starts with the initial of its directory."""
    directory = parts[-1].lower()
    name_match = _SIGCOMP2010_NAME.fullmatch(stem)
    if not name_match or directory not in _SIGCOMP2010_DIRECTORIES or name_match["initial"] != directory[0]:
        return None
    label, kind = _SIGCOMP2010_DIRECTORIES[directory]
    role = SampleRole.REFERENCE if directory == "reference" else SampleRole.TEST
    return Match(DirectoryInfo(parts[:-1]), "1", label, kind=kind, role=role)


_SIGCOMP2011_WRITER_DIRECTORY = re.compile(r"(?P<writer>[0-9]+)(?P<forged>_forg)?", re.IGNORECASE)
_SIGCOMP2011_TRAINING_SET = re.compile(r"offline[ _-]?(?:genuines?|(?P<forged>forgeries))", re.IGNORECASE)
_SIGCOMP2011_TEST_SET = re.compile(
    r"(?:(?P<reference>ref(?:erences?)?)|questioned) ?(?:\([0-9]+\))?", re.IGNORECASE
)
_SIGCOMP2011_SIGNER = r"(?P<forger>[0-9]{4})?(?P<writer>[0-9]{3})"
_SIGCOMP2011_SAMPLE_FIRST = re.compile(rf"[0-9]{{1,2}}_{_SIGCOMP2011_SIGNER}")
_SIGCOMP2011_SAMPLE_LAST = re.compile(rf"{_SIGCOMP2011_SIGNER}_[0-9]{{1,2}}")
_SIGCOMP2011_LABEL_LETTER = re.compile(r"[0-9_-]*(?:g|(?P<forged>f))[0-9_-]+")


def _match_sigcomp2011(parts: PathParts, stem: str) -> Match | None:
    """SigComp 2011 comes as the organisers' training and test sets, or as the copy on Kaggle."""
    name_match = _SIGCOMP2011_SAMPLE_FIRST.fullmatch(stem) or _SIGCOMP2011_SAMPLE_LAST.fullmatch(stem)
    training_match = _SIGCOMP2011_TRAINING_SET.fullmatch(parts[-1])
    if name_match and training_match:
        directory = DirectoryInfo(parts[:-1], None, _get_label(training_match["forged"]))
        writer, label = _strip_zeros(name_match["writer"]), _get_label(name_match["forger"])
        return Match(directory, writer, label, _find_language(parts), role=SampleRole.TRAIN)

    directory_match = _SIGCOMP2011_WRITER_DIRECTORY.fullmatch(parts[-1])
    if not directory_match:
        return None
    directory_writer = _strip_zeros(directory_match["writer"])
    writer = _strip_zeros(name_match["writer"]) if name_match else directory_writer

    test_match = _SIGCOMP2011_TEST_SET.fullmatch(parts[-2])
    if test_match:
        # Reference(646)/013/ and Questioned(1287)/013/ belong to one person.
        directory, series = DirectoryInfo(parts[:-2], directory_writer), _find_language(parts)
        if test_match["reference"]:
            return Match(directory, writer, Label.GENUINE, series, role=SampleRole.REFERENCE)
        if name_match:
            return Match(directory, writer, _get_label(name_match["forger"]), series, role=SampleRole.TEST)
        letter_match = _SIGCOMP2011_LABEL_LETTER.fullmatch(stem)
        if letter_match:
            return Match(directory, writer, _get_label(letter_match["forged"]), series, role=SampleRole.TEST)
        return Match(directory, writer, Label.OTHER, series, UNLABELLED, SampleRole.TEST)

    if not name_match:
        return None
    # On Kaggle, test/ repeats writers of train/, so the two are one corpus.
    base = parts[:-2] if parts[-2].lower() in ("train", "test") else parts[:-1]
    directory = DirectoryInfo(base, directory_writer, _get_label(directory_match["forged"]))
    return Match(directory, writer, _get_label(name_match["forger"]))


def _find_language(parts: PathParts) -> str:
    return next((name.title() for name in reversed(parts) if name.lower() in ("dutch", "chinese")), "")


SIGCOMP_2010 = Layout("4NSigComp 2010", "Reference/R001.png", _match_sigcomp2010)
FLAT_UTSIG = Layout("flat UTSig", "C001G01.PNG", _match_flat_utsig)

NAME_LAYOUTS = (
    Layout(
        "CEDAR",
        "full_org/original_7_3.png",
        _build_name_matcher(r"(?:original|(?P<forged>forgeries))_(?P<writer>[0-9]+)_[0-9]+"),
    ),
    Layout(
        "BHSig260",
        "001/H-S-1-G-01.tif",
        _build_name_matcher(r"(?P<script>[hb])-s-(?P<writer>[0-9]+)-(?:g|(?P<forged>f))-[0-9]+"),
    ),
    Layout("GPDS", "001/c-001-01.png", _build_name_matcher(r"c(?P<forged>f)?-(?P<writer>[0-9]+)-[0-9]+")),
    # 0003_0002f00.bmp is forger 3 imitating writer 2.
    Layout(
        "MCYT-75",
        "0002/0002v00.bmp",
        _build_name_matcher(r"(?:[0-9]{4}_)?(?P<writer>[0-9]{4})(?:v|(?P<forged>f))[0-9]+"),
    ),
    Layout(
        "SigComp 2009",
        "NFI-00201002.png",
        _build_name_matcher(r"nfi-(?P<signer>[0-9]{3})[0-9]{2}(?P<writer>[0-9]{3})"),
    ),
    Layout(
        "NISDCC",
        "NISDCC-001_001_003_6g.PNG",
        _build_name_matcher(r"nisdcc-(?P<signer>[0-9]{3})_(?P<writer>[0-9]{3})_[0-9]{3}(?:_[a-z0-9]+)?"),
    ),
    SIGCOMP_2010,
    Layout("SigComp 2011", "Questioned(1287)/013/01_013.png or train/049/01_049.png", _match_sigcomp2011),
    FLAT_UTSIG,
)
"""The layouts that read the writer and the label from a file's name."""

DIRECTORY_LAYOUTS = (
    Layout("lab", "anna/genuine/1.png and anna/forged/1.png", _match_lab),
    Layout("UTSig", "Genuine/15/24.tif", _match_utsig),
)
"""The layouts that accept files of any name."""
