"""Makes the model behind `paraph verify pretrained`: `python -m benchmarks.pretrained.model STORE`.

The network keeps its synthetic weights. Real signatures, from the first halves of the corpora in PARAPH_CORPORA, set
only the classifier's five coefficients for each K, and the thresholds. Each corpus is one fold, so the error rates are
those of a corpus that chose none of these.
"""

import argparse
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.aligned import sample_signatures
from benchmarks.learned import FIRST_HALVES
from paraph import Lab, Model
from paraph.orchestrator.training.calibration import calibrate
from paraph.orchestrator.training.model_building import collect_altered_scores, collect_held_out_scores
from paraph.orchestrator.training.model_file import read_model
from paraph.orchestrator.verification.loading import PRETRAINED_MODEL_PATH
from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label
from paraph.shared.records.model import Condition
from paraph.shared.records.scores import Scores
from paraph.workers.metrics import compute_eer, compute_equal_error
from paraph.workers.runtime.context import Context

WRITERS_PER_CORPUS = 30
GENUINE_COUNT, FORGERY_COUNT = 13, 8
OVERRIDES = {"system.steps": 0, "protocol.repetitions": 1, "protocol.references": 10}
CORPORA_NAME = "CEDAR, BHSig260 Hindi and UTSig"


def list_signatures(corpora: Path) -> Iterator[dict[str, object]]:
    """Yield the rows of a manifest with a seeded sample of each corpus's first half."""
    for fold, (name, half) in enumerate(FIRST_HALVES.items(), 1):
        chosen_writers = np.random.default_rng(0).permutation(half)[:WRITERS_PER_CORPUS] + 1
        for row in sample_signatures(corpora / name, GENUINE_COUNT, FORGERY_COUNT):
            if int(str(row["writer"])) in chosen_writers:
                yield {
                    "path": row["path"],
                    "writer": f"{name}-{row['writer']}",
                    "label": row["label"],
                    "fold": fold,
                }


def choose_disputed_band(folds: Array, scores: Scores) -> tuple[float, float]:
    """Return the lowest and the highest of the corpora's equal-error thresholds. `folds` gives each writer's corpus."""
    values, score_folds = np.atleast_2d(scores.score)[0], folds[scores.writer]
    is_genuine, is_forged = scores.has_label(Label.GENUINE), scores.has_label(Label.FORGERY)
    thresholds = [
        float(compute_equal_error(values[rows], is_genuine[rows], is_forged[rows]).threshold)
        for rows in (score_folds == fold for fold in np.unique(score_folds))
    ]
    return min(thresholds), max(thresholds)


def build_pretrained_model(lab: Lab, corpora: Path, path: Path) -> None:
    """Train a frozen `aligned` model, replace its thresholds by bands, save it, and print each corpus's rates."""
    lab.train("aligned", pd.DataFrame(list_signatures(corpora)), overrides=OVERRIDES).save(path)
    model, results = read_model(path), lab.results(lab.runs()[-1])
    plan = results.plan
    rule = partial(choose_disputed_band, np.array([writer.fold for writer in plan.writers]))
    held_out = collect_held_out_scores(results)
    altered = collect_altered_scores(
        Context(results.run.store, results.run.plan_id, plan, [], True), plan.for_model[-1]
    )
    changes = {
        "corpus": CORPORA_NAME,
        "calibrations": tuple(calibrate(count, Condition.PLAIN, rule, held_out[count]) for count in held_out),
        "adjusted": tuple(
            calibrate(old.references, old.condition, rule, [altered[old.references, old.condition]])
            for old in model.header.adjusted
        ),
    }
    Model(replace(model, header=model.header.model_copy(update=changes))).save(path)

    rows = []
    for count, (folds,) in held_out.items():
        for name, fold in zip(FIRST_HALVES, folds, strict=True):
            low, high = rule(Scores.concatenate([other for other in folds if other is not fold]))
            genuine, forged = (fold.score[fold.has_label(label)] for label in (Label.GENUINE, Label.FORGERY))
            undecided = np.mean([np.mean((low <= scores) & (scores < high)) for scores in (genuine, forged)])
            rates = [compute_eer(genuine, forged), np.mean(genuine < low), np.mean(forged >= high), undecided]
            rows.append([count, name, *np.multiply(100, rates)])
    columns = ["K", "left out", "EER", "FRR", "FARG", "inconclusive"]
    print(pd.DataFrame(rows, columns=columns).round(1).to_string(index=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--out", type=Path, default=PRETRAINED_MODEL_PATH)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    corpora = Path(os.environ["PARAPH_CORPORA"]).absolute()
    build_pretrained_model(Lab(arguments.store, jobs=arguments.jobs), corpora, arguments.out)


if __name__ == "__main__":
    main()
