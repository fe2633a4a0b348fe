"""Collection sheets whose signatures are known, and what scanners and phones do to them."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage.transform import estimate_transform

from paraph.workers.synthesis.scripts import Script
from paraph.workers.synthesis.writers import invent_writer

PX_PER_MM = 5
"""The tests draw at 127 dpi, to be quick."""


@dataclass
class Form:
    rows: int = 4
    columns: int = 2
    gutter: float = 0
    rule_mm: float = 0.4
    rule: int = 20
    dashed: bool = False
    framed: bool = True
    px_per_mm: int = PX_PER_MM

    def __post_init__(self):
        self.image = Image.new("L", (420 * self.px_per_mm, 594 * self.px_per_mm), 245)
        self.draw = ImageDraw.Draw(self.image)
        self.size = np.array([170 / self.columns, 220 / self.rows])
        self.sizes = {}
        """The width and height of each cell's signature, in millimetres."""
        for cell in range(self.rows * self.columns):
            left, top = self.get_cell_corner(cell) + self.gutter / 2
            right, bottom = self.get_cell_corner(cell) + self.size - self.gutter / 2
            for x in (left, right):
                if self.framed or 21 < x < 189:
                    self.draw_rule((x, top), (x, bottom))
            for y in (top, bottom):
                self.draw_rule((left, y), (right, y))
        self.draw_text((20, 15), "Signature study. Please sign in each box.")

    def get_cell_corner(self, cell):
        return (20, 45) + self.size * divmod(cell, self.columns)[::-1]

    def draw_line(self, points, level=20, width=0.4):
        self.draw.line(
            (np.array(points) * 2 * self.px_per_mm).ravel().tolist(), level, round(2 * self.px_per_mm * width)
        )

    def draw_rule(self, start, end):
        points = np.linspace(start, end, 2 * round(np.hypot(*np.subtract(end, start)) / 3))
        for dash in points.reshape(-1, 2, 2) if self.dashed else [(start, end)]:
            self.draw_line(dash, self.rule, self.rule_mm)

    def draw_text(self, position, words, height=4.5, level=20):
        self.draw.text(
            np.multiply(position, 2 * self.px_per_mm).tolist(),
            words,
            level,
            ImageFont.load_default(2 * self.px_per_mm * height),
        )

    def sign_cells(self, cells=None, level=50, shift=(0, 0), size_fraction=0.65, writer=1, seed=0):
        hand = invent_writer(np.random.default_rng(writer), Script.CURSIVE, variability=0.7)
        for cell in range(self.rows * self.columns) if cells is None else cells:
            rng = np.random.default_rng((seed, cell))
            paths = [path * (1, -1) for path in hand.sign(rng).split_strokes()]
            low, high = np.concatenate(paths).min(axis=0), np.concatenate(paths).max(axis=0)
            scale = (self.size / (high - low)).min() * size_fraction * rng.uniform(0.9, 1)
            centre = self.get_cell_corner(cell) + self.size * np.add(0.5, shift) + rng.uniform(-2, 2, 2)
            for path in paths:
                self.draw_line((path - (low + high) / 2) * scale + centre, level)
            self.sizes[cell] = (high - low) * scale + 0.4
        return self

    def get_scan(self):
        return self.image.reduce(2)


def simulate_photograph(image, corners=((0.14, 0.1), (0.84, 0.06), (0.97, 0.92), (0.05, 0.96))):
    """On a table, at an angle, in falling light with a hard shadow, and with a sensor's grain."""
    size = np.array(image.size)
    page = size * [(0, 0), (1, 0), (1, 1), (0, 1)]
    matrix = estimate_transform("projective", 1.2 * size * corners, page).params
    warped = image.transform(
        tuple((1.2 * size).astype(int).tolist()),
        Image.Transform.PERSPECTIVE,
        (matrix / matrix[2, 2]).ravel()[:8].tolist(),
        Image.Resampling.BICUBIC,
        fillcolor=90,
    )
    y, x = np.ogrid[: 1 : warped.height * 1j, : 1 : warped.width * 1j]
    light = (1 - 0.35 * x) * (1 - 0.35 * np.clip((y - 0.4 * x - 0.45) * 150, 0, 1))
    grain = np.random.default_rng(0).normal(0, 2.5, light.shape)
    return Image.fromarray((np.asarray(warped) * light + grain).clip(0, 255).astype(np.uint8))
