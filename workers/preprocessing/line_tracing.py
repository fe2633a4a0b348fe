"""Tracing of a candidate line across a scan, and measurement of how straight and even it is.

Lines run from left to right. A vertical line is such a line in the transposed image.
"""

from dataclasses import dataclass

import numpy as np

from paraph.shared.records.base import Array
from paraph.shared.records.images import Grey
from paraph.workers.jit import compile_kernel

_MIN_COLUMNS = 20
_SEGMENT_COUNT = 10
_CONTACT_WINDOW = np.ones(5, bool)
_STEERING_GAIN = 0.1


@dataclass(frozen=True)
class TracedLine:
    """A line, in the coordinates of the image in which it runs from left to right."""

    is_vertical: bool
    start: int
    """Its first column."""
    path: Array
    """(length,), the row of its centre in each column."""
    runs: Array
    """(2, length), the rows [top, bottom) of the ink in each column, including any stroke that touches it."""
    thickness: float
    isolated_fraction: float
    """The fraction of its ink that no stroke touches."""
    path_deviation: float
    """Its root mean square distance from a straight line, in pixels."""
    spans_image: bool
    """Whether it runs from one edge of the scan to the other."""
    thickness_deviation: float
    """The root mean square variation of its thickness, in pixels."""

    @property
    def length(self) -> int:
        return len(self.path)

    @property
    def endpoints(self) -> Array:
        """(2, 2), the x and y of each end in the scan."""
        points = np.array([[self.start, self.path[0]], [self.start + self.length - 1, self.path[-1]]])
        return points[:, ::-1] if self.is_vertical else points

    def is_near(self, xs: Array, ys: Array, max_distance: float) -> Array:
        """Return whether its edge is within `max_distance` of each point, in the coordinates of its path."""
        offsets = np.rint(xs).astype(int) - self.start
        nearest = offsets.clip(0, self.length - 1)
        return np.hypot(offsets - nearest, ys - self.path[nearest]) <= max_distance + self.thickness / 2


