"""Reads another tool's scores from a CSV file with a row for each pair or claim."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from paraph.orchestrator.corpus.claims import MAX_CLAIMS, parse_references, unescape_formula
from paraph.orchestrator.corpus.tables import parse_integer, parse_number, read_table
from paraph.shared.digests import compute_digest, hash_bytes
from paraph.shared.errors import InputError
from paraph.shared.files import FileContent
from paraph.shared.records.base import Arrays
from paraph.shared.records.corpus import Label
from paraph.shared.records.plan import ImportedScores, System
from paraph.workers.pipeline.imported_scores import ScoreKey, encode_enrolment, look_up_scores, pack_scores
from paraph.workers.plan import Plan
from paraph.workers.protocols.base import Claims, Dataset, SampleId
from paraph.workers.protocols.file_names import FileNameIndex

MAX_SCORE = 1e100
_SPLIT_FIELDS = {"repetition": "repetition", "fold": "fold", "k": "references", "setting": "setting"}
"""The columns that restrict a row to some splits, and the field of `SplitId` behind each."""
_AMBIGUOUS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
"""A number whose comma may be a decimal mark or a thousands separator."""


@dataclass(frozen=True)
class ScoreFile:
    """A file's scores, matched with a dataset. Higher means more genuine."""

    path: Path
    by_writer: list[Arrays]
    coordinates: tuple[str, ...]
    by_references: bool
    name_errors: list[str]
    """A message for each name that does not match exactly one file of the corpus."""

    @property
    def content(self) -> str:
        """A digest of the scores, which does not depend on how the file spells them."""
        digests = [hash_bytes(array.tobytes()) for arrays in self.by_writer for array in arrays.values()]
        return compute_digest(self.coordinates, self.by_references, digests)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"Paraph cannot check what the tool that made {self.path.name} was trained on."]
        if self.name_errors:
            notes.append(
                f"The rows of {self.path.name} with {len(self.name_errors):,} of its names are not used. "
                f"{self.name_errors[0]}"
            )
        return tuple(notes)

    def get_arrays(self, plan: Plan, writer: int) -> Arrays:
        return self.by_writer[writer]


def list_score_files(systems: Sequence[System]) -> list[str]:
    """Return the paths of the systems' score files, as the experiment gives them."""
    methods = (leaf.method for system in systems for leaf in system.leaves)
    return [method.scores for method in methods if isinstance(method, ImportedScores)]


def attach_scores(
    systems: Sequence[System], dataset: Dataset, contents: Mapping[str, FileContent]
) -> tuple[list[System], dict[str, ScoreFile]]:
    """Parse the systems' score files. Return the systems with the digests of their scores, and the files by digest.

    `contents` is keyed by the paths that `list_score_files` returns.
    """
    files: dict[str, ScoreFile] = {}
    read_once = cache(read_scores)

    def attach_digest(system: System) -> System:
        method = system.method
        if not isinstance(method, ImportedScores):
            return system
        file = read_once(contents[method.scores], dataset, method.lower_is_genuine)
        digest = file.content
        files[digest] = file
        return system.with_method(
            content=digest, coordinates=file.coordinates, by_references=file.by_references
        )

    return [system.map_leaves(attach_digest) for system in systems], files


def read_scores(file: FileContent, dataset: Dataset, lower_is_genuine: bool) -> ScoreFile:
    """Read a score file. Distances are negated, so that higher always means more genuine."""
    path, collector, layout = file.path, _ScoreCollector(dataset), None
    for location, row, score in _read_rows(file):
        reference_names = parse_references(row)
        split_columns = [column for column in _SPLIT_FIELDS if row[column]]
        layout = layout or (split_columns, bool(reference_names))
        if layout != (split_columns, bool(reference_names)):
            raise InputError(
                f"{location}: fill in each of reference, {', '.join(_SPLIT_FIELDS)} in every row or in none."
            )
        coordinates = tuple(
            unescape_formula(row[column]) if column == "setting" else parse_integer(location, row, column)
            for column in split_columns
        )
        collector.add_row(location, row, reference_names, coordinates, -score if lower_is_genuine else score)
    if layout is None:
        raise InputError(f"{path} lists no scores. Add a row for each pair or claim under its header.")
    fields = tuple(_SPLIT_FIELDS[column] for column in layout[0])
    return ScoreFile(path, collector.pack_writers(), fields, layout[1], collector.name_errors)


