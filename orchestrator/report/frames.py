"""A run's results as pandas DataFrames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from paraph.orchestrator.evaluation.cells import Row
from paraph.orchestrator.evaluation.results import RunResults
from paraph.shared.errors import InputError
from paraph.shared.records.corpus import Label

MAX_FRAME_SCORES = 20_000_000


@dataclass(frozen=True)
class Frames:
    """The tables of one run, as `Results.frames` gives them."""

    results: RunResults

    def summary(self) -> pd.DataFrame:
        """Return summary.csv, which has a row for each cell of the grid."""
        return _cast_rates_to_float(pd.DataFrame(self.results.summary))

    def trials(self) -> pd.DataFrame:
        """Return trials.csv, which has a row for each finished trial."""
        return _cast_rates_to_float(pd.DataFrame(self.results.trials))

    def intervals(self) -> pd.DataFrame:
        """Return a row for each cell and measure, with its `value` and its 95% interval, `low` to `high`."""
        rows: list[Row] = []
        for cell in self.results.cells:
            for measure, rate in cell.rates.items():
                bounds = vars(cell.intervals[measure]) if measure in cell.intervals else {}
                caveats = self.results.caveat_columns[cell.system]
                rows.append({**cell.columns, "measure": measure.column, "value": rate, **bounds, **caveats})
        key_columns = dict.fromkeys(column for cell in self.results.cells for column in cell.columns)
        columns = [*key_columns, "measure", "value", "low", "high", *self.results.caveat_columns[0]]
        return pd.DataFrame(rows, columns=columns)

    def scores(self, **where: Any) -> pd.DataFrame:
        """Return a row for each score of the cells whose columns have these values, as in `scores(references=5)`.

        Its columns include `writer`, `file`, `label`, `kind`, `threshold` and `reference_files`, a tuple that is
        None for a run in format 1. More than 20 million scores raise an InputError.
        """
        results, plan = self.results, self.results.plan
        samples = [sample for writer in plan.writers for sample in writer.samples]
        file_names = np.array([sample.name for sample in samples], object)
        kinds = np.array([sample.kind for sample in samples], object)
        writer_offsets = np.cumsum([0, *(len(writer.samples) for writer in plan.writers)])
        writer_names = np.array([writer.name for writer in plan.writers], object)
        references_by_split, frames, score_count = {}, [], 0
        for cell in results.select_cells(where):
            for trial, scores in zip(cell.trials, results.iter_cell_scores(cell), strict=True):
                score_count += len(scores.score)
                if score_count > MAX_FRAME_SCORES:
                    raise InputError(
                        f"These cells have more than {MAX_FRAME_SCORES:,} scores. "
                        "Choose fewer, as in scores(references=5)."
                    )
                if trial.split not in references_by_split:
                    references_by_split[trial.split] = self._list_references(trial.split)
                sample_indices = writer_offsets[scores.owner] + scores.sample
                claims = {
                    "writer": writer_names[scores.writer],
                    "file": file_names[sample_indices],
                    "label": pd.Categorical.from_codes(scores.label, pd.Index(map(str, Label))),
                    "kind": np.where(scores.has_label(Label.RANDOM), "random", kinds[sample_indices]),
                    "reference_files": references_by_split[trial.split],
                    "score": scores.score,
                    "threshold": trial.threshold,
                }
                trial_columns = results.get_trial_columns(trial.split, trial.system)
                frames.append(pd.DataFrame(trial_columns | claims | results.caveat_columns[trial.system]))
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def _list_references(self, split: int) -> list[tuple[str, ...]] | None:
        """Return the references of each score of a split. Scores are stored in the order of the test claims."""
        plan = self.results.plan
        if plan.format == 1:
            return None
        references = []
        for claims in plan.generate_split(split).testing:
            samples = plan.writers[claims.writer].samples
            references += [tuple(samples[index].name for index in claims.references)] * len(claims.sample)
        return references or None


def _cast_rates_to_float(frame: pd.DataFrame) -> pd.DataFrame:
    """A measure that applies to no row would otherwise be a column of objects."""
    return frame.astype({column: float for column in frame if str(column).endswith(("_pct", "cllr"))})
