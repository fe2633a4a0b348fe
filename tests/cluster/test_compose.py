"""docker-compose.yml, as far as it can be tested without a Docker engine."""

import json
import os
import re
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from redis import AuthenticationError, Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from paraph import draw_corpus
from paraph.orchestrator.services import programs
from paraph.orchestrator.services.service import SupervisedProcess
from tests.cluster.commands import PARAPH, ROOT, SMALL_RUN, build_environment, make_certificates
from tests.cluster.servers import find_free_port
from tests.commands import wait_until

pytestmark = pytest.mark.slow

COMPOSE = programs.Program("docker-compose", "docker-compose")
SERVERS = ("redis", "minio", "flower")
PASSWORDS = {f"PARAPH_{server.upper()}_PASSWORD": secrets.token_hex(20) for server in SERVERS}
TLS_SETTINGS = {"COMPOSE_FILE": "docker-compose.yml:deploy/compose.tls.yml"}


def run_compose_config(settings):
    command = [
        COMPOSE.find_executable(),
        "--env-file=deploy/env.example",
        "--profile=*",
        "config",
        "--format=json",
    ]
    return subprocess.run(command, cwd=ROOT, env=build_environment(settings), capture_output=True, text=True)


def load_services(settings):
    result = run_compose_config(PASSWORDS | settings)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@pytest.mark.parametrize("name", PASSWORDS)
def test_no_password_has_a_default(name):
    result = run_compose_config(PASSWORDS | {name: ""})
    assert result.returncode
    assert name in result.stderr


def test_ports_are_published_on_loopback_by_default():
    for settings, address in (({}, "127.0.0.1"), ({"PARAPH_LISTEN": "0.0.0.0"}, "0.0.0.0")):
        ports = [port for service in load_services(settings).values() for port in service.get("ports", [])]
        assert [port["host_ip"] for port in ports] == [address] * 3


def test_invariants_that_compose_does_not_check():
    services = load_services({})
    for service in services.values():
        assert all("healthcheck" in services[dependency] for dependency in service.get("depends_on", []))
        if "build" in service:
            assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()
        arguments = str([service["command"], service.get("healthcheck")])
        assert not any(password in arguments for password in PASSWORDS.values())
    worker = services["worker"]
    assert worker["stop_grace_period"] == "5m0s"
    assert not {"ports", "container_name"} & set(worker), "These keys prevent --scale."
    (cache,) = worker["volumes"]
    assert (cache["type"], cache["target"]) == ("volume", worker["environment"]["TMPDIR"])
    # Compose names a built image after its project and service.
    assert (services["orchestrator"]["image"], worker.get("image")) == ("paraph-worker", None)
    assert "build" not in services["orchestrator"]


def test_another_machine_connects_to_the_servers_by_name():
    environment = load_services({"PARAPH_SERVER": "lab-1"})["worker"]["environment"]
    assert environment["PARAPH_BROKER"].endswith("@lab-1:6379/0")
    assert environment["AWS_ENDPOINT_URL"] == "http://lab-1:9000"


def test_flower_connects_to_the_workers_store_and_runs_belong_to_the_hosts_user():
    for settings in ({}, TLS_SETTINGS | {"PARAPH_TLS": "/tls"}):
        services = load_services(settings | {"USER": "ada"})
        flower, worker = (services[name]["environment"] for name in ("flower", "worker"))
        names = (
            "PARAPH_BROKER",
            "PARAPH_STORE",
            "AWS_ENDPOINT_URL",
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
        )
        assert [flower[name] for name in names] == [worker[name] for name in names]
        assert services["orchestrator"]["environment"]["PARAPH_USER"] == "ada"


def test_example_file_lists_every_setting():
    text = "".join((ROOT / file).read_text() for file in ("docker-compose.yml", "deploy/compose.tls.yml"))
    example = (ROOT / "deploy/env.example").read_text()
    assert set(re.findall(r"\$\{(PARAPH_\w+)", text)) == set(re.findall(r"(PARAPH_\w+)=", example))


