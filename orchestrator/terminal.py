"""Formats text for a terminal. Names and output from users are never interpreted as markup or control codes."""

import re
from collections.abc import Iterable, Sequence

_COLOUR_OR_CURSOR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_OVERWRITTEN_TEXT = re.compile(r"^[^\n]*\r(?=[^\n])", re.MULTILINE)


def escape_control_characters(text: str) -> str:
    """Replace every character that is not printable, except the newline, with its Python escape."""
    return "".join(
        character
        if character.isprintable() or character == "\n"
        else character.encode("unicode_escape").decode()
        for character in text
    )


def remove_terminal_codes(text: str) -> str:
    """Return a program's output without colours and tabs, and with only the last state of each progress bar."""
    text = _OVERWRITTEN_TEXT.sub("", _COLOUR_OR_CURSOR_CODE.sub("", text))
    return text.replace("\r", "").expandtabs()


def format_columns(rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """Pad each column to its widest cell. The first `left` columns are left-aligned, and the others right-aligned."""
    escaped_rows = [[escape_control_characters(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    lines = []
    for row in escaped_rows:
        cells = [
            cell.ljust(widths[index]) if index < left else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        ]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)
