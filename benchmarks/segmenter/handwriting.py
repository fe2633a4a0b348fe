"""Layers of invented handwriting: signatures, cursive words, separate letters in several scripts, and flourishes."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import interpolate
from skimage.morphology import skeletonize

from benchmarks.segmenter.fonts import FontLibrary, choose_script, generate_words, load_font
from benchmarks.segmenter.layers import (
    SIDE,
    Array,
    Rng,
    Stroke,
    compute_density,
    generate_curve,
    generate_noise,
    resample_path,
    rotate_points,
    sample_log_uniform,
)
from paraph.workers.synthesis.rendering import invent_pen, render_ink
from paraph.workers.synthesis.writers import invent_writer

_GLYPH_HEIGHT = 110
"""The font size at which a glyph is skeletonised."""


def draw_handwriting(fonts: FontLibrary, rng: Rng) -> Array:
    """Draw handwriting in a random style with one random pen."""
    style = rng.choice(["signature", "cursive", "letters", "flourish"], p=[0.33, 0.17, 0.3, 0.2])
    coverage = _draw_signature(rng) if style == "signature" else _draw_strokes(style, fonts, rng)
    if (
        rng.random() < 0.22
    ):  # A signature that was scanned in two levels, and then pasted or printed on the form.
        return (coverage > rng.uniform(0.25, 0.5)).astype(np.float32)
    if rng.random() < 0.2:  # A ballpoint pen that skips.
        coverage = coverage * np.clip(1 + 0.3 * generate_noise(rng.uniform(6, 50), rng), 0.25, 1)
    return coverage


def _draw_signature(rng: Rng) -> Array:
    trajectory = invent_writer(rng).sign(rng)
    points = rotate_points(trajectory.points * (1, -1), rng.normal(0, rng.choice([0.03, 0.3])))
    inked_points = points[trajectory.contact > 0]
    size = sample_log_uniform(rng, 90, 520)
    pixels = (points - inked_points.mean(axis=0)) * size / np.sqrt((np.ptp(inked_points, axis=0) + 1).prod())
    pen = invent_pen(sample_log_uniform(rng, 1.6, max(2.6, size / 50)), rng)
    darkness = render_ink(trajectory, pixels + SIDE * rng.uniform(0.3, 0.7, 2), (SIDE, SIDE), pen, rng)
    return np.minimum(darkness * rng.uniform(1.1, 1.5), 1)


def _draw_strokes(style: str, fonts: FontLibrary, rng: Rng) -> Array:
    strokes = []
    height = sample_log_uniform(rng, 40, 160)
    if style != "flourish" or rng.random() < 0.45:
        generate = _generate_letters if style == "letters" else _generate_cursive
        angle = rng.normal(0, rng.choice([0.02, 0.1, 0.4]))
        for row in [0.5] if rng.random() < 0.75 else [0.33, 0.67]:
            origin = SIDE * np.array([rng.uniform(-0.3, 0.3), row + rng.uniform(-0.12, 0.12)])
            strokes += [
                (rotate_points(points, angle) + origin, ink) for points, ink in generate(fonts, height, rng)
            ]
    if style == "flourish" or not strokes or rng.random() < 0.3:
        for _ in range(rng.integers(1, 5) if style == "flourish" else 1):
            strokes.append(resample_path(_generate_flourish(rng), rng))
    return _apply_pen(strokes, sample_log_uniform(rng, 0.8, max(1.6, height / 28)), rng)


def _generate_cursive(fonts: FontLibrary, height: float, rng: Rng) -> list[Stroke]:
    """Return words from the oscillatory model of handwriting: two modulated oscillations and a rightward drift."""
    strokes, left, slant = [], 0.0, rng.uniform(-0.3, 0.9)
    height *= rng.uniform(0.25, 0.5)  # That of a small letter.
    while left < 1.3 * SIDE:
        cycle_count = rng.uniform(1, 9)
        length = int(40 * cycle_count)
        phase = np.cumsum(np.exp(0.3 * generate_curve(length, 25, rng))) * 2 * np.pi / 40 + rng.uniform(0, 7)
        amplitude = np.exp(rng.uniform(0.3, 0.8) * generate_curve(length, 22, rng)) / 2
        amplitude *= 1 + rng.uniform(0, 2.5) * np.exp(-np.arange(length) / 35)
        y = amplitude * np.sin(phase) + 0.25 * generate_curve(length, 30, rng)
        lag = rng.uniform(0, 7) + rng.uniform(0.5, 2) * generate_curve(length, 40, rng)
        x = rng.uniform(0.15, 0.7) * np.sqrt(amplitude) * np.sin(phase + lag) - slant * y
        x += np.arange(length) / 40 * rng.uniform(0.4, 1.2)
        path = height * np.column_stack([x - x.min(), y]) + (left, 0)
        strokes.append(resample_path(path, rng))
        left = path[:, 0].max() + height * rng.uniform(-0.3, 1.2)
        if rng.random() < 0.35:  # A dot, a comma or a dash.
            start = np.array([left - height * rng.uniform(0, 3), height * rng.uniform(-1.8, 0.8)])
            strokes.append(resample_path(np.array([start, start + rng.normal(0, rng.choice([2, 12]), 2)])))
    return strokes


def _generate_letters(fonts: FontLibrary, height: float, rng: Rng) -> list[Stroke]:
    """Return the skeletons of a font's letters, each distorted separately, as a hand would draw them."""
    script = choose_script(rng, handwritten=True)
    font = load_font(fonts.choose_file(script, rng, handwritten=True), _GLYPH_HEIGHT)
    text = generate_words(script, 5, rng)
    irregularity, slant, stretch = rng.uniform(0.7, 2.0), rng.normal(0.1, 0.18), rng.uniform(0.75, 1.3)
    strokes, left = [], 0.0
    for item in text.replace(" ", "| |").split("|") if script.is_joined else text:
        if left > 1.3 * SIDE:
            break
        image = Image.new("L", (int(font.getlength(item)) + 60, 2 * _GLYPH_HEIGHT))
        ImageDraw.Draw(image).text((30, 1.3 * _GLYPH_HEIGHT), item, 255, font, "ls")
        points = np.argwhere(skeletonize(np.asarray(image) > 127))[:, ::-1] / _GLYPH_HEIGHT - (0, 1)
        if not len(points):
            left += height * rng.uniform(0.2, 0.7)
            continue
        for wavelength, amplitude in ((0.25, 0.004), (0.55, 0.013), (1.2, 0.03), (2.5, 0.04)):
            for _ in range(3):
                wave = np.sin(points @ rng.normal(0, 4.5 / wavelength, 2) + rng.uniform(0, 7))
                points = points + irregularity * amplitude * wave[:, None] * rng.normal(0, 0.75, 2)
        spread = 0.03 if script.is_joined else 0.09
        matrix = np.array([[stretch, 0], [-slant, 1]]) + irregularity * rng.normal(0, spread, (2, 2))
        points = height * (points @ matrix + (0, irregularity * rng.normal(0, 0.05)))
        points[:, 0] += left - points[:, 0].min()
        left = points[:, 0].max() + height * rng.normal(0.1, 0.08)
        pressure = np.exp(0.2 * np.sin(points @ rng.normal(0, 3 / height, 2) + rng.uniform(0, 7)))
        strokes.append((points, 1.25 * pressure * height / _GLYPH_HEIGHT))
    return strokes


