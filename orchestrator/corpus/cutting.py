"""Conversion of collection sheets to a corpus in a lab's layout."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath

from loky import cpu_count
from PIL import Image

from paraph.orchestrator.corpus.listing import LABEL_WORDS, normalise_writer_name
from paraph.orchestrator.corpus.manifest import PathResolver
from paraph.orchestrator.corpus.tables import read_table
from paraph.shared.errors import InputError, suggest_choice
from paraph.shared.files import create_temporary_directory, read_file, report_write_errors
from paraph.shared.records.corpus import OTHER_KINDS, normalise_kind
from paraph.workers.io.decoding import read_scan
from paraph.workers.io.validation import PageRequiredError
from paraph.workers.sheets.contact_sheet import CutSheet, describe_page, render_contact_sheet
from paraph.workers.sheets.orientation import orient_pages
from paraph.workers.sheets.page import Page, cut_page

_CONTACT_SHEET_NAME = "contact-sheet.html"
_MAX_DEFAULT_THREADS = 4
_QUARTER_TURNS = {"": None, "0": 0, "90": 1, "180": 2, "270": 3, "-90": 3}


@dataclass(frozen=True)
class CutResult:
    """The sheets that `cut` converted, and the errors of those that it could not."""

    sheets: Sequence[CutSheet]
    errors: Sequence[str]
    """One for each sheet that could not be cut."""
    contact_sheet: Path

    @property
    def ok(self) -> bool:
        return not self.errors


@dataclass(frozen=True)
class _ListedSheet:
    name: str
    path: Path
    writer: str
    label: str
    page: int | None
    turn: int | None


def cut(
    sheets: str | Path,
    out: str | Path,
    *,
    jobs: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> CutResult:
    """Cut the signatures out of ruled collection sheets, and write a contact sheet to check them by eye.

    Parameters
    ----------
    sheets : a CSV file with the columns path, writer and label, and perhaps page and turn.
    out : a new or empty directory for the corpus.
    jobs : how many writers to cut at a time; by default one for each core, up to four.
    progress : called with the number of writers that are done, and the number of all.

    A sheet that cannot be cut is named in `errors`, and the others are still cut. A fault in the CSV file raises
    InputError before any work.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs is {jobs}. Give 1 or more.")
    writers, out = _list_sheets(Path(sheets).expanduser().absolute()), Path(out).expanduser()
    all_sheets: list[CutSheet] = []
    errors: list[str] = []
    with report_write_errors(out):
        out.mkdir(parents=True, exist_ok=True)
        if any(not item.name.startswith(".") for item in out.iterdir()):
            raise InputError(
                f"{out} is not empty, and nothing is overwritten. Name a new or empty directory."
            )
        # Hidden until the end, so that no run takes half a corpus for the whole.
        with (
            create_temporary_directory(prefix=".unfinished-", parent=out) as temporary_directory,
            ThreadPoolExecutor(jobs or min(cpu_count(), _MAX_DEFAULT_THREADS)) as threads,
        ):
            for number, (cut_sheets, writer_errors) in enumerate(
                threads.map(partial(_cut_writer, temporary_directory), writers), 1
            ):
                all_sheets += cut_sheets
                errors += writer_errors
                progress(number, len(writers))
            if not all_sheets:
                raise InputError("\n".join(["No sheet could be cut.", *errors]))
            (temporary_directory / _CONTACT_SHEET_NAME).write_text(
                render_contact_sheet(all_sheets, errors), encoding="utf-8"
            )
            for item in list(temporary_directory.iterdir()):
                item.rename(out / item.name)
    return CutResult(all_sheets, errors, out / _CONTACT_SHEET_NAME)


