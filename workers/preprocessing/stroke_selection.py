"""Turns the network's probabilities for single pixels into whole strokes.

The network sees only the surroundings of a pixel. But a signature is written with one pen, and a connected piece of
ink is usually all handwriting or all print, so pixels with the same colour or in the same component share evidence.
"""

from dataclasses import dataclass

import numpy as np

from paraph.shared.records.base import Array, Mask
from paraph.workers.preprocessing.ink import label_components
from paraph.workers.preprocessing.line_detection import find_lines
from paraph.workers.preprocessing.line_removal import erase_lines
from paraph.workers.preprocessing.line_tracing import TracedLine
from paraph.workers.preprocessing.morphology import compute_closing, dilate

_MIN_EVIDENCE = 0.1
"""A pixel's darkness times its probability, below which it says nothing about the pen."""
_INK_FRACTION, _PALE_INK_FRACTION = 0.55, 0.22
"""Ink is darker than this fraction of the pen's darkness, or than the second one where a stroke is probable."""
_HUE_BIN_WIDTH, _MIN_OTHER_HUE_DISTANCE = 0.03, 0.055
"""A hue is each channel's share of the darkness. Blue and black ink lie about 0.15 apart."""
_MIN_CENTRE_FRACTION = 0.8
"""Of the pen's darkness. Ink whose centre is paler gets a lower vote."""
_MIN_CONFIDENCE = 0.7
"""A scan whose clearest strokes have a lower probability holds no handwriting."""
_MIN_LINE_CONFIDENCE = 0.9
"""A line that is as straight as print stays only with this probability."""
_MAX_PRINT_VOTE, _MIN_STROKE_VOTE, _MIN_CERTAIN_VOTE = 0.15, 0.45, 0.8
_MIN_EDGE_VOTE = 0.02
"""A pale pixel beside a stroke with a lower vote belongs to a pattern, or to the edge of print."""
_MIN_COMPONENT_VOTE, _MIN_REMNANT_VOTE = 0.5, 0.6
"""The mean vote of a connected component of ink, and of what remains of one that was divided."""
_MAX_PRINT_FRACTION = 0.04
"""A component with more print than this is divided pixel by pixel."""
_MIN_DARK_FRACTION = 0.2
_MAX_BORDER_CROSSINGS = 20
"""Strokes that leave the scan more often are the lines of a pattern."""
_MAX_LETTER_VOTE, _LETTER_AREAS, _MIN_LETTER_COUNT = 0.25, (15, 250), 3
"""A printed letter's mean vote and area in pixels, and the number of them that proves print."""
_MIN_UNDERLINE_LENGTH, _MAX_UNDERLINE_THICKNESS = 60, 6
"""In pixels. Such a component may lie half of the signature's height above or below it."""
_OTHER_COLOUR_WEIGHT = 0.2
"""Print of another colour damages the strokes less than print of the pen's colour."""
_CONTACT_WINDOW, _BRIDGE_WINDOW = 13, 5
"""In pixels: print this near to a stroke may overlap it, and a gap this narrow is closed where ink crosses it."""
_CROSSING_WINDOW = 15
"""A stroke loses its hue on dark print of another colour. Such a gap is closed up to this width, in pixels."""


@dataclass(frozen=True)
class Strokes:
    """The handwriting among a scan's ink."""

    mask: Mask
    """It includes the strokes' soft edges."""
    overprint_ratio: float = 0
    """The amount of print that touches the strokes, relative to their own area."""


