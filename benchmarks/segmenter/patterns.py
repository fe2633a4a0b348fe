"""Layers of background: security patterns, microprint, watermarks and the textures of paper."""

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.segmenter.fonts import SYMBOLS, FontLibrary, choose_script, generate_words, load_font
from benchmarks.segmenter.layers import (
    SIDE,
    Array,
    Rng,
    compute_density,
    generate_noise,
    resample_path,
    sample_log_uniform,
)


def draw_pattern(fonts: FontLibrary, rng: Rng) -> Array:
    """Draw a security pattern or a paper texture, or a patchwork of two."""
    styles, probabilities = list(_STYLE_PROBABILITIES), list(_STYLE_PROBABILITIES.values())
    draw_first, draw_second = (styles[index] for index in rng.choice(len(styles), 2, p=probabilities))
    pattern, combination = draw_first(fonts, rng), rng.random()
    if combination < 0.25:
        field = generate_noise(rng.uniform(40, 200), rng)
        distance = np.abs(field) / np.maximum(np.hypot(*np.gradient(field)), 1e-3)
        outline = np.clip(rng.choice([0, 1.5, 2.5]) - distance, 0, 1)
        return np.maximum(
            np.where(field > 0, pattern, draw_second(fonts, rng) * rng.choice([0, 1, 1])), outline
        )
    if combination < 0.4:
        return np.maximum(pattern, draw_second(fonts, rng) * rng.uniform(0.4, 1))
    if combination < 0.55:
        return pattern * np.clip(0.7 + 0.4 * generate_noise(rng.uniform(60, 300), rng), 0, 1)
    return 1 - pattern if combination < 0.62 else pattern


def _draw_contours(fonts: FontLibrary, rng: Rng) -> Array:
    """Draw the level sets of one or two phase fields: hatching, waves, rings, rosettes, dots or a mesh."""
    y, x = np.indices((SIDE, SIDE), np.float32) - rng.uniform(-0.3, 1.3, (2, 1, 1)).astype(np.float32) * SIDE
    angle = float(rng.choice([0, np.pi / 4, np.pi / 2, rng.uniform(0, np.pi)]))
    x, y = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    period, width = sample_log_uniform(rng, 4, 45), sample_log_uniform(rng, 0.7, 4)
    style = rng.choice(["hatch", "waves", "rosette", "tiles", "flow"], p=[0.15, 0.3, 0.25, 0.15, 0.15])
    if style == "hatch":
        fields = [y, x]
    elif style == "waves":
        wave = rng.uniform(2, 35) * np.sin(x / rng.uniform(6, 70) + y * rng.normal(0, 0.015))
        fields = [y + wave, y - wave]
    elif style == "rosette":
        wave = rng.uniform(0, 30) * np.sin(rng.integers(4, 50) * np.arctan2(y, x))
        fields = [np.hypot(x, y) + wave, np.hypot(x, y) - wave]
    elif style == "tiles":
        pitch, norm = rng.uniform(25, 140), rng.choice([1, 2, 2, 2, 6])
        fields = [
            (
                np.abs((x + shift) % pitch - pitch / 2) ** norm
                + np.abs((y + shift) % pitch - pitch / 2) ** norm
            )
            ** (1 / norm)
            for shift in (0, pitch / 2)
        ]
    else:
        fields = [y + rng.uniform(5, 40) * generate_noise(rng.uniform(50, 200), rng) for _ in range(2)]
    families = []
    for field in fields[: rng.integers(1, 3)]:
        distance = np.abs(field % period - period / 2) / np.maximum(np.hypot(*np.gradient(field)), 0.3)
        families.append(np.clip(min(width, period / 2) / 2 + 0.5 - distance, 0, 1))
    return np.min(families, axis=0) if period < 12 and rng.random() < 0.4 else np.max(families, axis=0)


def _draw_guilloche(fonts: FontLibrary, rng: Rng) -> Array:
    """Draw the curve of a spirograph, interlaced rings, or a band of phase-shifted trochoids."""
    t, style = np.linspace(0, 1, 3000), rng.choice(["spirograph", "rings", "band"])
    if style == "rings":
        count, depth, angles = rng.integers(2, 6), rng.uniform(6, 40), 2 * np.pi * t
        phases = rng.integers(5, 36) * angles + 2 * np.pi * np.arange(count)[:, None] / count
        radii = np.arange(depth + 10, rng.uniform(120, 420), max(depth * rng.uniform(1, 3), 20))
        curves = [
            curve for radius in radii for curve in (radius + depth * np.sin(phases)) * np.exp(1j * angles)
        ]
    elif style == "spirograph":
        turns, radius = rng.integers(3, 12), sample_log_uniform(rng, 70, 450)
        phases = 2j * np.pi * t * np.array([[turns], [rng.choice([-1, 1]) * rng.integers(20, 90)]])
        curves = [radius * (np.exp(phases[0]) + rng.uniform(0.15, 0.8) * np.exp(phases[1]))]
    else:
        count, radius, cycles = rng.integers(4, 14), rng.uniform(15, 120), rng.uniform(2, 9)
        aspect = rng.uniform(0, 1)
        phases = 2 * np.pi * (cycles * t + np.arange(count)[:, None] / count)
        curves = list(3 * SIDE * (t - 0.5) + radius * (aspect * np.cos(phases) + 1j * np.sin(phases)))
    centre = SIDE * rng.uniform(0.1, 0.9, 2)
    strokes = [resample_path(np.column_stack([curve.real, curve.imag]) + centre) for curve in curves]
    return np.clip(1.3 * compute_density(strokes, rng.uniform(0.4, 1.3)), 0, 1)


