"""How verdicts change when signatures lie on generated documents: `python -m benchmarks.forms [CORPUS ...]`.

As in `robustness`, a model is trained on the first half of a corpus's writers, and verifies the second half with five
references. Rates are percentages: genuine signatures rejected / forgeries accepted / all inconclusive.
"""

import argparse
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from benchmarks.documents import Document, DocumentKind, draw_page
from benchmarks.robustness import (
    CORPORA,
    REFERENCES,
    encode_image,
    format_rates,
    load_or_train_model,
    measure_verification_ms,
    sample_images,
)
from paraph import InputError, Model, Verdict
from paraph.orchestrator.corpus.reading import read_corpus
from paraph.shared.records.corpus import Label, Writer

_CLEAN = "Clean paper"


@dataclass
class Tally:
    """The outcomes for some writers, by the row of the table."""

    decisions: dict[str, Counter[tuple[Label, str]]] = field(default_factory=lambda: defaultdict(Counter))
    events: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))

    def add_verdicts(self, row: str, label: Label, verdicts: Sequence[Verdict]) -> None:
        self.decisions[row].update((label, verdict.decision) for verdict in verdicts)

    def merge(self, other: "Tally") -> None:
        for row, counts in other.decisions.items():
            self.decisions[row].update(counts)
        for row, events in other.events.items():
            self.events[row] += events

    def format_rows(self) -> dict[str, str]:
        rows = {row: format_rates(counts) for row, counts in self.decisions.items()}
        rows["Questioned signatures in each row"] = str(self.decisions[_CLEAN].total())
        return rows | {row: f"{sum(events)} of {len(events)}" for row, events in self.events.items()}


def fit_field(images: Sequence[Image.Image]) -> tuple[int, int]:
    """Return the size of a field with space for any of `images` and for a caption."""
    return max(600, 40 + max(image.width for image in images)), 110 + max(image.height for image in images)


def measure_writer(
    model_path: Path, root: Path, count: int, seed: int, writer: Writer, other_writer: Writer
) -> Tally:
    """Verify `count` signatures of each class on each kind of document, and each of those documents unsigned."""
    model, tally = Model.load(model_path), Tally()
    genuine = sample_images(root, writer, Label.GENUINE, REFERENCES + count)
    references = genuine[:REFERENCES]
    questioned = {
        Label.GENUINE: genuine[REFERENCES:],
        Label.FORGERY: sample_images(root, writer, Label.FORGERY, count),
    }
    impostors = sample_images(root, other_writer, Label.GENUINE, REFERENCES)
    with threadpool_limits(1):
        enrolled = model.enrol(map(encode_image, references))
        for label, images in questioned.items():
            tally.add_verdicts(_CLEAN, label, enrolled.verify_all(map(encode_image, images)))
        for kind in DocumentKind:
            for index, pair in enumerate(zip(*questioned.values(), strict=True)):
                document = Document(kind, seed * count + index, fit_field(pair))
                for label, image in zip(questioned, pair, strict=True):
                    tally.add_verdicts(
                        kind, label, enrolled.verify_all(document.draw_field(np.asarray(image)))
                    )
                (verdict,) = enrolled.verify_all(document.draw_field(scan_seed=1))
                tally.events["Unsigned fields accepted"].append(verdict.accepted)
                tally.events["Unsigned fields scored"].append(verdict.score is not None)

        verdicts = enrolled.verify_all(map(encode_image, impostors))
        tally.events["Other writers accepted, on clean paper"] += [verdict.accepted for verdict in verdicts]
        form = Document(list(DocumentKind)[seed % len(DocumentKind)], seed, fit_field(references + impostors))
        scans = [
            form.draw_field(np.asarray(image), index) for index, image in enumerate(references + impostors)
        ]
        verdicts = []
        with suppress(InputError):
            verdicts = model.enrol(scans[:REFERENCES]).verify_all(scans[REFERENCES:])
        tally.events["Other writers accepted, all on one form"] += [verdict.accepted for verdict in verdicts]
        tally.events["Enrolments on that form refused"].append(not verdicts)
    return tally


def measure_times(model_path: Path, root: Path, writer: Writer) -> dict[str, str]:
    """Return the median CPU time of one verification, with decoding, for a field of each kind and for a page."""
    images = sample_images(root, writer, Label.GENUINE, REFERENCES + 1)
    enrolled = Model.load(model_path).enrol(map(encode_image, images[:REFERENCES]))
    fields, pages = [], []
    for seed, image in enumerate(images[REFERENCES:]):
        fields += [
            Document(kind, seed, fit_field([image])).draw_field(np.asarray(image)) for kind in DocumentKind
        ]
        pages.append(draw_page(np.asarray(image), seed))
    rows = {}
    with threadpool_limits(1):
        for row, scans in ("A field, ms", fields), ("An A4 page at 300 dpi, ms", pages):
            rows[row] = f"{np.median([measure_verification_ms(enrolled, scan) for scan in scans]):.0f}"
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="*", default=CORPORA, help="Directories within PARAPH_CORPORA.")
    parser.add_argument("--system", default="recommended", help="A preset or a TOML file, of one system.")
    parser.add_argument(
        "--questioned", type=int, default=20, help="Signatures of each class, for each corpus."
    )
    parser.add_argument(
        "--models", type=Path, help="Keep the models in this directory, and use those it has."
    )
    parser.add_argument("--jobs", type=int, help="The number of processes. The default is one for each core.")
    arguments, columns, total = parser.parse_args(), {}, Tally()
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(arguments.jobs) as pool:
        for name in arguments.corpora:
            root = Path(os.environ["PARAPH_CORPORA"], name)
            writers = list(read_corpus(root).writers)
            path = Path(arguments.models or directory, f"{Path(arguments.system).stem}-{name}.model")
            load_or_train_model(arguments.system, root, writers[: len(writers) // 2], path)
            # Each writer gives at least two signatures of each class, because enrolment costs as much as those do.
            writers = writers[len(writers) // 2 :][: max(2, arguments.questioned // 2)]
            measure = partial(measure_writer, path, root, round(arguments.questioned / len(writers)))
            first_seed, tally = 1000 * len(columns), Tally()
            seeds = range(first_seed, first_seed + len(writers))
            for writer_tally in pool.map(measure, seeds, writers, [*writers[1:], writers[0]]):
                tally.merge(writer_tally)
            total.merge(tally)
            columns[name] = tally.format_rows() | measure_times(path, root, writers[0])
    columns["All"] = total.format_rows()
    print(f"| Questioned scan | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    for row in columns[name]:
        print(f"| {row} | {' | '.join(column.get(row, '') for column in columns.values())} |")


if __name__ == "__main__":
    main()
