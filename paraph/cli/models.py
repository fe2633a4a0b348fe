"""The commands `paraph train`, `paraph enrol` and `paraph verify`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

import paraph
from paraph.cli import options
from paraph.cli.experiments import handle_interrupt
from paraph.orchestrator.terminal import escape_control_characters, format_columns
from paraph.shared.errors import InputError

if TYPE_CHECKING:
    from paraph.orchestrator.verification.batch import ClaimResult, GroupExecutor
    from paraph.orchestrator.verification.claims import Claim, InvalidRow
    from paraph.orchestrator.verification.enrolment import ScanOptions
    from paraph.shared.records.model import Calibration

_MAX_MESSAGES = 20
_REGION_METAVAR = "LEFT,TOP,WIDTH,HEIGHT"
_REFERENCE_HELP = "The writer's genuine signatures, or their directory."
ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", help="A file from `paraph train`, or `pretrained` for the model that ships."
    ),
]
ReferencePage = Annotated[int | None, typer.Option(min=1, help="The page of each reference's file, from 1.")]
ReferenceRegion = Annotated[
    str | None, typer.Option(metavar=_REGION_METAVAR, help="Where each reference is on that page, in pixels.")
]
ReferenceDpi = Annotated[
    float | None, typer.Option(help="The references' resolution. It replaces their tags.")
]


def train(
    corpus: options.Corpus,
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    experiment: Annotated[
        str,
        typer.Argument(
            metavar="[EXPERIMENT]",
            help="A TOML file or a preset, of one writer-independent system, which may be tuned or fused.",
        ),
    ] = "recommended",
    overrides: options.Overrides = None,
    writers: options.Writers = None,
    exclude: options.Exclude = None,
    plug_ins: options.Plugins = None,
    device: options.Device = None,
    store: options.Store = None,
    broker: options.Broker = None,
    jobs: options.Jobs = None,
) -> None:
    """Make a model file from a corpus, with thresholds chosen on held-out writers."""
    options.prepare_local_pool(jobs, broker)
    from paraph.orchestrator.training.model_file import check_destination
    from paraph.orchestrator.verification.descriptions import describe_limits, format_rate

    check_destination(out.expanduser())
    with handle_interrupt():
        model = paraph.Lab(store, broker, jobs).train(
            experiment, corpus, overrides=overrides or [], writers=writers, exclude=exclude or []
        )
    model.save(out)
    rows = [("references", "threshold", "FRR", "FARG", "Cllr")]
    for calibration in model.card.calibrations:
        frr = format_rate(calibration.frr_pct, calibration.frr_interval_pct)
        farg = format_rate(calibration.farg_pct, calibration.farg_interval_pct)
        threshold, cllr = f"{calibration.threshold:.4f}", f"{calibration.cllr:.2f}"
        rows.append((str(calibration.references), threshold, frr, farg, cllr))
    typer.echo(format_columns(rows, left=0))
    typer.echo(escape_control_characters(f"\n{describe_limits(model.card)[0]}"))
    typer.echo(f"Wrote {out}.", err=True)


class ManyReferences(TyperCommand):
    """Lets one --reference take all the files that follow it, as a shell expands `refs/*.png`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        is_reference = False
        for argument in args:
            if argument.startswith("-"):
                is_reference = argument.partition("=")[0] == "--reference"
            elif is_reference and expanded[-1] != "--reference":
                expanded.append("--reference")
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


def enrol(
    model: ModelPath,
    reference: Annotated[list[Path], typer.Option(metavar="FILE...", help=_REFERENCE_HELP)],
    out: Annotated[Path, typer.Option(help="The enrolment file to write. It holds the references' images.")],
    reference_page: ReferencePage = None,
    reference_region: ReferenceRegion = None,
    reference_dpi: ReferenceDpi = None,
    plug_ins: options.Plugins = None,
    device: options.Device = None,
) -> None:
    """Check a writer's references, and save them in one file for `paraph verify --enrolment`."""
    reference_options = _parse_scan_options(reference_page, reference_region, reference_dpi)
    writer = _enrol_references(paraph.Model.load(model), reference, reference_options)
    writer.save(out)
    typer.echo(_describe_enrolment(writer))
    _warn_about_references(writer)
    _print_message(f"Wrote {out}.")


