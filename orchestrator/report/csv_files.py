"""Writes CSV files in which users' names stay text, whichever program opens them."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

from paraph.orchestrator.corpus.claims import COLUMNS, join_references
from paraph.orchestrator.evaluation.cells import Row
from paraph.orchestrator.evaluation.results import RunResults
from paraph.orchestrator.report.labels import make_slug
from paraph.shared.files import report_write_errors, write_atomically
from paraph.shared.records.base import Array, Value
from paraph.shared.records.corpus import Label, SampleRole
from paraph.shared.records.measures import MEASURE_COLUMNS, TRIAL_MEASURES
from paraph.shared.records.scores import Scores, pool_scores
from paraph.workers.metrics import compute_eer
from paraph.workers.plan import Plan
from paraph.workers.protocols.file_names import list_file_names

SCORE_FILES = _SCORES_TABLE, _SCORES_INDEX = "scores.csv", "scores/index.csv"
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def render_main_tables(runs: Sequence[RunResults]) -> dict[str, bytes]:
    """Render summary.csv, trials.csv and, if a corpus has several kinds of forgery, kinds.csv."""
    trial_keys = _list_key_columns(runs)
    cell_keys = [column for column in trial_keys if column not in ("repetition", "fold", "writer")]
    summary = [_get_run_column(results, runs) | row for results in runs for row in results.summary]
    trials = [_get_run_column(results, runs) | row for results in runs for row in results.trials]
    kinds = [_get_run_column(results, runs) | row for results in runs for row in results.kinds]
    return {
        "summary.csv": render_csv(summary, cell_keys),
        "trials.csv": render_csv(trials, [*trial_keys, *(measure.column for measure in TRIAL_MEASURES)]),
        **({"kinds.csv": render_csv(kinds, cell_keys)} if kinds else {}),
    }


def render_csv(rows: Sequence[Row], first_columns: Iterable[str] = ()) -> bytes:
    """Render rows as UTF-8. `first_columns` come first, and are in the header even if there are no rows."""
    columns = list(dict.fromkeys(chain(first_columns, chain.from_iterable(rows))))
    header = _format_column("", [*columns])
    fields = (_format_column(column, [row.get(column) for row in rows]) for column in columns)
    return _join_lines(chain([header], zip(*fields, strict=True))).encode(errors="backslashreplace")


def map_claims_files(runs: Sequence[RunResults]) -> dict[str, RunResults]:
    """Return each run under the name of its claims file."""
    if len(runs) == 1:
        return {"claims.csv": runs[0]}
    return {
        f"claims-{number}-{make_slug(results.name)}.csv": results for number, results in enumerate(runs, 1)
    }


def write_claims(plan: Plan, path: Path) -> None:
    """Write every claim that trains or tests a plan's systems, in the form that `--protocol` reads."""
    with (
        report_write_errors(path),
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file).writerows(chain([COLUMNS], _iter_claim_rows(plan)))


def write_scores(runs: Sequence[RunResults], directory: Path) -> None:
    """Write every score to scores.csv, and to files for bob.measure and pyeer, which scores/index.csv lists."""
    key_columns = [column for column in _list_key_columns(runs) if column != "writer"]
    caveat_columns = dict.fromkeys(column for results in runs for column in results.caveat_columns[0])
    index_rows: list[Row] = []
    for tool in ("bob", "pyeer"):
        (directory / "scores" / tool).mkdir(parents=True)
    with (directory / _SCORES_TABLE).open("wb") as table:
        table.write(render_csv([], [*key_columns, "writer", "file", "label", "score", *caveat_columns]))
        for results in runs:
            format_claims = _create_claims_formatter(results.plan)
            for split, systems, scores in _iter_score_lists(results):
                claims = format_claims(scores)
                for system, values in zip(systems, scores.score, strict=True):
                    trial_columns = _get_run_column(results, runs) | results.get_trial_columns(split, system)
                    keys = {column: trial_columns.get(column) for column in key_columns}
                    caveats = {"score": None} | caveat_columns | results.caveat_columns[system]
                    prefix, suffix = _format_fields(keys), _format_fields(caveats) if caveat_columns else ""
                    table.writelines(
                        f"{prefix},{claim},{value!r}{suffix}\r\n".encode()
                        for claim, value in zip(claims, values.tolist(), strict=True)
                    )
                    genuine, forged = (
                        values[scores.has_label(Label.GENUINE)],
                        values[scores.has_label(Label.FORGERY)],
                    )
                    files = _write_score_lists(directory, len(index_rows) + 1, genuine, forged)
                    index_rows.append(keys | files | results.context_columns[system])
    (directory / _SCORES_INDEX).write_bytes(render_csv(index_rows, key_columns))


def _get_run_column(results: RunResults, runs: Sequence[RunResults]) -> Row:
    """The tables of a single run omit its name, so that equal results give equal bytes."""
    return {"run": results.name} if len(runs) > 1 else {}