class _ScoreCollector:
    """Resolves the names in each row, and groups the scores by claimed writer."""

    def __init__(self, dataset: Dataset) -> None:
        self.name_errors: list[str] = []
        self._file_names = FileNameIndex(dataset)
        self._sample_ids: dict[str, SampleId | None] = {}
        self._encode_enrolment = cache(encode_enrolment)
        # A spreadsheet drops the leading zeros of a writer's name. An exact name takes precedence.
        writers = list(enumerate(dataset.corpus.writers))
        self._writer_indices = {writer.name.lstrip("0"): index for index, writer in writers}
        self._writer_indices |= {writer.name: index for index, writer in writers}
        self._scores: list[dict[ScoreKey, float]] = [{} for _ in dataset.writers]
        self._reversed_scores: list[dict[ScoreKey, float]] = [{} for _ in dataset.writers]

    def add_row(
        self,
        location: str,
        row: dict[str, str],
        reference_names: Sequence[str],
        coordinates: tuple[object, ...],
        score: float,
    ) -> None:
        """Add a score. A row with an unknown file or writer is skipped; `check_complete` finds what is missing."""
        questioned = self._find_sample(unescape_formula(row["questioned"]))
        references = [sample_id for sample_id in map(self._find_sample, reference_names) if sample_id]
        if questioned is None or len(references) < len(reference_names):
            return
        owners = {owner for owner, _ in references}
        if len(owners) > 1:
            raise InputError(
                f"{location}: its references belong to {len(owners)} writers. Give one writer's."
            )
        named_writer = (
            self._writer_indices.get(unescape_formula(row["writer"])) if row["writer"] else questioned[0]
        )
        writer = owners.pop() if owners else named_writer
        if writer is None:
            return
        samples = tuple(sample for _, sample in references)
        key = (self._encode_enrolment(coordinates, samples), *questioned)
        if self._scores[writer].setdefault(key, score) != score:
            raise InputError(
                f"{location}: an earlier row gives this claim another score. Keep one, or tell their splits apart "
                "in columns named repetition and fold."
            )
        if len(samples) == 1 and questioned[0] == writer:
            reversed_key = self._encode_enrolment(coordinates, questioned[1:]), writer, samples[0]
            self._reversed_scores[writer][reversed_key] = score

    def pack_writers(self) -> list[Arrays]:
        """Return each writer's arrays. A pair also serves in the other direction, unless that has its own row."""
        pairs = zip(self._reversed_scores, self._scores, strict=True)
        return [pack_scores(reversed_scores | scores) for reversed_scores, scores in pairs]

    def _find_sample(self, name: str) -> SampleId | None:
        if name not in self._sample_ids:
            try:
                self._sample_ids[name] = self._file_names.find_sample(name)
            except InputError as error:
                self._sample_ids[name] = None
                self.name_errors.append(str(error))
        return self._sample_ids[name]


def _read_rows(file: FileContent) -> Iterator[tuple[str, dict[str, str], float]]:
    """Yield each row's location, cells and score.

    A decimal comma is accepted only if some score shows that it is not a thousands separator.
    """
    examples: dict[str, str] = {}
    optional_columns = ["reference", "references", "writer", *_SPLIT_FIELDS]
    rows = read_table(
        file.path, ["questioned", "score"], optional_columns, "reference,questioned,score", data=file.data
    )
    for index, (location, row) in enumerate(rows):
        if index == MAX_CLAIMS:
            raise InputError(f"{file.path} lists more than the limit of {MAX_CLAIMS:,} scores. Split it.")
        text = row["score"].replace("−", "-")
        score = parse_number(text)
        if score is None or not abs(score) <= MAX_SCORE:
            raise InputError(
                f"{location}: the score {row['score']!r} must be a plain finite number, such as -0.25, and at most "
                f"{MAX_SCORE:g} in size."
            )
        notation = _classify_notation(text)
        if notation not in examples:
            examples[notation] = f"{location} has the score {text!r}"
        yield location, row, score
    comma_example = examples.get("comma", examples.get("ambiguous"))
    if comma_example and ("point" in examples or "comma" not in examples):
        raise InputError(
            f"{comma_example}, whose comma may or may not be a decimal point. Write every score with a point, and "
            "with no separator for thousands."
        )


