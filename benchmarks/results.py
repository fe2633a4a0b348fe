"""Prints the tables of error rates in docs/benchmarks.md: `python -m benchmarks.results [PART ...] [--stores DIR]`.

Each corpus has one store, so its tables share their features.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from paraph import Lab, Results

CORPORA = {"CEDAR": "cedar", "Hindi": "bhsig260-hindi", "UTSig": "utsig"}
HALVES = {"CEDAR": ("1-27", "28-55"), "Hindi": ("1-80", "81-160"), "UTSig": ("1-57", "58-115")}
"""The writers on whom the defaults were chosen, and the others."""

RADON_DTW = {"preset": "radon-dtw", "angles": 30, "classifier": "ldf"}
RECOMMENDED = {"preset": "recommended"}
COMPARING = {"`radon-dtw`": RADON_DTW, "`recommended`": RECOMMENDED}
MDF = {"features": "emdf", "classifier": "rbf-net"}
PROTOCOLS = [
    {"kind": "writer-independent", "references": 10, "repetitions": 5},
    {"kind": "writer-dependent", "setting": "I"},
    {"kind": "pairs"},
    {"kind": "hafemann", "repetitions": 1},
    {"kind": "utsig", "repetitions": 1},
    {"kind": "dichotomy", "repetitions": 1},
    {"kind": "sigcomp2011"},
]

Row = dict[str, Any]
Table = Iterator[list[object]]
"""The header, and then the rows."""


@dataclass(frozen=True)
class Runner:
    corpora: Path
    stores: Path
    jobs: int | None

    def run_experiment(self, experiment: Any, corpus: str, **options: Any) -> Results:
        lab = Lab(self.stores / CORPORA[corpus], jobs=self.jobs, progress=False)
        results = lab.run(experiment, self.corpora / CORPORA[corpus], **options)
        if not results.complete:
            sys.exit(f"{experiment} is incomplete on {corpus}: {results.status.failures}")
        return results

    def compute_summary(self, corpus: str, protocol: Row, *systems: Row, **options: Any) -> list[Row]:
        return self.run_experiment({"protocol": protocol, "system": list(systems)}, corpus, **options).summary


def build_independent_protocol(references: int | list[int], repetitions: int = 5) -> Row:
    return {"kind": "writer-independent", "references": references, "repetitions": repetitions}


def build_recommended_protocol(references: int | list[int]) -> Row:
    """Return the protocol of `recommended`."""
    return build_independent_protocol(references) | {"train_draws": 4}


def format_rates(row: Row, *columns: str, decimals: int = 1) -> list[str]:
    return [f"{row[f'{column}_pct']:.{decimals}f}" for column in columns]


def format_both_eers(row: Row, decimals: int = 2) -> str:
    return " / ".join(format_rates(row, "eer", "eer_writer", decimals=decimals))


def tabulate_protocols(runner: Runner) -> Table:
    yield ["Corpus", "Protocol", *COMPARING, "`mdf`"]
    for corpus in CORPORA:
        for protocol in PROTOCOLS:
            run, comparing = partial(runner.compute_summary, corpus, protocol), COMPARING.values()
            if protocol["kind"] == "writer-dependent":
                rows = [None] * len(comparing) + run(MDF)
            elif protocol["kind"] in ("hafemann", "utsig"):
                # Beside a system with a matcher, mdf would not get a classifier for each writer.
                rows = run(*comparing) + run(MDF)
            else:
                rows = run(*comparing, MDF)
            cells = (format_both_eers(row, 1) if row else "–" for row in rows)
            yield [corpus if protocol is PROTOCOLS[0] else "", f"`{protocol['kind']}`", *cells]


def tabulate_radon_grid(runner: Runner) -> Table:
    references = [1, 3, 5, 9, 15]
    yield ["Corpus", "Classifier, T", "K = 1", *references[1:]]
    for corpus in ("CEDAR", "Hindi"):
        grid = {"protocol.references": references, "system.angles": [2, 30, 180]}
        rows = runner.run_experiment("radon-dtw", corpus, overrides=grid).summary
        for index, system in enumerate([("ldf", 2), ("ldf", 30), ("ldf", 180), ("qdf", 30), ("qdf", 180)]):
            eers = [
                format_rates(row, "eer_fold")[0]
                for row in rows
                if (row["classifier"], row["angles"]) == system
            ]
            yield [corpus if index == 0 else "", f"{system[0].upper()}, {system[1]}", *eers]


def tabulate_radon_variants(runner: Runner) -> Table:
    def compute_eer(change: Row) -> str:
        system = {"classifier": "ldf"} if "features" in change else RADON_DTW
        (row,) = runner.compute_summary(
            "CEDAR", build_independent_protocol(9, repetitions=3), system | change
        )
        return format_rates(row, "eer")[0]

    yield ["Change", "EER", "With `pca = 5`"]
    for change in (
        {},
        *({"normalisation": name} for name in ("global", "none")),
        {"matcher": "euclidean"},
        {"features": "emdf", "matcher": "euclidean"},
        *({"classifier": name} for name in ("logistic", "svm-rbf", "qdf")),
        {"angles": 180, "classifier": "qdf"},
    ):
        yield [format_change(change), compute_eer(change), compute_eer(change | {"pca": 5})]


def tabulate_mdf_grid(runner: Runner) -> Table:
    yield ["Features", "Classifier", "Hindi I", "II", "III", "IV", "CEDAR I", "II"]
    rows = runner.run_experiment("mdf", "Hindi").summary + runner.run_experiment("mdf", "CEDAR").summary
    for system in dict.fromkeys((row["features"], row["classifier"]) for row in rows):
        system_rows = [row for row in rows if (row["features"], row["classifier"]) == system]
        yield [
            *(f"`{name}`" for name in system),
            *(f"{r['der_pct']:.1f} / {r['farr_pct']:.2f}" for r in system_rows),
        ]


def tabulate_mdf_repetitions(runner: Runner) -> Table:
    yield ["Setting", "DER", "FRR", "FARG", "FARR", "DER, writers 1–80", "DER, writers 81–160"]
    protocol = {"kind": "writer-dependent", "setting": ["II", "IV"], "repetitions": 10}
    results = runner.run_experiment({"protocol": protocol, "system": [MDF]}, "Hindi")
    trials = results.frames.trials()
    halves = trials.groupby(["setting", trials["writer"].astype(int) > 80])["der_pct"].mean()
    for row in results.summary:
        der = f"{row['der_pct']:.1f} ± {row['der_sd_pct']:.1f}"
        errors = *format_rates(row, "frr", "farg"), *format_rates(row, "farr", decimals=2)
        yield [row["setting"], der, *errors, *(f"{half:.1f}" for half in halves[row["setting"]])]


def tabulate_references(runner: Runner) -> Table:
    references = [1, 3, 5, 10]
    rows = {
        "`radon-dtw`": (build_independent_protocol(references), RADON_DTW),
        '`recommended` with `cues = "basic"`': (
            build_recommended_protocol(references),
            RECOMMENDED | {"cues": "basic"},
        ),
        "`recommended`": (build_recommended_protocol(references), RECOMMENDED),
    }
    yield ["Corpus", "System", *(f"K = {k}" for k in references)]
    for corpus in CORPORA:
        for index, (name, experiment) in enumerate(rows.items()):
            yield [
                corpus if index == 0 else "",
                name,
                *map(format_both_eers, runner.compute_summary(corpus, *experiment)),
            ]


def tabulate_halves(runner: Runner) -> Table:
    yield ["Writers", "K = 1", "K = 3", "K = 5", "K = 10"]
    for corpus, halves in HALVES.items():
        for writers, role in zip(halves, ("", ", held out"), strict=True):
            rows = runner.run_experiment("recommended", corpus, writers=writers).summary
            yield [f"{corpus} {writers.replace('-', '–')}{role}", *map(format_both_eers, rows)]


def tabulate_ablation(runner: Runner) -> Table:
    yield ["Change", *(f"{corpus}, K = {k}" for corpus in HALVES for k in (1, 10))]
    ablations = [
        {"without": cue} for cue in ("shape", "weight", "length", "width", "size", "crowding", "spread")
    ]
    for change in ({}, *ablations, {"cues": "basic"}, {"cues": "all"}, {"locality": 0}, {"keypoints": 96}):
        rows = (
            row
            for corpus, (first, _) in HALVES.items()
            for row in runner.compute_summary(
                corpus, build_recommended_protocol([1, 10]), RECOMMENDED | change, writers=first
            )
        )
        yield [format_change(change), *map(format_both_eers, rows)]


def tabulate_pairs(runner: Runner) -> Table:
    yield ["Corpus", "Pairs in a split", "EER", "Accuracy", "AUC"]
    for corpus in CORPORA:
        results = runner.run_experiment("recommended", corpus, protocol="pairs")
        (row,), pairs = results.summary, [trial["genuine"] + trial["forgeries"] for trial in results.trials]
        eer = " ± ".join(format_rates(row, "eer", "eer_sd", decimals=2))
        yield [
            corpus,
            f"{min(pairs):,} to {max(pairs):,}",
            eer,
            *format_rates(row, "accuracy", "auc", decimals=2),
        ]


def tabulate_cross_corpus(runner: Runner) -> Table:
    yield ["Trained on", "Tested on", "EER", "With a threshold for each writer", "FRR", "FARG"]
    for training, corpus in (("Hindi", "CEDAR"), ("CEDAR", "Hindi")):
        training_corpus = runner.corpora / CORPORA[training]
        (row,) = runner.compute_summary(
            corpus, build_recommended_protocol(10), RECOMMENDED, train_corpus=training_corpus
        )
        yield [training, corpus, *format_rates(row, "eer", "eer_writer", "frr", "farg")]


def tabulate_random_forgeries(runner: Runner) -> Table:
    yield ["Corpus", "FRR", "FARG", "FARR", "EER on random forgeries"]
    (row,) = runner.compute_summary(
        "CEDAR", build_recommended_protocol(10) | {"random_forgeries": 15}, RECOMMENDED
    )
    yield ["CEDAR", *format_rates(row, "frr", "farg", "farr", "eer_random", decimals=2)]


def format_change(change: Row) -> str:
    return ", ".join(f"`{key} = {value!r}`".replace("'", '"') for key, value in change.items()) or "None"


PARTS: dict[str, list[Callable[[Runner], Table]]] = {
    "protocols": [tabulate_protocols],
    "radon-dtw": [tabulate_radon_grid, tabulate_radon_variants],
    "mdf": [tabulate_mdf_grid, tabulate_mdf_repetitions],
    "recommended": [
        tabulate_references,
        tabulate_halves,
        tabulate_ablation,
        tabulate_pairs,
        tabulate_cross_corpus,
        tabulate_random_forgeries,
    ],
}


def format_markdown_row(cells: Iterable[object]) -> str:
    return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--stores", type=Path, help="keeps the stores here, so that a second run is quick")
    parser.add_argument("--jobs", type=int, help="the number of processes")
    arguments = parser.parse_args()
    for part in set(arguments.parts) - set(PARTS):
        parser.error(f"There is no part {part!r}. Choose from: {', '.join(PARTS)}.")
    corpora = os.environ.get("PARAPH_CORPORA")
    if not corpora:
        parser.error(f"Set PARAPH_CORPORA to the directory that holds {', '.join(CORPORA.values())}.")
    os.environ.pop("PARAPH_BROKER", None)
    with tempfile.TemporaryDirectory() as temporary_directory:
        runner = Runner(Path(corpora), arguments.stores or Path(temporary_directory), arguments.jobs)
        for table in (table for part in arguments.parts or PARTS for table in PARTS[part]):
            rows = table(runner)
            header = next(rows)
            print(format_markdown_row(header), "|" + "---|" * len(header), sep="\n")
            for row in rows:
                print(format_markdown_row(row), flush=True)
            print()


if __name__ == "__main__":
    main()
