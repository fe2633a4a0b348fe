"""The sentences that explain verdicts, for the terminal and for the case report."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from paraph.shared.records.model import Calibration, Decision, ModelCard, RateInterval, Verdict


def format_rate(rate_pct: float, interval_pct: RateInterval) -> str:
    """Return a rate with its confidence interval, as in `7.5% (2.1–16.0)`."""
    low, high = interval_pct
    return f"{rate_pct:.1f}% ({low:.1f}–{high:.1f})"


def describe_decision_counts(verdicts: Sequence[Verdict]) -> str:
    """Return how many claims got each decision, and how many of the inconclusive ones could not be scored."""
    counts = Counter(verdict.decision for verdict in verdicts)
    text = ", ".join(f"{counts[decision]:,} {decision}" for decision in Decision)
    unscored_count = sum(verdict.score is None for verdict in verdicts)
    return f"{text} ({unscored_count:,} without a score)." if unscored_count else f"{text}."


def describe_threshold(calibration: Calibration) -> str:
    """Return the threshold and any inconclusive range, as a clause."""
    text = f"the threshold is {calibration.threshold:.4f}"
    if calibration.reject_below is not None:
        text += f", and a lower score of at least {calibration.reject_below:.4f} is inconclusive"
    return text


def describe_rates(calibration: Calibration) -> str:
    """Return the error rates and any rate of inconclusive scores, as sentences."""
    frr = format_rate(calibration.frr_pct, calibration.frr_interval_pct)
    farg = format_rate(calibration.farg_pct, calibration.farg_interval_pct)
    text = f"The model rejects {frr} of genuine signatures and accepts {farg} of skilled forgeries."
    if calibration.inconclusive_interval_pct:
        rate = format_rate(calibration.inconclusive_pct, calibration.inconclusive_interval_pct)
        text += f" Of all scores, {rate} are inconclusive."
    return text


def describe_calibration(calibration: Calibration) -> str:
    """Return the threshold and its error rates, as the end of a sentence and further sentences."""
    return f"{describe_threshold(calibration)}. {describe_rates(calibration)}"


def describe_verdict(verdict: Verdict, plain_calibration: Calibration | None) -> str:
    """Return a verdict's reason or adjustments, and its calibration if not the plain one. It may be empty."""
    sentences = [verdict.reason] if verdict.reason else list(verdict.adjustments)
    if verdict.expected and verdict.expected != plain_calibration:
        sentences.append(f"For such scans {describe_calibration(verdict.expected)}")
    return " ".join(sentences)


def describe_limits(card: ModelCard) -> list[str]:
    """Return the limits of a model's error rates and likelihood ratios."""
    rates = (
        f"Rates were measured on {card.writers} held-out writers of {card.corpus}, and brackets give their 95% "
        "confidence intervals over writers. Another script or scanner can move a rate outside its interval."
    )
    curve = card.calibrations[0].curve
    if curve is None:
        return [rates, "This model is from an earlier version. Train it again to get likelihood ratios (LR)."]
    ratios = (
        "LR is the likelihood ratio of genuine to skilled forgery. "
        f"{card.writers} writers support none beyond {curve.bound / math.log(10):.1f} either way, in log10."
    )
    return [rates, ratios]


def prefix_reference_options(message: str, prefix: str) -> str:
    """Return an error message about a reference, with `prefix` in place of the dashes of --page, --region and --dpi."""
    return re.sub(r"(?<= )--(page|region|dpi)\b", rf"{prefix}\1", message)


def describe_outlier(name: str) -> str:
    """Return the warning about a reference that is unlike the others."""
    return f"The reference {name} is unlike the others, and was not used. Check whose signature it is."
