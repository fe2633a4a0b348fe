"""Renders tables as LaTeX that compiles under any engine, fits a two-column paper and needs only booktabs.

Widths are in ems of the table's font. Values are figures, whose width follows from their length. Labels and headings
are users' text, so they are set as paragraphs and TeX breaks their lines.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

from paraph.orchestrator.report.tables import Table, TableCell

_COLUMN_WIDTH_EM, _PAGE_WIDTH_EM = 24.5, 50.0
"""The narrowest of the usual two-column styles."""
_GAP_EM = 0.7
_FIGURE_EM, _SMALL_FIGURE_EM = 0.55, 0.47
_MEAN_LETTER_EM, _CAPITAL_EM, _MAX_LETTER_EM = 0.6, 0.8, 1.05
_MIN_LABEL_EM = 9.0
"""A label column is never made narrower than this in order to fit more values."""
_MAX_WORD_LENGTH = 12
"""A longer word of a label or heading may be broken."""
_MAX_NOTE_WORD_LENGTH = 22
_MAX_STACKED_ROWS = 16
_SPECIAL_CHARACTERS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # After \\, the first three would start an argument. The last one forms ligatures.
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': "''",
    "“": "``",
    "”": "''",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "’": "'",
    "–": "--",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "∞": r"$\infty$",
    "§": r"\S{}",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "ß": r"{\ss}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030a\u030c\u0327", "`'^~=\"rvc", strict=True))
_CODE_POINT_LENGTH = len("[U+0939]")


def render_table(table: Table) -> str:
    """Render a float. Columns that do not fit continue in a block below, and a long table spans the page."""
    widths = [_compute_column_width(table, index) for index in range(len(table.headings))]
    label_length = max(map(_count_characters, [table.corner, *(label for label, _ in table.rows)]))
    min_label_width = min(label_length * _MEAN_LETTER_EM + _GAP_EM, _MIN_LABEL_EM)
    environment, line_width = "table", _COLUMN_WIDTH_EM
    blocks = _split_columns(widths, line_width - min_label_width)
    if len(blocks) > 1 and len(blocks) * len(table.rows) > _MAX_STACKED_ROWS:
        environment, line_width = "table*", _PAGE_WIDTH_EM
        blocks = _split_columns(widths, line_width - min_label_width)
    values_width = max(_sum_widths(widths, block) for block in blocks)
    labels_fit = label_length * _MAX_LETTER_EM + values_width <= line_width
    label_column = "l" if labels_fit else rf"p{{\dimexpr\linewidth-{values_width + 0.1:.1f}em\relax}}"
    tabulars = [_render_tabular(table, label_column, widths, block) for block in blocks]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{{environment}}}[tbp]",
        r"\setlength{\belowcaptionskip}{4pt}\setlength{\emergencystretch}{8em}",
        rf"\caption{{{_escape_paragraph(f'{table.title}.', _MAX_NOTE_WORD_LENGTH)}}}",
        rf"\label{{tab:{table.name}}}",
        rf"\centering\footnotesize\setlength{{\tabcolsep}}{{{_GAP_EM / 2}em}}",
        "\n\\par\\medskip\n".join(tabulars),
        rf"\par\smallskip\raggedright {_escape_paragraph(table.detailed_notes, _MAX_NOTE_WORD_LENGTH)}\par",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def join_tables(sources: Iterable[str]) -> str:
    """Join rendered tables into one file. LaTeX holds few floats, so they are flushed after every twelfth."""
    return "\n".join(
        source + ("\\clearpage\n" if number % 12 == 0 else "") for number, source in enumerate(sources, 1)
    )


def escape_text(text: str) -> str:
    """Escape any text for LaTeX. pdfLaTeX shows the code points of characters that it cannot typeset."""
    normalised = re.sub(r"\s+", " ", unicodedata.normalize("NFC", text))
    return "-{}-".join("".join(map(_escape_character, part)) for part in normalised.split("--"))


def _compute_column_width(table: Table, index: int) -> float:
    """A column holds its values, and the longest word of its heading, on one line."""
    cells = [row[index] for _, row in table.rows]
    return max(
        *map(_estimate_word_width, table.headings[index].split()),
        min(_count_characters(table.headings[index]), _MAX_WORD_LENGTH) * _FIGURE_EM,
        *(len(cell.text) * _FIGURE_EM for cell in cells),
        *(len(cell.detail) * _SMALL_FIGURE_EM for cell in cells),
    )


def _estimate_word_width(word: str) -> float:
    """A word of more than _MAX_WORD_LENGTH characters can break, so only that many count."""
    letter_width = _CAPITAL_EM if word[:2].isupper() else _MEAN_LETTER_EM
    return min(_count_characters(word), _MAX_WORD_LENGTH) * letter_width


def _sum_widths(widths: list[float], block: range) -> float:
    return sum(widths[index] + _GAP_EM for index in block)


def _split_columns(widths: list[float], max_width: float) -> list[range]:
    """Return the fewest blocks of columns that fit, with nearly equal sizes."""
    for block_count in range(1, len(widths) + 1):
        size = math.ceil(len(widths) / block_count)
        blocks = [range(start, min(start + size, len(widths))) for start in range(0, len(widths), size)]
        if all(_sum_widths(widths, block) <= max_width for block in blocks):
            break
    return blocks


def _render_tabular(table: Table, label_column: str, widths: list[float], block: range) -> str:
    def render_row(label: str, cells: Sequence[str]) -> str:
        alignment = r"\raggedright " if label and label_column != "l" else ""
        return " & ".join([alignment + _escape_label(label), *cells]) + r" \\"

    headings = [
        rf"\parbox[b]{{{widths[index]:.1f}em}}{{\centering {_escape_label(table.headings[index])}\strut}}"
        for index in block
    ]
    lines = [rf"\begin{{tabular}}{{@{{}}{label_column}{'c' * len(block)}@{{}}}}", r"\toprule"]
    lines += [render_row(table.corner, headings), r"\midrule"]
    lines += [
        render_row(label, [_render_cell(cells[index]) for index in block]) for label, cells in table.rows
    ]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _render_cell(cell: TableCell) -> str:
    text = rf"\textbf{{{escape_text(cell.text)}}}" if cell.bold else escape_text(cell.text)
    if not cell.detail:
        return text
    return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{text}\\[-2pt]\scriptsize {escape_text(cell.detail)}\end{{tabular}}"


def _escape_label(text: str) -> str:
    is_symbol = re.fullmatch(r"[KTdp]( = \d+)?", text)
    return f"${text}$" if is_symbol else _escape_paragraph(text, _MAX_WORD_LENGTH)


def _escape_paragraph(text: str, max_word_length: int) -> str:
    """A long word may break after -, / and _. If a part is still too long, it may break at any character."""

    def split_word(word: str) -> list[str]:
        if _count_characters(word) <= max_word_length:
            return [word]
        pieces: list[str] = []
        for part in re.findall(r"[^-/_]*[-/_]+|[^-/_]+", word):
            pieces += [part] if _count_characters(part) <= max_word_length else list(part)
        return pieces

    words = unicodedata.normalize("NFC", text).split()
    return " ".join(r"\allowbreak{}".join(map(escape_text, split_word(word))) for word in words)


def _count_characters(text: str) -> int:
    """Return the length of a text as pdfLaTeX prints it, with code points spelled out."""
    characters = unicodedata.normalize("NFC", text)
    return sum(_CODE_POINT_LENGTH if "U+" in _escape_character(character) else 1 for character in characters)


def _escape_character(character: str) -> str:
    if character in _SPECIAL_CHARACTERS or " " <= character <= "~":
        return _SPECIAL_CHARACTERS.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    code_point = f"{{[U+{ord(character):04X}]}}"
    return (
        f"\\ifdefined\\Umathchar {character}\\else{code_point}\\fi{{}}"
        if character.isprintable()
        else code_point
    )
