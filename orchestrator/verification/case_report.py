"""Writes a batch's verdicts.csv, and its case report: one HTML file with no script and no request."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.report.csv_files import render_csv
from paraph.orchestrator.verification import descriptions
from paraph.orchestrator.verification.batch import (
    ClaimResult,
    GroupExecutor,
    LocalGroupExecutor,
    verify_claims,
)
from paraph.orchestrator.verification.claims import Claim, InvalidRow
from paraph.orchestrator.verification.loading import ModelFile
from paraph.shared.errors import InputError
from paraph.shared.files import report_write_errors, write_atomically
from paraph.shared.records.base import Region, Value
from paraph.shared.records.model import Verdict
from paraph.shared.templates import create_environment

TABLE_NAME = "verdicts.csv"
REPORT_NAME = "report.html"
_FILE_MARKERS = {
    TABLE_NAME: b"claim,writer,questioned,decision,",
    REPORT_NAME: b"<title>Signature verification report</title>",
}
"""Each occurs near the start of its file, and shows that `verify` wrote it."""


def create_group_executor(
    jobs: int | None, cluster: bool = False, store: str | None = None, broker: str | None = None
) -> GroupExecutor:
    """Return an executor on this machine, unless `cluster` is set. The environment alone never sends scans away."""
    if not cluster:
        if store or broker:
            raise InputError("--store and --broker apply only with --cluster. Add it, or leave them out.")
        return LocalGroupExecutor(jobs)
    if jobs is not None:
        raise InputError(
            "--jobs applies only to this machine, and --cluster uses the workers. Leave one out."
        )
    from paraph.orchestrator.verification.cluster import ClusterGroupExecutor

    return ClusterGroupExecutor(store, broker)


def run_batch(
    model: ModelFile,
    rows: Sequence[Claim | InvalidRow],
    output_directory: Path | None,
    executor: GroupExecutor,
    progress: ProgressCallback,
) -> list[ClaimResult]:
    """Verify claims and, if there is an `output_directory`, write verdicts.csv and report.html there."""
    if output_directory:
        _check_output_directory(output_directory)
    results = verify_claims(model.stored, rows, executor, progress, with_images=bool(output_directory))
    if output_directory:
        _write_files(output_directory, model, results)
    return results


def _check_output_directory(directory: Path) -> None:
    """Raise an InputError unless both files can be written there, replacing at most an earlier batch's."""
    with report_write_errors(directory):
        for name, marker in _FILE_MARKERS.items():
            path = directory / name
            if path.exists() and not (path.is_file() and marker in path.read_bytes()[:1024]):
                raise InputError(
                    f"{path} exists, and was not written by `paraph verify`. It was left as it is. "
                    "Choose another directory."
                )
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()


def _write_files(directory: Path, model: ModelFile, results: Sequence[ClaimResult]) -> None:
    rows = [_create_row(number, result, model) for number, result in enumerate(results, 1)]
    for name, chunks in ((TABLE_NAME, [render_csv(rows)]), (REPORT_NAME, _render_report(model, results))):
        with (
            report_write_errors(directory / name),
            write_atomically(directory / name) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            file.writelines(chunks)


def _create_row(number: int, result: ClaimResult, model: ModelFile) -> dict[str, Value]:
    verdict, calibration, origin = result.verdict, result.verdict.expected, result.questioned.origin
    references = result.references
    row: dict[str, Value] = {
        "claim": number,
        "writer": result.writer,
        "questioned": verdict.file,
        "decision": verdict.decision.value,
        "score": verdict.score,
        "log10_lr": verdict.log10_lr,
        "reason": verdict.reason,
        "adjustments": " ".join(verdict.adjustments),
        "same_as": verdict.same_as,
        "condition": calibration.condition.value if calibration else None,
        "threshold": calibration.threshold if calibration else None,
    }
    for rate in ("frr", "farg"):
        low, high = getattr(calibration, f"{rate}_interval_pct", (None, None))
        row |= {
            f"{rate}_pct": getattr(calibration, f"{rate}_pct", None),
            f"{rate}_low_pct": low,
            f"{rate}_high_pct": high,
        }
    return row | {
        "references": len(references) or None,
        "unlike": " | ".join(reference.origin.name for reference in references if reference.is_outlier),
        "page": origin.page if origin else None,
        "region": _format_region(origin.region) if origin and origin.region else None,
        "regions_found": " | ".join(map(_format_region, verdict.regions)),
        "sha256": origin.sha256 if origin else None,
        "model_sha256": model.sha256,
    }


def _format_region(region: Region) -> str:
    """The numbers are separated by spaces, since a spreadsheet can read commas as thousands separators."""
    return " ".join(map(str, region))


def _render_report(model: ModelFile, results: Sequence[ClaimResult]) -> Iterator[bytes]:
    """Return the page in pieces, since that of a large batch takes over 100 MB."""
    # A reference's image is embedded once, however many claims show it.
    reference_uris = (reference.image_uri for result in results for reference in result.references)
    template = create_environment(__package__).get_template("case_report.html")
    pieces = template.generate(
        model=model,
        card=model.stored.header,
        results=results,
        decision_counts=descriptions.describe_decision_counts([result.verdict for result in results]),
        image_ids={uri: f"reference-{index}" for index, uri in enumerate(dict.fromkeys(reference_uris))},
        created=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        paraph_version=version("paraph"),
        format_region=_format_region,
        describe_threshold=descriptions.describe_threshold,
        describe_rates=descriptions.describe_rates,
        describe_ratio=_describe_ratio,
    )
    # A path that is not valid UTF-8 has surrogates.
    return (piece.encode(errors="backslashreplace") for piece in pieces)


def _describe_ratio(verdict: Verdict) -> str:
    """Return the likelihood ratio in words, and say if it is at the model's bound."""
    assert verdict.log10_lr is not None and verdict.expected and verdict.expected.curve
    factor = 10 ** abs(verdict.log10_lr)
    hypotheses = ["a genuine signature", "a skilled forgery"]
    favoured, alternative = hypotheses if verdict.log10_lr >= 0 else reversed(hypotheses)
    text = (
        f"This score is about {float(f'{factor:.2g}'):g} times as likely for {favoured} as for {alternative}."
    )
    if math.isclose(math.log(factor), verdict.expected.curve.bound):
        text += " That is the largest ratio that this model's test writers support."
    return text
