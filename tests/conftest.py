import gc
import os
import shutil
from pathlib import Path

import pytest
from cachetools import LRUCache, cached

from paraph import draw_corpus
from paraph.shared.digests import hash_bytes
from paraph.workers.preprocessing.components import Clean, Otsu
from paraph.workers.runtime import identification, model_steps
from tests import faults

# As in Paraph's own processes. PyTorch reads it on import, and its threads would otherwise spin beside other tests.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
# As in the command line. Imports and numba's compiler allocate many objects and few cycles.
gc.set_threshold(100_000)


@pytest.fixture(autouse=True, scope="session")
def clear_environment():
    """The developer's own store and broker must not affect any test."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "PARAPH_")) and name not in ("PARAPH_CORPORA", "AWS_CA_BUNDLE"):
            del os.environ[name]


@pytest.fixture(autouse=True, scope="session")
def cache_identification():
    """Preprocess each image once in this process, since hundreds of tests run one corpus into an empty store.

    Files are still read and decoded for each run. Plug-ins, patched components and other processes are not cached.
    """
    identify_scan = identification._identify_scan
    built_in_methods = {Clean.prepare, Otsu.prepare}

    def get_key(scan, preprocessings):
        return hash_bytes(scan.grey.tobytes()), scan.grey.shape, scan.dpi, scan.mode, repr(preprocessings)

    identify_cached = cached(LRUCache(1000), get_key)(identify_scan)

    def identify_once(scan, preprocessings):
        methods = {
            Clean.prepare,
            Otsu.prepare,
            *(type(component).prepare for component in preprocessings.values()),
        }
        is_cacheable = methods == built_in_methods and scan.colour is None and scan.grey.size < 200_000
        return (identify_cached if is_cacheable else identify_scan)(scan, preprocessings)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(identification, "_identify_scan", identify_once)
        yield


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Nine synthetic writers with eight signatures of each kind. Tests that change it take `own_corpus`."""
    directory = tmp_path_factory.mktemp("corpora") / "nine"
    draw_corpus(directory, writers=9, genuine=8, forgeries=8)
    return directory


@pytest.fixture
def own_corpus(corpus, tmp_path):
    return shutil.copytree(corpus, tmp_path / "nine")


@pytest.fixture
def fault(tmp_path):
    return faults.FaultInjector(tmp_path / "fault")


@pytest.fixture
def few_altered_scans(monkeypatch):
    """Make `train` alter one genuine signature and one forgery of each of two writers, in this process."""
    monkeypatch.setattr(model_steps, "MAX_ALTERED_WRITERS", 2)
    monkeypatch.setattr(model_steps, "ALTERED_SIGNATURE_COUNT", 2)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def real_corpora():
    directory = os.environ.get("PARAPH_CORPORA")
    if not directory:
        pytest.skip(
            "PARAPH_CORPORA does not name the directory that holds cedar/, bhsig260-hindi/ and utsig/"
        )
    return Path(directory)