def _draw_microtext(fonts: FontLibrary, rng: Rng) -> Array:
    """Tile a phrase or a symbol."""
    script = SYMBOLS if rng.random() < 0.25 else choose_script(rng)
    height = sample_log_uniform(rng, 6, 40)
    font, text = load_font(fonts.choose_file(script, rng), 2 * height), generate_words(script, 2, rng)
    tile = Image.new("L", (int(font.getlength(text) + height) + 1, int(2 * height * rng.uniform(1, 1.8))))
    ImageDraw.Draw(tile).text((0, tile.height / 2), text, 255, font, "lm")
    y, x = np.indices((3 * SIDE // 2,) * 2)
    pixels = np.asarray(tile.reduce(2))
    tiled = pixels[y % len(pixels), (x + y // len(pixels) * rng.integers(40)) % pixels.shape[1]]
    rotated = Image.fromarray(tiled).rotate(
        rng.choice([0, 0, 30, -45]) + rng.normal(), Image.Resampling.BILINEAR
    )
    return np.asarray(rotated, np.float32)[SIDE // 4 : -SIDE // 4, SIDE // 4 : -SIDE // 4] / 255


def _draw_texture(fonts: FontLibrary, rng: Rng) -> Array:
    """Draw mottling, dust, a halftone picture, or a straight edge, as of a panel, a shadow or a fold."""
    style = rng.choice(["mottling", "dust", "picture", "edge", "fold"], p=[0.2, 0.2, 0.25, 0.25, 0.1])
    if style == "mottling":
        return np.clip(0.3 + 0.3 * generate_noise(sample_log_uniform(rng, 1.5, 40), rng), 0, 1)
    if style == "dust":
        field = generate_noise(rng.uniform(1.5, 7), rng) + generate_noise(100, rng) * rng.uniform(0, 0.5)
        return np.clip(3 * (field - rng.uniform(1.2, 3)), 0, 1)
    y, x = np.indices((SIDE, SIDE), np.float32) - rng.uniform(0, SIDE, (2, 1, 1)).astype(np.float32)
    if style == "picture":
        tone = sum(generate_noise(wavelength, rng) * wavelength / 200 for wavelength in (5, 15, 45, 130))
        screen = np.sin((x + y) * rng.uniform(0.4, 1.5)) * np.sin((x - y) * rng.uniform(0.4, 1.5))
        return np.clip(0.4 + sample_log_uniform(rng, 0.3, 4) * (tone + rng.choice([0, 1]) * screen), 0, 1)
    angle = rng.integers(4) * np.pi / 2 + rng.normal(0, rng.choice([0.03, 0.5]))
    distance = (x * np.cos(angle) + y * np.sin(angle)) / sample_log_uniform(rng, 1, 30)
    return np.clip(distance, 0, 1) if style == "edge" else 0.6 * np.exp(-np.abs(distance))


def _draw_watermark(fonts: FontLibrary, rng: Rng) -> Array:
    """Draw a large word or emblem, filled or outlined."""
    script = SYMBOLS if rng.random() < 0.5 else choose_script(rng)
    font = load_font(fonts.choose_file(script, rng), sample_log_uniform(rng, 60, 350))
    image, is_outlined = Image.new("L", (SIDE, SIDE)), rng.random() < 0.3
    ImageDraw.Draw(image).text(
        tuple(SIDE * rng.uniform(0.3, 0.7, 2)),
        generate_words(script, 1, rng),
        0 if is_outlined else 255,
        font,
        "mm",
        stroke_width=2 * is_outlined,
        stroke_fill=255,
    )
    return np.asarray(image.rotate(rng.choice([0, 0, 35]), Image.Resampling.BILINEAR), np.float32) / 255


_STYLE_PROBABILITIES = {
    _draw_contours: 0.4,
    _draw_guilloche: 0.18,
    _draw_microtext: 0.17,
    _draw_texture: 0.19,
    _draw_watermark: 0.06,
}
