"""Invented scans, and functions that degrade them as printers, pens and scanners do."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from paraph.workers.io.decoding import convert_to_scan, read_scan
from paraph.workers.preprocessing.components import Clean

CASES = Path(__file__).parents[1] / "cases"
SIGNATURE = np.asarray(Image.open(CASES / "clean.png"))
"""480 × 220 pixels at 300 dpi."""
PAPER = int(np.median(SIGNATURE))


def read_case(name, **options):
    return read_scan((CASES / name).read_bytes(), name, **options)


def clean_image(image, **options):
    return Clean().prepare(convert_to_scan(image, "scan", **options))


def encode_image(image, image_format="PNG", **options) -> bytes:
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(stream, image_format, **options)
    return stream.getvalue()


def compute_overlap(actual, expected, size_tolerance=2) -> float:
    """Return two masks' intersection over union at the best shift. Their sides must agree within the tolerance."""
    from scipy import signal

    assert np.abs(np.subtract(actual.shape, expected.shape)).max() <= size_tolerance
    intersection = signal.correlate(actual.astype(float), expected.astype(float), method="fft").max()
    return intersection / (actual.sum() + expected.sum() - intersection)


def add_noise(grey, standard_deviation):
    noise = np.random.default_rng(0).normal(0, standard_deviation, grey.shape)
    return np.rint(grey + noise).clip(0, 255).astype(np.uint8)


def draw_print(draw, degrees=0, shape=SIGNATURE.shape):
    """Return the fraction of each pixel that `draw` covers on an ImageDraw, after a rotation by `degrees`."""
    layer = Image.new("L", shape[::-1])
    canvas = ImageDraw.Draw(layer)
    canvas.fill, canvas.ink, canvas.font = False, 255, ImageFont.load_default(22)
    draw(canvas)
    return np.asarray(layer.rotate(degrees, Image.Resampling.BILINEAR)) / 255


def overlay_print(coverage, level=30, grey=SIGNATURE):
    """Return `grey` with print of this coverage and grey level."""
    return np.minimum(grey, PAPER + coverage * (level - PAPER)).astype(np.uint8)


def colourise(pen_colour, print_coverage=0.0, print_colour=(0, 0, 0)):
    """Return the signature in `pen_colour`, with print in `print_colour`."""
    pen_coverage = (PAPER - SIGNATURE.astype(float)) / (PAPER - SIGNATURE.min())
    pen_transmittance, print_transmittance = (
        1 - np.multiply.outer(coverage, 1 - np.array(colour) / 255)
        for coverage, colour in ((pen_coverage, pen_colour), (print_coverage, print_colour))
    )
    return (PAPER * pen_transmittance * print_transmittance).clip(0, 255).astype(np.uint8)
