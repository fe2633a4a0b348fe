"""Thumbnails for web pages, and grids of captioned images for contact sheets."""

import base64
import io
import itertools
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

from paraph.shared.records.base import Array

_BACKGROUND_COLOUR = "#c9d3de"
"""Tinted, so that the edge of white paper is visible."""
_RULER_COLOUR = "#c0207a"
_MARGIN, _IMAGE_GAP, _LINE_HEIGHT = 14, 4, 22
_TITLE_FONT_SIZE, _CAPTION_FONT_SIZE, _RULER_FONT_SIZE = 16, 14, 11
_MIN_GRID_WIDTH, _MIN_TILE_WIDTH, _MIN_TICK_SPACING = 800, 240, 45


@dataclass(frozen=True)
class Tile:
    """One cell of a grid: images side by side, under a caption."""

    caption: str
    images: Sequence[Image.Image]
    ruler_scale: float | None = None
    """The first image's size divided by its original's. If it is given, a ruler shows the original's pixels."""

    @property
    def width(self) -> int:
        return sum(image.width + _IMAGE_GAP for image in self.images) - _IMAGE_GAP


def resize_image(pixels: Array, scale: float) -> Image.Image:
    """Return grey levels, RGB levels or a boolean mask as an image, scaled by `scale`. A mask's ink is black."""
    image = Image.fromarray(~pixels).convert("L") if pixels.dtype == bool else Image.fromarray(pixels)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)


def make_thumbnail(pixels: Array, max_size: tuple[int, int]) -> Image.Image:
    """Return `resize_image` of `pixels`, reduced if necessary to fit into `max_size` (width, height)."""
    return resize_image(pixels, min(max_size[0] / pixels.shape[1], max_size[1] / pixels.shape[0], 1))


def encode_data_uri(pixels: Array, max_size: tuple[int, int]) -> str:
    """Return `make_thumbnail` of `pixels` as a data URI: JPEG for colour, and otherwise PNG."""
    image, stream = make_thumbnail(pixels, max_size), io.BytesIO()
    if image.mode == "RGB":
        image_format = "jpeg"
        image.save(stream, image_format, quality=75)
    else:
        # Sixteen grey levels look the same, and need a third of the bytes.
        image_format = "png"
        image = image.point(lambda level: round(level / 17)).convert("P")
        image.putpalette([17 * level for level in range(16) for _ in "rgb"])
        image.save(stream, image_format, bits=4)
    return f"data:image/{image_format};base64,{base64.b64encode(stream.getvalue()).decode()}"


def draw_grid(title: str, tiles: Sequence[Tile], column_count: int) -> Image.Image:
    """Draw `tiles` in reading order under `title`, which may have several lines. All cells have the same size."""
    tile_width = max([_MIN_TILE_WIDTH, *(tile.width for tile in tiles)])
    image_height = max((image.height for tile in tiles for image in tile.images), default=0)
    column_pitch, row_pitch = tile_width + _MARGIN, _LINE_HEIGHT + image_height + _MARGIN
    grid_width = max(_MIN_GRID_WIDTH, column_count * column_pitch + _MARGIN)
    title_lines = _wrap_title(title, grid_width - 2 * _MARGIN)
    title_height = 2 * _MARGIN + len(title_lines) * _LINE_HEIGHT
    row_count = -(-len(tiles) // column_count)
    grid = Image.new("RGB", (grid_width, title_height + row_count * row_pitch), _BACKGROUND_COLOUR)
    draw, font = ImageDraw.Draw(grid), ImageFont.load_default(_TITLE_FONT_SIZE)
    for index, line in enumerate(title_lines):
        draw.text((_MARGIN, _MARGIN + index * _LINE_HEIGHT), line, "black", font)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        cell = _draw_tile(tile, (tile_width, row_pitch))
        grid.paste(cell, (_MARGIN + column * column_pitch, title_height + row * row_pitch))
    return grid


def _wrap_title(title: str, width: int) -> list[str]:
    max_characters = int(width / (0.55 * _TITLE_FONT_SIZE))
    paragraphs = title.replace("×", "x").splitlines()  # Pillow's default font has few glyphs.
    return [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, max_characters)]


def _draw_tile(tile: Tile, size: tuple[int, int]) -> Image.Image:
    cell = Image.new("RGB", size, _BACKGROUND_COLOUR)
    draw, font = ImageDraw.Draw(cell), ImageFont.load_default(_CAPTION_FONT_SIZE)
    caption = " ".join(tile.caption.split())
    while font.getlength(caption) > cell.width:  # The end of a path is its most specific part.
        caption = f"...{caption[4:]}"
    draw.text((0, 0), caption, "black", font)
    x = 0
    for image in tile.images:
        cell.paste(image, (x, _LINE_HEIGHT))
        x += image.width + _IMAGE_GAP
    if tile.ruler_scale:
        _draw_ruler(draw, tile.images[0].size, tile.ruler_scale)
    return cell


def _draw_ruler(draw: ImageDraw.ImageDraw, size: tuple[int, int], scale: float) -> None:
    """Draw ticks along the top and left edges of the first image, from which a reader can estimate a region."""
    font, top = ImageFont.load_default(_RULER_FONT_SIZE), _LINE_HEIGHT
    round_numbers = (digit * 10**exponent for exponent in itertools.count() for digit in (1, 2, 5))
    step = next(number for number in round_numbers if number * scale >= _MIN_TICK_SPACING)
    for x in range(step, round(size[0] / scale), step):
        draw.line((x * scale, top, x * scale, top + 5), _RULER_COLOUR)
        draw.text((x * scale, top + 7), str(x), _RULER_COLOUR, font, "mt")
    for y in range(step, round(size[1] / scale), step):
        draw.line((0, top + y * scale, 5, top + y * scale), _RULER_COLOUR)
        draw.text((7, top + y * scale), str(y), _RULER_COLOUR, font, "lm")
