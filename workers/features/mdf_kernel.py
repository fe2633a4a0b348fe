"""The sequential steps of MDF: tracing the boundary, labelling its directions and finding transitions.

Each step along a contour depends on the previous one, so these loops cannot be array operations. They traverse a flat
copy of the mask with a blank border, in which a neighbour is one addition away and needs no bounds check.
"""

import numpy as np

from paraph.shared.records.base import Array, Mask
from paraph.workers.jit import compile_kernel

VERTICAL, RIGHT_DIAGONAL, HORIZONTAL, LEFT_DIAGONAL = 2, 3, 4, 5
"""The labels of |, /, — and \\."""

_MAX_DIRECTION_CHANGES = 3
_MAX_SHORT_RUN = 3

# Compass directions count clockwise in eighths of a turn, so a step in direction d has the label 2 + d % 4.
_NORTH, _SOUTH = 0, 4


def label_boundary_directions(mask: Mask) -> Array:
    """Return labels (height, width) for the ink pixels that have paper as a 4-neighbour, and 0 elsewhere.

    Every contour, including those of holes, is traced from its lowest, leftmost pixel with the ink on the right.
    A stroke that is one pixel wide is traced twice, and keeps the later label.
    """
    height, width = mask.shape
    stride = width + 2
    ink = np.zeros((height + 2, stride), dtype=np.bool_)
    ink[1:-1, 1:-1] = mask
    offsets = np.array([-stride, 1 - stride, 1, stride + 1, stride, stride - 1, -1, -stride - 1])
    # Listing the upper and lower edges from the bottom row up puts each contour's start before its other pixels.
    flipped = ink[::-1]
    is_edge = flipped[1:-1] & ~(flipped[:-2] & flipped[2:])
    rows_from_bottom, columns = np.divmod(np.flatnonzero(is_edge), stride)
    starts = (height - rows_from_bottom) * stride + columns

    labels = np.zeros(ink.size, dtype=np.uint8)
    visited_sides = np.zeros(ink.size, dtype=np.uint8)
    # A contour visits a pixel at most once for each of its four sides.
    path = np.empty(4 * np.count_nonzero(mask), dtype=np.intp)
    steps = np.empty(len(path), dtype=np.uint8)
    _label_contours(ink.ravel(), offsets, starts, visited_sides, path, steps, labels)
    return labels.reshape(ink.shape)[1:-1, 1:-1]


@compile_kernel
def _label_contours(
    ink: Array, offsets: Array, starts: Array, visited_sides: Array, path: Array, steps: Array, labels: Array
) -> None:
    for start in starts:
        # An outer contour is first reached on its south side, and a hole on the north side of the ink below it.
        for side in (_SOUTH, _NORTH):
            if ink[start + offsets[side]] or visited_sides[start] & (1 << side):
                continue
            length = _trace_contour(ink, offsets, start, side, visited_sides, path, steps)
            normalise_segments(steps[:length])
            # An isolated pixel has no step to take a direction from.
            labels[start] = VERTICAL
            for index in range(length):
                labels[path[index]] = steps[index]


@compile_kernel
def _trace_contour(
    ink: Array, offsets: Array, start: int, start_side: int, visited_sides: Array, path: Array, steps: Array
) -> int:
    """Write one contour's pixels to `path` and the labels of its steps to `steps`, and return their number.

    The state is a pixel and the side of it that faces paper. That pair, unlike the pixel alone, occurs once in a
    contour, so tracing cannot stop early where strokes cross.
    """
    pixel, side, length = start, start_side, 0
    while True:
        visited_sides[pixel] |= 1 << side
        diagonal, ahead = (side + 1) % 8, (side + 2) % 8
        if ink[pixel + offsets[diagonal]]:
            step, side = diagonal, (side + 6) % 8
        elif ink[pixel + offsets[ahead]]:
            step = ahead
        else:
            step, side = -1, ahead
        if step >= 0:
            path[length], steps[length] = pixel, VERTICAL + step % 4
            pixel += offsets[step]
            length += 1
        if pixel == start and side == start_side:
            return length


@compile_kernel
def normalise_segments(steps: Array) -> None:
    """Divide one contour's labels into segments, and overwrite each segment with its most frequent label.

    A segment ends where one diagonal turns into the other, at its fourth change of direction, or where a direction
    that ran for more than three pixels changes.
    """
    start = change_count = 0
    run_length = 1
    for index in range(1, len(steps)):
        previous, current = steps[index - 1], steps[index]
        if current == previous:
            run_length += 1
            continue
        change_count += 1
        is_corner = previous % 2 == 1 and current % 2 == 1
        if is_corner or change_count > _MAX_DIRECTION_CHANGES or run_length > _MAX_SHORT_RUN:
            _fill_with_mode(steps[start:index])
            start, change_count = index, 0
        run_length = 1
    _fill_with_mode(steps[start:])


@compile_kernel
def _fill_with_mode(segment: Array) -> None:
    """A tie goes to the lower label."""
    mode = max_count = 0
    for label in range(VERTICAL, LEFT_DIAGONAL + 1):
        count = 0
        for step in segment:
            count += step == label
        if count > max_count:
            mode, max_count = label, count
    for index in range(len(segment)):
        segment[index] = mode


def find_transitions(labels: Array, transition_count: int) -> list[Array]:
    """Return the first transitions from paper to boundary, scanning rightwards, leftwards, downwards and upwards.

    Returns
    -------
    Four arrays (lines, 2, transition_count), with rows from the top and columns from the left. They hold the location
    LT = 1 − position / length and the direction DT = label / 10, or 0 where a line has no more transitions.
    """
    height, width = labels.shape
    flat_labels = labels.ravel()
    # Only boundary pixels are visited. Row-major order serves both forward scans, and its reverse the other two.
    boundary = np.flatnonzero(flat_labels != 0)
    directions = flat_labels[boundary]
    ys, xs = np.divmod(boundary, width)
    scans = []
    for lines, positions, line_count, length in ((ys, xs, height, width), (xs, ys, width, height)):
        for backwards in (False, True):
            transitions = np.zeros((line_count, 2, transition_count))
            counts, last_positions = np.zeros(line_count, dtype=np.intp), np.full(line_count, -2)
            _record_transitions(
                lines, positions, directions, length, backwards, counts, last_positions, transitions
            )
            scans.append(transitions)
    return scans


@compile_kernel
def _record_transitions(
    lines: Array,
    positions: Array,
    directions: Array,
    length: int,
    backwards: bool,
    counts: Array,
    last_positions: Array,
    transitions: Array,
) -> None:
    """`counts` and `last_positions` hold each line's number of transitions and its last boundary pixel so far."""
    for index in range(len(lines)):
        pixel = np.uintp(len(lines) - 1 - index if backwards else index)
        line = np.uintp(lines[pixel])
        if counts[line] == transitions.shape[2]:
            continue
        position = length - 1 - positions[pixel] if backwards else positions[pixel]
        if position > last_positions[line] + 1:
            transitions[line, 0, counts[line]] = 1 - position / length
            transitions[line, 1, counts[line]] = directions[pixel] / 10
            counts[line] += 1
        last_positions[line] = position
