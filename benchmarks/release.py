"""This version against the last release, which is extracted from the checkout's history. The two run alternately."""

import csv
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.commands import build_grid_command
from benchmarks.harness import Measurement, Usage, run_paraph
from paraph import draw_corpus

RELEASE, RELEASE_COMMIT = "0.2.0", "5d56e98"
RUN_ROUNDS, SHORT_COMMAND_ROUNDS = 2, 5


@dataclass(frozen=True)
class _Version:
    """A version of Paraph, with its own working directory and store."""

    directory: Path
    env: dict[str, str]

    def run_command(self, arguments: Sequence[object], empty_store: bool = False) -> Usage:
        if empty_store:
            shutil.rmtree(self.directory, ignore_errors=True)
        return run_paraph(*arguments, directory=self.directory, env=self.env)

    def read_eers(self) -> list[float]:
        with (self.directory / "out/summary.csv").open(encoding="utf-8-sig", newline="") as file:
            return [float(row["eer_pct"]) for row in csv.DictReader(file)]


def compare_runs(cedar: Path, directory: Path) -> Iterator[Measurement]:
    """Compare whole runs from an empty store."""
    versions = _prepare_versions(directory, presets=["radon-dtw", "recommended"])
    run_options = ["--corpus", cedar, "--out", "out", "--no-html"]
    for name, command in {
        "CEDAR grid with `otsu`": [*build_grid_command(cedar), "--no-html"],
        "`recommended` on CEDAR": ["run", "recommended", *run_options],
    }.items():
        yield _compare_command(name, versions, command, RUN_ROUNDS, empty_store=True)
        old_eers, new_eers = (version.read_eers() for version in versions)
        change = max(abs(old - new) for old, new in zip(old_eers, new_eers, strict=True))
        yield Measurement("Its largest change in EER", change, "points", f"over {len(new_eers)} cells")


def compare_finished_run(cedar: Path, directory: Path) -> Iterator[Measurement]:
    """Compare the CEDAR grid when the store has all its results."""
    versions, command = _prepare_versions(directory, presets=[]), build_grid_command(cedar)
    for version in versions:
        version.run_command(command)
    name = "The finished CEDAR grid asked for again, with its report"
    yield _compare_command(name, versions, command, SHORT_COMMAND_ROUNDS)


def compare_models(cedar: Path, directory: Path) -> Iterator[Measurement]:
    """Compare `train`, and then `verify` with each version's own model."""
    versions = _prepare_versions(directory, presets=[])
    draw_corpus(directory / "few", writers=6, genuine=3, forgeries=2)
    for version in versions:
        # This compiles the kernels.
        options = ["--corpus", directory / "few", "--out", "model", "--set", "protocol.references=1"]
        version.run_command(["train", *options, "--set", "protocol.repetitions=1"])
    command = ["train", "--corpus", cedar, "--out", "model"]
    yield _compare_command("`paraph train` on CEDAR", versions, command, rounds=1, empty_store=True)
    questioned, *references = (cedar / f"full_org/original_1_{number}.png" for number in range(1, 12))
    command = ["verify", "model", questioned, "--reference", *references]
    yield _compare_command(
        "`paraph verify`, one scan and 10 references", versions, command, SHORT_COMMAND_ROUNDS
    )


def _extract_release(directory: Path) -> dict[str, str]:
    """Return the environment in which Python imports the release."""
    archive, checkout = directory / "release.tar", Path(__file__).parents[1]
    subprocess.run(["git", "archive", "--output", archive, RELEASE_COMMIT], cwd=checkout, check=True)
    subprocess.run(["tar", "--extract", "--one-top-level", "--file", archive], cwd=directory, check=True)
    return {"PYTHONPATH": str(directory / "release")}


def _prepare_versions(directory: Path, presets: Sequence[str]) -> tuple[_Version, _Version]:
    """Return the release and this version, after they have compiled the kernels of `presets`."""
    versions = _Version(directory / "old", _extract_release(directory)), _Version(directory / "new", {})
    corpus = directory / "tiny"
    draw_corpus(corpus, writers=6, genuine=16, forgeries=6)
    for version in versions:
        for preset in presets:
            version.run_command(["run", preset, "--corpus", corpus, "--set", "protocol.repetitions=1"])
    return versions


def _compare_command(
    name: str, versions: Sequence[_Version], command: Sequence[object], rounds: int, empty_store: bool = False
) -> Measurement:
    usages = [[version.run_command(command, empty_store) for version in versions] for _ in range(rounds)]
    old, new = (min(column, key=lambda usage: usage.seconds) for column in zip(*usages, strict=True))
    method = (
        f"{new.seconds:.1f} s against {old.seconds:.1f} s, and {new.cpu_seconds:.1f} CPU seconds against "
        f"{old.cpu_seconds:.1f}; best of {rounds}"
    )
    return Measurement(name, new.seconds / old.seconds, f"× the time of {RELEASE}", method)
