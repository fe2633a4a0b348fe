"""Detection of printed lines and boxes, as opposed to a signer's own straight strokes.

The straighter and more even a line is, the less other evidence it needs. A short line must be as exact as only
a machine draws. A line as long as the signature may deviate as a scanned line does. A line that bends, as in a
photograph, must be part of a box or run from edge to edge.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from paraph.shared.records.base import Array
from paraph.shared.records.images import Grey
from paraph.workers.jit import compile_kernel
from paraph.workers.preprocessing.ink import estimate_stroke_width
from paraph.workers.preprocessing.line_tracing import TracedLine, Tracer, flip_for_kernel

MAX_SLOPE = 0.14
"""8°, from the horizontal or the vertical."""

_SAMPLE_POSITIONS = np.sort(np.arange(128) * (np.sqrt(5) - 1) / 2 % 1)
"""The sampled columns, as fractions of the width. They are unevenly spaced, so that they cannot all miss dots."""
_MIN_VOTES = 16
_MAX_CANDIDATES = 60
_LONG_LINE_FRACTION = 0.85
"""A long line has this fraction of the width of all the ink."""


def find_lines(grey: Grey, threshold: int) -> list[TracedLine]:
    """Return the printed lines among the pixels at or below `threshold`."""
    horizontal_tracer = Tracer(grey, threshold, is_vertical=False)
    vertical_tracer = Tracer(grey.T, threshold, is_vertical=True)
    horizontal, possible_horizontal = _search_lines(horizontal_tracer, min_coverage=0.18, max_rejections=4)
    vertical, possible_vertical = _search_lines(vertical_tracer, min_coverage=0.4, max_rejections=2)
    horizontal, vertical = (
        horizontal
        + [line for line in possible_horizontal if _is_box_side(line, vertical, possible_vertical)],
        vertical
        + [line for line in possible_vertical if _is_box_side(line, horizontal, possible_horizontal)],
    )
    return [
        *horizontal,
        *vertical,
        *_trace_box_sides(horizontal, vertical, vertical_tracer),
        *_trace_box_sides(vertical, horizontal, horizontal_tracer),
    ]


def _search_lines(
    tracer: Tracer, min_coverage: float, max_rejections: int
) -> tuple[list[TracedLine], list[TracedLine]]:
    """Return the lines that are printed, and those that are printed only if they belong to a box.

    A candidate has ink in `min_coverage` of the ink's columns. The search ends after `max_rejections` candidates
    have proved to be strokes.
    """
    width = tracer.grey.shape[1]
    points = np.empty((32 * len(_SAMPLE_POSITIONS), 2))
    flipped, columns = flip_for_kernel(tracer.grey), (_SAMPLE_POSITIONS * width).astype(int)
    xs, ys = points[: _find_thin_runs(flipped, tracer.threshold, columns, tracer.max_thickness, points)].T
    printed_lines: list[TracedLine] = []
    possible_lines: list[TracedLine] = []
    if len(xs) < _MIN_VOTES:
        return printed_lines, possible_lines
    ink_width, hough = xs[-1] - xs[0], _HoughTransform(xs, ys, *tracer.grey.shape)
    min_votes = max(_MIN_VOTES, min_coverage * len(_SAMPLE_POSITIONS) * ink_width / width)
    rejection_count = 0
    for path in hough.generate_paths(min_votes):
        line = tracer.trace_straight_line(path, min_length=max(40, ink_width / 4))
        if line and _is_ruled(line, ink_width, tracer):
            printed_lines.append(line)
        elif line and (bent_line := _extend_to_bent_line(line, ink_width, tracer)):
            line = bent_line
            (printed_lines if _crosses_scan(line, tracer) else possible_lines).append(line)
        else:
            if line and line.path_deviation < 0.6 and line.isolated_fraction > 0.7:
                possible_lines.append(line)
            rejection_count += 1
            if rejection_count == max_rejections:
                break
        if line:
            hough.remove_votes(line.is_near(xs, ys, 2))
    return printed_lines, possible_lines


@compile_kernel
def _find_thin_runs(flipped: Grey, threshold: int, columns: Array, max_height: int, points: Array) -> int:
    """Fill `points` (N, 2) with the centre's x and y for each short run of ink in `columns`. Return the count."""
    grey = flipped[::-1]
    count, height = 0, grey.shape[0]
    for x in columns:
        y = 0
        while y < height:
            while y < height and grey[y, x] > threshold:
                y += 1
            top = y
            while y < height and grey[y, x] <= threshold:
                y += 1
            if 0 < y - top <= max_height and count < len(points):
                points[count, 0], points[count, 1] = x, (top + y - 1) / 2
                count += 1
            y += 1
    return count


