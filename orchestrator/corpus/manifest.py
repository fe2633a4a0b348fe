"""Lists a manifest: a CSV file or a DataFrame with a row for each signature."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from paraph.orchestrator.corpus.listing import (
    LABEL_WORDS,
    MAX_FILES,
    ROLE_WORDS,
    ListedFile,
    Listing,
    build_sample,
    format_names,
    normalise_writer_name,
)
from paraph.orchestrator.corpus.tables import (
    Rows,
    label_cells,
    normalise_header,
    parse_integer,
    parse_number,
    read_table,
)
from paraph.shared.errors import InputError
from paraph.shared.records.corpus import OTHER_KINDS, Label, Sample, SampleRole, normalise_kind
from paraph.workers.io.validation import parse_region

if TYPE_CHECKING:
    import pandas as pd

_REQUIRED_COLUMNS = ("path", "writer", "label")
_OPTIONAL_COLUMNS = ("kind", "page", "region", "dpi", "role", "fold")
_MIN_DPI, _MAX_DPI = 20, 9600


class PathResolver:
    """Finds files by paths that were typed on Windows or macOS, where slash direction and letter case are ignored."""

    def __init__(self, base_directory: Path) -> None:
        self._base_directory = base_directory
        self._names_by_directory: dict[Path, dict[str, list[str]]] = {}
        self.case_mismatches: list[str] = []
        """The paths that matched a file only when letter case was ignored."""

    def resolve_path(self, text: str) -> str:
        """Return the absolute path for `text`. Its letter case is kept if no file matches, or if several do."""
        path = os.path.normpath(self._base_directory / text.replace("\\", "/"))
        if os.path.lexists(path):
            return path
        resolved_path, *names = Path(path).parts
        for name in names:
            matches = self._list_names(Path(resolved_path)).get(_fold_case(name), [])
            resolved_path = str(Path(resolved_path, matches[0] if len(matches) == 1 else name))
        if not os.path.lexists(resolved_path):
            return path
        self.case_mismatches.append(text)
        return resolved_path

    def _list_names(self, directory: Path) -> dict[str, list[str]]:
        """Return the entries of `directory` by their case-folded names."""
        if directory not in self._names_by_directory:
            names = self._names_by_directory[directory] = defaultdict(list)
            with suppress(OSError, ValueError):  # The file is reported by name when it is read.
                for entry in directory.iterdir():
                    names[_fold_case(entry.name)].append(entry.name)
        return self._names_by_directory[directory]


def list_manifest(manifest: Path) -> Listing:
    """List the CSV file `manifest`, whose paths start from its directory."""
    rows = read_table(manifest, _REQUIRED_COLUMNS, _OPTIONAL_COLUMNS)
    files, notes = _parse_rows(rows, str(manifest), manifest.parent)
    return _build_listing(manifest.stem, files, notes, [manifest.parent])


def list_frame(frame: "pd.DataFrame") -> Listing:
    """List `frame`, whose paths start from the working directory.

    The corpus is named by `frame.attrs["name"]`, or else after the directory of its files.
    """
    header = normalise_header(frame.columns)
    for column in _REQUIRED_COLUMNS:
        if column not in header:
            raise InputError(
                f"The DataFrame has no column named {column}. It needs {', '.join(_REQUIRED_COLUMNS)}."
            )
    values = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    text_rows = (
        (f"The DataFrame, row {index}", list(map(_format_cell, row)))
        for index, row in zip(frame.index, values, strict=True)
    )
    rows = label_cells("The DataFrame", header, text_rows, _REQUIRED_COLUMNS, _OPTIONAL_COLUMNS)
    files, notes = _parse_rows(rows, "The DataFrame", Path.cwd())
    return _build_listing(str(frame.attrs.get("name", "")), files, notes, [])


def parse_dpi_cell(location: str, text: str) -> float | None:
    """Return the resolution in a `dpi` cell, or None if it is empty."""
    if not text:
        return None
    dpi = parse_number(text)
    if dpi is None or not _MIN_DPI <= dpi <= _MAX_DPI:
        raise InputError(
            f"{location}: the dpi {text!r} must be a number from {_MIN_DPI} to {_MAX_DPI}. "
            "Fix it, or rename the column."
        )
    return dpi


def _fold_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _format_cell(value: object) -> str:
    """pandas converts a column of integers to floats when a cell is empty."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse_rows(rows: Rows, source: str, base_directory: Path) -> tuple[list[ListedFile], list[str]]:
    """Return the files, with absolute paths, and a list of notes."""
    files = []
    spellings: dict[str, str] = {}
    first_rows: dict[str, tuple[str, Sample]] = {}
    resolver = PathResolver(base_directory)
    for location, row in rows:
        writer = normalise_writer_name(location, row["writer"], spellings)
        sample = _parse_sample(location, resolver.resolve_path(row["path"]), row)
        _, first_sample = first_rows.setdefault(writer, (location, sample))
        _check_same_partition(location, writer, sample, first_sample)
        files.append(ListedFile(writer, sample))
        if len(files) > MAX_FILES:
            raise InputError(f"{source} lists more than the limit of {MAX_FILES:,} files. Split it.")
    if not files:
        raise InputError(f"{source} lists no files. Add a row for each signature under its header.")
    if any(sample.fold is not None for _, sample in files):
        for location, sample in first_rows.values():
            if sample.fold is None and sample.role is not SampleRole.TRAIN:
                raise InputError(
                    f"{location}: the fold is empty. Give every writer a fold, or the role train."
                )
    notes = list(_describe_padding_conflicts(spellings.values()))
    if resolver.case_mismatches:
        notes.append(
            f"Found on disk in another letter case than the manifest's: {format_names(resolver.case_mismatches)}."
        )
    return files, notes


