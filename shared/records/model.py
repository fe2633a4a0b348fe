"""The header of a model file, with its thresholds, error rates and likelihood ratios, and the model's verdicts."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array, Record, Region
from paraph.shared.records.pipeline import ComponentSpec, Pipeline, Role

MODEL_FORMAT = 3
MAX_REFERENCES = 100

RateInterval = tuple[float, float]
"""The 95% confidence interval of a rate, in percent, with writers as the independent units."""


class Condition(StrEnum):
    """How a questioned scan differs from the references. If several apply, the last one counts."""

    PLAIN = "plain"
    """In nothing, or only in a resolution that tags give."""
    TILT = "tilt"
    RESOLUTION = "resolution"
    """In a resolution that had to be estimated."""
    PEN = "pen"
    COARSE = "coarse"
    """In a much lower resolution, such as a fax's."""

    @property
    def preserves_size(self) -> bool:
        """Whether a signature's size and stroke width are still evidence about its writer."""
        return self in (Condition.PLAIN, Condition.TILT)


class Decision(StrEnum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    INCONCLUSIVE = "inconclusive"


class RatioCurve(Record):
    """Maps a score s to a log likelihood ratio: slope × asinh((s − centre) / scale) + offset, within ± bound.

    This is logistic calibration. The asinh is linear where the classes overlap, and keeps a few extreme scores
    from flattening the slope.
    """

    centre: float
    scale: float
    slope: float
    offset: float
    bound: float

    def compute_log_ratios(self, log_odds: Array | float) -> Array:
        """Return ln(P(score | genuine) / P(score | skilled forgery)) for each score."""
        unbounded = self.slope * np.arcsinh((log_odds - self.centre) / self.scale) + self.offset
        return np.clip(unbounded, -self.bound, self.bound)


class Calibration(Record):
    """The threshold for one number of references and one condition, and its error rates on held-out writers."""

    references: int
    condition: Condition = Condition.PLAIN
    threshold: float
    """From 0 to 1, like a verdict's score. A score that reaches it is accepted."""
    reject_below: float | None = None
    """If it is set, a score between it and `threshold` is inconclusive."""
    frr_pct: float
    frr_interval_pct: RateInterval
    farg_pct: float
    farg_interval_pct: RateInterval
    farr_pct: float | None = None
    farr_interval_pct: RateInterval | None = None
    inconclusive_pct: float = 0
    inconclusive_interval_pct: RateInterval | None = None
    """None if `reject_below` is."""
    cllr: float | None = None
    curve: RatioCurve | None = None
    """A model of format 1 has none."""

    def decide(self, score: float) -> Decision:
        """Return the decision for a score from 0 to 1."""
        if score >= self.threshold:
            return Decision.ACCEPTED
        if self.reject_below is None or score < self.reject_below:
            return Decision.REJECTED
        return Decision.INCONCLUSIVE


class ModelPart(Record):
    """One pipeline of a model's system."""

    pipeline: Pipeline
    weight: float = 1
    fits: dict[Role, str] = {}  # noqa: RUF012
    """For each trainable component, the name under `fits/` of its arrays, which several parts may share."""


class ModelSystem(Record):
    """A weighted sum of pipelines' scores, plus an offset."""

    parts: Annotated[tuple[ModelPart, ...], Field(min_length=1)]
    offset: float = 0


class ModelCard(Record):
    """What a model is, and how it performed on held-out writers."""

    format: int = MODEL_FORMAT
    systems: Annotated[tuple[ModelSystem, ...], Field(min_length=1)]
    """For 1, 2, … references. The arrays of part P for K references have the prefix `K/P/`."""
    corpus: str
    writers: int
    fingerprint: str
    paraph: str
    """The version that trained it."""
    calibrations: Annotated[tuple[Calibration, ...], Field(min_length=1)]
    """For plain scans, with 1, 2, … references."""
    adjusted: tuple[Calibration, ...] = ()
    """For the other conditions."""
    unlike_below: tuple[float, ...] = ()
    """The log odds against 1, 2, … references below which another reference is an outlier."""

    @property
    def components(self) -> list[ComponentSpec]:
        """One spec for each component that the model names."""
        specs = (
            spec for system in self.systems for part in system.parts for spec in part.pipeline.components
        )
        return list({(spec.role, spec.name): spec for spec in specs}.values())

    def get_calibration(self, reference_count: int) -> Calibration:
        """Return the calibration for plain scans with so many references, or with the most that were trained."""
        return self.calibrations[:reference_count][-1]


class Verdict(Record):
    """The result of verifying one questioned signature."""

    file: str
    decision: Decision
    accepted: bool = False
    reason: str | None = None
    """Why it is inconclusive."""
    score: float | None = None
    """From 0 to 1; higher is more genuine. An unusable file has none."""
    log10_lr: float | None = None
    """How much likelier the score is for a genuine signature than for a skilled forgery, as a power of ten."""
    same_as: str | None = None
    """The reference of which it is a copy."""
    adjustments: tuple[str, ...] = ()
    """What was done to make the scan comparable with the references."""
    regions: tuple[Region, ...] = ()
    """The handwriting that was found without a given region: the one region that was scored, or all the candidates."""
    expected: Calibration | None = None
    """The threshold and the error rates for this score, if the decision depends on them."""

    @classmethod
    def from_error(cls, file: str, message: str, regions: Sequence[Region] = ()) -> Self:
        """Return the verdict for an unusable file, or for one with several candidate `regions`."""
        return cls(file=file, decision=Decision.INCONCLUSIVE, reason=message, regions=tuple(regions))


def bound_rate(rate_pct: float, writer_count: int) -> RateInterval:
    """Return the Clopper–Pearson interval of a rate, as if each writer had given one signature.

    It is conservative, because it assumes the worst case: each writer's signatures all get the same decision.
    """
    from scipy.special import betaincinv

    errors = rate_pct / 100 * writer_count
    low = betaincinv(errors, writer_count - errors + 1, 0.025) if errors > 0 else 0
    high = betaincinv(errors + 1, writer_count - errors, 0.975) if errors < writer_count else 1
    return 100 * float(low), 100 * float(high)
