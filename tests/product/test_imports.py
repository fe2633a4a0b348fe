"""Imports are most of a short command's time, so each command loads only the libraries that it uses."""

from pathlib import Path

import pytest

from paraph import Model
from tests.commands import SMALL_GRID_OPTIONS, Shell, wait_for_exit

LARGE_LIBRARIES = {
    *("celery", "matplotlib", "minio", "numba", "numpy", "pandas", "pydantic", "skimage", "sklearn", "torch"),
    *("scipy.linalg", "scipy.ndimage", "scipy.optimize", "scipy.special", "scipy.stats"),
}


def list_large_imports(directory, *arguments):
    process = Shell(directory).start_python("-X", "importtime", "-m", "paraph", *arguments)
    return LARGE_LIBRARIES & {
        line.rpartition("|")[2].strip() for line in wait_for_exit(process).stderr.splitlines()
    }


def test_help(tmp_path):
    assert list_large_imports(tmp_path, "--help") == set()


@pytest.mark.slow
def test_finished_run(tmp_path, corpus):
    command = ["run", "radon-dtw", "--corpus", corpus, *SMALL_GRID_OPTIONS, "--out", "out", "--no-html"]
    Shell(tmp_path).invoke(*command)
    assert list_large_imports(tmp_path, *command) == {"numpy", "pydantic"}


@pytest.mark.slow
def test_verification(tmp_path, corpus):
    questioned, *references = sorted(corpus.glob("synthetic-001/genuine/*"))
    Model.load(Path(__file__).with_name("format-2") / "recommended.model").save(tmp_path / "model")
    command = ["verify", "model", questioned, "--reference", *references]
    Shell(tmp_path).invoke(*command)  # Compiling a kernel imports more.
    assert list_large_imports(tmp_path, *command) == {"numba", "numpy", "pydantic"}
