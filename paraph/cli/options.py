"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

Store = Annotated[
    str | None, typer.Option(help="A directory or s3://bucket/prefix. Default: PARAPH_STORE, then .paraph.")
]
Broker = Annotated[
    str | None,
    typer.Option(
        help="A Redis URL. Prefer PARAPH_BROKER, which `ps` does not show. With neither, the run is local."
    ),
]
Jobs = Annotated[
    int | None,
    typer.Option(
        help="Processes on this machine. Default: one for each core. With 1, no process is started."
    ),
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's name, as `paraph status` lists it.")]
Corpus = Annotated[Path, typer.Option(help="A directory of scans, or a CSV manifest.")]
Out = Annotated[Path | None, typer.Option(help="The directory for report.html, summary.csv and trials.csv.")]
NoHtml = Annotated[bool, typer.Option("--no-html", help="Write the CSV files only.")]
Scores = Annotated[bool, typer.Option("--scores", help="Also write every score, with its writer and file.")]
Images = Annotated[
    bool, typer.Option("--images", help="Let the page show the signatures behind the worst errors.")
]
Claims = Annotated[
    bool, typer.Option("--claims", help="Also write claims.csv, which --protocol can run again.")
]
Baseline = Annotated[
    str | None, typer.Option(metavar="SYSTEM", help="Test the other systems against this one.")
]
Along = Annotated[
    str | None,
    typer.Option(metavar="KEY", help="Test systems that differ only in this key, such as classifier."),
]


def prepare_local_pool(jobs: int | None, broker: str | None) -> None:
    """Start the fork server of a local run, so that its imports overlap those of the command."""
    if jobs != 1 and not (broker or os.environ.get("PARAPH_BROKER")):
        from paraph.workers.runtime.fork_server import start_fork_server

        start_fork_server()


def _load_plugin_files(files: list[Path] | None) -> None:
    if files:
        from paraph.workers.runtime.local_plugins import load_plugin_file

        for file in files:
            load_plugin_file(file)


Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plug-in",
        metavar="FILE.py",
        callback=_load_plugin_files,
        help="Run this file, and use its components. Repeatable.",
    ),
]


def _select_device(device: str | None) -> None:
    """Set the device in the environment, which every process of the command inherits."""
    if device:
        from paraph.shared.settings import DEVICE_VARIABLE
        from paraph.workers.networks.gpus import list_gpus

        os.environ[DEVICE_VARIABLE] = device
        list_gpus()


Device = Annotated[
    str | None,
    typer.Option(
        metavar="auto|cpu|cuda|cuda:N|mps",
        callback=_select_device,
        help="Where networks run on this machine. Default: PARAPH_DEVICE, then auto, which takes a usable CUDA GPU.",
    ),
]
AllowUserCode = Annotated[
    bool,
    typer.Option(
        "--allow-user-code",
        envvar="PARAPH_ALLOW_USER_CODE",
        help="Run the plug-ins that clients submit. Whoever can submit a run can then execute code here.",
    ),
]
TaskTimeout = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        envvar="PARAPH_TASK_TIMEOUT",
        help="Kill and fail a task that takes longer. Default: none.",
    ),
]
Pdb = Annotated[
    bool, typer.Option("--pdb", help="Run in this process, and open Python's debugger at the first failure.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Writers = Annotated[str | None, typer.Option(metavar="LIST", help="Use only these writers, such as 1-27,40.")]
Exclude = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH_OR_GLOB", help="Leave out a file, a directory or a pattern. Repeatable."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a key: protocol.repetitions=2, system.angles=30,60."
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Do it even if the run belongs to another person.")]