class _HoughTransform:
    """Straight paths through the most points, best first. Each point votes for only one of them."""

    def __init__(self, xs: Array, ys: Array, height: int, width: int) -> None:
        self._bin_size = max(1.0, width / 400, height / 1000)
        self._slope_steps = int(MAX_SLOPE * width / (2 * self._bin_size))
        self._slopes = np.arange(-self._slope_steps, self._slope_steps + 1) * (2 * self._bin_size / width)
        self._columns = np.arange(width) - width / 2
        self._xs, self._ys = (xs - width / 2) / self._bin_size, ys / self._bin_size + self._slope_steps + 1
        row_count = int(height / self._bin_size) + 2 * self._slope_steps + 4
        self._votes = np.zeros((len(self._slopes), row_count), np.int16)
        self._is_voting = np.ones(len(xs), bool)
        _add_votes(self._xs, self._ys, self._slopes, 1, self._votes)

    def generate_paths(self, min_votes: float) -> Iterator[Array]:
        for _ in range(_MAX_CANDIDATES):
            slope_index, row = divmod(int(self._votes.argmax()), self._votes.shape[1])
            if self._votes[slope_index, row] < min_votes:
                return
            slope = self._slopes[slope_index]
            yield (row - self._slope_steps - 1) * self._bin_size + slope * self._columns
            self.remove_votes(np.abs(self._ys - slope * self._xs - row) <= 2)

    def remove_votes(self, is_removed: Array) -> None:
        is_removed = is_removed & self._is_voting
        self._is_voting &= ~is_removed
        _add_votes(self._xs[is_removed], self._ys[is_removed], self._slopes, -1, self._votes)


@compile_kernel
def _add_votes(xs: Array, ys: Array, slopes: Array, increment: int, votes: Array) -> None:
    """Add `increment` to `votes` (slopes, rows) for each point's two nearest lines of each slope."""
    for slope_index in range(slopes.size):
        for point in range(xs.size):
            row = int(ys[point] - slopes[slope_index] * xs[point])
            votes[slope_index, row] += increment
            votes[slope_index, row + 1] += increment


def _is_ruled(line: TracedLine, ink_width: float, tracer: Tracer) -> bool:
    slenderness = line.length / line.thickness
    if slenderness < 25 or line.isolated_fraction < 0.2:
        return False
    unevenness = (line.path_deviation + line.thickness_deviation / 2) / max(1, line.length / 1000)
    if line.length > _LONG_LINE_FRACTION * ink_width:
        return unevenness < 0.22 or (unevenness < 0.3 + slenderness / 600 and _has_free_ends(line, tracer))
    if unevenness < min(0.04 + slenderness / 1000, 0.08):
        return True
    is_plausible = unevenness < 0.22 and line.length > ink_width / 3
    return is_plausible and _has_free_ends(line, tracer) and _differs_from_pen(line, tracer)


def _differs_from_pen(line: TracedLine, tracer: Tracer) -> bool:
    """Return whether the line is clearly thinner, thicker or darker than the ink as a whole."""
    is_ink = tracer.grey <= tracer.threshold
    rows = np.rint(line.path).astype(int).clip(0, len(is_ink) - 1)
    line_level = np.median(tracer.grey[rows, line.start + np.arange(line.length)])
    is_darker = line_level < np.percentile(tracer.grey[is_ink], 40) - 40
    return bool(is_darker or not 0.7 < line.thickness / estimate_stroke_width(is_ink) < 1.4)


