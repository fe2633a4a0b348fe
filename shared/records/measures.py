"""The measures that Paraph reports, and the columns that they take in CSV files."""

from enum import Enum

FAR_PCT = 1
"""The false acceptance rate, in percent, at which FRR is also reported."""
_TUNED, _FIXED = "chosen on the test scores", "fixed without the test scores"


class Measure(Enum):
    """A measure, defined by its column stem, its label, its meaning and the origin of its threshold."""

    EER = "eer", "EER", "equal error rate, with one threshold for all writers", _TUNED
    WRITER_EER = "eer_writer", "Writer EER", "equal error rate, with a threshold for each writer", _TUNED
    FRR = "frr", "FRR", "genuine signatures rejected", _FIXED
    FARG = "farg", "FARG", "skilled forgeries accepted", _FIXED
    FARR = "farr", "FARR", "random forgeries accepted", _FIXED
    DER = "der", "DER", "distinguishing error rate, the mean of FRR and FARG", _FIXED
    FOLD_EER = "eer_fold", "Fold EER", "equal error rate, with a threshold for each fold", _TUNED
    RANDOM_EER = (
        "eer_random",
        "Random EER",
        "equal error rate on random forgeries, with one threshold",
        _TUNED,
    )
    AUC = (
        "auc",
        "AUC",
        "area under the ROC curve, or how often a genuine signature scores above a forgery",
        None,
    )
    ACCURACY = "accuracy", "Accuracy", "claims decided correctly where FAR and FRR are nearest", _TUNED
    FRR_AT_FAR = (
        f"frr_at_far{FAR_PCT}",
        f"FRR at {FAR_PCT}% FAR",
        f"genuine signatures rejected when at most {FAR_PCT}% of skilled forgeries are accepted",
        _TUNED,
    )
    CLLR = "cllr", "Cllr", "the cost of reading the scores as log likelihood ratios", None
    MIN_CLLR = "min_cllr", "Min Cllr", "Cllr after the best possible calibration on the test scores", None

    # Enum.__hash__ runs in Python, and aggregation uses measures as dictionary keys in its inner loop.
    __hash__ = object.__hash__

    def __init__(self, stem: str, label: str, meaning: str, threshold: str | None) -> None:
        self.label, self.meaning, self.threshold = label, meaning, threshold
        self.tuned = threshold == _TUNED
        self.higher_is_better = stem in ("auc", "accuracy")
        self.in_percent = not stem.endswith("cllr")
        self.scale, suffix = (100, "_pct") if self.in_percent else (1, "")
        self.column, self.deviation_column = f"{stem}{suffix}", f"{stem}_sd{suffix}"
        self.interval_columns = f"{stem}_low{suffix}", f"{stem}_high{suffix}"
        self.threshold_column = f"{stem}_threshold"

    @property
    def heading(self) -> str:
        """The label and the unit, such as `EER (%)`."""
        return f"{self.label} ({'%' if self.in_percent else 'bits'})"

    @property
    def definition(self) -> str:
        """The sentences that define the measure under a table."""
        sentence = f"{self.heading}: {self.meaning}."
        return f"{sentence} The threshold is {self.threshold}." if self.threshold else sentence

    def format_value(self, value: float | None) -> str:
        """Format a value in percent or bits. None becomes a dash."""
        return "–" if value is None else f"{value:.{2 if self.in_percent else 3}f}"

    def format_interval(self, low: float, high: float) -> str:
        """Format an interval, with a second decimal only for measures that are usually below 1."""
        decimals = 2 if self in (Measure.FARR, Measure.RANDOM_EER) or not self.in_percent else 1
        return f"{low:.{decimals}f}–{high:.{decimals}f}"


TRIAL_MEASURES = [
    measure for measure in Measure if measure not in (Measure.FOLD_EER, Measure.CLLR, Measure.MIN_CLLR)
]
"""A trial is one fold, so Fold EER would repeat its EER. Cllr is computed on a whole repetition."""
KIND_MEASURES = [Measure.FARG, Measure.EER, Measure.WRITER_EER, Measure.AUC]
"""The measures that are reported for each kind of forgery."""
THRESHOLD_MEASURES = [Measure.EER, Measure.RANDOM_EER]
"""The measures whose thresholds have a column."""

MEASURE_COLUMNS = {
    column
    for measure in Measure
    for column in (measure.column, measure.deviation_column, *measure.interval_columns)
}
RESERVED_COLUMNS = {
    *("run", "system", "corpus", "train_corpus", "repetition", "fold", "references", "writer", "setting"),
    *("threshold", "complete", "trials_done", "trials_total", "writers", "writers_left_out", "chosen"),
    *("genuine", "forgeries", "random_forgeries", "unreadable_files", "leak_audit", "file", "label", "score"),
    *("sample_kind", "counts_as_skilled", "signatures", "claims"),
    *("writers_selected", "train_writers_selected", "diagnosis"),
    *(measure.threshold_column for measure in THRESHOLD_MEASURES),
    *MEASURE_COLUMNS,
}
"""The CSV columns whose names no component parameter may have."""
