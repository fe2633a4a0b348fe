"""Layers of print: captions, paragraphs, rules, boxes, codes and rubber stamps."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from benchmarks.segmenter.fonts import LATIN, SYMBOLS, FontLibrary, choose_script, generate_words, load_font
from benchmarks.segmenter.layers import SIDE, Array, Rng, generate_noise, sample_log_uniform

_CANVAS_SIDE = 2 * SIDE
"""Print is drawn at twice the resolution of a layer, and then reduced."""


def draw_form(fonts: FontLibrary, rng: Rng) -> Array:
    """Draw lines of text and other printed elements, as on a form or a cheque."""
    image = Image.new("L", (_CANVAS_SIDE, _CANVAS_SIDE))
    draw = ImageDraw.Draw(image)
    for _ in range(rng.choice(4, p=[0.15, 0.47, 0.28, 0.1])):
        _draw_text(draw, fonts, rng)
    elements = list(_ELEMENT_PROBABILITIES)
    for _ in range(rng.choice(4, p=[0.35, 0.4, 0.16, 0.09])):
        draw_element = elements[rng.choice(len(elements), p=list(_ELEMENT_PROBABILITIES.values()))]
        left, top = _CANVAS_SIDE * rng.uniform((-0.3, 0.1), (0.5, 0.9))
        draw_element(draw, left, top, fonts, rng)
    angle = rng.normal(0, rng.choice([0, 0.7, 0.7, 4])) + rng.choice(
        [0, 90, 180, 270], p=[0.88, 0.05, 0.02, 0.05]
    )
    image = image.reduce(2) if rng.random() < 0.85 else image.resize((SIDE, SIDE), Image.Resampling.NEAREST)
    return _degrade_print(image.rotate(angle, Image.Resampling.BICUBIC), rng.random() < 0.35, rng)


def draw_stamp(fonts: FontLibrary, rng: Rng) -> Array:
    """Draw a round, oval, rectangular or frameless rubber stamp."""
    image = Image.new("L", (_CANVAS_SIDE, _CANVAS_SIDE))
    draw, centre = ImageDraw.Draw(image), _CANVAS_SIDE / 2
    script = choose_script(rng)
    font_path, radius = fonts.choose_file(script, rng), sample_log_uniform(rng, 130, 440)
    shape = rng.choice(["round", "rectangle", "none"], p=[0.53, 0.37, 0.1])
    half_height = radius * (
        rng.choice([1, 1, rng.uniform(0.55, 0.8)]) if shape == "round" else rng.uniform(0.3, 0.7)
    )
    text_height = radius * rng.uniform(0.13, 0.28)
    insets = [0, *(inset for inset in (rng.uniform(10, 34), 1.7 * text_height) if rng.random() < 0.5)]
    for inset in insets:
        x_radius, y_radius, width = (
            radius - inset,
            max(half_height - inset, 5),
            int(sample_log_uniform(rng, 3, 15)),
        )
        box = centre - x_radius, centre - y_radius, centre + x_radius, centre + y_radius
        if shape == "round":
            draw.ellipse(box, outline=255, width=width)
        elif shape == "rectangle" and inset < 35:
            draw.rounded_rectangle(box, int(rng.choice([0, 0, 25])), outline=255, width=width)
    row_count = rng.integers(1, 5)
    for row in np.arange(row_count) - (row_count - 1) / 2:
        text = generate_words(script, 3, rng)[: int(rng.uniform(1.5, 2.8) * radius / text_height)]
        text = text.upper() if rng.random() < 0.5 else text
        draw.text(
            (centre, centre + 1.3 * text_height * row), text, 255, load_font(font_path, text_height), "mm"
        )
    if shape == "round" and rng.random() < 0.6:
        font_path = fonts.choose_file(LATIN, rng)
        _draw_circular_text(
            image, font_path, radius - text_height, half_height - text_height, text_height, rng
        )
    offset = tuple(rng.uniform(-0.22, 0.22, 2) * SIDE)
    image = image.reduce(2).rotate(
        rng.normal(0, rng.choice([12, 60])), Image.Resampling.BICUBIC, translate=offset
    )
    return _degrade_print(image, rng.random() < 0.7, rng)


def _draw_text(draw: ImageDraw.ImageDraw, fonts: FontLibrary, rng: Rng) -> None:
    script = choose_script(rng)
    height = 2 * (sample_log_uniform(rng, 15, 52) if rng.random() < 0.75 else sample_log_uniform(rng, 8, 130))
    font = load_font(fonts.choose_file(script, rng), height)
    x, y = _CANVAS_SIDE * rng.uniform((-0.2, 0.12), (0.55, 0.8))
    row_count = rng.choice([1, 1, 1, 1, 2, 2, 3, 7])
    is_reversed, line_height = rng.random() < 0.03, height * rng.uniform(1.1, 1.7)
    if is_reversed:
        draw.rectangle((x - 20, y - 10, _CANVAS_SIDE, y + row_count * line_height), 255)
    for row in range(row_count):
        text = generate_words(script, rng.integers(1, 6) if row_count < 3 else 7, rng)
        draw.text((x, y + row * line_height), text, 0 if is_reversed else 255, font)


def _sample_line_width(rng: Rng) -> int:
    return int(sample_log_uniform(rng, 2, 14))


def _draw_rule(draw: ImageDraw.ImageDraw, left: float, top: float, fonts: FontLibrary, rng: Rng) -> None:
    right, width = left + rng.uniform(0.5, 1.8) * _CANVAS_SIDE, _sample_line_width(rng)
    for y in [top] if rng.random() < 0.8 else np.arange(top % 150, _CANVAS_SIDE, rng.uniform(70, 250)):
        draw.line((left, y, right, y), 255, width)


def _draw_dashes(draw: ImageDraw.ImageDraw, left: float, top: float, fonts: FontLibrary, rng: Rng) -> None:
    width = _sample_line_width(rng)
    dash_length = width * rng.choice([1, 1, 3, 6])
    for x in np.arange(
        left, left + rng.uniform(0.6, 1.6) * _CANVAS_SIDE, dash_length + width * rng.uniform(1, 3)
    ):
        draw.line((x, top, x + dash_length, top), 255, width)


def _draw_box(draw: ImageDraw.ImageDraw, left: float, top: float, fonts: FontLibrary, rng: Rng) -> None:
    width, height = sample_log_uniform(rng, 200, 1400), sample_log_uniform(rng, 70, 700)
    box = left, top - height / 2, left + width, top + height / 2
    draw.rounded_rectangle(box, int(rng.choice([0, 0, 25])), outline=255, width=_sample_line_width(rng))


def _draw_table(draw: ImageDraw.ImageDraw, left: float, top: float, fonts: FontLibrary, rng: Rng) -> None:
    """Draw a row of boxes for single characters, or the cells of a table."""
    cell_width, line_width = sample_log_uniform(rng, 50, 900), _sample_line_width(rng)
    cell_height = cell_width * (1.2 if cell_width < 150 else rng.uniform(0.3, 0.8))
    for row in range(rng.integers(1, 4)):
        y = top + (row - 1) * cell_height
        for x in np.arange(left, _CANVAS_SIDE, cell_width):
            box = x, y, x + cell_width + line_width - 1, y + cell_height + line_width - 1
            draw.rectangle(box, outline=255, width=line_width)


def _draw_symbol(draw: ImageDraw.ImageDraw, left: float, top: float, fonts: FontLibrary, rng: Rng) -> None:
    script = SYMBOLS if rng.random() < 0.7 else LATIN
    text = rng.choice(list(script.letters if script is SYMBOLS else "XXx*$£&@"))
    font = load_font(fonts.choose_file(script, rng), sample_log_uniform(rng, 40, 400))
    draw.text((left + 0.4 * _CANVAS_SIDE, top), text, 255, font, "mm")


def _draw_code(draw: ImageDraw.ImageDraw, left: float, top: float, fonts: FontLibrary, rng: Rng) -> None:
    """Draw a bar code or a matrix code."""
    module_width = int(rng.integers(4, 16))
    is_matrix = rng.random() < 0.4
    shape, module_height = ((25, 25), module_width) if is_matrix else ((1, 90), int(rng.integers(50, 160)))
    for row, column in np.argwhere(rng.random(shape) < 0.5):
        x, y = left + 200 + column * module_width, top + row * module_height
        draw.rectangle((x, y, x + module_width - 1, y + module_height - 1), 255)


def _draw_micr_line(draw: ImageDraw.ImageDraw, left: float, top: float, fonts: FontLibrary, rng: Rng) -> None:
    """Draw characters like those of magnetic ink: thin segments of a figure eight, with some heavy stems."""
    unit = rng.uniform(3.5, 9)
    segments = [
        (0, 0, 6, 1),
        (0, 4, 6, 5),
        (0, 8, 6, 9),
        (0, 0, 1, 5),
        (5, 0, 6, 5),
        (0, 4, 1, 9),
        (4, 4, 7, 9),
    ]
    for x in np.arange(left, _CANVAS_SIDE, 10 * unit):
        for segment in segments:
            if rng.random() < 0.65:
                draw.rounded_rectangle(tuple(unit * np.array(segment) + (x, top, x, top)), unit / 3, 255)


_ELEMENT_PROBABILITIES = {
    _draw_rule: 0.33,
    _draw_dashes: 0.13,
    _draw_box: 0.17,
    _draw_table: 0.13,
    _draw_symbol: 0.13,
    _draw_code: 0.05,
    _draw_micr_line: 0.06,
}


def _draw_circular_text(
    image: Image.Image, font_path: Path, x_radius: float, y_radius: float, height: float, rng: Rng
) -> None:
    font, side, angle = load_font(font_path, height), int(2 * height), rng.uniform(0, 7)
    end_angle = angle + rng.uniform(3, 6.1)
    for letter in generate_words(LATIN, 12, rng).upper():
        glyph = Image.new("L", (side, side))
        ImageDraw.Draw(glyph).text((side / 2, side / 2), letter, 255, font, "mm")
        position = (image.width - side) / 2 + np.array([x_radius * np.sin(angle), -y_radius * np.cos(angle)])
        image.paste(
            255, tuple(position.astype(int)), glyph.rotate(-np.degrees(angle), Image.Resampling.BILINEAR)
        )
        angle += 1.5 * height / (x_radius + y_radius)
        if angle > end_angle:
            return


def _degrade_print(image: Image.Image, is_worn: bool, rng: Rng) -> Array:
    """Spread or thin the ink, and make it ragged and uneven, so that neatness alone does not identify print."""
    coverage = np.asarray(image, np.float32) / 255
    if not is_worn:
        return coverage
    coverage = ndimage.gaussian_filter(coverage, rng.uniform(0.4, 1.1))
    coverage *= 1 + rng.uniform(0, 0.3) * generate_noise(rng.uniform(1.5, 4), rng)
    coverage = np.clip((coverage - rng.uniform(0.05, 0.3)) * rng.uniform(1.2, 2.5), 0, 1)
    return coverage * np.clip(
        1 + rng.uniform(0, 0.35) * (generate_noise(rng.uniform(20, 120), rng) - 0.5), 0.1, 1
    )
