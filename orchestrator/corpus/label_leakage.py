"""Measures whether something other than a signature's shape reveals its label, such as the scanner's settings."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label, LabelLeak, Measurement, ScanProperty, Writer
from paraph.workers.metrics import compute_eer

MAX_LEAK_EER = 0.30
_MIN_STANDARD_ERRORS = 3
"""A leak's EER also lies this far below chance, or every small corpus would seem to leak."""


def find_label_leaks(
    writers: tuple[Writer, ...], measurements: Mapping[str, Measurement]
) -> Iterator[LabelLeak]:
    """Yield the EER of each scan property, over the writers who have a forgery and two genuine signatures."""
    eligible_writers = [
        writer
        for writer in writers
        if writer.count_samples(Label.GENUINE) > 1 and writer.count_samples(Label.FORGERY)
    ]
    if not eligible_writers:
        return
    rows = [
        (index, sample)
        for index, writer in enumerate(eligible_writers)
        for sample in writer.samples
        if sample.counted
    ]
    scans = [measurements[sample.name] for _, sample in rows]
    writer_indices = np.array([index for index, _ in rows])
    is_genuine = np.array([sample.label is Label.GENUINE for _, sample in rows])
    # Every second genuine signature is a reference, so both classes are compared with the same values.
    positions = np.arange(len(rows)) - writer_indices.searchsorted(writer_indices)
    is_reference = is_genuine & (positions % 2 == 0)
    is_questioned_genuine = is_genuine & ~is_reference

    standard_error = math.sqrt(1 / is_questioned_genuine.sum() + 1 / (~is_genuine).sum()) / 4
    max_eer = min(MAX_LEAK_EER, 0.5 - _MIN_STANDARD_ERRORS * standard_error)
    property_values = {
        ScanProperty.PAPER: np.array([scan.paper for scan in scans]),
        ScanProperty.INK: np.array([scan.ink for scan in scans]),
        ScanProperty.SIZE: np.array([math.prod(scan.size) / 1000 for scan in scans]),
        ScanProperty.MODE: np.array([scan.mode for scan in scans]),
    }
    for scan_property, values in property_values.items():
        numbers = _encode_categories(values, is_genuine) if scan_property is ScanProperty.MODE else values
        absolute_eer = min(
            compute_eer(sign * numbers[is_genuine], sign * numbers[~is_genuine]) for sign in (1, -1)
        )
        reference_sums = np.bincount(writer_indices, numbers * is_reference)
        reference_means = reference_sums / np.bincount(writer_indices, is_reference)
        similarities = -np.abs(numbers - reference_means[writer_indices])
        relative_eer = compute_eer(similarities[is_questioned_genuine], similarities[~is_genuine])
        yield LabelLeak(
            cue=scan_property,
            eer_pct=round(100 * absolute_eer, 2),
            eer_relative_pct=round(100 * relative_eer, 2),
            leaks=min(absolute_eer, relative_eer) <= max_eer,
            genuine=_describe_values(scan_property, values[is_genuine]),
            forged=_describe_values(scan_property, values[~is_genuine]),
        )


def _encode_categories(categories: Array, is_genuine: Array) -> Array:
    """Replace each category by the fraction of its files that are genuine."""
    _, indices = np.unique(categories, return_inverse=True)
    return (np.bincount(indices, is_genuine) / np.bincount(indices))[indices]


def _describe_values(scan_property: ScanProperty, values: Array) -> str:
    """Return the most common category, or the range from the 5th to the 95th percentile."""
    if scan_property is ScanProperty.MODE:
        [(mode, count)] = Counter(values.tolist()).most_common(1)
        return f"{count / len(values):.0%} {mode}"
    low, high = (f"{value:,.0f}" for value in np.percentile(values, (5, 95)))
    unit = " kpx" if scan_property is ScanProperty.SIZE else ""
    return (low if low == high else f"{low} to {high}") + unit
