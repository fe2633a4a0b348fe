"""A hook in a worker's decoder, with which tests observe, block and crash identification."""

import os

_SITECUSTOMIZE = """
import os, sys, time
from pathlib import Path

if "worker" in sys.orig_argv:
    from paraph.workers.runtime import identification

    def decode_sample(data, sample, decode=identification.decode_sample, directory=Path(__file__).parent):
        with (directory / "decoded").open("a") as log:
            print(sample.name, file=log)
        if "fatal" in sample.name:
            os._exit(1)
        while "005" in sample.name and (directory / "wait").exists():
            time.sleep(0.05)
        return decode(data, sample)

    identification.decode_sample = decode_sample
"""


class DecoderHook:
    """A worker with `env` logs each decoded scan, dies on `fatal`, and blocks at writer 005 if `wait_path` exists."""

    def __init__(self, directory, python_path):
        (directory / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        self.wait_path, self._log_path = directory / "wait", directory / "decoded"
        self.env = {"PYTHONPATH": f"{python_path}{os.pathsep}{directory}"}
        self.reset()

    def reset(self):
        self.wait_path.unlink(missing_ok=True)
        self._log_path.write_text("")

    def count_decoded(self, name_part):
        return sum(name_part in name for name in self.list_decoded())

    def list_decoded(self):
        return self._log_path.read_text().splitlines()