def _generate_flourish(rng: Rng) -> Array:
    """Return a path: a nearly straight stroke, large loops, a zigzag, or a spline through random points."""
    t, style = np.linspace(0, 1, 500), rng.choice(["straight", "loops", "zigzag", "spline"])
    size = sample_log_uniform(rng, 120, 800)
    if style == "straight":
        bend = rng.choice([-1, 1]) * sample_log_uniform(rng, 0.008, 0.3)
        path = np.column_stack([t - 0.5, bend * (t - 0.5) ** 2 + 0.002 * generate_curve(500, 120, rng)])
    elif style == "loops":
        phase = 2 * np.pi * rng.uniform(0.7, 2.4) * t + rng.uniform(0, 7)
        radius = np.exp(rng.uniform(0.05, 0.25) * generate_curve(500, 200, rng)) / 2
        path = np.column_stack([radius * np.cos(phase), radius * np.sin(phase) * rng.uniform(0.1, 0.8)])
        path += t[:, None] * rng.normal(0, 0.15, 2)
    else:
        count = rng.integers(4, 12)
        knots = rng.normal(0, 0.3, (count, 2)) * (1, rng.uniform(0.2, 1))
        if style == "zigzag":
            knots = 0.25 * knots + np.column_stack([0.3 * (-1) ** np.arange(count), np.arange(count) / 40])
        spline = interpolate.PchipInterpolator if rng.random() < 0.4 else interpolate.CubicSpline
        path = spline(np.linspace(0, 1, count), knots)(t)
    angle = rng.normal(0, rng.choice([0.05, 0.4, 2]))
    return rotate_points(size * path, angle) + SIDE * rng.uniform(0.2, 0.8, 2)


def _apply_pen(strokes: list[Stroke], sigma: float, rng: Rng) -> Array:
    """Ink the strokes as a felt pen, a ballpoint pen or a pencil does. They are about 2.2 × `sigma` wide."""
    density = compute_density(strokes, (sigma * rng.uniform(0.85, 1.15), sigma))
    grain = rng.choice([0, 0.1, 0.25, 0.5], p=[0.25, 0.35, 0.25, 0.15])
    density *= np.exp(grain * (generate_noise(rng.uniform(1.5, 4), rng) + generate_noise(12, rng) / 2))
    softness = rng.uniform(0.25, 1.0)
    return np.clip((density - 0.55) / softness + 0.5, 0, 1) * np.minimum(density / 0.3, 1)
