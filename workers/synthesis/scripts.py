"""The shapes of synthetic signatures, in six styles that imitate the world's scripts.

A shape is a list of strokes, and a stroke is an array (N, 2) of control points. The unit of length is about the height
of a lower-case letter, and y points upwards. No shape is taken from a real signature or a font.
"""

from collections.abc import Callable
from enum import StrEnum

import numpy as np

from paraph.shared.records.base import Array

Strokes = list[Array]


class Script(StrEnum):
    CURSIVE = "cursive"
    """Joined Latin letters."""
    SCRIBBLE = "scribble"
    """Illegible oscillations."""
    FLOURISH = "flourish"
    """A few large loops and sweeps around a short scribble, as in Persian and Spanish signatures."""
    BLOCK = "block"
    """Square characters of many short strokes, as in Chinese."""
    HEADLINE = "headline"
    """Characters that hang from a horizontal line, as in Devanagari and Bengali."""
    PRINT = "print"
    """Separate letters of an invented alphabet."""


LOWER_CASE = {
    "a": [(0.8, 0.9), (0.3, 0.9), (0.1, 0.2), (0.5, 0.1), (0.85, 0.9), (0.85, 0.2), (1.1, 0.0)],
    "d": [(0.7, 0.9), (0.2, 0.7), (0.2, 0.0), (0.7, 0.5), (0.95, 2.2), (0.8, 0.4), (1.1, 0.0)],
    "e": [(0.5, 0.5), (0.55, 1.0), (0.2, 0.7), (0.3, 0.1), (0.7, 0.0)],
    "f": [(0.6, 1.4), (0.6, 2.3), (0.3, 1.4), (0.2, -1.2), (0.55, -0.8), (0.3, 0.1), (0.9, 0.2)],
    "g": [(0.7, 0.9), (0.2, 0.7), (0.3, 0.1), (0.8, 0.8), (0.7, -1.1), (0.2, -1.4), (0.3, -0.6), (1.0, 0.1)],
    "h": [(0.6, 1.4), (0.55, 2.3), (0.25, 1.6), (0.2, 0.0), (0.7, 0.9), (0.9, 0.2), (1.2, 0.0)],
    "i": [(0.35, 0.95), (0.35, 0.25), (0.6, 0.0)],
    "l": [(0.65, 1.4), (0.6, 2.4), (0.25, 1.5), (0.35, 0.2), (0.75, 0.0)],
    "m": [(0.3, 0.9), (0.3, 0.0), (0.7, 0.9), (0.75, 0.0), (1.15, 0.9), (1.25, 0.2), (1.5, 0.0)],
    "n": [(0.3, 0.9), (0.35, 0.0), (0.8, 0.95), (0.95, 0.2), (1.2, 0.0)],
    "o": [(0.6, 0.95), (0.15, 0.55), (0.45, 0.0), (0.8, 0.55), (0.5, 0.95), (1.05, 0.7)],
    "r": [(0.3, 1.1), (0.4, 0.85), (0.7, 0.85), (0.65, 0.2), (0.95, 0.0)],
    "s": [(0.45, 1.05), (0.65, 0.3), (0.25, 0.0), (0.9, 0.1)],
    "t": [(0.45, 1.9), (0.4, 0.3), (0.7, 0.0)],
    "u": [(0.25, 0.9), (0.35, 0.05), (0.8, 0.9), (0.85, 0.2), (1.1, 0.0)],
    "y": [(0.2, 0.9), (0.35, 0.1), (0.8, 0.9), (0.65, -1.2), (0.1, -1.3), (0.4, -0.5), (1.05, 0.1)],
}
UPPER_CASE = {
    "A": [(-0.2, -0.2), (0.5, 1.0), (1.3, 3.0), (1.6, 0.0), (1.0, 0.9), (0.2, 1.1), (2.0, 1.0)],
    "B": [(0.5, 2.6), (0.3, 0.0), (0.4, 2.4), (1.5, 2.8), (0.8, 1.5), (1.7, 0.9), (0.9, -0.1), (1.9, 0.2)],
    "C": [(0.6, 1.9), (1.6, 2.4), (1.2, 3.0), (0.2, 1.7), (0.4, 0.1), (1.6, 0.2)],
    "D": [(0.9, 2.5), (0.5, 0.1), (0.0, 0.3), (1.4, 0.1), (2.0, 1.8), (0.9, 3.0), (-0.2, 2.1)],
    "J": [(1.1, 0.4), (0.2, 1.8), (1.0, 3.0), (1.2, 0.5), (0.6, -1.5), (0.1, -0.8), (1.5, 0.4)],
    "L": [(0.1, 1.8), (1.4, 2.4), (1.2, 3.0), (0.7, 0.5), (-0.1, 0.0), (0.3, 0.5), (1.7, -0.1)],
    "M": [(0.0, 0.0), (0.7, 2.8), (0.9, 0.5), (1.7, 2.6), (1.8, 0.4), (2.2, 0.0)],
    "R": [(0.6, 2.6), (0.3, 0.0), (0.4, 2.3), (1.5, 2.9), (1.5, 1.8), (0.6, 1.4), (1.8, 0.0)],
    "S": [(0.0, 0.0), (1.3, 2.0), (1.2, 3.0), (0.6, 2.2), (1.4, 0.7), (0.8, -0.1), (0.1, 0.6), (1.7, 0.4)],
}
_BLOCK_STROKES = [
    [(0.0, 0.5), (0.5, 0.53), (1.0, 0.58)],
    [(0.5, 1.0), (0.52, 0.5), (0.5, 0.0)],
    [(0.7, 1.0), (0.5, 0.4), (0.0, 0.0)],
    [(0.3, 0.9), (0.6, 0.3), (1.0, 0.0)],
    [(0.4, 0.6), (0.6, 0.4)],
    [(0.0, 0.85), (0.85, 0.9), (0.9, 0.85), (0.8, 0.05), (0.6, 0.15)],
    [(0.2, 1.0), (0.2, 0.15), (0.3, 0.05), (0.95, 0.1), (1.0, 0.3)],
    [(0.1, 0.9), (0.8, 0.9), (0.2, 0.1), (0.9, 0.15)],
]
"""In a unit square: horizontal, vertical, two diagonals, a dot, two hooks and a zigzag."""
_BLOCK_STROKE_PROBABILITIES = [0.3, 0.2, 0.13, 0.08, 0.12, 0.08, 0.04, 0.05]


