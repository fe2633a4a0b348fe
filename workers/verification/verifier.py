"""Selects the references to rely on, and turns a comparison with them into a decision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paraph.shared.errors import ImageError, InputError
from paraph.shared.records.images import Region, Scan
from paraph.shared.records.model import Calibration, Condition, Decision, ModelCard, RatioCurve, Verdict
from paraph.workers.io.validation import describe_found_region
from paraph.workers.metrics import to_confidence, to_log_odds
from paraph.workers.pipeline.fitted import FittedSystem
from paraph.workers.verification.copies import find_copied_reference, find_duplicate_scans
from paraph.workers.verification.missing_ink import PartDetector, has_broken_strokes
from paraph.workers.verification.outline import FIRST_PASS_TOLERANCE, SECOND_PASS_TOLERANCE, Tolerance
from paraph.workers.verification.references import References, ScanComparison
from paraph.workers.verification.scorer import PreparedScan, Scorer

MIN_OVERTURN_RATIO = 8
"""The likelihood ratio that the second pass needs to overturn a rejection."""
MIN_OVERPRINTED_RATIO = 25
"""The likelihood ratio for a forgery at which a signature is rejected although print crosses it."""

# A model of format 1 is calibrated for plain scans only. Its first decision stands, unless that is a rejection
# which the scanner or the pen could explain.
_UNCALIBRATED_REJECTION_MARGIN = 2
"""Such a model rejects an adjusted scan only if its log odds are this far below the threshold."""
_UNCALIBRATED_MIN_TILT_DEGREES = 14
"""Such a model accepts a rotated scan only if it was tilted by more than upright signatures ever are."""
_UNCALIBRATED_OUTLIER_MARGIN = 3
"""Such a model takes a reference for an outlier if its log odds are this far below the threshold."""

_CAUSES = {
    Condition.TILT: "its tilt",
    Condition.RESOLUTION: "its resolution",
    Condition.PEN: "its pen",
    Condition.COARSE: "its low resolution",
}
_REMEDIES = {
    Condition.TILT: "Scan it upright.",
    Condition.RESOLUTION: "Give the resolution of all scans (--dpi and --reference-dpi), or scan them alike.",
    Condition.PEN: "Use references that were written with a similar pen.",
    Condition.COARSE: "Scan it at the references' resolution.",
}


@dataclass(frozen=True)
class Judgement:
    """A decision, and the comparison on which it is based."""

    comparison: ScanComparison
    decision: Decision
    calibration: Calibration | None = None
    """The threshold and error rates for this score, if the decision depends on them."""
    reason: str | None = None
    """Why the decision is inconclusive."""
    copied_reference: str | None = None
    """The name of the reference of which the questioned scan is a copy."""
    found_region: Region | None = None
    """Where the signature lies, if the scan is a whole page for which no region was given."""

    @property
    def curve(self) -> RatioCurve | None:
        return self.calibration.curve if self.calibration else None

    @property
    def log_ratio(self) -> float | None:
        """The natural logarithm of the likelihood ratio of genuine to forgery, or None without a curve."""
        return float(self.curve.compute_log_ratios(self.comparison.log_odds)) if self.curve else None

    def to_verdict(self, file: str) -> Verdict:
        """Return what a user sees of this judgement."""
        log_ratio = self.log_ratio
        regions = (self.found_region,) if self.found_region else ()
        return Verdict(
            file=file,
            decision=self.decision,
            accepted=self.decision is Decision.ACCEPTED,
            reason=self.reason,
            score=to_confidence(self.comparison.log_odds),
            log10_lr=None if log_ratio is None else float(log_ratio / np.log(10)),
            same_as=self.copied_reference,
            adjustments=(
                *(f"{describe_found_region(region)}." for region in regions),
                *self.comparison.adjustments,
            ),
            regions=regions,
            expected=self.calibration,
        )


class Verifier:
    """One writer's references, ready for any number of questioned signatures."""

    def __init__(self, card: ModelCard, systems: Mapping[int, FittedSystem], scans: Sequence[Scan]) -> None:
        """Enrol `scans`. Raise an InputError if one holds no signature, or if two show the same signature."""
        self._card = card
        self._scorer = Scorer({count: system for count, system in systems.items() if count <= len(scans)})
        self._given_references = [self._prepare_document(scan) for scan in scans]
        for index, original in enumerate(find_duplicate_scans(self._given_references)):
            if original != index:
                raise InputError(
                    f"The references {scans[original].name} and {scans[index].name} are the same picture, "
                    "or copies of it. Leave one out."
                )
        self.references, self.outlier_indices = self._select_references()
        self.calibration = card.get_calibration(len(self.references))
        self._part_detector = PartDetector(self.references.scans)

    @property
    def has_majority(self) -> bool:
        """Whether most of the references agree. Otherwise every decision is inconclusive."""
        return len(self.outlier_indices) < len(self.references)

    @property
    def reference_regions(self) -> list[Region | None]:
        """For each given reference, the part of its page that holds the signature, whether given or found."""
        return [reference.scan.region for reference in self._given_references]

    def judge(self, scan: Scan) -> Judgement:
        """Decide on one scan. Raise an ImageError if it holds no signature, or is too different to be compared."""
        questioned = self._prepare_document(scan)
        return replace(
            self._judge_signature(questioned), found_region=None if scan.region else questioned.scan.region
        )

    def _judge_signature(self, questioned: PreparedScan) -> Judgement:
        tolerance = FIRST_PASS_TOLERANCE if self._card.adjusted else Tolerance()
        comparison = self.references.compare(questioned, tolerance)

        original = find_copied_reference(questioned, self._given_references)
        if original:
            reason = f"It is a copy of the reference {original}, and not a new signature. Ask for a new one."
            return replace(_abstain(comparison, reason), copied_reference=original)
        if not self.has_majority:
            reason = "The references are unlike each other, and no majority agrees. Check whose they are, or add more."
            return _abstain(comparison, reason)
        side = self._part_detector.find_part(comparison)
        if side:
            reason = (
                f"Ink is missing: it resembles the {side} part of the references more than the whole. "
                "Check that the scan and the region hold the complete signature."
            )
            return _abstain(comparison, reason)

        judgement = self._apply_threshold(comparison)
        if judgement.decision is Decision.REJECTED:
            return self._review_rejection(questioned, judgement)
        return judgement

    def _prepare_document(self, scan: Scan) -> PreparedScan:
        return self._scorer.prepare_scan(replace(scan, expects_print=True))

    def _review_rejection(self, questioned: PreparedScan, rejection: Judgement) -> Judgement:
        """Run the second pass, which undoes smaller differences. Forgers cause those too, so it needs more evidence."""
        first = rejection.comparison
        if questioned.signature.is_overprinted and not _withstands_overprint(rejection):
            reason = (
                "It would be rejected, but print or a stamp crosses it, and may be the cause. "
                "Use a document on which the signature is not covered."
            )
            return _abstain(first, reason)
        was_scanned_alike = first.references is self.references and self.references.are_bilevel
        if questioned.scan.is_bilevel and not was_scanned_alike and has_broken_strokes(first):
            reason = (
                "It would be rejected, but its strokes are broken, as when pale ink is lost in a "
                "black-and-white scan. Scan it in grey."
            )
            return _abstain(first, reason)

        difference = first.references.measure_difference(first.questioned)
        is_still_tilted = not self._card.adjusted and first.tilt_degrees > SECOND_PASS_TOLERANCE.tilt_degrees
        if not (is_still_tilted or SECOND_PASS_TOLERANCE.detects_change(difference)):
            return rejection
        second = self.references.compare(questioned, SECOND_PASS_TOLERANCE)
        review = self._apply_threshold(second)
        if second.condition is Condition.PLAIN or review.decision is Decision.REJECTED:
            return rejection
        if review.decision is Decision.ACCEPTED and _overturns_rejection(review):
            return review
        # Without a calibration, any score near the threshold is inconclusive. Only a large difference justifies that.
        if not (FIRST_PASS_TOLERANCE.detects_change(difference) or self._reaches_threshold(second)):
            return rejection
        summary = f"It would be rejected, but {_CAUSES[second.condition]} may be the cause."
        return _abstain(first, _explain_adjustments(summary, second))

    def _apply_threshold(self, comparison: ScanComparison) -> Judgement:
        calibration = self._find_calibration(comparison)
        if calibration:
            decision = calibration.decide(to_confidence(comparison.log_odds))
            obstacle = "this score is too near the threshold"
        else:
            is_near = self._reaches_threshold(comparison, _UNCALIBRATED_REJECTION_MARGIN)
            decision = Decision.INCONCLUSIVE if is_near else Decision.REJECTED
            obstacle = "this model has no threshold until it is trained again"
        if decision is not Decision.INCONCLUSIVE:
            return Judgement(comparison, decision, calibration)
        if comparison.condition is Condition.PLAIN:
            reason = "This score is too near the threshold for a decision. More references may give one."
        else:
            reason = _explain_adjustments(
                f"Because of {_CAUSES[comparison.condition]}, {obstacle}.", comparison
            )
        return Judgement(comparison, decision, calibration, reason)

    def _find_calibration(self, comparison: ScanComparison) -> Calibration | None:
        """Return the calibration for the comparison's condition. The plain one also serves for a rotated scan."""
        plain = self._card.get_calibration(len(comparison.references))
        for calibration in self._card.adjusted:
            if (calibration.references, calibration.condition) == (plain.references, comparison.condition):
                return calibration
        return plain if comparison.condition.preserves_size else None

    def _reaches_threshold(self, comparison: ScanComparison, margin: float = 0) -> bool:
        calibration = self._find_calibration(comparison) or self._card.get_calibration(
            len(comparison.references)
        )
        return to_confidence(comparison.log_odds + margin) >= calibration.threshold

    def _select_references(self) -> tuple[References, list[int]]:
        """Return the references to rely on, at one resolution, and the indices of the others."""
        candidates = References(self._scorer, self._given_references).unify_resolution()
        group = self._find_largest_group(candidates)
        if len(group) == len(candidates):
            return candidates, []
        core = References(self._scorer, [candidates.scans[index] for index in group])
        selected, outlier_indices = [], []
        for index, candidate in enumerate(candidates.scans):
            reference = candidate if index in group else self._adjust_reference(candidate, core)
            if reference:
                selected.append(reference)
            else:
                outlier_indices.append(index)
        return References(self._scorer, selected), outlier_indices

    def _find_largest_group(self, candidates: References) -> list[int]:
        """Start from the most typical reference, and add the most similar other one until none is similar enough.

        Testing each against all the others would miss two references by the same other writer.
        """
        if len(candidates) == 1:
            return [0]
        scorer, indices = self._scorer, np.arange(len(candidates))
        pair_scores = np.array([scorer.score(candidates.get_table, row, indices) for row in indices[:, None]])
        off_diagonal = pair_scores.T[~np.eye(len(indices), dtype=bool)].reshape(len(indices), -1)
        group = [int(np.median(off_diagonal, axis=1).argmax())]
        pair_threshold = to_log_odds(self._card.get_calibration(1).threshold)
        while len(group) < len(indices):
            remaining = np.setdiff1d(indices, group)
            scores = scorer.score(candidates.get_table, np.array(group[: scorer.max_references]), remaining)
            # Two nearly equal references have no spread, so as a set they would reject every other one.
            passes_in_pairs = np.median(pair_scores[group][:, remaining], axis=0) >= pair_threshold
            is_similar = passes_in_pairs | (scores >= self._get_outlier_threshold(len(group)))
            if not is_similar.any():
                break
            group.append(int(remaining[is_similar][scores[is_similar].argmax()]))
        return sorted(group)

    def _get_outlier_threshold(self, reference_count: int) -> float:
        """Return the log odds below which another reference is an outlier."""
        if self._card.unlike_below:
            return self._card.unlike_below[:reference_count][-1]
        threshold = self._card.get_calibration(reference_count).threshold
        return to_log_odds(threshold) - _UNCALIBRATED_OUTLIER_MARGIN

    def _adjust_reference(self, candidate: PreparedScan, core: References) -> PreparedScan | None:
        """Return a reference that was only scanned in another way, with that undone. Return None for any other."""
        try:
            comparison = core.compare(candidate, FIRST_PASS_TOLERANCE)
        except ImageError:
            return None
        if comparison.condition is Condition.COARSE or not self._reaches_threshold(comparison):
            return None
        signature = comparison.questioned.signature
        grey = np.pad(np.where(signature.mask, signature.grey, np.uint8(255)), 8, constant_values=255)
        dpi = (core.dpi, core.dpi) if core.dpi else None
        return replace(comparison.questioned, scan=Scan(candidate.scan.name, grey, dpi=dpi))


def _abstain(comparison: ScanComparison, reason: str) -> Judgement:
    return Judgement(comparison, Decision.INCONCLUSIVE, reason=reason)


def _explain_adjustments(summary: str, comparison: ScanComparison) -> str:
    return " ".join([summary, *comparison.adjustments, _REMEDIES[comparison.condition]])


def _overturns_rejection(acceptance: Judgement) -> bool:
    """Return whether the second pass's evidence is strong enough, since a forger may have caused the difference."""
    curve, log_ratio = acceptance.curve, acceptance.log_ratio
    if curve is None or log_ratio is None:
        return acceptance.comparison.tilt_degrees > _UNCALIBRATED_MIN_TILT_DEGREES
    return bool(log_ratio >= min(np.log(MIN_OVERTURN_RATIO), curve.bound))


def _withstands_overprint(rejection: Judgement) -> bool:
    """Return whether the evidence for a forgery is stronger than the remains of print usually make it."""
    log_ratio = rejection.log_ratio
    return log_ratio is not None and bool(log_ratio <= -np.log(MIN_OVERPRINTED_RATIO))
