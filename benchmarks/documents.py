"""Generated signature fields: security patterns, tints, printed captions and stamps, with or without a signature.

The benchmark `forms` and the tests use these documents. They are drawn with Pillow and matplotlib's fonts, and
share neither code nor fonts with anything that trains or implements the preprocessing.
"""

import io
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

Coverage = NDArray[np.float32]
"""(height, width), the fraction of each pixel that one ink covers."""
Colour = tuple[int, int, int]

DPI = 300

_FONT_FILES = (
    *(
        f"DejaVu{style}.ttf"
        for style in ("Sans", "Sans-Bold", "Sans-Oblique", "SansMono", "Serif", "Serif-Italic")
    ),
    *(f"STIXGeneral{style}.ttf" for style in ("", "Bol", "Italic")),
    *(f"{name}.ttf" for name in ("cmr10", "cmss10", "cmtt10")),
)
_CAPTIONS = (
    "Authorised signatory",
    "Please sign above",
    "Signature of the account holder",
    "For NORTHERN TRADING LTD",
    "Signature",
    "SIGN HERE",
    "Unterschrift des Kunden",
    "Firma del titular",
    "Date and signature of applicant",
    "A/c No. 0042 7719 3058",
    "Do not write below this line",
)
_STAMP_TEXTS = ("RECEIVED", "PAID 14 MAR", "HEAD OFFICE", "APPROVED", "BRANCH 0217")
_BLACK = (25, 25, 28)
_PEN_COLOURS = (_BLACK, (30, 45, 140), (45, 60, 175), (35, 35, 75))
_STAMP_COLOURS = ((190, 45, 55), (105, 60, 165), (50, 80, 180))
_SUPERSAMPLING = 2
_A4_SIZE = (2480, 3508)


class DocumentKind(StrEnum):
    """What a field shows besides its signature."""

    TINT = "Tinted paper"
    PATTERN = "Patterned paper"
    CAPTION = "A caption beside the signature"
    CHEQUE = "A pattern, a line and a caption"
    OVERPRINT = "Black print across the signature"
    STAMP = "A stamp across the signature"


@dataclass(frozen=True)
class Document:
    """One printed form. Equal documents have the same print, so several writers can sign the same form."""

    kind: DocumentKind
    seed: int
    size: tuple[int, int] = (760, 380)
    """The field's width and height in pixels."""

    def draw_field(self, signature: NDArray[np.uint8] | None = None, scan_seed: int = 0) -> bytes:
        """Return an image file of the field, in colour, grey or two levels.

        `signature` is a grey scan that fits into the field, or None for an unsigned field. `scan_seed` sets the
        pen's colour, the skew of the print and the scanner's noise.
        """
        scan_rng = np.random.default_rng((self.seed, scan_seed, 1))
        pen_colour = _PEN_COLOURS[scan_rng.integers(len(_PEN_COLOURS))]
        skew_degrees = scan_rng.normal(0, 0.7)
        mode, paper_colour, layers = self._form
        channels = np.ones((3, *self.size[::-1]), np.float32) * np.float32(paper_colour)[:, None, None]
        for coverage, colour in layers:
            skewed = Image.fromarray(coverage).rotate(skew_degrees, Image.Resampling.BILINEAR)
            channels *= _compute_transmittance(np.asarray(skewed), colour or pen_colour)
        if signature is not None:
            channels *= _compute_transmittance(_extract_coverage(signature, self.size), pen_colour)
        return _encode_scan(channels, mode, scan_rng)

    @cached_property
    def _form(self) -> tuple[str, NDArray[np.float64], list[tuple[Coverage, Colour | None]]]:
        """The scanner's pixel mode, the paper's colour, and each printed layer with its colour (None: the pen's)."""
        rng = np.random.default_rng((self.seed, list(DocumentKind).index(self.kind)))
        mode = rng.choice(["RGB", "L", "1"], p=[0.6, 0.3, 0.1])
        is_tinted = self.kind in (DocumentKind.TINT, DocumentKind.PATTERN, DocumentKind.CHEQUE)
        paper_colour = rng.uniform(205, 252, 3) if is_tinted else np.full(3, rng.uniform(238, 253))
        layers: list[tuple[Coverage, Colour | None]] = []
        if self.kind is DocumentKind.TINT:
            gradient = np.linspace(0, 1, self.size[0], dtype=np.float32) * np.ones(
                (self.size[1], 1), np.float32
            )
            layers.append((gradient, _choose_pattern_colour(rng)))
        if self.kind in (DocumentKind.PATTERN, DocumentKind.CHEQUE):
            layers.append((_draw_pattern(self.size, rng), _choose_pattern_colour(rng)))
        if self.kind in (DocumentKind.CAPTION, DocumentKind.CHEQUE):
            layers.append((_draw_caption(self.size, self.kind is DocumentKind.CHEQUE, rng), _BLACK))
        if self.kind is DocumentKind.OVERPRINT:
            layers.append((_draw_overprint(self.size, rng), _BLACK))
        if self.kind is DocumentKind.STAMP:
            colours = (*_STAMP_COLOURS, None, None)
            layers.append((_draw_stamp(self.size, rng), colours[rng.integers(len(colours))]))
        return mode, paper_colour, layers