def _classify_notation(text: str) -> Literal["ambiguous", "comma", "point", "integer"]:
    if "," in text:
        return "ambiguous" if _AMBIGUOUS_COMMA.fullmatch(text) else "comma"
    return "point" if "." in text else "integer"


def check_complete(plan: Plan, files: dict[str, ScoreFile]) -> None:
    """Raise an InputError unless every claim that a trial will look up has a score."""
    needs_training_scores: dict[ImportedScores, bool] = defaultdict(bool)
    for system in plan.systems:
        for leaf in system.leaves:
            if isinstance(leaf.method, ImportedScores):
                needs_training_scores[leaf.method] |= leaf is not system or leaf.method.threshold is None
    for method, needs_training in needs_training_scores.items():
        file = files[method.content]
        if not method.by_references:
            _check_single_enrolment(plan, method, file)
        _check_claims_scored(plan, method, file, training=False)
        if needs_training:
            _check_claims_scored(plan, method, file, training=True)


def _check_single_enrolment(plan: Plan, method: ImportedScores, file: ScoreFile) -> None:
    """A score that names no references cannot stand for two sets of them."""
    enrolments: dict[tuple[object, ...], list[int]] = {}
    for split_index, split_id in enumerate(plan.splits):
        for claims in plan.generate_split(split_index).testing:
            references = sorted(claims.references.tolist())
            if (
                enrolments.setdefault((claims.writer, *method.get_coordinates(split_id)), references)
                != references
            ):
                raise InputError(
                    f"{file.path} names no references, and this protocol tests writer "
                    f"{plan.writers[claims.writer].name} against several sets of them. Add a column named reference."
                )


def _check_claims_scored(plan: Plan, method: ImportedScores, file: ScoreFile, training: bool) -> None:
    for split_index, split_id in enumerate(plan.splits):
        split = plan.generate_split(split_index)
        all_claims = [claims for group in split.training for claims in group] if training else split.testing
        missing = []
        for claims in all_claims:
            scores = look_up_scores(method, file.by_writer[claims.writer], plan, split_index, claims)
            missing += [(claims, row) for row in np.flatnonzero(np.isnan(scores)).tolist()]
        if not missing:
            continue
        if file.by_references and not len(missing[0][0].references):
            advice = (
                "This protocol's claims have no references, so give the columns writer, questioned and score."
            )
        elif training:
            advice = "They fix the threshold, and fit fusion and calibration. Add them or, for the threshold, give one."
        elif all(claims.label[row] == Label.RANDOM for claims, row in missing):
            advice = "All are random forgeries. Add them, or set protocol.random_forgeries = 0 if the protocol has it."
        else:
            advice = file.name_errors[0] if file.name_errors else "Add a row for each."
        claim_count = sum(len(claims.sample) for claims in all_claims)
        coordinates = ", ".join(f"{name} {value}" for name, value in plan.get_coordinates(split_id).items())
        raise InputError(
            f"{file.path} has no score for {len(missing):,} of the {claim_count:,} "
            f"{'training' if training else 'test'} claims with {coordinates}, such as "
            f"{_describe_claim(plan, *missing[0])}. {advice}"
        )


def _describe_claim(plan: Plan, claims: Claims, row: int) -> str:
    writer = plan.writers[claims.writer]
    questioned = plan.writers[claims.owner[row]].samples[claims.sample[row]]
    references = " | ".join(writer.samples[reference].name for reference in claims.references)
    return f"{questioned.name} against {references or f'writer {writer.name}'}"
