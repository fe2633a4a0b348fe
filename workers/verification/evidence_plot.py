"""Draws a questioned scan, its ink as it was scored, and the evidence behind its score."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from PIL import Image

from paraph.shared.errors import InputError
from paraph.shared.files import report_write_errors, write_atomically
from paraph.shared.records.base import Array, Mask
from paraph.shared.records.images import Scan
from paraph.workers.metrics import to_confidence
from paraph.workers.verification import evidence
from paraph.workers.verification.verifier import Judgement

SUFFIXES = (".png", ".pdf", ".svg", ".jpg")
_GENUINE_COLOUR = "#3b7dd8"
_FORGED_COLOUR = "#b01020"
_COLOUR_MAP = LinearSegmentedColormap.from_list("difference", [_GENUINE_COLOUR, "#f0c040", _FORGED_COLOUR])
_MAX_SIDE_PX = 1200


def draw_evidence(scan: Scan, judgement: Judgement, path: Path) -> None:
    """Write the figure to `path`, in the format that its suffix names."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(SUFFIXES)}.")
    comparison = judgement.comparison
    references = comparison.references.scans
    figure = Figure(figsize=(13, 7), layout="constrained")
    figure.suptitle(_format_title(judgement), parse_math=False)
    grid = figure.add_gridspec(2, 3)

    reference_scores = evidence.score_each_reference(comparison)
    closest = references[reference_scores.argmax()]
    images = {
        "The scan": scan.grey if scan.colour is None else scan.colour,
        "Its ink, as it was scored": _render_mask(comparison.questioned.signature.mask),
        f"The closest reference: {Path(closest.scan.name).name}": _render_mask(closest.signature.mask),
    }
    for column, (title, pixels) in enumerate(images.items()):
        _draw_image(figure.add_subplot(grid[0, column]), pixels, title)

    keypoints = evidence.compute_keypoint_evidence(comparison)
    if keypoints:
        _draw_keypoints([figure.add_subplot(grid[1, column]) for column in (0, 1)], keypoints)
    bar_axes = figure.add_subplot(grid[1, 2] if keypoints else grid[1, :])
    if keypoints and len(references) > 1:
        effects = evidence.compute_cue_effects(comparison)
        labels = [f"{cue} (not used)" if effect is None else cue for cue, effect in effects.items()]
        values = [effect or 0 for effect in effects.values()]
        _draw_bars(bar_axes, labels, values, "Each cue, beside a typical reference")
    else:
        labels = [Path(reference.scan.name).name for reference in references]
        _draw_bars(bar_axes, labels, reference_scores.tolist(), "The score against each reference alone")

    with report_write_errors(path), write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=120)


def _format_title(judgement: Judgement) -> str:
    comparison = judgement.comparison
    heading = f"{judgement.decision.capitalize()}, with a score of {to_confidence(comparison.log_odds):.4f}"
    if judgement.calibration:
        heading += f" and a threshold of {judgement.calibration.threshold:.4f}"
    notes = textwrap.wrap(judgement.reason or " ".join(comparison.adjustments), 150)
    return "\n".join([heading, *notes])


def _render_mask(mask: Mask, ink_level: int = 0) -> Array:
    return np.where(mask, ink_level, 255).astype(np.uint8)


def _draw_image(axes: Axes, pixels: Array, title: str) -> None:
    height, width = pixels.shape[:2]
    image = Image.fromarray(pixels)
    image.thumbnail((_MAX_SIDE_PX, _MAX_SIDE_PX))
    axes.imshow(image, "gray", vmin=0, vmax=255, extent=(-0.5, width - 0.5, height - 0.5, -0.5))
    axes.set_title(title, parse_math=False)
    axes.axis("off")


def _draw_keypoints(panels: list[Axes], keypoints: evidence.KeypointEvidence) -> None:
    x, y = keypoints.pixels.T
    views = (
        ("Learned shape" if keypoints.has_learned_shapes else "Shape", keypoints.differences.shape, 0.2, 0.8),
        ("Stroke weight", keypoints.differences.weight, 0, 2),
    )
    for axes, (name, values, low, high) in zip(panels, views, strict=True):
        _draw_image(axes, _render_mask(keypoints.mask, ink_level=205), f"{name} at each keypoint")
        points = axes.scatter(
            x, y, c=values, s=16, lw=0, cmap=_COLOUR_MAP, vmin=low, vmax=high, clip_on=False
        )
        label = "Mean difference from its partners in the references"
        axes.figure.colorbar(points, ax=axes, location="bottom", shrink=0.8, aspect=30, label=label)


def _draw_bars(axes: Axes, labels: list[str], values: list[float], title: str) -> None:
    colours = [_GENUINE_COLOUR if value > 0 else _FORGED_COLOUR for value in values]
    axes.barh(range(len(labels)), values, color=colours)
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    limit = 1.1 * max(1, *map(abs, values))
    axes.set(title=title, xlim=(-limit, limit), xlabel="← forged        log odds        genuine →")
    axes.locator_params(axis="x", nbins=5)
    axes.axvline(0, color="black", lw=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
