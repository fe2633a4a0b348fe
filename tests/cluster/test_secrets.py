"""Signatures are personal data. These tests check who can connect to a cluster, and that no secret leaks."""

import base64
import ipaddress
import ssl
from contextlib import closing
from http import HTTPStatus

import psutil
import pytest
import urllib3
from redis import AuthenticationError, Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from paraph import Lab, ParaphError, draw_corpus
from tests.cluster.commands import SMALL_RUN, ClusterUpProcess, get_tls_options, make_certificates, run_paraph
from tests.commands import Shell

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    """A cluster under TLS with its own certificate authority, after a run."""
    directory = tmp_path_factory.mktemp("secrets")
    corpus = directory / "corpus"
    draw_corpus(corpus, writers=6, genuine=5, forgeries=4)
    tls_options = get_tls_options(make_certificates(directory / "tls"))
    with closing(ClusterUpProcess(directory / "cluster", "--workers=1", *tls_options)) as up:
        up.report_directory = directory / "out"
        run = run_paraph(*SMALL_RUN, "--corpus", corpus, "--out", up.report_directory, env=up.env)
        assert run.returncode == 0, run.stderr
        status = Shell(directory, up.env).invoke("status", "small", "--json")
        up.client_output = run.stdout + run.stderr + status.stdout
        yield up


@pytest.fixture
def environment(up, monkeypatch):
    """Set the cluster's variables in this process, and return the monkeypatch that changes them."""
    for name, value in up.env.items():
        monkeypatch.setenv(name, value)
    return monkeypatch


def contains_secret(up, data):
    raw_bytes = data.encode() if isinstance(data, str) else data
    return any(secret.encode() in raw_bytes for secret in up.secrets)


def test_only_the_three_ports_are_open_and_only_on_loopback(up):
    addresses = [
        connection.laddr
        for process in up.process_tree
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert {address.port for address in addresses} == set(up.ports.values())
    assert all(ipaddress.ip_address(address.ip).is_loopback for address in addresses)


def test_every_service_requires_authentication(up):
    ports, ca_file = up.ports, up.env["PARAPH_CA_FILE"]
    with pytest.raises(AuthenticationError):
        Redis("127.0.0.1", ports["redis"], ssl=True, ssl_ca_certs=ca_file, retry=Retry(NoBackoff(), 0)).keys()
    with urllib3.PoolManager(ssl_context=ssl.create_default_context(cafile=ca_file)) as pool:
        for path in ("/", "/paraph", "/paraph/runs/small.json", "/minio/v2/metrics/cluster"):
            response = pool.request("GET", f"https://127.0.0.1:{ports['minio']}{path}")
            assert response.status == HTTPStatus.FORBIDDEN, path
        assert pool.request("GET", f"https://127.0.0.1:{ports['flower']}/").status == HTTPStatus.UNAUTHORIZED


def test_no_secret_is_printed_logged_or_reported(up):
    assert not contains_secret(up, up.output + up.client_output)
    files = [*up.directory.glob("*.log"), *up.report_directory.rglob("*.*")]
    assert {"worker.log", "flower.log", "minio.log", "redis.log", "trials.csv"} <= {
        file.name for file in files
    }
    assert not [file for file in files if contains_secret(up, file.read_bytes())]


def test_no_secret_is_in_a_process_list(up):
    assert not contains_secret(up, str([process.cmdline() for process in up.process_tree]))


def test_no_secret_is_in_a_task(up):
    redis_commands = "".join(file.read_text("latin-1") for file in up.directory.rglob("*.incr.aof"))
    bodies = [base64.b64decode(text.partition('"')[0]) for text in redis_commands.split('"body": "')[1:]]
    assert any(b"plan_id" in body for body in bodies)
    assert not contains_secret(up, redis_commands)
    assert not contains_secret(up, b"".join(bodies))


def test_no_secret_is_in_the_store(up, environment):
    store = Lab().store
    keys = store.list("")
    assert "runs/small.json" in keys
    assert not [key for key in keys if contains_secret(up, store.get(key))]


def test_certificate_of_another_authority_is_rejected(environment, tmp_path):
    environment.setenv("PARAPH_CA_FILE", str(make_certificates(tmp_path) / "ca.crt"))
    with pytest.raises(ParaphError, match=r"store.*certificate verify failed.*PARAPH_CA_FILE"):
        Lab().runs()
    with pytest.raises(ParaphError, match=r"Redis.*fails TLS.*certificate verify failed.*PARAPH_CA_FILE"):
        Lab().submit("radon-dtw", tmp_path)


@pytest.mark.parametrize(
    "name", ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "PARAPH_BROKER"]
)
def test_missing_credential_is_named(environment, tmp_path, name):
    environment.delenv(name)
    with pytest.raises(ParaphError, match=name):
        Lab().submit("radon-dtw", tmp_path)


@pytest.mark.parametrize("user_info", ["", ":mistyped@"])
def test_missing_or_wrong_redis_password_is_named_but_not_printed(up, environment, tmp_path, user_info):
    environment.setenv("PARAPH_BROKER", f"rediss://{user_info}127.0.0.1:{up.ports['redis']}/0")
    with pytest.raises(ParaphError, match="password in PARAPH_BROKER") as error:
        Lab().submit("radon-dtw", tmp_path)
    assert "mistyped" not in str(error.value)


def test_wrong_secret_key_is_named_but_not_printed(up, environment):
    environment.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(ParaphError, match="AWS_SECRET_ACCESS_KEY") as error:
        Lab().runs()
    assert "mistyped" not in str(error.value)
    assert not contains_secret(up, str(error.value))
