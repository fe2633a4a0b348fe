"""The fonts that draw the training text, and random words in their scripts.

They come from the Debian packages fonts-NAME, for these names: breip, comic-neue, dancingscript, dkg-handwriting,
ebgaramond, ecolier-court, gnutypewriter, hosny-amiri, kristi, league-spartan, liberation, lobster, lohit-deva,
noto-core, ocr-a, ocr-b, open-sans, quicksand, roboto-slab, rufscript, urw-base35 and wqy-microhei.
"""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ImageFont


def _list_characters(first: int, last: int) -> str:
    return "".join(map(chr, range(first, last + 1)))


@dataclass(frozen=True)
class Script:
    """A writing system, with the patterns of its font files and its relative share of the generated text."""

    font_patterns: tuple[str, ...]
    letters: str
    weight: float
    vowel_signs: str = ""
    is_joined: bool = False


LATIN = Script(
    (
        "Liberation*",
        "Nimbus*",
        "URW*",
        "C059*",
        "P052*",
        "OpenSans*",
        "EBGaramond*",
        "OCR[AB].*",
        "Z003*",
        "GNUTypewriter*",
        "lobster*",
        "LeagueSpartan*",
        "Quicksand*",
        "RobotoSlab*",
    ),
    "eeeeetttaaaoooiiinnnsssrrhhlldduccmfpgwybvkxjqz",
    1.4,
)
SCRIPTS = (
    LATIN,
    Script(("Liberation*",), _list_characters(0x430, 0x44F), 0.03),
    Script(("Noto*Devanagari-*", "Lohit-Deva*"), _list_characters(0x915, 0x939), 0.13, "ााािीुूेैों्", True),
    Script(("Noto*Bengali-*",), "কখগঘচছজঝটঠডতথদধনপফবভমযরলশষসহ", 0.04, "াািীুেো্", True),
    Script(("Noto[SNK]a*Arabic-*", "Amiri-*"), "ابتثجحخدذرزسشصضطعغفقكلمنهوي", 0.07, is_joined=True),
    Script(("wqy-microhei*",), _list_characters(0x4E00, 0x51FF), 0.06),
    Script(("wqy-microhei*",), _list_characters(0xAC00, 0xAFFF), 0.02),
    Script(("NotoSansTamil-*",), "அஆஇஉஎகஙசஞடணதநபமயரலவழளறன", 0.015),
    Script(("NotoS*Thai-*",), _list_characters(0xE01, 0xE2E), 0.015),
    Script(("NotoS*Hebrew-*",), _list_characters(0x5D0, 0x5EA), 0.015),
)
SYMBOLS = Script(
    ("NotoSansSymbols2-*",), _list_characters(0x2701, 0x2767) + _list_characters(0x25A0, 0x25FF), 0
)
_HANDWRITING_FONT_PATTERNS = (
    "Breip*",
    "ComicNeue-Light*",
    "DancingScript-R*",
    "dkg.*",
    "Ecolier*",
    "Kristi*",
    "Rufscript*",
)


@dataclass(frozen=True)
class FontLibrary:
    """The font files under one directory."""

    directory: Path

    def choose_file(self, script: Script, rng: np.random.Generator, handwritten: bool = False) -> Path:
        """Return a random font. `handwritten` prefers fonts whose skeletons resemble pen strokes."""
        patterns = _HANDWRITING_FONT_PATTERNS if handwritten and script is LATIN else script.font_patterns
        paths = _find_font_files(self.directory, patterns)
        if handwritten and script is not LATIN:
            paths = [path for path in paths if re.search("Sans(?!.*Bold)|Lohit", path.name)] or paths
        return paths[rng.integers(len(paths))]


def choose_script(rng: np.random.Generator, handwritten: bool = False) -> Script:
    """Return a random script. `handwritten` lowers the share of Latin, which cursive strokes already cover."""
    weights = np.array([script.weight for script in SCRIPTS])
    weights[0] /= 6 if handwritten else 1
    return SCRIPTS[rng.choice(len(SCRIPTS), p=weights / weights.sum())]


def load_font(path: Path, height: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, round(height))


def generate_words(script: Script, word_count: int, rng: np.random.Generator) -> str:
    """Return random words. Latin ones also come in capitals, and with numbers and punctuation."""
    words = []
    for _ in range(word_count):
        length = rng.integers(2, 5 if script.vowel_signs else 10)
        letters = [script.letters[index] for index in rng.integers(len(script.letters), size=length)]
        if script.vowel_signs:
            letters = [letter + rng.choice([*script.vowel_signs, *[""] * 8]) for letter in letters]
        word = "".join(letters)
        if script is LATIN:
            if rng.random() < 0.12:
                word = "".join(rng.choice(list("0123456789/-."), length))
            word = (word.title() if rng.random() < 0.35 else word) + rng.choice([*":,.)", *[""] * 20])
        words.append(word)
    text = " ".join(words)
    return text.upper() if script is LATIN and rng.random() < 0.3 else text


@cache
def _find_font_files(directory: Path, patterns: tuple[str, ...]) -> list[Path]:
    paths = sorted(
        path
        for pattern in patterns
        for path in directory.rglob(pattern)
        if path.suffix in (".ttf", ".otf", ".ttc")
    )
    if not paths:
        raise SystemExit(
            f"{directory} has no font file named like {', '.join(patterns)}. Install its package."
        )
    return paths