def _build_listing(name: str, files: list[ListedFile], notes: list[str], directories: list[Path]) -> Listing:
    """Make the paths of `files` relative to the deepest directory that contains them and `directories`."""
    root = os.path.commonpath([*directories, *(Path(file.sample.path).parent for file in files)])
    relative_files = []
    for writer, sample in files:
        path = sample.path.removeprefix(root).replace(os.sep, "/").lstrip("/")
        relative_files.append(ListedFile(writer, replace(sample, path=path)))
    return Listing(name or Path(root).name or "corpus", Path(root), "manifest", relative_files, notes=notes)


def _check_same_partition(location: str, writer: str, sample: Sample, first_sample: Sample) -> None:
    """A writer who both trains and is tested would make a system look better than it is."""
    if (sample.role is SampleRole.TRAIN) != (first_sample.role is SampleRole.TRAIN):
        raise InputError(
            f"{location}: only some rows of writer {writer} have the role train. A writer either trains or is tested. "
            "Give the role reference to the signatures that a tested writer enrols."
        )
    if sample.fold != first_sample.fold:
        raise InputError(
            f"{location}: writer {writer} has another fold in an earlier row. Keep each writer in one fold."
        )


def _parse_sample(location: str, path: str, row: dict[str, str]) -> Sample:
    label_word, kind = normalise_kind(row["label"]), normalise_kind(row["kind"])
    if label_word in OTHER_KINDS:
        kind = label_word
    elif label_word.replace("-", " ") not in LABEL_WORDS:
        raise InputError(f"{location}: the label {row['label']!r} is not known. Write genuine or forgery.")
    label = Label.OTHER if kind in OTHER_KINDS else LABEL_WORDS[label_word.replace("-", " ")]

    role = ROLE_WORDS.get(row["role"].casefold())
    if role is None and row["role"]:
        raise InputError(
            f"{location}: the role {row['role']!r} is not known. Write train, reference or test, or rename the column."
        )
    if role is SampleRole.REFERENCE and label is not Label.GENUINE:
        raise InputError(
            f"{location}: a reference must be genuine, and this is not. Fix its role or its label."
        )
    return build_sample(
        path,
        label,
        kind,
        role=role,
        fold=parse_integer(location, row, "fold"),
        page=parse_integer(location, row, "page", minimum=1),
        region=parse_region(row["region"], location) if row["region"] else None,
        dpi=parse_dpi_cell(location, row["dpi"]),
    )


def _describe_padding_conflicts(writers: Iterable[str]) -> Iterator[str]:
    """Excel strips the zeros from 007, so a manifest that it has saved can hold both forms."""
    groups = defaultdict(list)
    for writer in writers:
        groups[writer.lstrip("0")].append(writer)
    conflicts = [" and ".join(group) for group in groups.values() if len(group) > 1]
    if conflicts:
        yield f"Writers that differ only in leading zeros are used as different people: {format_names(conflicts)}."
