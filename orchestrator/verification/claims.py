"""Reads the CSV file of a batch, in which each row names a questioned scan and its writer's references."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from paraph.orchestrator.corpus.claims import parse_references, unescape_formula
from paraph.orchestrator.corpus.manifest import PathResolver, parse_dpi_cell
from paraph.orchestrator.corpus.tables import parse_integer, read_table
from paraph.orchestrator.verification.enrolment import ScanOptions
from paraph.shared.errors import InputError
from paraph.shared.files import read_file
from paraph.shared.records.base import Region
from paraph.workers.io.validation import parse_region

MAX_CLAIMS = 10_000
"""The case report takes about 20 kB for each."""
_REFERENCE_OPTION_COLUMNS = ("reference_page", "reference_region", "reference_dpi")
_OPTIONAL_COLUMNS = ("writer", "references", "reference", "enrolment", "page", "region", "dpi")
_LIST_OR_PATTERN = re.compile(r"[,;*?\n]|\.\w+ .*\.\w+$")
"""Matches a name that may be meant as several files."""


@dataclass(frozen=True)
class ScanFile:
    """A file, or for references a directory, and where the signature is in it."""

    path: Path
    name: str
    """The path as the user wrote it."""
    page: int | None = None
    region: Region | None = None
    dpi: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", escape_surrogates(self.name))

    def read_content(self) -> bytes:
        return read_file(self.path, self.name)

    @property
    def options(self) -> ScanOptions:
        return {"page": self.page, "region": self.region, "dpi": self.dpi}


@dataclass(frozen=True)
class ReferenceSource:
    """One writer's references: scan files, or an enrolment file."""

    files: tuple[ScanFile, ...] = ()
    enrolment: ScanFile | None = None


@dataclass(frozen=True)
class Claim:
    questioned: ScanFile
    references: ReferenceSource
    writer: str = ""
    """A label, which is only copied to the results."""


@dataclass(frozen=True)
class InvalidRow:
    """A row that is not a claim. It still gets a row in the results."""

    error: str
    questioned: str = ""
    writer: str = ""


def read_claim_rows(file: Path) -> list[Claim | InvalidRow]:
    """Return one item for each row, in the file's order. Paths are relative to the file's directory."""
    resolver = PathResolver(file.absolute().parent)
    rows: list[Claim | InvalidRow] = []

    def add_invalid_row(message: str, cells: dict[str, str]) -> None:
        rows.append(
            InvalidRow(message, *(unescape_formula(cells[name]) for name in ("questioned", "writer")))
        )

    table = read_table(
        file,
        ["questioned"],
        _OPTIONAL_COLUMNS + _REFERENCE_OPTION_COLUMNS,
        example="references,questioned",
        report_invalid_row=add_invalid_row,
    )
    for location, cells in table:
        if len(rows) >= MAX_CLAIMS:
            raise InputError(
                f"{file} lists more than the limit of {MAX_CLAIMS:,} claims. Divide it into several files."
            )
        try:
            rows.append(_parse_claim(location, cells, resolver))
        except InputError as error:
            add_invalid_row(str(error), cells)
    if not rows:
        raise InputError(f"{file} lists no claim. Add a row for each questioned signature.")
    return rows


def escape_surrogates(text: str) -> str:
    """Return `text` in a form that UTF-8 can encode. A file name that is not valid UTF-8 has surrogates."""
    return text.encode(errors="backslashreplace").decode()


def _parse_claim(location: str, cells: dict[str, str], resolver: PathResolver) -> Claim:
    def parse_file(name: str, prefix: str = "") -> ScanFile:
        region = cells[f"{prefix}region"]
        return ScanFile(
            Path(resolver.resolve_path(name)),
            name,
            parse_integer(location, cells, f"{prefix}page", minimum=1),
            parse_region(region, location) if region else None,
            parse_dpi_cell(location, cells[f"{prefix}dpi"]),
        )

    reference_names, enrolment = parse_references(cells), unescape_formula(cells["enrolment"])
    if bool(reference_names) == bool(enrolment):
        problem = "both references and an enrolment" if enrolment else "no references"
        raise InputError(
            f"{location}: the row has {problem}. Fill in either the column references or enrolment."
        )
    for column in _REFERENCE_OPTION_COLUMNS:
        if enrolment and cells[column]:
            raise InputError(
                f"{location}: {column} = {cells[column]!r} has no effect on an enrolment. Empty the cell, "
                "and give the option to `paraph enrol`."
            )
    reference_files = tuple(parse_file(name, "reference_") for name in reference_names)
    for file in reference_files:
        # Unlike Path.exists, this raises no error for a name that is too long.
        if _LIST_OR_PATTERN.search(file.name) and not os.access(file.path, os.F_OK):
            raise InputError(
                f"{location}: the reference {file.name!r} does not exist. Separate several files with |, "
                "or name their directory."
            )
    references = ReferenceSource(
        reference_files, ScanFile(Path(resolver.resolve_path(enrolment)), enrolment) if enrolment else None
    )
    return Claim(
        parse_file(unescape_formula(cells["questioned"])), references, unescape_formula(cells["writer"])
    )
