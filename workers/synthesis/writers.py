"""Synthetic writers and forgers: what each intends to write, and how one signature departs from that.

A signature is one continuous movement of the pen, through the air as well as on the paper. Pen lifts, tapered ends
and hairline connections all follow from the pen's `contact`, so they vary as the shape does.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache

import numpy as np
from scipy.ndimage import correlate1d

from paraph.shared.records.base import Array
from paraph.workers.synthesis.scripts import Script, invent_shape

SAMPLES_PER_SPAN = 12
"""Trajectory points between two control points, at equal intervals of time."""
SCRIPT_PROBABILITIES = {
    Script.CURSIVE: 0.24,
    Script.SCRIBBLE: 0.14,
    Script.FLOURISH: 0.22,
    Script.BLOCK: 0.17,
    Script.HEADLINE: 0.15,
    Script.PRINT: 0.08,
}
_SCRIPT_HASTE = {Script.FLOURISH: 1.25, Script.HEADLINE: 0.7, Script.PRINT: 0.85, Script.BLOCK: 0.9}
"""A factor on the slant and the variability. Flourishes are written fast, and separate letters with care."""


class Variation(IntEnum):
    """The ways in which a signature varies. A vector of amounts has one element for each, and 1 is typical."""

    POINT = 0
    LETTER = 1
    SPACING = 2
    STROKE = 3
    AMPLITUDE = 4
    AFFINE = 5
    ROUNDNESS = 6
    CONTACT = 7
    PRESSURE = 8
    STRUCTURE = 9
    WARP = 10


_FORGER_ERRORS = np.array([1.0, 0.9, 0.7, 0.8, 0.9, 1.0, 1.8, 1.2, 0.0, 1.8, 0.9])
"""For each `Variation`, a typical forger's error against a typical writer's own variation."""
_OBSERVANT_ERROR = 0.8


@dataclass(frozen=True)
class MotorPlan:
    """The N control points of a movement, with the pen's state at each."""

    points: Array
    """(N, 2), in the unit of `scripts`."""
    contact: Array
    """(N,). The pen leaves ink where this is positive."""
    pressure: Array
    """(N,), in standard deviations."""
    tension: Array
    """(N,), from 0 for a corner to about 1 for a round curve."""
    stroke_indices: Array


@dataclass(frozen=True)
class Habits:
    """The properties of a hand that do not depend on what it writes."""

    heavy_direction: Array
    """(2,). Strokes in this direction are heavier, in proportion to its length."""
    speed_thinning: float
    taper: float
    """The `contact` at which a stroke reaches its full weight."""
    tremor: float
    """The standard deviation of the pen's shake, in the unit of `scripts`."""
    smoothing: float
    """The standard deviation of the hand's low-pass filter, in trajectory points."""


@dataclass(frozen=True)
class Trajectory:
    """The pen's path at M instants."""

    points: Array
    """(M, 2), with y upwards."""
    contact: Array
    """(M,), from 0 in the air to 1 on the paper."""
    weight: Array
    """(M,), how heavy the stroke is, in about standard deviations."""

    def split_strokes(self) -> list[Array]:
        """Return the points (N, 2) of each part of the path that leaves ink."""
        is_down = self.contact > 0
        edges = np.flatnonzero(np.diff(is_down, prepend=False, append=False)).reshape(-1, 2)
        return [self.points[start:stop] for start, stop in edges if stop - start > 1]


@dataclass(frozen=True)
class Writer:
    """A person who signs one name: its owner, or a forger."""

    archetype: MotorPlan
    """The signature without this person's peculiarities, which is what a forger perceives."""
    plan: MotorPlan
    habits: Habits
    variability: Array
    """The amount of each `Variation` between this person's signatures."""

    def sign(self, rng: np.random.Generator) -> Trajectory:
        """Return one signature. Some are much more careless than the writer's usual ones."""
        plan = _vary_plan(self.plan, self.variability * rng.lognormal(0, 0.15), rng)
        return _trace_plan(plan, self.habits, rng)