def select_strokes(darkness: Array, probabilities: Array, has_one_pen: bool) -> Strokes:
    """Return the strokes, given the RGB `darkness` (3, height, width) and the network's `probabilities`.

    With `has_one_pen`, ink that is paler than the clearest handwriting, or has another colour, is removed.
    """
    grey = darkness.mean(axis=0)
    pen_darkness, _ = _estimate_pen(grey, probabilities)
    is_line = _find_line_pixels(grey, probabilities, _INK_FRACTION * pen_darkness)
    pen_darkness, confidence = _estimate_pen(grey, probabilities * ~dilate(is_line, 3))
    if confidence < _MIN_CONFIDENCE:
        return Strokes(np.zeros_like(is_line))
    votes = np.minimum(probabilities / np.float32(confidence), 1)
    is_pale_stroke = (grey > _PALE_INK_FRACTION * pen_darkness) & (votes > _MIN_STROKE_VOTE)
    is_ink = ((grey > _INK_FRACTION * pen_darkness) | is_pale_stroke) & ~is_line
    if not is_ink.any():
        return Strokes(is_ink)
    is_pen_colour = is_ink.copy()
    if has_one_pen:
        hues, centre_darkness = _describe_appearance(darkness, is_ink)
        votes[is_ink] *= np.minimum(centre_darkness / (_MIN_CENTRE_FRACTION * pen_darkness), 1) ** 2
        is_pen_colour[is_ink] = _match_pen_hue(hues, votes[is_ink] ** 6)

    is_dark = grey > _MIN_CENTRE_FRACTION * pen_darkness
    is_selected = _select_components(is_pen_colour, votes[is_pen_colour], is_dark[is_pen_colour])
    is_stroke = _scatter_to_mask(is_selected, is_pen_colour)
    if _count_border_crossings(is_stroke) > _MAX_BORDER_CROSSINGS:
        return Strokes(np.zeros_like(is_stroke))
    is_overprint = (
        is_ink & ~is_stroke & dilate(is_stroke, _CONTACT_WINDOW) & (grey > _INK_FRACTION * pen_darkness)
    )
    overprint_area = np.where(is_pen_colour[is_overprint], 1, _OTHER_COLOUR_WEIGHT).sum()
    overprint_ratio = overprint_area / max(np.count_nonzero(is_stroke), 1)
    is_crossing = is_ink & ~is_pen_colour & (votes > _MIN_REMNANT_VOTE) & is_dark
    is_stroke |= compute_closing(is_stroke, _CROSSING_WINDOW) & is_crossing
    is_stroke |= compute_closing(is_stroke, _BRIDGE_WINDOW) & (is_ink | is_line)
    is_edge = dilate(is_stroke, 3) & ~is_ink & ~is_line & (votes > _MIN_EDGE_VOTE)
    return Strokes(is_stroke | is_edge, float(overprint_ratio))


def _estimate_pen(darkness: Array, probabilities: Array) -> tuple[float, float]:
    """Return the darkness of the clearest handwriting, and the probability that it reaches, which is 0 for none."""
    is_evidence = probabilities * darkness > _MIN_EVIDENCE
    if not is_evidence.any():
        return 1, 0
    darkness, probabilities = darkness[is_evidence], probabilities[is_evidence]
    weights = probabilities**4 * darkness**2
    return float(np.average(darkness, weights=weights)), float(np.average(probabilities, weights=weights))


def _select_components(is_ink: Mask, votes: Array, is_dark: Array) -> Array:
    """Return which of the N pixels of `is_ink` are handwriting. `is_dark` (N,) marks those as dark as the pen.

    The network also gives low votes to a signer's straight strokes and neat letters. So ink on the signature's line
    is removed only if separate printed letters show that a caption or a stamp lies there too.
    """
    labels = label_components(is_ink)
    mean_votes = _average_by_label(labels, votes)
    is_probable = mean_votes > _MIN_COMPONENT_VOTE
    is_candidate = votes > np.where(is_probable, _MIN_STROKE_VOTE, _MIN_CERTAIN_VOTE)
    remnant_labels = label_components(_scatter_to_mask(is_candidate, is_ink))
    is_stroke = is_probable & (_average_by_label(labels, votes < _MAX_PRINT_VOTE) < _MAX_PRINT_FRACTION)
    is_stroke[is_candidate] |= _average_by_label(remnant_labels, votes[is_candidate]) > _MIN_REMNANT_VOTE
    if not is_stroke.any():
        return is_stroke

    rows, columns = points = np.array(np.divmod(np.flatnonzero(is_ink), is_ink.shape[1]))
    (top, left), (bottom, right) = np.percentile(points[:, is_stroke | is_probable], (1, 99), axis=1)
    height, areas = bottom - top, np.bincount(labels)[labels]
    lengths = np.sqrt(12 * _average_by_label(labels, (columns - _average_by_label(labels, columns)) ** 2))
    is_underline = (lengths > _MIN_UNDERLINE_LENGTH) & (areas < _MAX_UNDERLINE_THICKNESS * lengths)
    is_on_line = (left - 2 * height <= columns) & (columns < right + 2 * height)
    is_on_line &= np.maximum(top - rows, rows - bottom) <= np.where(is_underline, height / 2, 0)
    is_on_line = _average_by_label(labels, is_on_line) > 0.7
    is_letter = is_on_line & (mean_votes < _MAX_LETTER_VOTE)
    is_letter &= (areas >= _LETTER_AREAS[0]) & (areas <= _LETTER_AREAS[1])
    if len(np.unique(labels[is_letter])) >= _MIN_LETTER_COUNT:
        return is_stroke
    return is_stroke | is_probable | (is_on_line & (_average_by_label(labels, is_dark) > _MIN_DARK_FRACTION))


