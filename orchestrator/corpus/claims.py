"""Reads a CSV file of claims. The protocol that it becomes matches its file names with a corpus later."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

from paraph.orchestrator.corpus.listing import LABEL_WORDS, ROLE_WORDS
from paraph.orchestrator.corpus.tables import parse_integer, read_table
from paraph.shared.digests import compute_digest
from paraph.shared.errors import InputError
from paraph.shared.records.corpus import SampleRole, normalise_kind
from paraph.shared.records.plan import SplitId
from paraph.workers.protocols.claims_file import ClaimBlock, ListedSplit

COLUMNS = (
    *("split", "repetition", "fold", "setting", "k", "role", "group", "combine"),
    *("writer", "references", "questioned", "label", "kind"),
)
"""The columns of an exported file. Only `questioned`, and `references` or `writer`, are required."""
MAX_CLAIMS = 20_000_000

_REFERENCE_SEPARATOR = re.compile(r"(?<!\|)\|(?!\|)")
_FORMULA_ESCAPE = re.compile(r"^'(?= *[-=+@])")
_EXPORTED_KEY = re.compile(r"r[0-9]+(-[a-z0-9]{1,16}){0,4}")


class _SplitCells(NamedTuple):
    """The cells that distinguish one split from another."""

    name: str
    repetition: int | None
    fold: int | None
    setting: str
    k: int | None
    writer: str
    """Empty if the rows have references. Otherwise each writer has a model, and so a split."""


class _BlockCells(NamedTuple):
    """The cells that the rows of one `ClaimBlock` have in common."""

    split: _SplitCells
    group: str | None
    """None for test rows."""
    references: tuple[str, ...]
    uses_best_reference: bool

    @property
    def mode(self) -> tuple[bool, bool, bool]:
        """What must be equal in all rows of a file."""
        return bool(self.references), self.uses_best_reference, bool(self.split.setting)


def join_references(references: list[str]) -> str:
    """Return the `references` cell for these file names."""
    return " | ".join(name.replace("|", "||") for name in references)


def parse_references(row: dict[str, str]) -> list[str]:
    """Return the file names in a row's `references` or `reference` cell."""
    names = _REFERENCE_SEPARATOR.split(unescape_formula(row["references"] or row["reference"]))
    return [name.strip().replace("||", "|") for name in names if name.strip()]


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that keeps a spreadsheet from running `cell` as a formula."""
    return _FORMULA_ESCAPE.sub("", cell) if cell.startswith("'") else cell


def read_claims(file: Path) -> dict[str, Any]:
    """Return the fields of the `ListedClaims` protocol that `file` describes."""
    word_indices = {"": 0}

    def encode_word(word: str) -> int:
        return word_indices.setdefault(word, len(word_indices))

    blocks: dict[_BlockCells, ClaimBlock] = {}
    first_splits: dict[str, _SplitCells] = {}
    forged_kinds = set()
    previous_row = None
    rows = read_table(file, ["questioned"], [*COLUMNS, "reference"], "reference,questioned")
    for row_index, (location, row) in enumerate(rows):
        if row_index == MAX_CLAIMS:
            raise InputError(f"{file} lists more than the limit of {MAX_CLAIMS:,} claims. Split it.")
        questioned, label, kind = row.pop("questioned"), _normalise_label(row.pop("label")), row.pop("kind")
        # Consecutive rows usually share their other cells, which are then parsed once.
        if row != previous_row:
            previous_row = row
            cells = _parse_block_cells(location, row)
            if cells not in blocks:
                first_split = first_splits.setdefault(cells.split.name, cells.split)
                _check_consistent(location, cells, next(iter(blocks), cells), first_split)
                group = None if cells.group is None else encode_word(cells.group)
                writer = encode_word(cells.split.writer)
                blocks[cells] = ClaimBlock(group, writer, list(map(encode_word, cells.references)), [], [])
            block = blocks[cells]
        block.questioned.append(encode_word(unescape_formula(questioned)))
        block.labels.append(encode_word(label))
        if label == "forgery" and kind:
            forged_kinds.add(kind)
    if not blocks:
        raise InputError(f"{file} lists no claims. Add a row for each under its header.")

    blocks_by_split = defaultdict(list)
    for cells, block in blocks.items():
        blocks_by_split[cells.split].append(block)
    first_cells = next(iter(blocks))
    return {
        "file": file.name,
        "words": list(word_indices),
        "listed": [split.model_dump() for split in _build_splits(file, blocks_by_split)],
        "compares": bool(first_cells.references),
        "best_reference": first_cells.uses_best_reference,
        "drops_repeated_rows": True,
        "forged_kinds": sorted({normalise_kind(unescape_formula(kind)) for kind in forged_kinds}),
    }


def _parse_block_cells(location: str, row: dict[str, str]) -> _BlockCells:
    split_name, role_word = row["split"], row["role"]
    if split_name.casefold() in ROLE_WORDS and not role_word:
        split_name, role_word = "", split_name
    role = ROLE_WORDS.get(role_word.casefold() or "test")
    if role not in (SampleRole.TRAIN, SampleRole.TEST):
        raise InputError(f"{location}: the role {role_word!r} is not known. Write train or test.")
    combine = row["combine"].casefold()
    if combine not in ("", "mean", "max"):
        raise InputError(f"{location}: combine is {row['combine']!r}. Write mean or max.")
    references = tuple(parse_references(row))
    if not references and not row["writer"]:
        raise InputError(f"{location} has no reference. Give the file in a column named reference.")
    split = _SplitCells(
        name=split_name,
        repetition=parse_integer(location, row, "repetition"),
        fold=parse_integer(location, row, "fold"),
        setting=unescape_formula(row["setting"]),
        k=parse_integer(location, row, "k"),
        writer="" if references else unescape_formula(row["writer"]),
    )
    return _BlockCells(
        split, row["group"] if role is SampleRole.TRAIN else None, references, combine == "max"
    )


def _check_consistent(
    location: str, cells: _BlockCells, first_cells: _BlockCells, first_split: _SplitCells
) -> None:
    """Compare a row with the file's first row, and with the first row that has the same split name."""
    if cells.mode != first_cells.mode:
        raise InputError(
            f"{location}: its references, combine or setting is not given as in the rows above. "
            "Fill in each of these columns in every row or in none, or use two files."
        )
    if len({(split.repetition is None, split.fold is None) for split in (cells.split, first_split)}) > 1:
        raise InputError(
            f"{location}: its repetition or fold is not given as in the rows above. "
            "Fill in each of these columns in every row or in none."
        )


