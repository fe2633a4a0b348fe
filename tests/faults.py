"""Installs `faulty_plug_in` as a package, and writes the cue file that tells it which fault to inject."""

import json
import shutil
from pathlib import Path

ENTRY_POINTS = """
[paraph.preprocessing]
threshold = faulty_plug_in:Threshold
[paraph.features]
rows = faulty_plug_in:Rows
gpu-rows = faulty_plug_in:GpuRows
[paraph.classifier]
centroids = faulty_plug_in:Centroids
large-centroids = faulty_plug_in:LargeCentroids
unruly = faulty_plug_in:Unruly
"""


class FaultInjector:
    def __init__(self, directory):
        self.directory = directory
        self._cue_path = directory / "cue"
        self.env = self.install("1.0")

    def install(self, version):
        """Install that version of the plug-in, and return the environment in which it is found."""
        site = self.directory / version
        metadata_directory = site / f"faulty-{version}.dist-info"
        metadata_directory.mkdir(parents=True)
        (metadata_directory / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: faulty\nVersion: {version}\n"
        )
        (metadata_directory / "entry_points.txt").write_text(ENTRY_POINTS)
        (metadata_directory / "RECORD").write_text("faulty_plug_in.py,,\n")
        shutil.copy(Path(__file__).with_name("faulty_plug_in.py"), site)
        return {"PYTHONPATH": str(site)}

    def write_experiment(
        self, protocol='kind = "writer-independent"\nrepetitions = 1\nreferences = 3', alone=False
    ):
        """Write three folds of three systems, or with `alone` only the system whose training follows the cue."""
        cue = json.dumps(str(self._cue_path))
        faulty_system = (
            f'[[system]]\nname = "faulty"\nfeatures = "rows"\nfeatures_cue = {cue}\n'
            f'classifier = "centroids"\nclassifier_cue = {cue}\n'
        )
        other_systems = (
            "obedient = [true, false]\n"
            '[[system]]\nname = "sound"\nfeatures = "radon"\nangles = 2\nlength = 16\nclassifier = "ldf"\n'
        )
        path = self.directory / "faulty.toml"
        path.write_text(f"[protocol]\n{protocol}\n{faulty_system}{'' if alone else other_systems}")
        return path

    def inject(self, cue):
        """Set the fault, such as "fit raises", and clear the log of calls."""
        for log_path in self.directory.glob("*.log"):
            log_path.unlink()
        self._cue_path.write_text(cue)

    def clear_fault(self):
        self._cue_path.unlink(missing_ok=True)

    def list_caller_pids(self, stage):
        """Return the pid behind each call of a stage since `inject`."""
        log_path = self.directory / f"{stage}.log"
        return [int(line) for line in log_path.read_text().split()] if log_path.exists() else []
