"""Complete commands on one machine, from image files to their outputs."""

import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import loky
import numpy as np

from benchmarks import peers
from benchmarks.harness import Measurement, format_settings, measure_cpu_seconds, run_paraph, run_python
from benchmarks.kernels import CEDAR_GENUINE
from paraph import Lab, Model, draw_corpus
from paraph.orchestrator.execution.estimates import Estimate
from paraph.shared.records.base import Array
from paraph.shared.settings import SINGLE_THREAD_ENVIRONMENT
from paraph.shared.store import open_store
from paraph.shared.store.bundle import load_arrays
from paraph.workers.simd import get_register_bytes

GRID_REFERENCES = [1, 3, 5, 7, 9, 11, 13, 15]
GRID_STRIDES = [90, 60, 6, 3, 2, 1]
"""180 / T for each T of the preset `radon-dtw`."""
GRID_FOLDS = 30
GRID_ROUNDS = 3
OTSU = "system.preprocessing=otsu"
AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "OPENBLAS_CORETYPE": "Haswell",
    "OPENCV_CPU_DISABLE": "AVX512-SKX",
    "NPY_DISABLE_CPU_FEATURES": " ".join(
        name
        for name in np.show_config("dicts")["SIMD Extensions"].get("found", [])
        if re.match("AVX512|X86_V4", name)
    ),
}
_SAMPLED_ANGLES = 6


def build_grid_command(cedar: Path) -> list[object]:
    """Return the command that runs `radon-dtw`. It uses `otsu`, because the peers' pipeline does not clean a scan."""
    return ["run", "radon-dtw", "--corpus", cedar, "--set", OTSU, "--out", "out"]


def measure_grid(cedar: Path, directory: Path, limits_to_avx2: bool = False) -> Iterator[Measurement]:
    """Measure the grid of Swanepoel and Coetzer on CEDAR against the peers.

    With `limits_to_avx2`, both sides run without the processor's AVX-512 instructions.
    """
    env = AVX2_ENVIRONMENT if limits_to_avx2 else {}
    command, grid_directory = [*build_grid_command(cedar), "--no-html"], directory / "grid"
    run_paraph(*command, "--writers", "1-6", directory=directory / "warm-up", env=env)
    usages, peer_rounds, core_count = [], [], loky.cpu_count()
    with loky.ProcessPoolExecutor(core_count, env=SINGLE_THREAD_ENVIRONMENT | env) as pool:
        for _ in range(GRID_ROUNDS):
            shutil.rmtree(grid_directory, ignore_errors=True)
            usages.append(run_paraph(*command, directory=grid_directory, env=env))
            samples = pool.map(
                _estimate_peer_seconds, [cedar] * core_count, [grid_directory / ".paraph"] * core_count
            )
            peer_rounds.append(np.mean(list(samples), axis=0))
    best, peer_stages = min(usages, key=lambda usage: usage.seconds), np.min(peer_rounds, axis=0)
    peer_seconds = peer_stages.sum() / core_count
    method = (
        f"{best.seconds:.1f} s ({best.cpu_seconds:.0f} CPU seconds) against {peer_seconds:.0f} s: the peers' CPU "
        f"seconds ({peer_stages[0]:.0f} features, {peer_stages[1]:.0f} DTW, {peer_stages[2]:.0f} trials), scaled "
        f"from a sample that ran on all {core_count} cores at once"
    )
    instructions = "limited to AVX2" if limits_to_avx2 else f"{8 * get_register_bytes()}-bit vectors"
    yield Measurement(
        f"CEDAR grid against the peers, {instructions}", peer_seconds / best.seconds, "× as fast", method
    )


def measure_grid_costs(cedar: Path, directory: Path) -> Iterator[Measurement]:
    """Measure what the API, the report, an empty kernel cache and a larger K add to the grid."""
    with_report = build_grid_command(cedar)
    command, grid_directory = [*with_report, "--no-html"], directory / "grid"
    run_paraph(*command, "--writers", "1-6", directory=directory / "warm-up")
    seconds = run_paraph(*command, directory=grid_directory).seconds

    script = f"import paraph; paraph.Lab().run('radon-dtw', {str(cedar)!r}, overrides=[{OTSU!r}]).summary"
    api_seconds = run_python("-c", script, directory=directory / "api").seconds
    method = f"{api_seconds:.1f} s against {seconds:.1f} s"
    yield Measurement(
        "CEDAR grid through the Python API", api_seconds / seconds, "× the command's time", method
    )

    cached_seconds = run_paraph(*command, directory=grid_directory).seconds
    report_seconds = run_paraph(*with_report, directory=grid_directory).seconds - cached_seconds
    yield Measurement("The HTML report adds", report_seconds, "s", "with its PDF figures and LaTeX tables")

    empty_cache = {"NUMBA_CACHE_DIR": str(directory / "kernels")}
    first_seconds = run_paraph(*command, directory=directory / "first", env=empty_cache).seconds
    yield Measurement(
        "Compiling on the first run", first_seconds - seconds, "s", "the grid with an empty kernel cache"
    )
    help_seconds = min(run_paraph("--help", directory=directory).seconds for _ in range(5))
    yield Measurement("paraph --help", help_seconds, "s", "best of 5")

    # New trials on stored dissimilarities, at two K that are not in the grid.
    vector_seconds = {}
    for k in (14, 20):
        settings = format_settings("protocol.repetitions=40", f"protocol.references={k}")
        vector_seconds[k] = run_paraph(*command, *settings, directory=grid_directory).seconds / (k * (48 - k))
    ratio = vector_seconds[20] / vector_seconds[14]
    yield Measurement("K = 20 against K = 14", ratio, "× the cost", "for each questioned vector")


