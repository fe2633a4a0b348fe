"""Renders report.html, its figures and its LaTeX tables. The page is one file, with no script and no request."""

import base64
import math
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime

from jinja2 import Environment

from paraph.orchestrator.evaluation import statistics
from paraph.orchestrator.report import breakdown, caveats, labels, latex, tables
from paraph.orchestrator.report.content import ReportContent
from paraph.orchestrator.report.output_directory import PAGE_NAME
from paraph.orchestrator.report.pivot import Grid, Pivot
from paraph.orchestrator.report.plots.gallery import draw_gallery
from paraph.orchestrator.report.plots.style import MAX_SERIES, apply_page_theme
from paraph.orchestrator.report.published import PAPERS, get_paper_rate
from paraph.orchestrator.report.separation import SeparationUnavailableError, compute_separation
from paraph.orchestrator.report.thumbnails import MAX_REFERENCES, render_thumbnails
from paraph.shared.records.corpus import Corpus, Label
from paraph.shared.records.measures import Measure
from paraph.shared.templates import create_environment

_APPENDIX = "tables/appendix.tex"
_MAX_COLUMNS = 8
_CSV_DESCRIPTIONS = {
    "summary": "A row for each cell",
    "trials": "A row for each trial",
    "kinds": "A row for each cell and kind of forgery",
    "corpora": "Systems by corpus",
    "matrix": "Training corpus by test corpus",
    "published": "These figures and published ones",
    "paired": "Every paired test",
    "errors": "The worst errors",
    "claims": "Every claim, in the form that --protocol reads",
    "scores": "Every score",
    "scores/index": "The list of the score files for bob.measure and pyeer",
}


class _ShadeScale:
    """Maps a measure from 0 at its worst value to 1 at its best, with one scale for all tables."""

    def __init__(self, pivot: Pivot) -> None:
        all_rates = {measure: [cell.get_rate(measure) for cell in pivot.cells] for measure in Measure}
        self._rates = {
            measure: sorted(rate for rate in rates if rate is not None)
            for measure, rates in all_rates.items()
        }

    def __call__(self, measure: Measure, rate: float) -> float:
        best, worst = self._rates[measure][0], self._rates[measure][-1]
        if measure.higher_is_better:
            best, worst = worst, best
        # The square root spreads out the best values, which readers compare most.
        return round(1 - abs((rate - best) / (worst - best)) ** 0.5, 2) if worst != best else 0.3


def render_documents(content: ReportContent, linked_files: list[str], with_images: bool) -> dict[str, bytes]:
    """Return the page, the LaTeX tables and the PDF figures by their paths. The page also links to `linked_files`."""
    separation, separation_error = None, None
    try:
        separation = compute_separation(cell for cell in content.pivot.shown_cells if cell.is_scored)
    except SeparationUnavailableError as error:
        separation_error = str(error)
    gallery = draw_gallery(content.pivot, separation)
    latex_files, latex_urls = _render_latex(content)
    files = latex_files | {f"figures/{plot.name}.pdf": plot.pdf for plot in gallery.plots}
    page = _create_page_environment(
        content=content,
        runs=content.runs,
        pivot=content.pivot,
        gallery=gallery,
        separation=separation,
        separation_error=separation_error,
        thumbnails=render_thumbnails(content.shown_misclassifications) if with_images else {},
        files=[*linked_files, *files],
        latex_urls=latex_urls,
        get_shade=_ShadeScale(content.pivot),
    ).get_template("page.html")
    return files | {PAGE_NAME: page.render().encode()}


def _render_latex(content: ReportContent) -> tuple[dict[str, bytes], dict[str, str]]:
    """Return the files, and a URL for each table's name. A table of the appendix is embedded in its URL."""
    files, urls, appendix = {}, {}, []
    for table, is_main in content.iter_latex_tables():
        source = latex.render_table(table)
        if is_main:
            urls[table.name] = f"tables/{table.name}.tex"
            files[urls[table.name]] = source.encode()
        else:
            urls[table.name] = f"data:text/x-tex;base64,{base64.b64encode(source.encode()).decode()}"
            appendix.append(source)
    return files | {_APPENDIX: latex.join_tables(appendix).encode()}, urls


def _create_page_environment(**variables: object) -> Environment:
    """The variables are globals, so that imported macros can read them."""
    environment = create_environment(__package__)
    environment.filters |= {
        "thousands": "{:,}".format,
        "score": tables.format_score,
        "utc": _format_utc,
        "corpus_size": _format_corpus_size,
        "page_theme": apply_page_theme,
        "column_blocks": _split_columns,
        "shell_command": shlex.join,
        "csv_description": lambda path: _CSV_DESCRIPTIONS[path.removesuffix(".csv").partition("-")[0]],
    }
    environment.tests |= {
        "synthetic": caveats.is_synthetic,
        "measuring": Grid.has_measure,
        "in_paper": lambda cell, measure: get_paper_rate(cell, measure) is not None,
    }
    environment.globals |= {
        "breakdown": breakdown,
        "caveats": caveats,
        "labels": labels,
        "statistics": statistics,
        "tables": tables,
        "get_paper_rate": get_paper_rate,
        "Measure": Measure,
        "MAX_REFERENCES": MAX_REFERENCES,
        "MAX_SERIES": MAX_SERIES,
        "PAPERS": PAPERS,
        **variables,
    }
    return environment


def _split_columns(columns: Sequence[object]) -> list[Sequence[object]]:
    block_size = math.ceil(len(columns) / math.ceil(len(columns) / _MAX_COLUMNS))
    return [columns[start : start + block_size] for start in range(0, len(columns), block_size)]


def _format_corpus_size(corpus: Corpus) -> str:
    writers = corpus.writer_selection or f"{len(corpus.writers):,} writers"
    genuine_count, forged_count = corpus.count_samples(Label.GENUINE), corpus.count_samples(Label.FORGERY)
    return f"{writers}, {genuine_count:,} genuine signatures, {forged_count:,} skilled forgeries"


def _format_utc(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M:%S} UTC"