def verify(
    context: typer.Context,
    model: ModelPath,
    questioned: Annotated[
        list[Path] | None,
        typer.Argument(metavar="QUESTIONED...", help="The signatures to check, or their directory."),
    ] = None,
    reference: Annotated[list[Path] | None, typer.Option(metavar="FILE...", help=_REFERENCE_HELP)] = None,
    enrolment: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file from `paraph enrol`, in place of --reference.")
    ] = None,
    claims: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.csv", help="Check many writers' signatures, each in a row with its references."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write verdicts.csv and the case report, report.html, there."),
    ] = None,
    as_json: options.Json = False,
    pictures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw the evidence for each score into this directory.")
    ] = None,
    page: Annotated[int | None, typer.Option(min=1, help="The page of each questioned file, from 1.")] = None,
    region: Annotated[
        str | None,
        typer.Option(metavar=_REGION_METAVAR, help="Where the signature is on that page, in pixels."),
    ] = None,
    dpi: Annotated[
        float | None, typer.Option(help="The questioned scans' resolution. It replaces their tags.")
    ] = None,
    reference_page: ReferencePage = None,
    reference_region: ReferenceRegion = None,
    reference_dpi: ReferenceDpi = None,
    plug_ins: options.Plugins = None,
    device: options.Device = None,
    jobs: options.Jobs = None,
    cluster: Annotated[
        bool,
        typer.Option(
            "--cluster",
            help="Send the files of --claims to the cluster. Otherwise none leaves this machine.",
        ),
    ] = False,
    store: Annotated[
        str | None, typer.Option(help="With --cluster, s3://bucket/prefix. Default: PARAPH_STORE.")
    ] = None,
    broker: Annotated[
        str | None, typer.Option(help="With --cluster, a Redis URL. Default: PARAPH_BROKER.")
    ] = None,
) -> None:
    """Check signatures against a writer's references, or the claims of many writers.

    The exit status is 0 whatever the decisions are, and 2 if a file or a row is unusable.
    """
    _check_verify_arguments(context.params)
    if claims:
        from paraph.orchestrator.verification.case_report import create_group_executor

        executor = create_group_executor(jobs, cluster, store, broker)
        verdicts = _verify_claims_file(model, claims, out, executor, as_json)
    else:
        from paraph.orchestrator.verification.scan_files import list_scan_files

        scan_options = _parse_scan_options(page, region, dpi)
        reference_options = _parse_scan_options(reference_page, reference_region, reference_dpi)
        files = list_scan_files(questioned or [])
        _warn_ignored(files.ignored)
        loaded_model = paraph.Model.load(model)
        if enrolment:
            writer = loaded_model.load_enrolment(enrolment)
        else:
            writer = _enrol_references(loaded_model, reference or [], reference_options)
        if out:
            from paraph.orchestrator.verification.batch import LocalGroupExecutor

            rows = _create_claims(files.paths, scan_options, reference or [], reference_options, enrolment)
            verdicts = [result.verdict for result in _run_batch(model, rows, out, LocalGroupExecutor(jobs))]
        else:
            verdicts = writer.verify_all(files.paths, **scan_options)
        typer.echo((_format_json if as_json else _format_text)(loaded_model, writer, verdicts))
        _warn_about_references(writer)
        for number, (path, verdict) in enumerate(zip(files.paths, verdicts, strict=True), 1):
            if verdict.score is None:
                _print_message(f"Error: {verdict.reason}")
            elif pictures:
                image_path = pictures / f"{number}-{path.stem}.png"
                writer.draw(path, image_path, **scan_options)
                _print_message(f"Wrote {image_path}.")
    if any(verdict.score is None for verdict in verdicts):
        raise typer.Exit(2)


def _check_verify_arguments(arguments: dict[str, Any]) -> None:
    """Raise an InputError for a missing argument, and for one that would have no effect."""
    reference_options = ["reference", "reference_page", "reference_region", "reference_dpi"]
    conflicts = {
        "claims": ["questioned", "enrolment", "pictures", "page", "region", "dpi", *reference_options],
        "enrolment": reference_options,
    }
    provided_names = {
        name for name, value in arguments.items() if value not in (None, (), []) and value is not False
    }
    for name in provided_names.intersection(conflicts):
        for conflicting_name in filter(provided_names.__contains__, conflicts[name]):
            label = (
                "a questioned file"
                if conflicting_name == "questioned"
                else f"--{conflicting_name.replace('_', '-')}"
            )
            raise InputError(f"--{name} cannot be combined with {label}. Leave one out.")
    if "claims" in provided_names:
        return
    for name in sorted(provided_names & {"cluster", "store", "broker"}):
        raise InputError(f"--{name} applies only with --claims. Give a file of claims, or leave it out.")
    if "questioned" not in provided_names:
        raise InputError(
            "No questioned signature was given. Name its file before --reference, or give --claims."
        )
    if provided_names.isdisjoint({"reference", "enrolment"}):
        raise InputError("No references were given. Give --reference or --enrolment.")


def _enrol_references(
    model: "paraph.Model", paths: list[Path], scan_options: "ScanOptions"
) -> "paraph.Enrolled":
    from paraph.orchestrator.verification.descriptions import prefix_reference_options

    try:
        return model.enrol(paths, **scan_options)
    except InputError as error:
        raise InputError(prefix_reference_options(str(error), "--reference-")) from None


def _create_claims(
    questioned: list[Path],
    scan_options: "ScanOptions",
    references: list[Path],
    reference_options: "ScanOptions",
    enrolment: Path | None,
) -> list["Claim"]:
    from paraph.orchestrator.verification.claims import Claim, ReferenceSource, ScanFile

    def locate_file(path: Path, options: "ScanOptions") -> ScanFile:
        return ScanFile(path.expanduser().absolute(), str(path), **options)

    files = tuple(locate_file(path, reference_options) for path in references)
    source = ReferenceSource(files, locate_file(enrolment, {}) if enrolment else None)
    return [Claim(locate_file(path, scan_options), source) for path in questioned]


