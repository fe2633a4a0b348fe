"""The outputs of runs: the tables for the terminal, and the files of a report.

The modules that render them are imported only when the cache lacks an output.
"""

import html as html_text
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TypedDict, Unpack

from paraph.orchestrator.evaluation.results import RunResults
from paraph.orchestrator.report.cache import Files, load_or_render
from paraph.orchestrator.report.output_directory import PAGE_NAME, check_output_directory, replace_report
from paraph.orchestrator.terminal import escape_control_characters
from paraph.shared.errors import InputError

_FLAGS = ("scores", "images", "claims")
_OPTIONS_PLACEHOLDER = b"<!--report options-->"
"""The page's commands end in this, so that one cached page serves every output directory."""


class ReportOptions(TypedDict, total=False):
    """The keyword arguments of `Lab.report`. Each has the meaning of the command line's option."""

    html: bool
    scores: bool
    images: bool
    claims: bool
    baseline: str | None
    along: str | None


def check_options(out: Path | None, **options: Unpack[ReportOptions]) -> None:
    """Raise an InputError unless the requested files can be written to the directory `out`."""
    for key in options.keys() - ReportOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {key!r}")
    html = options.get("html", True)
    if options.get("images") and not html:
        raise InputError("Images appear only in the page. Leave out --images or --no-html.")
    if out is not None:
        check_output_directory(out.expanduser(), html)
        return
    flags = _list_flags(options)
    if flags:
        raise InputError(f"{flags[0]} adds to the report, so it needs an output directory. Give --out DIR.")


def describe_runs(runs: Sequence[RunResults], baseline: str | None = None, along: str | None = None) -> str:
    """Return the tables of one or more runs as text for the terminal."""

    def render() -> Files:
        from paraph.orchestrator.report.content import ReportContent
        from paraph.orchestrator.report.terminal_tables import describe_report_content, describe_results

        content = ReportContent.from_runs(runs, baseline, along)
        text = "\n\n".join([*map(describe_results, runs), *describe_report_content(content)])
        return {"tables.txt": text.encode(errors="backslashreplace")}

    files = load_or_render(runs, "terminal", [baseline, along], render)
    return escape_control_characters(files["tables.txt"].decode())


def write_report(runs: Sequence[RunResults], out: Path, **options: Unpack[ReportOptions]) -> None:
    """Write the report of one or more runs to the directory `out`."""
    check_options(out, **options)
    files = render_report(runs, out, **options)
    with replace_report(out) as staging_directory:
        for name, data in files.items():
            (staging_directory / name).parent.mkdir(exist_ok=True)
            (staging_directory / name).write_bytes(data)
        if options.get("scores"):
            from paraph.orchestrator.report.csv_files import write_scores

            write_scores(runs, staging_directory)
        if options.get("claims"):
            from paraph.orchestrator.report.csv_files import map_claims_files, write_claims

            for name, results in map_claims_files(runs).items():
                write_claims(results.plan, staging_directory / name)


def render_report(runs: Sequence[RunResults], out: Path, **options: Unpack[ReportOptions]) -> Files:
    """Return a report's files by their paths, except scores and claims, which are too large to hold in memory."""
    render, has_page = partial(_render_files, runs, options), options.get("html", True)
    if options.get("images"):
        # The images come from the corpus's files, whose changes the cache does not notice.
        files = render()
    else:
        settings = [*_list_flags(options), options.get("baseline"), options.get("along")]
        files = load_or_render(runs, "page" if has_page else "tables", settings, render)
    if has_page:
        arguments = html_text.escape(shlex.join(_list_arguments(out, options))).encode(errors="replace")
        files[PAGE_NAME] = files[PAGE_NAME].replace(_OPTIONS_PLACEHOLDER, arguments)
    return files


def _render_files(runs: Sequence[RunResults], options: ReportOptions) -> Files:
    from paraph.orchestrator.report import csv_files
    from paraph.orchestrator.report.content import ReportContent

    content = ReportContent.from_runs(runs, options.get("baseline"), options.get("along"))
    has_page = options.get("html", True)
    main_tables = csv_files.render_main_tables(runs)
    small_tables = {
        # `notes` stays the last column, even if later rows add columns.
        name: csv_files.render_csv(rows, (column for row in rows for column in row if column != "notes"))
        for name, rows in content.iter_csv_tables(has_page)
        if rows
    }
    if not has_page:
        return main_tables | small_tables

    # matplotlib and Jinja take half a second to import.
    from paraph.orchestrator.report.page import render_documents

    linked_files = [
        *main_tables,
        *(csv_files.map_claims_files(runs) if options.get("claims") else ()),
        *(csv_files.SCORE_FILES if options.get("scores") else ()),
        *small_tables,
    ]
    return main_tables | small_tables | render_documents(content, linked_files, bool(options.get("images")))


def _list_flags(options: ReportOptions) -> list[str]:
    return [f"--{flag}" for flag in filter(options.get, _FLAGS)]


def _list_arguments(out: Path, options: ReportOptions) -> list[str]:
    """Return the command line arguments that write the same report."""
    arguments = ["--out", str(out), *_list_flags(options)]
    for option, value in (("--baseline", options.get("baseline")), ("--along", options.get("along"))):
        if value is not None:
            arguments += [option, value]
    return arguments
