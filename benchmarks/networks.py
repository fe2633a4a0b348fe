"""The speed of `learned` on one core. Its starting weights are random here, which does not change the times."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Measurement, measure_cpu_seconds
from paraph.orchestrator.corpus.reading import read_corpus
from paraph.shared.records.corpus import Label
from paraph.workers.features.learned import Learned
from paraph.workers.preprocessing.binarisation import read_mask
from paraph.workers.runtime.context import raise_mmap_threshold

STEPS, WRITERS = 20, 8


def measure_learned(root: Path) -> Iterator[Measurement]:
    torch.set_num_threads(1)
    raise_mmap_threshold()
    samples = [
        (number, sample)
        for number, writer in enumerate(read_corpus(root).writers[:WRITERS])
        for sample in writer.samples[::5]
    ]
    masks = [read_mask((root / sample.path).read_bytes(), sample.path) for _, sample in samples]
    writers, genuine = np.array([(number, sample.label is Label.GENUINE) for number, sample in samples]).T
    network = Learned(steps=STEPS)
    fitted = network.with_model(network.fit(masks, writers, genuine > 0, 0))
    training_seconds, feature_seconds = measure_cpu_seconds(
        lambda: network.fit(masks, writers, genuine > 0, 0),
        lambda: list(fitted.extract_batch(masks)),
        rounds=1,
    )
    minutes = training_seconds / STEPS * Learned().steps / 60
    yield Measurement("Training `learned`", minutes, "minutes", f"from {STEPS} steps on {root.name}")
    method = f"{len(masks)} masks of {root.name}"
    yield Measurement("Features of `learned`", 1000 * feature_seconds / len(masks), "ms an image", method)
