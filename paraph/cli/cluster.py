"""The commands that run a cluster: worker, flower and cluster up."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import paraph
from paraph.cli import options
from paraph.orchestrator.terminal import escape_control_characters

Listen = Annotated[
    str, typer.Option(metavar="ADDRESS", help="An IP address of this machine, or 0.0.0.0 for all.")
]
Port = Annotated[int, typer.Option(min=1, max=65535, metavar="PORT", help="The TCP port to listen on.")]
Certificate = Annotated[
    Path | None, typer.Option(help="A PEM certificate. With --key, only TLS is accepted.")
]
Key = Annotated[Path | None, typer.Option(help="The certificate's private key.")]

group = typer.Typer(
    help="Run a cluster's services without Docker.", no_args_is_help=True, rich_markup_mode=None
)


def worker(
    concurrency: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="The number of processes. Default: one for each core, and at most 4 for each GPU that it uses.",
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="Its name in `status` and Flower, before @host.")] = None,
    queues: Annotated[
        str,
        typer.Option(
            metavar="LIST", help="The queues to serve, such as cpu,gpu. Default: cpu, and gpu if it has one."
        ),
    ] = "",
    allow_user_code: options.AllowUserCode = False,
    task_timeout: options.TaskTimeout = None,
    device: options.Device = None,
    store: options.Store = None,
    broker: options.Broker = None,
) -> None:
    """Execute a cluster's tasks until stopped."""
    from paraph.workers.runtime.worker import RESTART_STATUS

    lab = paraph.Lab(store, broker, task_timeout=task_timeout)
    status = lab.work(concurrency, name, queues.replace(",", " ").split(), allow_user_code)
    if status == RESTART_STATUS:
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    raise typer.Exit(status)


def flower(
    listen: Listen = "127.0.0.1",
    port: Port = 5555,
    folder: Annotated[Path, typer.Option(help="The directory in which it saves the list of tasks.")] = Path(
        "~/.paraph-flower"
    ),
    certificate: Certificate = None,
    key: Key = None,
) -> None:
    """Show a cluster's tasks in a browser. The login is PARAPH_FLOWER_USER and PARAPH_FLOWER_PASSWORD."""
    from paraph.orchestrator.services import monitor
    from paraph.orchestrator.services.endpoint import Endpoint, TlsFiles

    monitor.serve_flower(
        Endpoint(port, listen, TlsFiles.from_paths(certificate, key)), folder.expanduser(), _log_message
    )


@group.command()
def up(
    folder: Annotated[
        Path, typer.Option(help="The directory for the data, the logs and cluster.env.")
    ] = Path("~/.paraph-cluster"),
    workers: Annotated[
        int | None,
        typer.Option(min=0, help="The number of worker processes, or 0. Default: one for each core."),
    ] = None,
    allow_user_code: options.AllowUserCode = False,
    listen: Listen = "127.0.0.1",
    host: Annotated[
        str | None,
        typer.Option(
            help="The name that clients use, as in the certificate. Default: the address or host name."
        ),
    ] = None,
    redis_port: Port = 6379,
    minio_port: Port = 9000,
    flower_port: Port = 5555,
    certificate: Certificate = None,
    key: Key = None,
    ca_file: Annotated[
        Path | None,
        typer.Option(
            envvar="PARAPH_CA_FILE",
            exists=True,
            dir_okay=False,
            resolve_path=True,
            help="The authority that signed the certificate, if it is the lab's own.",
        ),
    ] = None,
) -> None:
    """Run Redis, MinIO, Flower and workers on this machine until Ctrl-C."""
    from paraph.orchestrator.services.config import ClusterConfig
    from paraph.orchestrator.services.endpoint import Endpoint, TlsFiles
    from paraph.orchestrator.services.supervision import run_cluster

    tls = TlsFiles.from_paths(certificate, key)
    redis, minio, monitor = (Endpoint(port, listen, tls) for port in (redis_port, minio_port, flower_port))
    run_cluster(
        ClusterConfig(folder.expanduser().absolute(), redis, minio, monitor, host, ca_file),
        workers,
        _log_message,
        allow_user_code,
    )


def _log_message(message: str) -> None:
    typer.echo(escape_control_characters(message), err=True)
