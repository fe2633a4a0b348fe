"""Binary masks of one synthetic writer's signatures and of their forgeries, for pre-training."""

from dataclasses import replace

import numpy as np

from paraph.shared.records.base import Mask
from paraph.workers.synthesis.rendering import Pen, invent_pen, render_ink
from paraph.workers.synthesis.writers import Trajectory, invent_forger, invent_writer

MAX_SIZE_PX = (950, 560)
_MARGIN_PX = 8
_RANDOM_FORGERY_PROBABILITY = 0.1


def draw_writer_masks(count: int, rng: np.random.Generator) -> list[Mask]:
    """Return `count` genuine masks of a new writer, and then as many forgeries, each by another forger."""
    writer = invent_writer(rng)
    people = [writer] * count + [invent_forger(writer, rng) for _ in range(count)]
    if rng.random() < _RANDOM_FORGERY_PROBABILITY:
        people[-1] = invent_writer(rng)
    extent = np.ptp(writer.plan.points, axis=0) + 1
    unit_px = min(rng.lognormal(np.log(370), 0.2) / np.sqrt(extent.prod()), *(MAX_SIZE_PX / extent))
    width_px = rng.lognormal(np.log(3.4), 0.25)
    usual_pen = invent_pen(width_px, rng)
    # In some collections everybody uses one pen, and in others the pen changes from signature to signature.
    change_probability = rng.choice([0.0, 0.25, 0.8])
    masks = []
    for person in people:
        is_changed = rng.random() < change_probability + (0 if person is writer else 0.15)
        pen = invent_pen(width_px, rng) if is_changed else usual_pen
        pen = replace(pen, width_px=pen.width_px * rng.lognormal(0, 0.05 if person is writer else 0.09))
        scale = unit_px * rng.lognormal(0, 0.07 if person is writer else 0.13)
        masks.append(_scan_mask(person.sign(rng), scale, pen, rng))
    return masks


def _scan_mask(trajectory: Trajectory, unit_px: float, pen: Pen, rng: np.random.Generator) -> Mask:
    pixels = trajectory.points * (unit_px, -unit_px)
    inked_pixels = pixels[trajectory.contact > 0]
    width, height = np.ptp(inked_pixels, axis=0).astype(int) + 2 * _MARGIN_PX
    darkness = render_ink(
        trajectory, pixels - inked_pixels.min(axis=0) + _MARGIN_PX, (width, height), pen, rng
    )
    return darkness > darkness.max() * rng.uniform(0.3, 0.42)
