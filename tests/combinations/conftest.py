import pytest

from paraph import Lab

PROTOCOL = """
[protocol]
kind = "writer-independent"
repetitions = 1
references = 3
"""


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """One store for all these tests, so that they share features."""
    return Lab(tmp_path_factory.mktemp("store"), jobs=1, progress=False)


@pytest.fixture
def experiment(tmp_path):
    """Return a function that writes an experiment file. In a system's text, "; " stands for a line break."""

    def write_experiment(*systems, protocol=PROTOCOL):
        tables = (f"[[system]]\n{system.replace('; ', chr(10))}\n" for system in systems)
        path = tmp_path / "experiment.toml"
        path.write_text(protocol + "".join(tables))
        return path

    return write_experiment