@dataclass(frozen=True)
class Container:
    """A service's command and environment, with `root` as its file system and loopback as its network."""

    service: dict
    root: Path

    def mount_volumes(self):
        self.root.mkdir()
        for volume in self.service.get("volumes", []):
            target = self.root / volume["target"].lstrip("/")
            target.parent.mkdir(exist_ok=True)
            if volume.get("read_only"):
                target.symlink_to(volume["source"])
            else:
                target.mkdir()

    def build_command(self, *arguments):
        image = self.service.get("image", "")
        entrypoint = PARAPH
        if "silo" in image:
            entrypoint = [str(programs.MINIO.find_executable())]
        elif "redis" in image:
            entrypoint = []
        return [*entrypoint, *map(self._translate_paths, arguments or self.service["command"])]

    @property
    def env(self):
        path = [
            str(programs.REDIS.find_executable().parent),
            str(Path(sys.executable).parent),
            os.environ["PATH"],
        ]
        settings = {name: self._translate_paths(value) for name, value in self.service["environment"].items()}
        return build_environment(settings | {"PATH": os.pathsep.join(path)})

    def is_healthy(self):
        kind, *arguments = map(self._translate_paths, self.service["healthcheck"]["test"])
        command = ["sh", "-c", *arguments] if kind == "CMD-SHELL" else arguments
        return subprocess.run(command, env=self.env, capture_output=True).returncode == 0

    def _translate_paths(self, text):
        """Map the container's paths into `root`, and its host names to loopback."""
        text = re.sub(r"(?<!\S)/(data|out|tls)\b", lambda path: f"{self.root}{path[0]}", text)
        return re.sub(r"0\.0\.0\.0|(?<=[@/])(redis|minio)(?=:)", "127.0.0.1", text).replace("$$", "$")


@contextmanager
def start_services(directory, settings):
    """Start what `docker compose up` would, in the same order, and yield the containers by name."""
    ports = {f"PARAPH_{server.upper()}_PORT": str(find_free_port()) for server in SERVERS}
    services = load_services(ports | settings)
    containers = {name: Container(service, directory / name) for name, service in services.items()}
    for container in containers.values():
        container.mount_volumes()
    assert not any(containers[name].is_healthy() for name in SERVERS)

    with ExitStack() as stack:

        def start_container(name):
            container = containers[name]
            process = SupervisedProcess(container.build_command(), container.env, directory / f"{name}.log")
            stack.callback(process.kill)
            return process

        processes = [start_container("redis"), start_container("minio")]
        wait_until(lambda: containers["redis"].is_healthy() and containers["minio"].is_healthy())
        processes += [start_container("flower"), start_container("worker")]
        wait_until(lambda: "Flower is at" in (directory / "flower.log").read_text())
        wait_until(lambda: "Working for" in (directory / "worker.log").read_text())
        assert containers["flower"].is_healthy()
        yield containers

        port, uses_tls = int(ports["PARAPH_REDIS_PORT"]), "PARAPH_TLS" in settings
        with pytest.raises(AuthenticationError):
            Redis("127.0.0.1", port, ssl=uses_tls, ssl_cert_reqs="none", retry=Retry(NoBackoff(), 0)).keys()
        assert all(process.exit_status is None for process in processes)
        visible_text = str([psutil.Process(process.pid).cmdline() for process in processes])
        visible_text += "".join(log.read_text() for log in directory.glob("*.log"))
        assert not any(password in visible_text for password in PASSWORDS.values())


def test_its_commands_run_an_experiment_as_plain_processes(tmp_path):
    corpus = tmp_path / "corpus"
    draw_corpus(corpus, writers=6, genuine=5, forgeries=4)
    with start_services(tmp_path, {}) as containers:
        orchestrator = containers["orchestrator"]
        command = orchestrator.build_command(*SMALL_RUN, f"--corpus={corpus}", "--out", "/out", "--no-html")
        subprocess.run(command, env=orchestrator.env, check=True, timeout=180)
        assert len((orchestrator.root / "out/trials.csv").read_text().splitlines()) == 1 + 6


def test_its_services_connect_to_each_other_under_tls(tmp_path):
    certificates = make_certificates(tmp_path / "certificates")
    with start_services(tmp_path, TLS_SETTINGS | {"PARAPH_TLS": str(certificates)}) as containers:
        orchestrator = containers["orchestrator"]
        assert orchestrator.env["AWS_ENDPOINT_URL"].startswith("https://")
        subprocess.run(orchestrator.build_command("status"), env=orchestrator.env, check=True, timeout=180)