def _count_border_crossings(mask: Mask) -> int:
    """Return the number of separate runs of `mask` along the image's four edges."""
    border = np.concatenate([mask[0], mask[:, -1], mask[-1, ::-1], mask[::-1, 0]])
    return int(np.count_nonzero(border > np.roll(border, 1)))


def _find_line_pixels(darkness: Array, probabilities: Array, min_darkness: float) -> Mask:
    """Return the pixels of printed lines. The network sees too little of a long line to tell it from a stroke."""
    grey, threshold = (255 * (1 - darkness)).astype(np.uint8), int(255 * (1 - min_darkness))
    lines = [
        line for line in find_lines(grey, threshold) if not _is_handwritten(line, darkness, probabilities)
    ]
    erased = erase_lines(grey, lines, threshold, 255)
    return (erased != grey) & (erased > threshold)


def _is_handwritten(line: TracedLine, darkness: Array, probabilities: Array) -> bool:
    """Return whether the network is sure that `line` is a pen stroke, or a row of the ends of strokes."""
    if line.is_vertical:
        darkness, probabilities = darkness.T, probabilities.T
    pixels = np.rint(line.path).astype(int).clip(0, len(darkness) - 1), line.start + np.arange(line.length)
    return bool(probabilities[pixels] @ darkness[pixels] > _MIN_LINE_CONFIDENCE * darkness[pixels].sum())


def _describe_appearance(darkness: Array, is_ink: Mask) -> tuple[Array, Array]:
    """Return the mean hue (N, 3) and the maximum darkness (N,) of the ink around each pixel of `is_ink`."""
    rows, columns = is_ink.nonzero()
    offsets = np.arange(-1, 2)
    rows = (rows + offsets[:, None, None]).clip(0, is_ink.shape[0] - 1)
    columns = (columns + offsets[:, None]).clip(0, is_ink.shape[1] - 1)
    windows = (darkness[:, rows, columns] * is_ink[rows, columns]).reshape(3, 9, -1)
    return (windows.sum(axis=1) / windows.sum(axis=(0, 1))).T, windows.mean(axis=0).max(axis=0)


def _match_pen_hue(hues: Array, evidence: Array) -> Array:
    """Return which `hues` (N, 3) are the pen's, which is the one with the most `evidence` of handwriting."""
    cells = np.unique(np.rint(hues[:, :2] / _HUE_BIN_WIDTH) @ (1, 1000), return_inverse=True)[1]
    weights = np.bincount(cells, evidence)
    centres = (
        np.column_stack([np.bincount(cells, channel) for channel in hues.T]) / np.bincount(cells)[:, None]
    )
    is_near = np.linalg.norm(centres[:, None] - centres, axis=2) < _MIN_OTHER_HUE_DISTANCE
    pen_weights = weights * is_near[(is_near @ weights + weights).argmax()]
    pen_hue = np.average(centres, axis=0, weights=pen_weights)
    return np.linalg.norm(hues - pen_hue, axis=1) < _MIN_OTHER_HUE_DISTANCE


def _average_by_label(labels: Array, values: Array) -> Array:
    """Return for each of `values` (N,) the mean of those with the same label."""
    return (np.bincount(labels, values) / np.bincount(labels))[labels]


def _scatter_to_mask(is_selected: Array, mask: Mask) -> Mask:
    """Return the image of the selected ones (N,) among the N pixels of `mask`."""
    image = mask.copy()
    image[mask] = is_selected
    return image