def _list_sheets(table_path: Path) -> list[list[_ListedSheet]]:
    """Return the rows of the CSV file, grouped by writer."""
    path_resolver = PathResolver(table_path.parent)
    writers: dict[str, list[_ListedSheet]] = defaultdict(list)
    listed_pages: dict[str, set[int | None]] = defaultdict(set)
    spellings: dict[str, str] = {}
    for location, row in read_table(table_path, ("path", "writer", "label"), ("page", "turn")):
        sheet = _parse_row(
            location, normalise_writer_name(location, row["writer"], spellings), row, path_resolver
        )
        pages = listed_pages[os.path.normcase(sheet.path)]
        if pages and (sheet.page is None or pages & {None, sheet.page}):
            raise InputError(
                f"{location}: {sheet.name} is listed twice. Delete one row, or give each row its own page."
            )
        pages.add(sheet.page)
        writers[sheet.writer].append(sheet)
    if not writers:
        raise InputError(f"{table_path} lists no sheets. Add a row for each sheet under its header.")
    return list(writers.values())


def _parse_row(location: str, writer: str, row: dict[str, str], path_resolver: PathResolver) -> _ListedSheet:
    is_plain_name = (
        PureWindowsPath(writer).name == writer and not writer.startswith(".") and min(writer) >= " "
    )
    if not is_plain_name or len(writer.encode()) > 255 or writer.casefold() == _CONTACT_SHEET_NAME:
        raise InputError(
            f"{location}: writer {writer!r} cannot name a directory. Give a short name with no slash or colon, "
            "and no dot at its start."
        )
    kind = normalise_kind(row["label"])
    label = kind if kind in OTHER_KINDS else kind.replace("-", " ")
    known_labels = [*LABEL_WORDS, *OTHER_KINDS]
    if label not in known_labels:
        raise InputError(
            f"{location}: the label {row['label']!r} is not known. {suggest_choice(label, known_labels)}"
        )
    page, turn = (row[column].removesuffix(".0") for column in ("page", "turn"))
    if page and not (page.isdecimal() and len(page) < 6 and int(page)):
        raise InputError(f"{location}: the page is {page!r}. Give a number from 1, or nothing for all pages.")
    if turn not in _QUARTER_TURNS:
        raise InputError(
            f"{location}: the turn is {turn!r}. Give 0, 90, 180 or 270 degrees clockwise, or nothing."
        )
    path = Path(path_resolver.resolve_path(row["path"]))
    return _ListedSheet(row["path"], path, writer, label, int(page) if page else None, _QUARTER_TURNS[turn])


def _cut_writer(corpus_directory: Path, sheets: Sequence[_ListedSheet]) -> tuple[list[CutSheet], list[str]]:
    cut_pages: list[tuple[_ListedSheet, str, Page]] = []
    errors = []
    for sheet in sheets:
        for outcome in _cut_pages(sheet):
            if isinstance(outcome, str):
                errors.append(outcome)
            else:
                cut_pages.append((sheet, *outcome))
    pages = orient_pages([page for *_, page in cut_pages], [sheet.turn for sheet, *_ in cut_pages])
    cut_sheets = []
    for number, ((sheet, name, _), page) in enumerate(zip(cut_pages, pages, strict=True), start=1):
        (corpus_directory / sheet.writer / sheet.label).mkdir(parents=True, exist_ok=True)
        relative_paths = {}
        for cell_number, cell in enumerate(page.cells, start=1):
            if cell.image is not None:
                relative_paths[cell_number] = (
                    f"{sheet.writer}/{sheet.label}/sheet-{number:02}-cell-{cell_number:02}.png"
                )
                Image.fromarray(cell.image).save(
                    corpus_directory / relative_paths[cell_number], dpi=page.dpi and (page.dpi, page.dpi)
                )
        cut_sheets.append(describe_page(page, name, sheet.writer, sheet.label, relative_paths))
    return cut_sheets, errors


def _cut_pages(sheet: _ListedSheet) -> Iterator[tuple[str, Page] | str]:
    """Yield each page with its name, or the reason why it cannot be cut."""
    try:
        data = read_file(sheet.path, sheet.name)
        name = f"{sheet.name}, page {sheet.page}" if sheet.page else sheet.name
        yield name, cut_page(read_scan(data, name, page=sheet.page))
    except PageRequiredError as error:
        for page in range(1, error.page_count + 1):
            yield from _cut_pages(replace(sheet, page=page))
    except InputError as error:
        yield str(error)