def _list_key_columns(runs: Sequence[RunResults]) -> list[str]:
    """Return the columns that identify a trial of any of the runs."""
    rows = (_get_run_column(results, runs) | results.get_trial_columns(0, 0) for results in runs)
    return list(dict.fromkeys(chain.from_iterable(rows)))


def _iter_claim_rows(plan: Plan) -> Iterator[list[Value]]:
    file_names, labels = list_file_names(plan.dataset), [str(label) for label in Label]
    sample_fields = [
        [
            (_format_field("", name), _format_field("", sample.kind))
            for name, sample in zip(names, writer.samples, strict=True)
        ]
        for names, writer in zip(file_names, plan.writers, strict=True)
    ]
    combine = "max" if plan.protocol.takes_best_reference else None
    for index, split_id in enumerate(plan.splits):
        split = plan.generate_split(index)
        coordinates = split_id.key, split_id.repetition, split_id.fold, split_id.setting, split_id.references
        training = [
            (SampleRole.TRAIN, number, claims)
            for number, group in enumerate(split.training, 1)
            for claims in group
        ]
        testing = [(SampleRole.TEST, None, claims) for claims in split.testing]
        for role, group_number, claims in [*training, *testing]:
            references = join_references([file_names[claims.writer][sample] for sample in claims.references])
            values = (*coordinates, role, group_number, combine, plan.writers[claims.writer].name, references)
            prefix = [_format_field("", value) for value in values]
            for owner, sample, label in zip(
                claims.owner.tolist(), claims.sample.tolist(), claims.label.tolist(), strict=True
            ):
                name, kind = sample_fields[owner][sample]
                yield [*prefix, name, labels[label], kind]


def _iter_score_lists(results: RunResults) -> Iterator[tuple[int, tuple[int, ...], Scores]]:
    """Yield a split, systems and their scores for each fold or, with a model for each writer, for each repetition."""
    for parts in results.iter_repetitions():
        has_writer_models = results.plan.splits[parts[0].split].writer is not None
        for group in [parts] if has_writer_models else [[part] for part in parts]:
            for systems, scores in pool_scores(group):
                yield group[0].split, systems, scores


def _create_claims_formatter(plan: Plan) -> Callable[[Scores], list[str]]:
    """The fields `writer,file,label` of a claim recur in every split, so they are cached."""

    @lru_cache(200_000)
    def format_claim(writer: int, owner: int, sample_index: int, label: int) -> str:
        sample = plan.writers[owner].samples[sample_index]
        label_name = sample.kind if label == Label.OTHER else str(Label(label))
        return _format_fields({"writer": plan.writers[writer].name, "file": sample.name, "label": label_name})

    def format_claims(scores: Scores) -> list[str]:
        columns = scores.writer, scores.owner, scores.sample, scores.label
        return list(map(format_claim, *(column.tolist() for column in columns)))

    return format_claims


def _write_score_lists(directory: Path, number: int, genuine: Array, forged: Array) -> Row:
    """Write one trial's files, and return its EER and their paths. They are numbered, since names can be any text."""
    genuine_lines = [f"{score!r}\n" for score in genuine.tolist()]
    forged_lines = [f"{score!r}\n" for score in forged.tolist()]
    bob_lines = [f"1 {line}" for line in genuine_lines] + [f"-1 {line}" for line in forged_lines]
    files = {
        "bob": (f"scores/bob/{number:05}.txt", bob_lines),
        "pyeer_genuine": (f"scores/pyeer/{number:05}-genuine.txt", genuine_lines),
        "pyeer_impostor": (f"scores/pyeer/{number:05}-impostor.txt", forged_lines),
    }
    row: Row = {"eer_pct": 100 * compute_eer(genuine, forged) if len(genuine) and len(forged) else None}
    for column, (path, lines) in files.items():
        (directory / path).write_bytes("".join(lines).encode())
        row[column] = path
    return row


@lru_cache(4096, typed=True)
def _format_field(column: str, value: Value) -> Value:
    """Rates get six decimals. Text that a spreadsheet would evaluate as a formula gets an apostrophe."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_PREFIXES) else value
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6f}" if isinstance(value, float) and _is_rate_column(column) else value


def _format_column(column: str, values: list[Value]) -> list[Value]:
    """Apply `_format_field` to a whole column, with a fast path for numbers."""
    if {str, bool} & set(map(type, values)):
        return [_format_field(column, value) for value in values]
    if _is_rate_column(column):
        return [None if value is None else f"{value:.6f}" for value in values]
    return values


def _format_fields(row: Row) -> str:
    """Format two or more fields as a part of a line."""
    return _join_lines([[_format_field(column, value) for column, value in row.items()]]).removesuffix("\r\n")


def _is_rate_column(column: str) -> bool:
    return column in MEASURE_COLUMNS or column.endswith("_pct")


def _join_lines(rows: Iterable[Sequence[Value]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
