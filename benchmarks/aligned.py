"""The error rates of `aligned`: `python -m benchmarks.aligned STORE [CORPUS ...]`.

The first half of each corpus's writers trains, and the second half is tested, on every pair and with five references.
`--sample` takes so many genuine signatures of each writer, and as many forgeries, to save time.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.learned import FIRST_HALVES
from paraph import Lab
from paraph.orchestrator.corpus.reading import read_corpus
from paraph.shared.records.corpus import OPPOSITE_HAND

SYSTEMS = {
    "recommended": {"preset": "recommended"},
    "frozen": {"preset": "aligned", "name": "frozen", "steps": 0},
    "aligned": {"preset": "aligned"},
}
PROTOCOLS = {
    "pairs": {"kind": "pairs"},
    "K = 5": {"kind": "writer-independent", "repetitions": 5, "references": 5, "train_draws": 4},
}


def sample_signatures(
    root: Path, genuine_count: int | None, forgery_count: int | None
) -> Iterator[dict[str, object]]:
    """Yield manifest rows for a seeded sample of each writer's genuine signatures and skilled forgeries."""
    for writer in read_corpus(root).writers:
        rng = np.random.default_rng(int(writer.name))
        role = "train" if int(writer.name) <= FIRST_HALVES[root.name] else "test"
        genuine = [sample.path for sample in writer.samples if sample.kind == "genuine"]
        forged = [sample.path for sample in writer.samples if sample.kind not in ("genuine", OPPOSITE_HAND)]
        for label, paths, count in [("genuine", genuine, genuine_count), ("forgery", forged, forgery_count)]:
            for path in sorted(rng.permutation(paths)[:count]):
                yield {"path": root / path, "writer": writer.name, "label": label, "role": role}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument(
        "corpora", nargs="*", default=list(FIRST_HALVES), help="Directories within PARAPH_CORPORA."
    )
    parser.add_argument("--sample", type=int)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    lab = Lab(arguments.store, jobs=arguments.jobs, progress=False)
    for corpus in arguments.corpora:
        root = Path(os.environ["PARAPH_CORPORA"], corpus).absolute()
        manifest = pd.DataFrame(sample_signatures(root, arguments.sample, arguments.sample))
        for name, system in SYSTEMS.items():
            for title, protocol in PROTOCOLS.items():
                (cell,) = lab.run({"protocol": protocol, "system": [system]}, manifest).summary
                print(f"{corpus:15} {name:12} {title:6} EER {cell['eer_pct']:.2f}%", flush=True)


if __name__ == "__main__":
    main()
