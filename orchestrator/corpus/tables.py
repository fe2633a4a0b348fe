"""Reads a CSV file as Excel or a person saves it."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from paraph.shared.errors import InputError
from paraph.shared.files import MAX_FILE_BYTES, read_file

Rows = Iterator[tuple[str, dict[str, str]]]
"""Each row's location, for messages, and its cells by column name."""
InvalidRowCallback = Callable[[str, dict[str, str]], None]
"""Takes the message about a row, and its cells by column name."""

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 100
_MAX_LINE_LENGTH = 2**20


def _raise_input_error(message: str, cells: dict[str, str]) -> None:
    raise InputError(message)


def read_table(
    file: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    example: str = "",
    report_invalid_row: InvalidRowCallback = _raise_input_error,
    data: bytes | None = None,
) -> Rows:
    """Yield the rows of a CSV file, whatever its delimiter and the rows above its header.

    Parameters
    ----------
    required : lower-case names of the columns that must exist. Their cells are never empty.
    optional : lower-case names of other columns. A cell is "" if it is empty or its column is absent.
    example : the header row that a message suggests. The default is the `required` names.
    report_invalid_row : called in place of yielding a row that has too many cells, or an empty required one.
    data : the bytes of `file`, if they have been read already.
    """
    is_large = data is None and os.access(file, os.R_OK) and file.stat().st_size > MAX_FILE_BYTES
    stream = file.open("rb") if is_large else io.BytesIO(data or read_file(file, str(file)))
    with io.TextIOWrapper(stream, "utf-8-sig", newline="") as text:
        try:
            lines = iter(lambda: text.readline(_MAX_LINE_LENGTH), "")
            first_lines = list(islice(lines, _MAX_TITLE_ROWS))
            delimiter, header_number, header = _find_header(
                first_lines, file, required, example or ",".join(required)
            )
            rows = _split_rows(chain(first_lines[header_number:], lines), delimiter, file, header_number)
            yield from label_cells(
                f"{file}, line {header_number}", header, rows, required, optional, report_invalid_row
            )
        except UnicodeDecodeError as error:
            context = error.object[max(error.start - 20, 0) : error.end + 10].decode(errors="replace")
            raise InputError(
                f"{file} is not UTF-8 text (near {context!r}). Give a CSV file; in Excel, save it as 'CSV UTF-8'."
            ) from None


def label_cells(
    header_location: str,
    header: list[str],
    rows: Iterable[tuple[str, Sequence[str]]],
    required: Sequence[str],
    optional: Sequence[str],
    report_invalid_row: InvalidRowCallback = _raise_input_error,
) -> Rows:
    """Key the cells of `rows` by column name. Empty rows, and rows that repeat the header, are skipped."""
    empty_cells = dict.fromkeys([*required, *optional], "")
    for column in empty_cells:
        if header.count(column) > 1:
            raise InputError(f"{header_location}: two columns are named {column}. Rename one.")
    column_indices = [(column, header.index(column)) for column in empty_cells if column in header]
    for location, row in rows:
        cells = empty_cells | {
            column: row[index].strip() for column, index in column_indices if index < len(row)
        }
        extra_cells = [cell for cell in row[len(header) :] if cell.strip()]
        if extra_cells:
            report_invalid_row(
                f"{location}: {extra_cells[0][:80]!r} lies beyond the header's {len(header)} columns. If a value "
                "holds the delimiter, put it in quotation marks. Otherwise give that column a name.",
                cells,
            )
            continue
        if all(cells[column].casefold() == column for column in required):
            continue
        empty_columns = [column for column in required if not cells[column]]
        if not empty_columns:
            yield location, cells
        elif any(map(str.strip, row)):
            message = f"{location}: the column {empty_columns[0]} is empty. Fill it in, or delete the row."
            report_invalid_row(message, cells)


def normalise_header(cells: Iterable[object]) -> list[str]:
    """Return the column names in lower case, without surrounding spaces. `Reference DPI` becomes `reference_dpi`."""
    return [re.sub(r"[\s-]+", "_", str(cell).strip().casefold()) for cell in cells]


def parse_number(text: str) -> float | None:
    """Return the value of a cell with a decimal point or a decimal comma, or None if it is not a number."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def parse_integer(location: str, row: dict[str, str], column: str, minimum: int = 0) -> int | None:
    """Return the integer in `row[column]`, or None if the cell is empty. Excel may write 3 as 3.0 or 3,00."""
    text = row[column]
    if not text:
        return None
    number = parse_number(text)
    if number is None or not number.is_integer() or not minimum <= number < 1_000_000:
        raise InputError(
            f"{location}: the {column} {text!r} must be an integer from {minimum}. Fix it, or rename the column."
        )
    return int(number)


def _split_rows(
    lines: Iterable[str], delimiter: str, file: Path, header_number: int
) -> Iterator[tuple[str, list[str]]]:
    # Without `strict`, an unclosed quotation mark would consume every row after it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    location = f"{file}, line {header_number + 1}"
    try:
        for row in reader:
            yield location, row
            location = f"{file}, line {header_number + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{location}: {error}. Look for a quotation mark that is out of place.") from None


def _find_header(
    lines: list[str], file: Path, required: Sequence[str], example: str
) -> tuple[str, int, list[str]]:
    """Return the delimiter, line number and column names of the first line that has the `required` names."""
    best_columns: list[str] = []
    for line_number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS:
            reader = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            header = normalise_header(next(reader))
            present_columns = [column for column in required if column in header]
            if len(present_columns) == len(required):
                return delimiter, line_number, header
            best_columns = max(best_columns, present_columns, key=len)
    missing_columns = " or ".join(column for column in required if column not in best_columns)
    raise InputError(f"{file} has no column named {missing_columns}. Give it the header row: {example}")