def invent_writer(
    rng: np.random.Generator, script: Script | None = None, variability: float | None = None
) -> Writer:
    """Return a new writer. `script` and `variability`, for which 1 is typical, are random unless they are given."""
    script = (
        script or list(SCRIPT_PROBABILITIES)[rng.choice(len(Script), p=list(SCRIPT_PROBABILITIES.values()))]
    )
    strokes = invent_shape(script, rng)
    linking = rng.normal(-0.9, 0.7) if script is Script.BLOCK else rng.normal(-1.8, 0.5)
    points, contact, tension, stroke_indices = [], [], [], []
    for index, stroke in enumerate(strokes):
        # Each stroke starts from a point in the air, halfway from the end of the previous stroke.
        previous_end = strokes[index - 1][-1] if index else stroke[0] + rng.normal(0, 0.3, 2)
        gap = float(np.linalg.norm(stroke[0] - previous_end))
        points += [(previous_end + stroke[0]) / 2, *stroke]
        contact += [linking + rng.normal(0, 0.6) - 0.4 * gap, 0.7, *[1.6] * (len(stroke) - 2), 0.45]
        tension += [1, 0.3, *[1] * (len(stroke) - 2), 0.5]
        stroke_indices += [index] * (len(stroke) + 1)
    point_count = len(points)
    roundness = rng.uniform(0.95, 1.35) * np.where(rng.random(point_count) < rng.uniform(0, 0.2), 0.2, 1)
    plan = MotorPlan(
        np.array(points),
        np.array(contact),
        rng.normal(size=point_count),
        roundness * tension,
        np.array(stroke_indices),
    )
    haste = _SCRIPT_HASTE.get(script, 1)
    rise = rng.normal(0.04, 0.06) if rng.random() < 0.8 else rng.uniform(-0.15, 0.7)
    rotation = np.array([[np.cos(rise), np.sin(rise)], [-np.sin(rise), np.cos(rise)]])
    slant = np.array([[rng.lognormal(0, 0.2), 0], [rng.normal(0.18, 0.26) * haste, 1]])
    amounts = (variability or haste * rng.lognormal(-0.12, 0.17)) * rng.lognormal(0, 0.25, len(Variation))
    archetype = replace(plan, points=plan.points @ slant @ rotation)
    plan = _vary_plan(archetype, rng.lognormal(0.25, 0.2) * _FORGER_ERRORS * np.sqrt(amounts), rng)
    return Writer(archetype, plan, _invent_habits(rng), amounts)


def invent_forger(writer: Writer, rng: np.random.Generator, error: float | None = None) -> Writer:
    """Return a person who imitates `writer`.

    `error` is about 0.4 for a tracing, 1 for a practised imitation and 2 for a careless one. It is random unless given.
    """
    error = error or rng.lognormal(0.25, 0.4)
    amounts = error * _FORGER_ERRORS * np.sqrt(writer.variability) * rng.lognormal(0, 0.3, len(Variation))
    # The best forgers see the writer's peculiarities. The others replace them with their own, so that a forgery is
    # no more irregular than a genuine signature.
    plan = _vary_plan(writer.plan if error < _OBSERVANT_ERROR else writer.archetype, amounts, rng)
    # Pressure is hard to see, so little of it is copied. Part of it follows from the movement itself.
    correlation = rng.uniform(0.0, 0.75)
    pressure = correlation * plan.pressure + np.sqrt(1 - correlation**2) * rng.normal(size=len(plan.points))
    habits = _invent_habits(rng)
    if rng.random() < 0.55 / max(error, 0.7):
        # Drawing slowly gives a shaky line of even weight, with blunt ends.
        habits = replace(
            habits,
            tremor=habits.tremor + rng.uniform(0, 0.016),
            taper=habits.taper * rng.uniform(0.2, 1),
            speed_thinning=habits.speed_thinning * rng.uniform(0, 1),
        )
    variability = np.sqrt(writer.variability) * rng.lognormal(-0.1, 0.25)
    return Writer(writer.archetype, replace(plan, pressure=pressure), habits, variability)


def _invent_habits(rng: np.random.Generator) -> Habits:
    return Habits(
        heavy_direction=rng.normal((0, -0.45), 0.35),
        speed_thinning=rng.uniform(0, 0.9),
        taper=rng.uniform(0.3, 1.2),
        tremor=rng.lognormal(np.log(0.004), 0.6),
        smoothing=rng.uniform(1.5, 3.0),
    )


