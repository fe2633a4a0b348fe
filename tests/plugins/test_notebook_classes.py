"""A class that has no file is keyed by everything that it uses."""

import sys

import pytest

import paraph
from paraph.workers.plugins.pickling import digest_class, pickle_class
from tests.commands import Shell, wait_for_exit
from tests.plugins.projects import write_files

CELL = """
import dataclasses, enum, functools
import numpy as np
import paraph

POWER = 1
NAMES = {"left", "right", "top"}
UNUSED = 1

class Side(enum.Enum):
    LEFT = 1

@dataclasses.dataclass
class Options:
    offset: int = 0

OPTIONS = Options()

def scaled_by(factor):
    return lambda method: lambda self, mask: method(self, mask) * factor

def inner(values, shift=0):
    return values**POWER + shift

def measure(mask):
    return inner(np.array([band.mean() for band in np.array_split(mask, 4)]))

class Base(paraph.Features):
    def get_bias(self):
        return 0.0

class Bands(Base):
    size: int = 4
    _weight: int = 1

    @functools.cached_property
    def table(self):
        return [len(NAMES), Side.LEFT.value, OPTIONS.offset]

    @staticmethod
    def get_unit():
        return 1.0

    @scaled_by(1)
    def extract(self, mask):
        return measure(mask) * self._weight * self.get_unit() + self.get_bias()
"""
PROTOCOL = {"kind": "writer-independent", "repetitions": 1, "references": 2}


def run_cell(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def compute_scores(lab, corpus, component):
    system = {"preprocessing": "otsu", "features": component, "classifier": "ldf"}
    return lab.run({"protocol": PROTOCOL, "system": system}, corpus).frames.scores().score.tolist()


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return paraph.Lab(tmp_path / "store", jobs=1, progress=False)


@pytest.mark.parametrize(
    ("old", "new", "is_equal"),
    [
        ("POWER = 1", "# A comment.\n\nPOWER = 1", True),
        ("UNUSED = 1", "UNUSED = 2", True),
        ("POWER = 1", "POWER = 2", False),
        ("POWER = 1", "POWER = np.ones(4)", False),
        ("band.mean()", "band.max()", False),
        ("shift=0", "shift=1", False),
        ("_weight: int = 1", "_weight: int = 2", False),
        ("@scaled_by(1)", "@scaled_by(2)", False),
        ("return 0.0", "return 0.5", False),
        ("return 1.0", "return 2.0", False),
        ('"top"', '"bottom"', False),
        ("LEFT = 1", "LEFT = 2", False),
        ("Options()", "Options(1)", False),
    ],
)
def test_the_digest_covers_what_the_class_uses_and_nothing_else(old, new, is_equal):
    original, edited = (
        digest_class(run_cell(source)["Bands"])[0] for source in (CELL, CELL.replace(old, new))
    )
    assert (original == edited) is is_equal


@pytest.mark.slow
def test_the_digest_survives_a_restart_and_the_use_of_the_class(tmp_path):
    script = (
        f"{CELL}\nfrom paraph.workers.plugins.pickling import digest_class\nprint(digest_class(Bands)[0])"
    )
    process = Shell(tmp_path, {"PYTHONHASHSEED": "7"}).start_python("-c", script)
    component = run_cell(CELL)["Bands"]
    assert component().table
    assert wait_for_exit(process).stdout.strip() == digest_class(component)[0]


def test_a_value_that_changes_between_cells_is_noticed(lab, small_corpus):
    cell = run_cell(CELL)
    original_scores = compute_scores(lab, small_corpus, cell["Bands"])
    cell["POWER"] = 3
    assert compute_scores(lab, small_corpus, cell["Bands"]) != original_scores
    cell["POWER"] = 1
    assert compute_scores(lab, small_corpus, cell["Bands"]) == original_scores
    assert len(lab.runs()) == 2


@pytest.mark.parametrize("path", ["'power.txt'", "__import__('os').path.abspath('pow' + str(POWER))"])
def test_a_data_file_that_changes_between_cells_is_noticed(lab, small_corpus, tmp_path, path):
    cell = run_cell(CELL.replace("values**POWER", f"values ** np.loadtxt({path})"))
    write_files(tmp_path, {"power.txt": "1", "pow1": "1"})
    original_scores = compute_scores(lab, small_corpus, cell["Bands"])
    write_files(tmp_path, {"power.txt": "3", "pow1": "3"})
    assert compute_scores(lab, small_corpus, cell["Bands"]) != original_scores


@pytest.mark.slow
def test_an_edited_helper_is_used_even_if_the_notebook_has_not_reloaded_it(
    lab, small_corpus, tmp_path, monkeypatch
):
    files = {"notebook_lib/__init__.py": "", "notebook_lib/core.py": "POWER = 1"}
    monkeypatch.syspath_prepend(write_files(tmp_path, files))
    cell = run_cell("import notebook_lib.core\n" + CELL.replace("**POWER", "**notebook_lib.core.POWER"))
    try:
        original_scores = compute_scores(lab, small_corpus, cell["Bands"])
        write_files(tmp_path, {"notebook_lib/core.py": "POWER = 3"})
        edited_scores = compute_scores(lab, small_corpus, cell["Bands"])
    finally:
        del sys.modules["notebook_lib"], sys.modules["notebook_lib.core"]
    expected_scores = compute_scores(
        lab, small_corpus, run_cell(CELL.replace("POWER = 1", "POWER = 3"))["Bands"]
    )
    assert original_scores != edited_scores == expected_scores


def test_a_class_that_cannot_be_pickled_is_refused_only_when_it_is_used(lab, small_corpus):
    broken = paraph.register(
        run_cell(CELL.replace("POWER = 1", "POWER = iter(x for x in ())"))["Bands"], "broken"
    )
    assert compute_scores(lab, small_corpus, "hog")
    with pytest.raises(paraph.InputError, match="Bands cannot be sent to another process"):
        compute_scores(lab, small_corpus, broken)


def test_a_pickled_class_holds_no_other_variable_of_the_function_that_defined_it():
    source = """
import paraph

def define_class(password):
    class Constant(paraph.Features):
        def extract(self, mask):
            return [1]
    return Constant
"""
    assert b"top secret" not in pickle_class(run_cell(source)["define_class"]("top secret"))