def _build_splits(file: Path, blocks_by_split: dict[_SplitCells, list[ClaimBlock]]) -> Iterator[ListedSplit]:
    reference_counts = {}
    for cells, blocks in blocks_by_split.items():
        test_blocks = [block for block in blocks if block.group is None]
        if not test_blocks:
            raise _build_missing_rows_error(file, cells, "test")
        if cells.writer and len(test_blocks) == len(blocks):
            raise _build_missing_rows_error(file, cells, "training")
        reference_counts[cells] = [len(block.references) for block in test_blocks]
    is_k_constant_in_each_split = all(len(set(counts)) == 1 for counts in reference_counts.values())
    most_common_k = mode(count for counts in reference_counts.values() for count in counts)

    # The file may count from 0.
    repetition_offset = int(any(cells.repetition == 0 for cells in blocks_by_split))
    fold_offset = int(any(cells.fold == 0 for cells in blocks_by_split))
    name_counts = Counter(cells.name for cells in blocks_by_split)
    name_numbers = {name: number for number, name in enumerate(name_counts, 1)}
    for cells, blocks in blocks_by_split.items():
        if cells.repetition is not None:
            repetition = cells.repetition + repetition_offset
        else:
            # Splits that have only a name are not pooled, so each is a repetition.
            repetition = name_numbers[cells.name] if cells.fold is None else 1
        k = cells.k or (reference_counts[cells][0] if is_k_constant_in_each_split else most_common_k)
        # The key seeds the classifier, so an exported key is kept.
        has_exported_key = name_counts[cells.name] == 1 and _EXPORTED_KEY.fullmatch(cells.name)
        split_id = SplitId(
            repetition=repetition,
            fold=None if cells.fold is None else cells.fold + fold_offset,
            references=k if k and not cells.setting else None,
            setting=cells.setting or (None if k else "listed"),
            key=cells.name if has_exported_key else compute_digest(cells)[:16],
        )
        yield ListedSplit.from_blocks(split_id, blocks)


def _build_missing_rows_error(file: Path, cells: _SplitCells, role: str) -> InputError:
    values = [f"{column} {value}" for column, value in cells._asdict().items() if value not in ("", None)]
    condition = f" with {', '.join(values)}" if values else ""
    return InputError(
        f"{file} has no {role} rows{condition}. Give a split's training and test rows the same split, repetition and "
        "fold. Without references, each writer needs both."
    )


@lru_cache(64)
def _normalise_label(cell: str) -> str:
    word = " ".join(cell.casefold().split())
    return str(LABEL_WORDS[word]) if word in LABEL_WORDS else word