def draw_page(signature: NDArray[np.uint8], seed: int) -> bytes:
    """Return a colour JPEG file of an A4 page, with lines of text above a signed field."""
    rng = np.random.default_rng(seed)
    page = Image.new("RGB", _A4_SIZE, (250, 249, 244))
    draw, font = ImageDraw.Draw(page), _load_font(rng.choice(_FONT_FILES), 42)
    for y in range(300, 2300, 66):
        draw.text((220, y), ", ".join(rng.choice(_CAPTIONS, 3)), _BLACK, font)
    height, width = signature.shape
    field = Document(DocumentKind.CAPTION, seed, (width + 200, height + 110)).draw_field(signature)
    page.paste(Image.open(io.BytesIO(field)), (700, 2500))
    page.save(stream := io.BytesIO(), "JPEG", quality=85, dpi=(DPI, DPI))
    return stream.getvalue()


class _Canvas:
    """A supersampled coverage layer, drawn on in pixels of the field."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._image = Image.new("L", (size[0] * _SUPERSAMPLING, size[1] * _SUPERSAMPLING))
        self._draw = ImageDraw.Draw(self._image)

    def draw_curve(self, x: NDArray[np.floating], y: NDArray[np.floating], width: float) -> None:
        points = np.column_stack([x, y]) * _SUPERSAMPLING
        self._draw.line(points.ravel().tolist(), 255, max(1, round(width * _SUPERSAMPLING)))

    def draw_text(self, x: float, y: float, text: str, font_file: str, height: float) -> None:
        font = _load_font(font_file, round(height * _SUPERSAMPLING))
        self._draw.text((x * _SUPERSAMPLING, y * _SUPERSAMPLING), text, 255, font, "mm")

    def get_coverage(self, rotation_degrees: float = 0) -> Coverage:
        image = self._image.rotate(rotation_degrees, Image.Resampling.BILINEAR).reduce(_SUPERSAMPLING)
        return np.asarray(image, np.float32) / 255


@cache
def _load_font(file_name: str, height: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", file_name), height)


def _choose_pattern_colour(rng: np.random.Generator) -> Colour:
    red, green, blue = (rng.uniform(165, 220) + rng.uniform(-30, 30, 3)).astype(int).tolist()
    return red, green, blue


def _draw_pattern(size: tuple[int, int], rng: np.random.Generator) -> Coverage:
    width, height = size
    canvas = _Canvas(size)
    line_width = rng.uniform(1, 2.5)
    style = rng.choice(["rosette", "waves", "lattice", "microtext", "rings"])
    if style == "rosette":
        angles = np.linspace(0, 2 * np.pi, 1500)
        centre_x, centre_y = rng.uniform(0.2, 0.8, 2) * size
        lobe_count = rng.integers(7, 20)
        for radius in np.arange(30, width * rng.uniform(0.3, 0.9), rng.uniform(25, 60)):
            for phase in (0, 2.1, 4.2):
                radii = radius + 22 * np.sin(lobe_count * angles + phase)
                canvas.draw_curve(
                    centre_x + radii * np.cos(angles), centre_y + radii * np.sin(angles), line_width
                )
    elif style in ("waves", "lattice"):
        x = np.arange(-10.0, width + 10, 3)
        amplitude, wavelength, phase_step = rng.uniform(5, 40), rng.uniform(15, 70), rng.uniform(0, 0.4)
        for index, y in enumerate(np.arange(-50, height + 50, rng.uniform(8, 28))):
            for sign in (1, -1) if style == "lattice" else (1,):
                canvas.draw_curve(
                    x, y + sign * amplitude * np.sin(x / wavelength + index * phase_step), line_width
                )
    elif style == "microtext":
        font_file, text_height = rng.choice(_FONT_FILES), rng.uniform(9, 18)
        for y in np.arange(0, height + 10, 1.3 * text_height):
            canvas.draw_text(
                width / 2 + rng.uniform(-30, 30), y, "NORTHERN BANK " * 16, font_file, text_height
            )
    else:
        angles, spacing = np.linspace(0, 2 * np.pi, 60), rng.uniform(50, 110)
        for x in np.arange(0, width + spacing, spacing):
            for y in np.arange(0, height + spacing, spacing):
                for radius in np.arange(6, 0.7 * spacing, 9):
                    canvas.draw_curve(x + radius * np.cos(angles), y + radius * np.sin(angles), line_width)
    return canvas.get_coverage()


def _draw_caption(size: tuple[int, int], has_line: bool, rng: np.random.Generator) -> Coverage:
    width, height = size
    canvas = _Canvas(size)
    font_file, text_height = rng.choice(_FONT_FILES), rng.uniform(22, 40)
    canvas.draw_text(
        width * rng.uniform(0.4, 0.6), height - 28, rng.choice(_CAPTIONS), font_file, text_height
    )
    if rng.random() < 0.4:
        canvas.draw_text(width * rng.uniform(0.4, 0.6), 26, rng.choice(_CAPTIONS), font_file, text_height)
    if has_line:
        canvas.draw_curve(np.array([30, width - 30.0]), np.full(2, height - 58.0), rng.uniform(1.5, 3))
    return canvas.get_coverage()


def _draw_overprint(size: tuple[int, int], rng: np.random.Generator) -> Coverage:
    canvas = _Canvas(size)
    font_file, text_height = rng.choice(_FONT_FILES), rng.uniform(24, 42)
    for row in range(rng.integers(1, 3)):
        y = size[1] * 0.48 + 1.4 * row * text_height
        canvas.draw_text(size[0] * rng.uniform(0.4, 0.6), y, rng.choice(_CAPTIONS), font_file, text_height)
    return canvas.get_coverage()


def _draw_stamp(size: tuple[int, int], rng: np.random.Generator) -> Coverage:
    canvas = _Canvas(size)
    centre_x, centre_y = rng.uniform(0.4, 0.6, 2) * size
    font_file, radius = rng.choice(_FONT_FILES), rng.uniform(115, 160)
    if rng.random() < 0.5:
        angles = np.linspace(0, 2 * np.pi, 200)
        for ring_radius in (radius, radius - 12):
            x, y = ring_radius * np.cos(angles), ring_radius * np.sin(angles)
            canvas.draw_curve(centre_x + x, centre_y + y, rng.uniform(2, 5))
    else:
        x, y = np.array([-1, 1, 1, -1, -1]) * radius, np.array([-1, -1, 1, 1, -1]) * radius * 0.45
        canvas.draw_curve(centre_x + x, centre_y + y, rng.uniform(3, 6))
    for offset in (-20, 20):
        canvas.draw_text(centre_x, centre_y + offset, rng.choice(_STAMP_TEXTS), font_file, radius / 4.6)
    blotches = Image.fromarray(rng.uniform(0.5, 1.1, (12, 24)).astype(np.float32))
    pressure = np.asarray(blotches.resize(size, Image.Resampling.BICUBIC)).clip(0, 1)
    return canvas.get_coverage(rng.uniform(-25, 25)) * pressure


def _extract_coverage(signature: NDArray[np.uint8], size: tuple[int, int]) -> Coverage:
    """Return the coverage of the signature's ink, centred in a field of `size`."""
    darkness = (np.median(signature) - 6 - signature).clip(0).astype(np.float32)
    coverage = (darkness / np.percentile(darkness[darkness > darkness.max() / 3], 90)).clip(0, 1)
    margins = np.subtract(size[::-1], signature.shape)
    return np.pad(coverage, [(margin // 2, margin - margin // 2) for margin in margins])


def _compute_transmittance(coverage: Coverage, colour: Colour) -> NDArray[np.float32]:
    return 1 - coverage * (1 - np.array(colour, np.float32) / 255)[:, None, None]


def _encode_scan(channels: NDArray[np.float32], mode: str, rng: np.random.Generator) -> bytes:
    noise = rng.standard_normal(channels.shape[1:], np.float32) * rng.uniform(0.5, 3)
    image = Image.merge("RGB", list(map(Image.fromarray, (channels + noise).clip(0, 255).astype(np.uint8))))
    image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.2, 0.6)))
    stream = io.BytesIO()
    if mode == "1":
        grey = np.asarray(image.convert("L"))
        Image.fromarray(grey > 0.68 * np.median(grey)).save(stream, "PNG", dpi=(DPI, DPI))
    else:
        image.convert(mode).save(stream, "JPEG", quality=int(rng.integers(70, 95)), dpi=(DPI, DPI))
    return stream.getvalue()
