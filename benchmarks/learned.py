"""The error rates of `learned`: `python -m benchmarks.learned STORE [CORPUS ...]`. They take hours of one core.

Each split of `pairs` trains one network, which then serves K = 10 too. With `--left-out STEPS`, the second half of
each corpus is tested after training on the first halves of the other two.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from paraph import Lab, Results
from paraph.orchestrator.corpus.reading import read_corpus
from paraph.shared.records.corpus import OPPOSITE_HAND, Label
from paraph.workers.metrics import compute_eer
from paraph.workers.plan import Plan

FIRST_HALVES = {"cedar": 27, "bhsig260-hindi": 80, "utsig": 57}
SYSTEMS = [
    {"preset": "recommended", "cues": ["basic", "standard"]},
    {"preset": "learned", "without": ["nothing", "learned", "layout", "shape"]},
]
TEN_REFERENCES = {"kind": "writer-independent", "repetitions": 5, "references": 10, "train_draws": 4}


def iter_split_manifests(plan: Plan) -> Iterator[pd.DataFrame]:
    """Yield, for each split of a run, a manifest whose roles give that split's writers."""
    rows = [
        (Path(plan.corpus.root, s.path), w.name, "genuine" if s.kind == "genuine" else "forgery", s.kind)
        for w in plan.writers
        for s in w.samples
    ]
    manifest = pd.DataFrame(rows, columns=["path", "writer", "label", "kind"])
    for split in range(len(plan.splits)):
        tested = {
            plan.writers[iter_score_frames.writer].name
            for iter_score_frames in plan.generate_split(split).testing
        }
        yield manifest.assign(role=np.where(manifest.writer.isin(tested), "test", "train"))


def iter_score_frames(results: Results, opposite_hand: bool) -> Iterator[pd.DataFrame]:
    """Yield each trial's scores of genuine signatures and skilled forgeries."""
    plan = results.plan
    names = np.array([int(writer.name) for writer in plan.writers])
    for trial, scores in results.iter_scores():
        kinds = np.array(
            [plan.writers[w].samples[n].kind for w, n in zip(scores.owner, scores.sample, strict=True)]
        )
        genuine = scores.has_label(Label.GENUINE)
        forged = scores.has_label(Label.FORGERY) & (opposite_hand | (kinds != OPPOSITE_HAND))
        columns = {
            "system": "{system}, cues = {cues}, without = {without}".format(
                **plan.systems[trial.system].columns
            ),
            "repetition": plan.splits[trial.split].repetition,
            "writer": names[scores.writer],
            "genuine": genuine,
            "score": scores.score,
        }
        yield pd.DataFrame(columns)[genuine | forged]


def summarise_eers(scores: pd.DataFrame, first_half: int) -> Iterator[tuple[str, str, str]]:
    """Yield, for each system and subset of the writers, the EER with a global and with a per-writer threshold."""

    def compute_mean_eer(subset: pd.DataFrame, *groups: str) -> float:
        eers = [
            compute_eer(group.score[group.genuine].to_numpy(), group.score[~group.genuine].to_numpy())
            for _, group in subset.groupby(list(groups))
        ]
        return 100 * float(np.mean(eers))

    is_first_half = scores.writer <= first_half
    for part, part_scores in {
        "all": scores,
        "first half": scores[is_first_half],
        "second half": scores[~is_first_half],
    }.items():
        for system, subset in part_scores.groupby("system"):
            writer_eer = compute_mean_eer(subset, "repetition", "run", "writer")
            yield str(system), part, f"{compute_mean_eer(subset, 'repetition'):.2f} / {writer_eer:.2f}"


def run_both_protocols(lab: Lab, root: Path, count: int | None) -> Iterator[tuple[str, pd.DataFrame]]:
    """At K = 10, a draw of references has one threshold for the writers of all splits."""
    # One of CEDAR's 11 folds tests only five writers, so fewer and larger folds say more than its first ones.
    split_limit = {"folds" if root.name == "cedar" else "repetitions": count} if count else {}
    results = lab.run({"protocol": {"kind": "pairs"} | split_limit, "system": SYSTEMS}, root)
    yield "pairs", pd.concat(iter_score_frames(results, opposite_hand=True)).assign(run=0)
    splits = []
    for run, manifest in enumerate(iter_split_manifests(results.plan)):
        kinds = sorted(set(manifest.kind) - {"genuine"})
        results = lab.run({"protocol": TEN_REFERENCES, "system": SYSTEMS}, manifest, skilled=kinds)
        splits.append(pd.concat(iter_score_frames(results, opposite_hand=False)).assign(run=run))
    yield "K = 10", pd.concat(splits)


def run_cross_corpus(lab: Lab, root: Path, steps: int) -> pd.Series:
    systems = [SYSTEMS[0], SYSTEMS[1] | {"steps": steps}]
    training_names = [name for name in FIRST_HALVES if name != root.name]
    results = lab.run(
        {"protocol": TEN_REFERENCES | {"references": [1, 10]}, "system": systems},
        root,
        writers=f"{FIRST_HALVES[root.name] + 1}-{len(read_corpus(root).writers)}",
        train_corpus="+".join(str(root.with_name(name)) for name in training_names),
        train_writers="+".join(f"1-{FIRST_HALVES[name]}" for name in training_names),
    )
    summary = results.frames.summary().set_index(["system", "cues", "without", "references"])
    return summary.apply("{0.eer_pct:.2f} / {0.eer_writer_pct:.2f}".format, axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument(
        "corpora", nargs="*", default=list(FIRST_HALVES), help="Directories within PARAPH_CORPORA."
    )
    parser.add_argument("--splits", type=int, help="Run this many splits, and CEDAR in this many folds.")
    parser.add_argument("--left-out", type=int, metavar="STEPS")
    parser.add_argument("--jobs", type=int)
    arguments, cells = parser.parse_args(), {}
    lab = Lab(arguments.store, jobs=arguments.jobs)
    roots = {name: Path(os.environ["PARAPH_CORPORA"], name) for name in arguments.corpora}
    if arguments.left_out:
        columns = {name: run_cross_corpus(lab, root, arguments.left_out) for name, root in roots.items()}
        print(pd.DataFrame(columns).unstack().to_string())
        return
    for name, root in roots.items():
        for title, scores in run_both_protocols(lab, root, arguments.splits):
            for system, part, cell in summarise_eers(scores, FIRST_HALVES[name]):
                cells[part, system, title, name] = cell
    print(pd.Series(cells).unstack([2, 3]).to_string())


if __name__ == "__main__":
    main()
