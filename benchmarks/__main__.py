"""Prints the speeds as a Markdown table: `python -m benchmarks [PART ...]`. Keep the machine otherwise idle."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import client, cluster, commands, interfaces, kernels, networks, release, scaling, snapshots
from benchmarks.harness import Measurement


def main() -> None:
    if "PARAPH_CORPORA" not in os.environ:
        sys.exit("Set PARAPH_CORPORA to the directory that holds cedar/, bhsig260-hindi/ and utsig/.")
    for name in ("PARAPH_STORE", "PARAPH_BROKER"):
        os.environ.pop(name, None)
    corpora = Path(os.environ["PARAPH_CORPORA"]).absolute()
    cedar, hindi, utsig = corpora / "cedar", corpora / "bhsig260-hindi", corpora / "utsig"
    # Each part gets a temporary directory.
    parts: dict[str, Callable[[Path], Iterable[Measurement]]] = {
        "kernels": lambda _: kernels.measure_radon_and_dtw(cedar),
        "mdf": lambda _: kernels.measure_mdf_and_rprop(hindi),
        "networks": lambda _: networks.measure_learned(utsig),
        "grid": lambda directory: commands.measure_grid(cedar, directory),
        "grid-avx2": lambda directory: commands.measure_grid(cedar, directory, limits_to_avx2=True),
        "grid-costs": lambda directory: commands.measure_grid_costs(cedar, directory),
        "commands": lambda directory: commands.measure_other_commands(cedar, hindi, directory),
        "pairs": lambda directory: commands.measure_pairs([cedar, hindi, utsig], directory),
        "estimates": lambda directory: commands.measure_estimates(cedar, directory),
        "release": lambda directory: release.compare_runs(cedar, directory),
        "again": lambda directory: release.compare_finished_run(cedar, directory),
        "models": lambda directory: release.compare_models(cedar, directory),
        "interfaces": partial(interfaces.measure_interfaces, interfaces.iter_experiment_cases),
        "model-interfaces": partial(interfaces.measure_interfaces, interfaces.iter_model_cases),
        "cluster": lambda directory: cluster.measure_overhead(cedar, directory),
        "traffic": lambda directory: cluster.measure_traffic(cedar, directory),
        "sharing": cluster.measure_fair_sharing,
        "snapshots": lambda directory: snapshots.measure_snapshots(cedar, directory),
        "busy": cluster.measure_utilisation,
        "client": lambda directory: client.measure_client_share(cedar, directory),
        "files": client.measure_large_corpus,
        "scans": scaling.measure_large_scans,
        "writers": scaling.measure_many_writers,
        "trials": scaling.measure_many_trials,
        "cores": lambda directory: scaling.estimate_more_cores(cedar, directory),
    }
    for part in set(sys.argv[1:]) - set(parts):
        sys.exit(f"There is no part {part!r}. Choose from: {', '.join(parts)}.")
    print("| What | Measured | Method |\n|---|---|---|")
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
            for measurement in parts[part](Path(directory)):
                print(measurement.format_row(), flush=True)


if __name__ == "__main__":
    main()