def _draw_smooth_noise(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> Array:
    """Return noise of unit variance that is correlated over `sigma` rows."""
    taps = _make_gaussian_taps(sigma)
    return correlate1d(rng.normal(size=shape), taps / np.sqrt(taps @ taps), axis=0, mode="wrap")


def _smooth_rows(values: Array, sigma: float) -> Array:
    return correlate1d(values, _make_gaussian_taps(round(sigma, 1)), axis=0, mode="nearest")


@cache
def _make_gaussian_taps(sigma: float) -> Array:
    radius = round(3 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return taps / taps.sum()


def _vary_plan(plan: MotorPlan, amounts: Array, rng: np.random.Generator) -> MotorPlan:
    """Return `plan` with a random change of each `Variation`, scaled by `amounts`."""
    plan = _edit_structure(plan, 0.012 * amounts[Variation.STRUCTURE], rng)
    points, shape, point_count = plan.points, plan.points.shape, len(plan.points)
    spans = np.linalg.norm(np.diff(points, axis=0, prepend=points[:1], append=points[-1:]), axis=1)
    # Long movements are less exact than short ones.
    scales = ((spans[:-1] + spans[1:]) / 2 + 0.1)[:, None] ** 0.7
    oscillation = points - _smooth_rows(points, 2.5)
    velocity = np.gradient(oscillation, axis=0)
    stroke_shifts = rng.normal(size=(plan.stroke_indices[-1] + 1, 2))[plan.stroke_indices]
    extent = np.ptp(points, axis=0) + 1
    waves = np.sin(points @ (rng.normal(0, 4.5, (2, 4)) / extent[:, None]) + rng.uniform(0, 2 * np.pi, 4))
    displacements = {
        Variation.WARP: waves @ rng.normal(0, 0.016, (4, 2)) * np.sqrt(extent.prod()),
        Variation.POINT: 0.045 * scales * rng.normal(size=shape),
        Variation.LETTER: 0.06 * scales * _draw_smooth_noise(shape, 1.5, rng),
        Variation.SPACING: (scales * rng.normal(0, (0.04, 0.01), shape)).cumsum(axis=0),
        Variation.STROKE: 0.07 * stroke_shifts,
        Variation.AMPLITUDE: oscillation
        * (0.09 * _draw_smooth_noise(shape, 2.5, rng) + rng.normal(0, 0.03, 2)),
        Variation.AFFINE: points @ rng.normal(0, [[0.045, 0.022], [0.045, 0.045]]),
        # A phase shift between the horizontal and the vertical movement opens or closes all loops.
        Variation.ROUNDNESS: velocity[:, ::-1] * rng.normal(0, (0.035, 0.015)),
    }
    tension_change = rng.normal(0, 0.05) + rng.normal(0, 0.07, point_count)
    contact_change = rng.normal(0, 0.22, point_count) + rng.normal(0, 0.08)
    return MotorPlan(
        points + sum(amounts[variation] * change for variation, change in displacements.items()),
        plan.contact + min(amounts[Variation.CONTACT], 3) * contact_change,
        plan.pressure + 0.7 * amounts[Variation.PRESSURE] * rng.normal(size=point_count),
        (plan.tension + amounts[Variation.ROUNDNESS] * tension_change).clip(0, 1.5),
        plan.stroke_indices,
    )


def _edit_structure(plan: MotorPlan, probability: float, rng: np.random.Generator) -> MotorPlan:
    """Omit, double or displace control points, or toggle their contact, each point with `probability`."""
    point_count = len(plan.points)
    edits = np.where(rng.random(point_count) < min(probability, 0.3), rng.integers(1, 5, point_count), 0)
    edits[:3] = 0
    is_omitted, is_doubled, is_displaced, is_toggled = (edits == edit for edit in range(1, 5))
    indices = np.repeat(np.arange(point_count), 1 - is_omitted + is_doubled)
    displacements = rng.normal(0, 0.3, (len(indices), 2)) * (is_doubled | is_displaced)[indices, None]
    contact = np.where(is_toggled, np.where(plan.contact > 0, -0.8, 0.6), plan.contact)
    return MotorPlan(
        plan.points[indices] + displacements,
        contact[indices],
        plan.pressure[indices],
        plan.tension[indices],
        plan.stroke_indices[indices],
    )


def _trace_plan(plan: MotorPlan, habits: Habits, rng: np.random.Generator) -> Trajectory:
    """Interpolate the control points with a cubic Hermite spline, and apply the hand's habits."""
    times = np.arange(SAMPLES_PER_SPAN) / SAMPLES_PER_SPAN
    hermite_basis = times[:, None] ** np.arange(4) @ [
        [1, 0, 0, 0],
        [0, 0, 1, 0],
        [-3, 3, -2, -1],
        [2, -2, 1, 1],
    ]
    states = np.column_stack([plan.points, plan.contact, plan.pressure])
    tangents = np.gradient(states, axis=0) * plan.tension[:, None]
    spans = np.stack([states[:-1], states[1:], tangents[:-1], tangents[1:]], axis=1)
    samples = (hermite_basis @ spans).reshape(-1, 4)
    samples = _smooth_rows(samples, habits.smoothing * rng.lognormal(0, 0.12))
    points, contact, pressure = samples[:, :2], samples[:, 2], samples[:, 3]

    velocity = np.gradient(points, axis=0)
    speed = np.linalg.norm(velocity, axis=1) + 1e-6
    weight = (
        0.7 * pressure
        + velocity @ (habits.heavy_direction + rng.normal(0, 0.1, 2)) / speed
        - habits.speed_thinning * np.log(speed / np.median(speed)).clip(-1.5, 1.5)
    )
    shake = habits.tremor * rng.lognormal(0, 0.25) * _draw_smooth_noise(points.shape, 1.2, rng)
    # The pen leaves the paper while it still moves, which tapers the last stroke.
    lift_off = np.minimum(np.arange(len(points))[::-1] / (0.5 * SAMPLES_PER_SPAN * habits.taper), 1)
    return Trajectory(points + shake, (contact / habits.taper).clip(0, 1) * lift_off, weight)