def invent_shape(script: Script, rng: np.random.Generator) -> Strokes:
    """Return the strokes of a new signature in `script`, in writing order, with any underline and dots."""
    strokes = _SHAPE_GENERATORS[script](rng)
    points = np.concatenate(strokes)
    low, high = points.min(axis=0), points.max(axis=0)
    is_decorated = script not in (Script.BLOCK, Script.HEADLINE)
    if rng.random() < (0.4 if is_decorated else 0.06):
        underline = _draw_underline(low[0], high[0], rng)
        strokes.append(np.vstack([strokes.pop(), underline]) if rng.random() < 0.5 else underline)
    for _ in range(rng.poisson(0.9 if is_decorated else 0.3)):
        strokes.append(rng.uniform(low, high) + rng.normal(0, (0.15, 0.08), (2, 2)))
    return strokes


def _draw_cursive(rng: np.random.Generator) -> Strokes:
    strokes: Strokes = []
    left, lift_probability = 0.0, rng.uniform(0, 0.75) ** 2
    capital_size, ascender_size = rng.uniform(0.7, 1.5), rng.uniform(0.75, 1.4)
    for letter_count in rng.integers([0, 2], [7, 9])[rng.integers(4) // 3 :]:
        capital = _choose_letter(UPPER_CASE, rng) if rng.random() < 0.6 else _draw_curl(7, rng) * (1.8, 2.8)
        strokes.append(capital * capital_size * rng.uniform(0.8, 1.2, 2) + (left, 0))
        left = strokes[-1][:, 0].max()
        decay, crossbars = rng.uniform(0, 0.08), []
        for index in range(letter_count):
            letter = _choose_letter(LOWER_CASE, rng) + rng.normal(0, 0.05, 2)
            letter[np.abs(letter[:, 1] - 0.5) > 0.7, 1] *= ascender_size
            letter = letter * (1, 1 - decay * index) * rng.lognormal(0, 0.12, 2) + (left, 0)
            is_lifted = rng.random() < (0.6 if index == 0 else lift_probability)
            strokes.append(letter if is_lifted else np.vstack([strokes.pop(), letter]))
            if letter[:, 1].max() > 1.5 and rng.random() < 0.3:
                crossbars.append(np.array([(left - 0.3, 1.3), (left + rng.uniform(0.8, 2.2), 1.5)]))
            left = letter[-1, 0]
        strokes += crossbars
        left += rng.uniform(0, 1.2)
    return strokes


def _draw_scribble(rng: np.random.Generator) -> Strokes:
    strokes, left = [], 0.0
    for _ in range(rng.integers(1, 4)):
        stroke = _draw_oscillation(int(rng.integers(10, 32)), rng) + np.array([left, 0])
        strokes.append(stroke)
        left = stroke[-3:, 0].mean() + rng.uniform(-0.5, 1.2)
    return strokes


def _draw_flourish(rng: np.random.Generator) -> Strokes:
    extent = np.array([rng.uniform(5, 12), rng.uniform(4, 8)])
    strokes: Strokes = []
    for part in rng.permutation(
        ["sweep", "scribble", *rng.choice(["sweep", "loop", "scribble"], rng.integers(3))]
    ):
        if part == "scribble":
            stroke = 0.7 * _draw_oscillation(int(rng.integers(4, 16)), rng) + extent * rng.uniform(
                -0.3, 0.1, 2
            )
        elif part == "loop":
            angles = rng.uniform(0, 2 * np.pi) + rng.choice([-1.1, 1.1]) * np.arange(rng.integers(4, 9))
            ellipse = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.lognormal(
                0, 0.12, (len(angles), 1)
            )
            axes = np.diag(extent * rng.uniform(0.1, 0.5, 2)) + rng.normal(0, 0.5, (2, 2))
            stroke = ellipse @ axes + extent * rng.normal(0, 0.12, 2)
        else:
            stroke = (_draw_curl(int(rng.integers(3, 7)), rng) - 0.5) * extent * rng.uniform(0.5, 1.1, 2)
        strokes.append(np.vstack([strokes.pop(), stroke]) if strokes and rng.random() < 0.5 else stroke)
    return strokes


def _draw_block(rng: np.random.Generator) -> Strokes:
    strokes, left = [], 0.0
    for _ in range(rng.choice([2, 3, 4], p=[0.3, 0.6, 0.1])):
        size = rng.uniform(3.5, 5.5, 2)
        strokes += _fill_box(np.array([left, rng.normal(-1, 0.25)]), size, int(rng.integers(1, 3)), rng)
        left += size[0] + rng.uniform(-0.1, 0.9)
    return strokes


def _fill_box(corner: Array, size: Array, depth: int, rng: np.random.Generator) -> Strokes:
    """Split the box `depth` times, side by side or one above the other, and put a few strokes in each part."""
    if depth:
        axis = int(rng.random() < size[1] ** 2 / (size**2).sum())
        first_size, offset = size.copy(), np.zeros(2)
        first_size[axis] = offset[axis] = size[axis] * rng.uniform(0.35, 0.6)
        parts = [(corner, first_size), (corner + offset, size - offset)][:: -1 if axis else 1]
        return [stroke for part in parts for stroke in _fill_box(*part, int(rng.integers(depth)), rng)]
    kinds = rng.choice(len(_BLOCK_STROKES), rng.integers(2, 5), p=_BLOCK_STROKE_PROBABILITIES)
    strokes = []
    for kind, height in zip(kinds, np.linspace(0.3, -0.3, len(kinds)), strict=True):
        stroke = np.array(_BLOCK_STROKES[kind]) - 0.5
        free_space = 1.15 - np.ptp(stroke, axis=0)
        shift = free_space * (rng.normal(0, 0.25), height + rng.normal(0, 0.1)) + rng.normal(0, 0.06, 2)
        strokes.append(corner + size * (0.5 + stroke * rng.uniform(0.6, 1.15, 2) + shift))
    return strokes


def _draw_headline(rng: np.random.Generator) -> Strokes:
    strokes: Strokes = []
    left, height = 0.0, rng.uniform(1.8, 2.8)
    for _ in range(rng.choice([1, 2, 3], p=[0.1, 0.7, 0.2])):
        word_left = left
        for _ in range(rng.integers(2, 5)):
            width = rng.uniform(1.1, 1.9)
            strokes.append(
                _draw_curl(int(rng.integers(4, 9)), rng) * (width, 0.8 * height) + (left, 0.15 * height)
            )
            left += width
            for _ in range(rng.choice(3, p=[0.25, 0.5, 0.25])):
                strokes.append(np.array([(left, height), (left, height / 2), (left, rng.normal(0, 0.15))]))
                left += rng.uniform(0.5, 0.9)
            if rng.random() < 0.4:
                vowel_sign = _draw_curl(4, rng) * rng.uniform(0.5, 1.2, 2)
                strokes.append(vowel_sign + np.array([left - 1.2, height if rng.random() < 0.75 else -0.7]))
        if rng.random() < 0.85:
            strokes.append(np.column_stack([np.linspace(word_left - 0.2, left + 0.2, 4), np.full(4, height)]))
        left += rng.uniform(0.6, 1.8)
    return strokes


def _draw_print(rng: np.random.Generator) -> Strokes:
    strokes, left = [], 0.0
    for index in range(rng.integers(4, 12)):
        is_tall = index == 0 or rng.random() < 0.25
        size = rng.uniform(0.9, 1.5, 2) * ((1.3, 2.0) if is_tall else (1, 1))
        corner = np.array([left, -0.8 if rng.random() < 0.15 else 0])
        strokes.append(corner + size * _draw_curl(int(rng.integers(3, 8)), rng))
        if rng.random() < 0.35:
            strokes.append(corner + size * _BLOCK_STROKES[rng.integers(4)])
        left += size[0] + rng.uniform(0, 0.4) + (rng.random() < 0.12)
    return strokes


def _choose_letter(alphabet: dict[str, list[tuple[float, float]]], rng: np.random.Generator) -> Array:
    return np.array(list(alphabet.values())[rng.integers(len(alphabet))])


def _draw_curl(point_count: int, rng: np.random.Generator) -> Array:
    """Return a stroke that fills the unit square. It keeps turning to one side, and sometimes changes side."""
    sides = np.cumprod(np.where(rng.random(point_count) < 0.25, -1, 1)) * rng.choice([-1, 1])
    headings = rng.uniform(0, 2 * np.pi) + np.cumsum(sides * rng.uniform(0.7, 2.0, point_count))
    steps = np.column_stack([np.cos(headings), np.sin(headings)]) * rng.lognormal(0, 0.4, (point_count, 1))
    points = steps.cumsum(axis=0)
    return (points - points.min(axis=0)) / np.ptp(points, axis=0)


def _draw_oscillation(point_count: int, rng: np.random.Generator) -> Array:
    """Return a stroke from two coupled oscillators and a drift to the right (Hollerbach, 1981)."""
    phases = np.cumsum(rng.normal(rng.uniform(1.5, 2.4), 0.4, point_count)) * rng.choice([-1, 1])
    knots = np.linspace(0, 1, point_count // 3 + 2)
    envelope, lag = (
        np.interp(np.linspace(0, 1, point_count), knots, rng.normal(size=len(knots))) for _ in range(2)
    )
    amplitudes = np.exp(0.55 * envelope + rng.normal(0, 0.3, point_count))
    amplitudes[:4] *= rng.uniform(1, 2.5)
    x = 0.4 * amplitudes * np.sin(phases + 1.2 + lag) + rng.uniform(0.12, 0.4) * np.arange(point_count)
    return np.column_stack([x, 0.5 + 0.75 * amplitudes * np.sin(phases)])


def _draw_underline(left: float, right: float, rng: np.random.Generator) -> Array:
    fractions = np.array([1.05, 0.65, rng.uniform(-0.1, 0.4), 0.5, 0.95]) + rng.normal(0, 0.05, 5)
    heights = np.array([0.1, -0.7, -1.1, -1.3, -1.3]) + rng.normal(0, 0.25, 5)
    return np.column_stack([left + fractions * (right - left), heights])[: rng.integers(3, 6)]


_SHAPE_GENERATORS: dict[Script, Callable[[np.random.Generator], Strokes]] = {
    Script.CURSIVE: _draw_cursive,
    Script.SCRIBBLE: _draw_scribble,
    Script.FLOURISH: _draw_flourish,
    Script.BLOCK: _draw_block,
    Script.HEADLINE: _draw_headline,
    Script.PRINT: _draw_print,
}