@dataclass(frozen=True)
class Tracer:
    """Traces lines among the pixels at or below `threshold`. For vertical lines, `grey` is the transposed scan."""

    grey: Grey
    threshold: int
    is_vertical: bool

    @property
    def search_radius(self) -> int:
        """The number of rows on each side of a path in which its ink is searched for."""
        return max(1, round(self.grey.shape[1] / 400))

    @property
    def max_thickness(self) -> int:
        return max(10, max(self.grey.shape) // 50)

    def trace_straight_line(self, path: Array, min_length: float, start: int = 0) -> TracedLine | None:
        """Return the straight line of at least `min_length` columns near `path`, which begins in column `start`."""
        for _ in range(2):
            runs = self._follow_path(path, start)
            span, isolated_columns = _find_longest_span(runs)
            if span.stop - span.start < min_length:
                return None
            centres = (runs[0, isolated_columns] + runs[1, isolated_columns] - 1) / 2
            is_inlier = np.abs(centres - path[isolated_columns]) <= self.search_radius + 1
            if np.count_nonzero(is_inlier) < _MIN_COLUMNS:
                return None
            previous_path, path = path, _fit_line(isolated_columns[is_inlier], centres[is_inlier], len(path))
            if max(abs(path[0] - previous_path[0]), abs(path[-1] - previous_path[-1])) <= self.search_radius:
                break
        return self._build_line(start, path, runs, span, isolated_columns)

    def trace_bent_line(self, segment: TracedLine) -> TracedLine | None:
        """Return the whole of a line on paper that is not flat, followed both ways from a straight `segment`."""
        width, middle = self.grey.shape[1], segment.start + segment.length // 2
        path = segment.path[0] + (segment.path[1] - segment.path[0]) * (np.arange(width) - segment.start)
        max_steering_height = _get_max_isolated_height(round(segment.thickness))
        self._follow_path(path[middle:], middle, max_steering_height)
        mirrored_tracer = Tracer(self.grey[:, middle - 1 :: -1], self.threshold, self.is_vertical)
        leftward_path = path[:middle][::-1].copy()
        mirrored_tracer._follow_path(leftward_path, 0, max_steering_height)
        path[:middle] = leftward_path[::-1]
        runs = self._follow_path(path, 0)
        span, isolated_columns = _find_longest_span(runs)
        if len(isolated_columns) < _MIN_COLUMNS:
            return None
        return self._build_line(0, path, runs, span, isolated_columns)

    def _follow_path(self, path: Array, start: int, max_steering_height: int = 0) -> Array:
        runs = np.empty((2, len(path)), np.int64)
        flipped, max_run_radius = flip_for_kernel(self.grey[:, start:]), 3 * self.max_thickness
        _find_runs(
            flipped, self.threshold, path, self.search_radius, max_run_radius, max_steering_height, runs
        )
        return runs

    def _build_line(
        self, start: int, path: Array, runs: Array, span: slice, isolated_columns: Array
    ) -> TracedLine:
        tops, bottoms = runs[:, isolated_columns]
        centres, thickness = (tops + bottoms - 1) / 2, float((bottoms - tops).mean())
        residuals = centres - _fit_line(isolated_columns, centres, len(path))[isolated_columns]
        return TracedLine(
            self.is_vertical,
            start + span.start,
            path[span],
            runs[:, span],
            thickness,
            isolated_fraction=float(len(isolated_columns) / np.count_nonzero(runs[1, span] > runs[0, span])),
            path_deviation=_compute_segment_rms(residuals),
            spans_image=span.stop - span.start >= self.grey.shape[1] - 2,
            thickness_deviation=_compute_segment_rms(bottoms - tops - thickness),
        )


def flip_for_kernel(grey: Grey) -> Grey:
    """Return a read-only, upside-down view. Any image then has the same numba type, and a kernel compiles once."""
    view = grey[::-1]
    view.flags.writeable = False
    return view


@compile_kernel
def _find_runs(
    flipped: Grey,
    threshold: int,
    path: Array,
    search_radius: int,
    max_run_radius: int,
    max_steering_height: int,
    runs: Array,
) -> None:
    """Fill `runs` (2, N) with the rows [top, bottom) of the ink nearest to `path`, equal where there is none.

    `path` is bent towards runs of at most `max_steering_height` rows, so that it stays on a bent line.
    """
    grey = flipped[::-1]
    height, offset = grey.shape[0], 0.0
    for x in range(path.size):
        path[x] += offset
        centre = int(np.floor(path[x] + 0.5))
        top = bottom = centre
        for attempt in range(2 * search_radius + 1):
            y = centre + (attempt + 1) // 2 * (1 if attempt % 2 else -1)
            if 0 <= y < height and grey[y, x] <= threshold:
                top, bottom = y, y + 1
                while top > 0 and y - top < max_run_radius and grey[top - 1, x] <= threshold:
                    top -= 1
                while bottom < height and bottom - y < max_run_radius and grey[bottom, x] <= threshold:
                    bottom += 1
                break
        runs[0, x], runs[1, x] = top, bottom
        if 0 < bottom - top <= max_steering_height:
            offset += _STEERING_GAIN * ((top + bottom - 1) / 2 - path[x])


def _fit_line(columns: Array, rows: Array, width: int) -> Array:
    """Return the least-squares line through these points, as a row for each of `width` columns."""
    centre = columns.sum() / len(columns)
    offsets = columns - centre
    return rows.sum() / len(rows) + (offsets @ rows) / (offsets @ offsets) * (np.arange(width) - centre)


def _compute_segment_rms(values: Array) -> float:
    """Return the root mean square of the means of equal segments. The means remove the pixel quantisation."""
    means = values[: len(values) // _SEGMENT_COUNT * _SEGMENT_COUNT].reshape(_SEGMENT_COUNT, -1).mean(axis=1)
    return float(np.sqrt(means @ means / _SEGMENT_COUNT))


def _get_max_isolated_height(typical_height: int) -> int:
    return typical_height + max(1, typical_height // 4)


def _find_longest_span(runs: Array) -> tuple[slice, Array]:
    """Return the columns of the longest stretch of ink, and those among them that no stroke thickens."""
    heights = runs[1] - runs[0]
    (ink_columns,) = heights.nonzero()
    if len(ink_columns) < _MIN_COLUMNS:
        return slice(0, 0), ink_columns
    steps = ink_columns[1:] - ink_columns[:-1]
    max_gap = max(3, len(heights) // 100, 2 * _estimate_dash_period(ink_columns[1:][steps > 1]))
    boundaries = np.concatenate(([0], (steps > max_gap).nonzero()[0] + 1, [len(ink_columns)]))
    longest = (ink_columns[boundaries[1:] - 1] - ink_columns[boundaries[:-1]]).argmax()
    ink_columns = ink_columns[boundaries[longest] : boundaries[longest + 1]]
    typical_height = int(np.bincount(heights[ink_columns]).argmax())
    # A stroke that leaves the line at a low angle also thickens it a little in the neighbouring columns.
    is_touched = np.correlate(heights > _get_max_isolated_height(typical_height), _CONTACT_WINDOW, "same")
    return slice(int(ink_columns[0]), int(ink_columns[-1]) + 1), ink_columns[~is_touched[ink_columns]]


def _estimate_dash_period(starts: Array) -> int:
    """Return the distance between dots or dashes that start in these columns, or 0 if they are irregular."""
    if len(starts) < 5:
        return 0
    periods = np.sort(starts[1:] - starts[:-1])
    period = int(periods[len(periods) // 2])
    regular_count = np.count_nonzero(np.abs(periods - period) <= max(1, period // 15))
    return period if regular_count >= max(3, 0.4 * len(periods)) else 0
