"""Uses an idle core during the demo's first start, which otherwise spends most of its time compiling."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from paraph.workers.classifiers.discriminant import Ldf, Qdf
from paraph.workers.features.radon import Radon
from paraph.workers.matchers.dtw import Dtw
from paraph.workers.runtime.process import ChildProcess


@contextmanager
def fill_caches_in_background() -> Iterator[None]:
    """Run `fill_caches` in another process, at most until the block ends."""
    process = ChildProcess()
    process.submit(fill_caches)
    try:
        yield
    finally:
        process.kill()


def fill_caches() -> None:
    """Compile the kernels of the demo's later steps, and let matplotlib write its bytecode and its list of fonts."""
    features = Radon(angles=2).extract(np.tri(8, dtype=bool))
    Dtw().compute_table(np.stack([features, features]), genuine_count=1)
    vectors = np.random.default_rng(0).random((20, 4), np.float32)
    for classifier in (Ldf(), Qdf()):
        # A grid passes both contiguous and strided vectors, which compile separately.
        for columns in (vectors, vectors[:, ::2]):
            classifier.decide(classifier.fit(columns, np.arange(20) < 10, seed=0), columns)
    importlib.import_module("paraph.orchestrator.report.plots.gallery")