def _run_batch(
    model: Path, rows: Sequence["Claim | InvalidRow"], out: Path | None, executor: "GroupExecutor"
) -> list["ClaimResult"]:
    from paraph.orchestrator.execution.progress_bars import show_progress_bars
    from paraph.orchestrator.verification.case_report import REPORT_NAME, TABLE_NAME, run_batch
    from paraph.orchestrator.verification.loading import load_model

    with show_progress_bars() as progress:
        results = run_batch(load_model(model), rows, out and out.expanduser(), executor, progress)
    if out:
        _print_message(f"Wrote {out / TABLE_NAME} and {out / REPORT_NAME}.")
    return results


def _verify_claims_file(
    model: Path, claims: Path, out: Path | None, executor: "GroupExecutor", as_json: bool
) -> list["paraph.Verdict"]:
    """Print the verdicts, and a warning for each unusable row and each reference that was not used."""
    from paraph.orchestrator.verification.claims import read_claim_rows
    from paraph.orchestrator.verification.descriptions import describe_decision_counts, describe_outlier

    results = _run_batch(model, read_claim_rows(claims.expanduser()), out, executor)
    verdicts = [result.verdict for result in results]
    if as_json:
        documents = [{"writer": result.writer} | result.verdict.model_dump() for result in results]
        typer.echo(json.dumps({"verdicts": documents}, indent=2))
    elif out:
        typer.echo(describe_decision_counts(verdicts))
    else:
        typer.echo(_format_verdicts(verdicts, plain_calibration=None))
    _warn_ignored(list(dict.fromkeys(name for result in results for name in result.ignored)))
    outliers = (reference for result in results for reference in result.references if reference.is_outlier)
    warnings = [describe_outlier(name) for name in dict.fromkeys(outlier.origin.name for outlier in outliers)]
    errors = [
        f"Error in claim {number}: {verdict.reason}"
        for number, verdict in enumerate(verdicts, 1)
        if verdict.score is None
    ]
    for messages, column in ((warnings, "unlike"), (errors, "reason")):
        if out and len(messages) > _MAX_MESSAGES:
            omitted_count = len(messages) - _MAX_MESSAGES
            messages[_MAX_MESSAGES:] = [
                f"The column {column} of verdicts.csv has these and {omitted_count:,} more."
            ]
        for message in messages:
            _print_message(message)
    return verdicts


def _parse_scan_options(page: int | None, region: str | None, dpi: float | None) -> "ScanOptions":
    from paraph.workers.io.validation import parse_region

    return {"page": page, "region": None if region is None else parse_region(region), "dpi": dpi}


def _format_json(model: "paraph.Model", writer: "paraph.Enrolled", verdicts: list["paraph.Verdict"]) -> str:
    document = {
        "references": len(writer.references),
        "unlike": writer.unlike,
        "corpus": model.card.corpus,
        "expected": writer.expected.model_dump(),
        "verdicts": [verdict.model_dump() for verdict in verdicts],
    }
    return json.dumps(document, indent=2)


def _format_text(model: "paraph.Model", writer: "paraph.Enrolled", verdicts: list["paraph.Verdict"]) -> str:
    from paraph.orchestrator.verification.descriptions import describe_limits

    notes = escape_control_characters("\n".join([_describe_enrolment(writer), *describe_limits(model.card)]))
    return f"{_format_verdicts(verdicts, plain_calibration=writer.expected)}\n{notes}"


def _format_verdicts(verdicts: list["paraph.Verdict"], plain_calibration: "Calibration | None") -> str:
    """Return a table, an empty line, and a line for each verdict that needs an explanation."""
    from paraph.orchestrator.verification.descriptions import describe_verdict

    rows, notes = [("file", "decision", "score", "log10 LR")], [""]
    for verdict in verdicts:
        score = "" if verdict.score is None else f"{verdict.score:.4f}"
        log_ratio = "" if verdict.log10_lr is None else f"{verdict.log10_lr:+.1f}"
        rows.append((verdict.file, verdict.decision, score, log_ratio))
        description = describe_verdict(verdict, plain_calibration)
        if description and verdict.score is not None:
            notes.append(escape_control_characters(f"{verdict.file}: {description}"))
    return "\n".join([format_columns(rows, left=2), *notes])


def _describe_enrolment(writer: "paraph.Enrolled") -> str:
    from paraph.orchestrator.verification.descriptions import describe_calibration

    count = writer.expected.references
    references = "1 reference and scans like it" if count == 1 else f"{count} references and scans like them"
    return f"With {references}, {describe_calibration(writer.expected)}"


def _warn_about_references(writer: "paraph.Enrolled") -> None:
    from paraph.orchestrator.verification.descriptions import describe_outlier

    _warn_ignored(writer.ignored)
    for name in writer.unlike:
        _print_message(describe_outlier(name))


def _warn_ignored(paths: Sequence[str | Path]) -> None:
    for path in paths:
        _print_message(f"{path} is not an image file, and was not used.")


def _print_message(message: str) -> None:
    typer.echo(escape_control_characters(message), err=True)