def _estimate_peer_seconds(cedar: Path, store_path: Path) -> list[float]:
    """Return the peers' CPU seconds for the grid's features, DTW and trials.

    They are scaled up from every 55th image, from 6 angles of one writer, and from one fold of every K.
    """
    paths = sorted(cedar.rglob("*.png"))
    sampled_paths = paths[::55]
    store = open_store(str(store_path))
    tables = [_pad_table(load_arrays(store, key)["values"]) for key in sorted(store.list("dissimilarities/"))]
    features = np.array(
        [peers.compute_radon(peers.read_mask(path), _SAMPLED_ANGLES) for path in sampled_paths]
    )
    sequences_by_angle = features.transpose(1, 0, 2).copy()
    peers.compute_aeon_table(sequences_by_angle[0], CEDAR_GENUINE)  # This compiles aeon's kernel.
    feature_seconds, aeon_seconds, dtaidistance_seconds, trial_seconds = measure_cpu_seconds(
        lambda: [peers.compute_radon(peers.read_mask(path)) for path in sampled_paths],
        lambda: [peers.compute_aeon_table(sequences, CEDAR_GENUINE) for sequences in sequences_by_angle],
        lambda: [
            peers.compute_dtaidistance_table(sequences, CEDAR_GENUINE) for sequences in sequences_by_angle
        ],
        lambda: [peers.evaluate_fold(tables, references, GRID_STRIDES) for references in GRID_REFERENCES],
        rounds=1,
    )
    return [
        feature_seconds * len(paths) / len(sampled_paths),
        min(aeon_seconds, dtaidistance_seconds) * 180 / _SAMPLED_ANGLES * len(tables),
        trial_seconds * GRID_FOLDS,
    ]


def _pad_table(table: Array) -> Array:
    """The peers use CEDAR's duplicate files too, so every table is padded to the same shape."""
    columns_by_class = np.split(np.arange(table.shape[1]), [len(table)])
    genuine, forged = (np.resize(columns, CEDAR_GENUINE) for columns in columns_by_class)
    return table[genuine][:, np.append(genuine, forged)]


def measure_other_commands(cedar: Path, hindi: Path, directory: Path) -> Iterator[Measurement]:
    usage = run_paraph("run", "radon-dtw", "--corpus", hindi, "--out", "out", directory=directory / "hindi")
    method = f"{usage.seconds:.0f} s with the report"
    yield Measurement("Largest process on the Hindi grid", usage.peak_mib, "MiB", method)
    usage = run_paraph("train", "--corpus", cedar, "--out", "model", directory=directory)
    yield Measurement("paraph train on CEDAR", usage.seconds, "s", "`recommended`, for K = 1 to 10")
    seconds = min(run_paraph("check", cedar, directory=directory).seconds for _ in range(2))
    yield Measurement("paraph check on CEDAR", seconds, "s", "best of 2")

    paths = sorted((hindi / "001").iterdir())
    writer = Model.load(directory / "model").enrol([path for path in paths if "-G-" in path.name][:10])
    durations_ms = []
    for path in paths:
        start_time = time.perf_counter()
        writer.verify(path)
        durations_ms.append(1000 * (time.perf_counter() - start_time))
    method = f"median of {len(paths)} Hindi files, decoding included, against 10 references"
    yield Measurement("A warm verification", float(np.median(durations_ms)), "ms", method)


def measure_pairs(corpora: list[Path], directory: Path) -> Iterator[Measurement]:
    command = ["run", "recommended", "--protocol", "pairs", "--corpus"]
    draw_corpus(directory / "tiny", writers=6, genuine=6, forgeries=6)
    run_paraph(*command, directory / "tiny", directory=directory / "warm-up")
    for corpus in corpora:
        usage = run_paraph(*command, corpus, directory=directory / corpus.name)
        method = f"its largest process has {usage.peak_mib:.0f} MiB"
        yield Measurement(f"`recommended` under `pairs` on {corpus.name}", usage.seconds, "s", method)


def measure_estimates(cedar: Path, directory: Path) -> Iterator[Measurement]:
    """Compare a dry run's estimate with the run itself."""
    for preset in ("radon-dtw", "recommended", "mdf"):
        lab = Lab(directory / preset / ".paraph", jobs=1, progress=False)
        estimate = lab.preview(preset, cedar, estimate=True).estimate
        assert isinstance(estimate, Estimate), estimate
        seconds = run_paraph(
            "run", preset, "--corpus", cedar, "--jobs", 1, directory=directory / preset
        ).cpu_seconds
        method = f"one process, which took {seconds:.0f} CPU seconds"
        yield Measurement(
            f"Estimated time of `{preset}` on CEDAR", estimate.seconds / seconds, "× the real one", method
        )
        size_bytes = sum(stored.size_bytes for stored in lab.store.list("").values())
        ratio, method = estimate.size_bytes / size_bytes, f"the store took {size_bytes / 1e6:.0f} MB"
        yield Measurement(f"Estimated size of `{preset}` on CEDAR", ratio, "× the real one", method)
