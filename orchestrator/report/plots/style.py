"""The style and layout of all figures, and their two formats: SVG for the page and PDF for a paper."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.text import Text

from paraph.orchestrator.report import caveats
from paraph.orchestrator.report.labels import LabelledCell

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#8c6d31")
"""Okabe and Ito's palette for colour-blind readers. Markers and dashes distinguish the series in grey print."""
MARKERS = "osD^vP<X"
DASHES = ("-", "--", "-.", ":")
MAX_SERIES = len(COLOURS)
INK_COLOUR, _MUTED_COLOUR, _GRID_COLOUR, _WARNING_COLOUR = "#222222", "#666666", "#e6e6e6", "#9a3412"

_CSS_VARIABLES = {
    "#000000": "ink",
    INK_COLOUR: "ink",
    "#ffffff": "paper",
    _MUTED_COLOUR: "muted",
    _GRID_COLOUR: "rule",
    _WARNING_COLOUR: "warning",
    COLOURS[0]: "series-blue",
    COLOURS[6]: "ink",
}
"""The colours that change in dark mode, and their variables in page.css."""
_THEMED_COLOUR = re.compile(f'((?:style="|; )(?:fill|stroke): )({"|".join(_CSS_VARIABLES)})')

_PRINT_FONT = "STIXGeneral"
"""It matches Times, and embeds in a third of the time that DejaVu Sans takes."""
_WIDTH_INCHES, _AXES_HEIGHT_INCHES = 3.5, 2.1
_LEFT_INCHES, _RIGHT_INCHES, _TOP_INCHES, _BOTTOM_INCHES = 0.52, 0.1, 0.1, 0.46
_LINE_INCHES, _NOTE_LINE_INCHES = 0.15, 0.13
_LINE_LENGTH, _NOTE_LINE_LENGTH = 50, 60
_MAX_NOTE_LINES = 6
_RC_PARAMS = {
    "font.family": ["DejaVu Sans", "sans-serif"],
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 8,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "paraph",
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _MUTED_COLOUR,
    "axes.linewidth": 0.6,
    "axes.titley": 1.0,  # Automatic placement measures every tick label, even for an empty title.
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": _GRID_COLOUR,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "legend.columnspacing": 1.2,
}


@dataclass(frozen=True)
class Plot:
    """A rendered figure."""

    name: str
    """Its file name, without the suffix."""
    title: str
    svg: str
    pdf: bytes


@dataclass(frozen=True)
class PlotDraft:
    """A figure whose data is drawn, and which still lacks its title, legend and notes."""

    name: str
    title: str
    axes: Axes
    cells: list[LabelledCell]
    """The cells that it shows. Their benchmark and their warnings are printed under it."""
    notes: Sequence[str] = ()


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's style inside the block, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        # The browser has fonts for every script, and `_apply_print_font` replaces missing glyphs in the PDF.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def create_axes(x_label: str, y_label: str) -> Axes:
    """Return the labelled axes of a new figure."""
    axes = Figure().add_axes((0, 0, 1, 1))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_label_coords(0.5, -0.115)
    axes.yaxis.set_label_coords(-0.125, 0.5)
    return axes


def format_legend_label(text: str) -> str:
    """Shorten a long label in the middle. A space is prepended, since matplotlib hides labels that start with `_`."""
    half = _LINE_LENGTH // 2
    shortened = text if len(text) <= _LINE_LENGTH else f"{text[: half - 1]}…{text[-half:]}"
    return f" {_replace_unprintable(shortened)}"


def lay_out_figure(draft: PlotDraft) -> Figure:
    """Add the title, legend and notes. Margins are computed here, because a layout engine would draw twice more."""
    axes, figure = draft.axes, draft.axes.figure
    assert isinstance(figure, Figure)
    title_lines = textwrap.wrap(
        _replace_unprintable(draft.title), _LINE_LENGTH - 6, max_lines=3, placeholder="…"
    )
    handles, labels = axes.get_legend_handles_labels()
    column_count = max(1, min(4, (_LINE_LENGTH + 8) // (max(map(len, labels), default=0) + 6)))
    note_lines = [(line, _MUTED_COLOUR) for line in _wrap_notes([draft.cells[0].benchmark.title])]
    note_lines += [
        (line, _WARNING_COLOUR) for line in _wrap_notes([*draft.notes, *_list_warnings(draft.cells)])
    ]
    bottom = (
        _BOTTOM_INCHES
        + _LINE_INCHES * math.ceil(len(labels) / column_count)
        + _NOTE_LINE_INCHES * len(note_lines)
    )
    height = bottom + _AXES_HEIGHT_INCHES + _TOP_INCHES + _LINE_INCHES * len(title_lines)
    figure.set_size_inches(_WIDTH_INCHES, height)
    axes_width = 1 - (_LEFT_INCHES + _RIGHT_INCHES) / _WIDTH_INCHES
    axes.set_position(
        (_LEFT_INCHES / _WIDTH_INCHES, bottom / height, axes_width, _AXES_HEIGHT_INCHES / height)
    )
    figure.text(0.02, 1 - 0.03 / height, "\n".join(title_lines), va="top", weight="bold")
    for index, (line, colour) in enumerate(note_lines, 1):
        figure.text(
            0.02, (0.05 + (len(note_lines) - index) * _NOTE_LINE_INCHES) / height, line, size=7, color=colour
        )
    if labels:
        legend_top = (bottom - _BOTTOM_INCHES + 0.1) / height
        figure.legend(
            handles, labels, loc="upper center", bbox_to_anchor=(0.5, legend_top), ncols=column_count
        )
    return figure


def render_plot(draft: PlotDraft) -> Plot:
    """Lay out a draft, and render it as SVG and as PDF."""
    figure, svg, pdf = lay_out_figure(draft), io.StringIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    _apply_print_font(figure)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Plot(draft.name, draft.title, "<svg" + svg.getvalue().split("<svg", 1)[1], pdf.getvalue())


def apply_page_theme(svg: str) -> str:
    """Replace the colours that change in dark mode with the page's CSS variables."""
    return _THEMED_COLOUR.sub(lambda match: f"{match[1]}var(--{_CSS_VARIABLES[match[2]]})", svg)


def _list_warnings(cells: Sequence[LabelledCell]) -> list[str]:
    notes = ["Synthetic signatures"] if caveats.is_synthetic(cells[0].results) else []
    if any(cell.is_partial for cell in cells):
        notes.append("Hollow or *: a partial cell")
    return notes + caveats.list_warnings(cells)


def _wrap_notes(notes: Sequence[str]) -> list[str]:
    return [
        line
        for note in notes
        for line in textwrap.wrap(_replace_unprintable(note), _NOTE_LINE_LENGTH, max_lines=_MAX_NOTE_LINES)
    ]


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _apply_print_font(figure: Figure) -> None:
    """A character that the font lacks becomes its code point, because empty boxes would make names look equal."""
    code_points = {ord("\n"), *get_font(findfont(_PRINT_FONT)).get_charmap()}
    for text in figure.findobj(Text):
        text.set(fontfamily=_PRINT_FONT, fontweight="normal", fontsize=float(text.get_fontsize()) + 1)
        characters = (
            character if ord(character) in code_points else f"[U+{ord(character):04X}]"
            for character in text.get_text()
        )
        text.set_text("".join(characters))
