"""The result of cutting each sheet, and a web page that shows each sheet beside its signatures."""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from PIL import Image, ImageDraw, ImageFont

from paraph.shared.records.images import Region
from paraph.shared.templates import create_environment
from paraph.workers.sheets.page import CellContent, Page

_COLOURS = {CellContent.SIGNATURE: "#0072b2", CellContent.EMPTY: "#808080"}
_WARNING_COLOUR = "#d55e00"
_NOTES = {
    CellContent.TOUCHING: "Check these, which run into each other",
    CellContent.EMPTY: "Skipped as empty",
    CellContent.PRINT: "Skipped as print",
    CellContent.OTHER_SIZE: "Skipped for its size, as a header or a margin",
}


@dataclass(frozen=True)
class CutSignature:
    """One signature that was written to the corpus."""

    path: str
    """Relative to the corpus's directory."""
    cell: int
    region: Region
    """The bounding box of its ink in the scan."""


@dataclass(frozen=True)
class CutSheet:
    """One page, and the signatures that were cut from it."""

    name: str
    writer: str
    label: str
    signatures: Sequence[CutSignature]
    notes: Sequence[str]
    """Any rotation, and every cell that was skipped or must be checked."""
    preview: bytes = field(repr=False)
    """A JPEG file of the straightened sheet, with its cells numbered."""


def describe_page(page: Page, name: str, writer: str, label: str, paths: Mapping[int, str]) -> CutSheet:
    """Return the record of a page. `paths` holds each signature's file, by the number of its cell."""
    cells = dict(enumerate(page.cells, start=1))
    notes = [f"Turned {90 * page.quarter_turns}° clockwise."] if page.quarter_turns else []
    for content, note in _NOTES.items():
        numbers = [str(number) for number, cell in cells.items() if cell.content is content]
        if numbers:
            notes.append(f"{note}: cell{'s' * (len(numbers) > 1)} {', '.join(numbers)}.")
    signatures = [
        CutSignature(paths[number], number, cell.region) for number, cell in cells.items() if cell.region
    ]
    return CutSheet(name, writer, label, signatures, notes, _draw_preview(page))


def _draw_preview(page: Page) -> bytes:
    image = Image.fromarray(page.preview).convert("RGB")
    draw = ImageDraw.Draw(image)
    for number, cell in enumerate(page.cells, start=1):
        corners, colour = cell.box * image.size, _COLOURS.get(cell.content, _WARNING_COLOUR)
        draw.rectangle(corners.ravel().tolist(), outline=colour, width=3)
        draw.text((corners[0] + (7, 4)).tolist(), str(number), colour, ImageFont.load_default(20))
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=70)
    return stream.getvalue()


def format_summary(sheets: Sequence[CutSheet]) -> str:
    """Return the totals and the signatures per sheet, where an unusual count is the first sign of a fault."""
    sizes = Counter(len(sheet.signatures) for sheet in sheets)
    counts = ", ".join(f"{number:,} gave {size}" for size, number in sizes.most_common())
    signatures, writers = sum(sizes.elements()), len({sheet.writer for sheet in sheets})
    return f"Signatures: {signatures:,}. Writers: {writers:,}. Sheets: {len(sheets):,} ({counts})."


def render_contact_sheet(sheets: Sequence[CutSheet], errors: Sequence[str]) -> str:
    """Return an HTML page. It links to the signatures' files, so it belongs in the corpus's directory."""
    return (
        create_environment(__package__, ".")
        .get_template("contact_sheet.html")
        .render(sheets=sheets, errors=errors, summary=format_summary(sheets), base64=base64.b64encode)
    )