def _has_free_ends(line: TracedLine, tracer: Tracer) -> bool:
    """Return whether the ink stops at both ends. A straight stroke usually continues into another stroke."""
    radius = round(2 * line.thickness) + 3
    for x, y in ((line.start, round(line.path[0])), (line.start + line.length, round(line.path[-1]))):
        window = tracer.grey[max(y - radius, 0) : max(y + radius + 1, 0), max(x - radius, 0) : x + radius]
        if np.count_nonzero(window <= tracer.threshold) > 1.25 * radius * (line.thickness + 0.5):
            return False
    return True


def _extend_to_bent_line(segment: TracedLine, ink_width: float, tracer: Tracer) -> TracedLine | None:
    """Return the long and even line that `segment` belongs to, if there is one."""
    is_uneven = segment.thickness_deviation > 0.5 + segment.thickness / 20
    if is_uneven or segment.length < ink_width / 3 or segment.isolated_fraction < 0.5:
        return None
    line = tracer.trace_bent_line(segment)
    if line is None:
        return None
    is_long = line.length > max(_LONG_LINE_FRACTION * ink_width, 30 * line.thickness)
    is_even = line.isolated_fraction > 0.5 and line.thickness_deviation < 0.35 + line.thickness / 20
    return line if is_long and is_even and line.path_deviation < line.length / 200 else None


def _crosses_scan(line: TracedLine, tracer: Tracer) -> bool:
    """Return whether the line runs from edge to edge of a scan that is not cropped to the ink."""
    is_cropped = max(tracer.grey[:4].min(), tracer.grey[-4:].min()) <= tracer.threshold
    return line.spans_image and not is_cropped


def _is_box_side(line: TracedLine, printed_lines: list[TracedLine], possible_lines: list[TracedLine]) -> bool:
    """Return whether `line` makes a corner with a printed line, joins two lines, or is part of a grid.

    `printed_lines` and `possible_lines` are perpendicular to it.
    """
    max_gap = 2 * line.thickness + 5
    for printed_line in printed_lines:
        if np.abs(line.endpoints[:, None] - printed_line.endpoints).max(axis=2).min() < max_gap:
            return True
    columns = line.start + np.arange(line.length)
    crossing_lines = [
        crossing
        for crossing in printed_lines + possible_lines
        if crossing.is_near(line.path, columns, 3).any()
    ]
    if _is_grid_line(line) and any(map(_is_grid_line, crossing_lines)):
        return True
    positions = [crossing.path.mean() for crossing in crossing_lines if crossing.length > line.length / 2]
    return len(positions) >= 2 and np.ptp(positions) > 0.7 * line.length


def _is_grid_line(line: TracedLine) -> bool:
    return line.spans_image and line.isolated_fraction > 0.9


def _trace_box_sides(
    lines: list[TracedLine], known_sides: list[TracedLine], tracer: Tracer
) -> Iterator[TracedLine]:
    """Yield the sides of boxes between the ends of two `lines`. A side may be too short to be found by itself."""
    for pair in combinations(lines, 2):
        for end in (0, -1):
            # The end of each line, as a column and a row of the tracer's image.
            (x0, y0), (x1, y1) = sorted(
                (line.path[end], line.start - end * (line.length - 1)) for line in pair
            )
            start, stop = max(round(x0), 0), min(round(x1) + 1, tracer.grey.shape[1])
            if stop - start < 20 or abs(y1 - y0) > 2 + MAX_SLOPE * (x1 - x0):
                continue
            if any(side.is_near(np.array([x0, x1]), np.array([y0, y1]), 5).all() for side in known_sides):
                continue
            side = tracer.trace_straight_line(np.linspace(y0, y1, stop - start), 0.9 * (stop - start), start)
            if side and side.path_deviation < 0.5 + side.length / 200:
                yield side
