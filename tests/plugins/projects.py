"""A plug-in whose output depends on seven files, each in another way."""

EXPERIMENT = """
[protocol]
kind = "writer-independent"
repetitions = 1
references = 2

[[system]]
name = "mine"
preprocessing = "otsu"
features = "bands"
classifier = "ldf"
"""

PLUGIN = """
from pathlib import Path

import numpy as np

import helper
import mylib.core
import paraph


def raised_to(power):
    return lambda method: lambda self, mask: method(self, mask) ** power


class Bands(paraph.Features):
    _power: int = 1

    @raised_to(1)
    def extract(self, mask):
        import late

        table_number = len("x")
        data_power = int((Path(__file__).parent / "tables" / f"power{table_number}").read_text())
        power = self._power * mylib.core.POWER * helper.get_power() * late.POWER * data_power
        return np.array([band.mean() for band in np.array_split(mask, 4)]) ** power
"""

FILES = {
    "experiment.toml": EXPERIMENT,
    "mine.py": PLUGIN,
    "helper.py": "import inner\n\ndef get_power():\n    return inner.POWER\n",
    "inner.py": "POWER = 1\n",
    "late.py": "POWER = 1\n",
    "mylib/__init__.py": "",
    "mylib/core.py": "POWER = 1\n",
    "tables/power1": "1",
}

EDITS = {
    "private attribute": ("mine.py", "_power: int = 1", "_power: int = 3"),
    "decorator argument": ("mine.py", "@raised_to(1)", "@raised_to(3)"),
    "submodule": ("mylib/core.py", "1", "3"),
    "helper of a helper": ("inner.py", "1", "3"),
    "late import": ("late.py", "1", "3"),
    "data file": ("tables/power1", "1", "3"),
}
"""Each cubes the features, so all give the same results."""


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def edit_file(directory, name, old, new):
    text = (directory / name).read_text()
    assert old in text
    (directory / name).write_text(text.replace(old, new))
