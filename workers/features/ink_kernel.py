"""The compiled pixel loops of `ink`. Inner loops run along complete rows, which lets LLVM vectorise them."""

from functools import partial

import numpy as np

from paraph.shared.records.base import Array, Mask
from paraph.workers.jit import compile_kernel

PAPER_THRESHOLD = 0.1
RIDGE_THRESHOLD = 0.2
"""Both are fractions of the maximum darkness."""


@compile_kernel
def downsample_mask(mask: Mask, factor: int, margin: int) -> Array:
    """Return the fraction of ink in each block of factor × factor pixels, with `margin` blank pixels on all sides."""
    height, width = -(-mask.shape[0] // factor), -(-mask.shape[1] // factor)
    coverage = np.zeros((height + 2 * margin, width + 2 * margin), np.float32)
    counts, pixel_weight = np.empty(width * factor, np.int32), np.float32(1 / factor**2)
    for row in range(height):
        counts[:] = 0
        for y in range(row * factor, min((row + 1) * factor, mask.shape[0])):
            line = mask[y]
            for x in range(len(line)):
                counts[x] += line[x]
        target = coverage[row + margin, margin:]
        for offset in range(factor):
            for column in range(width):
                target[column] += pixel_weight * np.float32(counts[np.uintp(column * factor + offset)])
    return coverage


@compile_kernel
def blur_image(image: Array, taps: Array, channels: int) -> Array:
    """Convolve both axes of an image (H, W × channels) with the same symmetric taps, padding with zeros."""
    height, width = image.shape
    radius = len(taps) // 2
    blurred = np.zeros((height, width), np.float32)
    padded = np.zeros(width + 2 * radius * channels, np.float32)
    for y in range(height):
        line, target = padded[radius * channels :][:width], blurred[y]
        line[:] = 0
        for tap in range(max(0, radius - y), min(len(taps), height + radius - y)):
            source, weight = image[y + tap - radius], taps[tap]
            for x in range(width):
                line[x] += weight * source[x]
        for tap in range(len(taps)):
            source, weight = padded[tap * channels :][:width], taps[tap]
            for x in range(width):
                target[x] += weight * source[x]
    return blurred


@compile_kernel
def find_ink_points(darkness: Array, max_darkness: float) -> tuple[Array, Array, Array]:
    """Return the pixels (2, M) that are not paper, their gradients (2, M), and which of them lie on a ridge (M,).

    A ridge pixel is a local maximum of the darkness in at least two of the four directions.
    """
    height, width = darkness.shape
    threshold = np.float32(PAPER_THRESHOLD * max_darkness)
    capacity = 0
    for y in range(height):
        line = darkness[y]
        for x in range(width):
            capacity += line[x] >= threshold
    points, gradients = np.empty((2, capacity), np.int32), np.empty((2, capacity), np.float32)
    is_ridge, count = np.empty(capacity, np.bool_), 0
    for y in range(1, height - 1):
        above, line, below = darkness[y - 1], darkness[y], darkness[y + 1]
        for x in range(1, width - 1):
            value = line[x]
            if value < threshold:
                continue
            points[0, count], points[1, count] = x, y
            gradients[0, count] = (line[x + 1] - line[x - 1]) / 2
            gradients[1, count] = (below[x] - above[x]) / 2
            peak_count = (
                int(value >= max(line[x - 1], line[x + 1]))
                + int(value >= max(above[x], below[x]))
                + int(value >= max(above[x - 1], below[x + 1]))
                + int(value >= max(above[x + 1], below[x - 1]))
            )
            is_ridge[count] = peak_count >= 2 and value > RIDGE_THRESHOLD * max_darkness
            count += 1
    return points[:, :count], gradients[:, :count], is_ridge[:count]


@compile_kernel
def sample_farthest_points(points: Array, count: int) -> Array:
    """Return `count` indices into integer points (L, 2): 0, and then always the point farthest from those selected."""
    xs, ys = points[:, 0].copy(), points[:, 1].copy()
    distances = np.full(len(points), 2**31 - 1, np.int32)
    order, selected = np.empty(count, np.int64), 0
    for rank in range(count):
        order[rank] = selected
        x, y, max_distance = xs[selected], ys[selected], np.int32(0)
        for point in range(len(distances)):
            dx, dy = np.int32(xs[point] - x), np.int32(ys[point] - y)
            distances[point] = min(distances[point], np.int32(dx * dx + dy * dy))
            max_distance = max(max_distance, distances[point])
        # An argmax would not vectorise.
        first = np.int32(len(distances))
        for point in range(len(distances)):
            first = min(
                first, np.int32(point) if distances[point] == max_distance else np.int32(len(distances))
            )
        selected = int(first)
    return order


@partial(compile_kernel, reorder=True)
def compute_local_darkness(darkness: Array, points: Array, taps: Array) -> Array:
    """Return Σ w·d² / Σ w·d (N,) in a window w around each point: the ink's darkness, independent of its amount."""
    height, width = darkness.shape
    radius = len(taps) // 2
    means = np.empty(len(points))
    for point in range(len(points)):
        left, top = points[point, 0] - radius, points[point, 1] - radius
        total = squares = np.float32(0)
        start, stop = max(left, 0), min(left + len(taps), width)
        x_taps = taps[start - left : stop - left]
        for y in range(max(top, 0), min(top + len(taps), height)):
            line = darkness[y, start:stop]
            for x in range(len(line)):
                weighted = taps[y - top] * x_taps[x] * line[x]
                total += weighted
                squares += weighted * line[x]
        means[point] = squares / total
    return means


@compile_kernel
def accumulate_votes(planes: Array, coordinates: Array, bins: Array, energies: Array) -> None:
    """Add energies (M,) to `planes` (H, W, directions), trilinearly at coordinates (2, M) and fractional bins (M,)."""
    direction_count = planes.shape[2]
    for point in range(len(bins)):
        x, y = np.uint32(coordinates[0, point]), np.uint32(coordinates[1, point])
        x_fraction, y_fraction = coordinates[0, point] - np.float32(x), coordinates[1, point] - np.float32(y)
        lower_bin = np.uint32(bins[point])
        upper_energy = energies[point] * (bins[point] - np.float32(lower_bin))
        votes = (lower_bin, energies[point] - upper_energy), (np.uint32(lower_bin + 1), upper_energy)
        for direction, energy in votes:
            plane = np.uint32(direction) % np.uint32(direction_count)
            below = energy * y_fraction
            above = energy - below
            planes[y, x, plane] += above - above * x_fraction
            planes[y, x + 1, plane] += above * x_fraction
            planes[y + 1, x, plane] += below - below * x_fraction
            planes[y + 1, x + 1, plane] += below * x_fraction


@compile_kernel
def interpolate_cells(planes: Array, keypoints: Array, offsets: Array) -> Array:
    """Read `planes` bilinearly on a square grid of offsets around each keypoint, as (N, cells², directions)."""
    height, width, direction_count = planes.shape
    cells = len(offsets)
    values = np.zeros((len(keypoints), cells * cells, direction_count), np.float32)
    for keypoint in range(len(keypoints)):
        for cell in range(cells * cells):
            cell_x = keypoints[keypoint, 0] + offsets[cell % cells]
            cell_y = keypoints[keypoint, 1] + offsets[cell // cells]
            if not (0 <= cell_x < width - 1 and 0 <= cell_y < height - 1):
                continue
            x, y = np.uint32(cell_x), np.uint32(cell_y)
            x_fraction, y_fraction = np.float32(cell_x - x), np.float32(cell_y - y)
            for direction in range(direction_count):
                top, bottom = planes[y, x, direction], planes[y + 1, x, direction]
                top += (planes[y, x + 1, direction] - top) * x_fraction
                bottom += (planes[y + 1, x + 1, direction] - bottom) * x_fraction
                values[keypoint, cell, direction] = top + (bottom - top) * y_fraction
    return values
