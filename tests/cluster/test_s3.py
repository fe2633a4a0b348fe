"""The S3 store against real MinIO, and against a loopback server for responses that MinIO never sends."""

import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import urllib3
from minio.credentials import AssumeRoleProvider

from paraph.orchestrator.services.endpoint import LOOPBACK
from paraph.shared.errors import InputError, MissingError, StoreError, StoreUnreachableError
from paraph.shared.store import open_store, s3

OK = (200, {"ETag": '"1"'}, "")
OPERATIONS = {
    "get": lambda store: store.get("runs/a"),
    "put": lambda store: store.put("runs/a", b"data"),
    "exists": lambda store: store.exists("runs/a"),
    "list": lambda store: store.list("runs/"),
}


def make_error_response(status, code):
    body = f"<Error><Code>{code}</Code><Message>The server's message.</Message></Error>"
    return status, {"Content-Type": "application/xml"}, body


class ScriptedHandler(BaseHTTPRequestHandler):
    """Sends the server's `responses` in order, and then repeats the last. It records each request's body."""

    def handle_request(self):
        body, length = b"", int(self.headers.get("Content-Length", 0))
        while len(body) < length and (chunk := self.rfile.read(min(2**18, length - len(body)))):
            body += chunk
            time.sleep(self.server.read_delay_seconds)
        self.server.bodies.append(body)
        responses = self.server.responses
        status, headers, text = responses.pop(0) if len(responses) > 1 else responses[0]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(text)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else text.encode())

    do_GET = do_PUT = do_HEAD = handle_request


@pytest.fixture
def open_bucket(monkeypatch):
    def open_with_settings(**env):
        for name, value in ({"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"} | env).items():
            monkeypatch.setenv(name, value)
        return open_store("s3://paraph/lab")

    return open_with_settings


@pytest.fixture
def server(open_bucket, monkeypatch):
    """A scripted server. `server.open_store(*responses)` returns a store that uses it."""

    def open_scripted_store(*responses):
        server.responses = list(responses)
        return open_bucket(AWS_ENDPOINT_URL=f"http://{LOOPBACK}:{server.server_port}")

    monkeypatch.setattr(urllib3.Retry, "sleep", lambda *_: None)
    with HTTPServer((LOOPBACK, 0), ScriptedHandler) as server:
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**18)
        server.bodies, server.read_delay_seconds, server.open_store = [], 0, open_scripted_store
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def create_temporary_keys(servers, action):
    statement = {"Effect": "Allow", "Action": [action], "Resource": ["arn:aws:s3:::*"]}
    keys = AssumeRoleProvider(
        sts_endpoint=servers.env["AWS_ENDPOINT_URL"],
        access_key=servers.env["AWS_ACCESS_KEY_ID"],
        secret_key=servers.env["AWS_SECRET_ACCESS_KEY"],
        policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
        region="us-east-1",
        http_client=urllib3.PoolManager(),
    ).retrieve()
    return servers.env | {
        "AWS_ACCESS_KEY_ID": keys.access_key,
        "AWS_SECRET_ACCESS_KEY": keys.secret_key,
        "AWS_SESSION_TOKEN": keys.session_token,
    }


def assert_store_contract(store):
    contents = {"sizes/a/b.npz": b"12345", "sizes/empty": b"", "sizes/large": bytes(range(256)) * 1001}
    for key, data in contents.items():
        store.put(key, data)
        assert store.exists(key)
        assert store.get(key) == data
    sizes = {key: info.size_bytes for key, info in store.list("sizes/").items()}
    assert sizes == {key: len(data) for key, data in contents.items()}
    store.delete("sizes/a/b.npz")
    assert not store.exists("sizes/a/b.npz")
    with pytest.raises(MissingError):
        store.get("sizes/a/b.npz")


def test_directory_stores_lists_and_deletes_objects(tmp_path):
    assert_store_contract(open_store(str(tmp_path)))


@pytest.mark.slow
def test_bucket_stores_lists_and_deletes_objects_with_temporary_keys(cluster_servers, open_bucket):
    assert_store_contract(open_bucket(**create_temporary_keys(cluster_servers, "s3:*")))


@pytest.mark.slow
def test_missing_permission_is_reported(cluster_servers, open_bucket):
    open_bucket(**cluster_servers.env).put("runs/a", b"data")
    store = open_bucket(**create_temporary_keys(cluster_servers, "s3:GetObject"))
    assert store.get("runs/a") == b"data"
    with pytest.raises(StoreError, match=r"refuses to write runs/a \(AccessDenied.*AWS_ACCESS_KEY_ID"):
        store.put("runs/a", b"other")


@pytest.mark.slow
def test_token_of_other_keys_is_named_but_not_printed(cluster_servers, open_bucket):
    with pytest.raises(StoreError, match="AWS_SESSION_TOKEN") as error:
        open_bucket(**cluster_servers.env, AWS_SESSION_TOKEN="left-over").list("runs/")
    assert "left-over" not in str(error.value)


@pytest.mark.slow
def test_upload_may_take_longer_than_the_connect_timeout(server, monkeypatch):
    """The server reads 96 chunks at 30 ms each. The socket buffers hold at most a quarter of the data."""
    monkeypatch.setattr(s3, "CONNECT_TIMEOUT_SECONDS", 1)
    server.read_delay_seconds = 0.03
    data = bytes(range(256)) * 96 * 2**10
    server.open_store(OK).put("weights/a", data)
    assert len(server.bodies) == 1 and server.bodies[0] == data


@pytest.mark.parametrize(
    ("host", "env", "region"),
    [
        ("s3.eu-west-2.amazonaws.com", {}, "eu-west-2"),
        ("s3.dualstack.eu-west-2.amazonaws.com", {"AWS_REGION": "us-west-1"}, "eu-west-2"),
        ("s3.amazonaws.com", {"AWS_DEFAULT_REGION": "sa-east-1"}, "sa-east-1"),
        (LOOPBACK, {"AWS_REGION": "lab", "AWS_DEFAULT_REGION": "sa-east-1"}, "lab"),
        (LOOPBACK, {"AWS_REGION": "", "AWS_DEFAULT_REGION": "sa-east-1"}, "sa-east-1"),
        (LOOPBACK, {}, "us-east-1"),
    ],
)
def test_region_of_the_endpoint_takes_precedence_over_the_settings(
    open_bucket, monkeypatch, host, env, region
):
    monkeypatch.setattr("urllib3.PoolManager.urlopen", lambda *_, **__: pytest.fail("A request was sent."))
    client = open_bucket(AWS_ENDPOINT_URL=f"https://{host}", **env)._client
    assert f"%2F{region}%2Fs3" in client.presigned_get_object("paraph", "key")


def test_invalid_region_is_named(open_bucket):
    with pytest.raises(InputError, match=r"AWS_REGION.*eu west"):
        open_bucket(AWS_ENDPOINT_URL=f"http://{LOOPBACK}", AWS_REGION="eu west")


@pytest.mark.parametrize(
    "response",
    [
        (429, {"Content-Type": "text/html", "Retry-After": "1"}, "<html>Slow down"),
        make_error_response(429, "TooManyRequests"),
        make_error_response(400, "RequestTimeout"),
        make_error_response(409, "OperationAborted"),
        make_error_response(503, "SlowDown"),
    ],
)
def test_transient_error_is_retried_with_the_same_body_and_then_reported_as_unreachable(server, response):
    store = server.open_store(response, response, OK, response)
    store.put("runs/a", b"data")
    assert server.bodies == [b"data"] * 3
    with pytest.raises(StoreUnreachableError, match="busy"):
        store.put("runs/a", b"data")


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (make_error_response(507, "XMinioStorageFull"), r"\(XMinioStorageFull: The server's message.\)\.$"),
        (make_error_response(400, "ExpiredToken"), "ExpiredToken: The server's message.*AWS_SESSION_TOKEN"),
        (make_error_response(400, "AuthorizationHeaderMalformed"), "HeaderMalformed: .*AWS_REGION"),
        (make_error_response(403, "RequestTimeTooSkewed"), "RequestTimeTooSkewed: The server's message"),
        ((403, {"Content-Type": "text/html"}, "<html>Log in"), "is not an S3 server"),
        ((400, {"Content-Type": "application/xml"}, "<html><br>"), "is not an S3 server"),
    ],
)
def test_permanent_error_quotes_the_server(server, response, message):
    with pytest.raises(StoreError, match=message) as error:
        server.open_store(response).put("runs/a", b"data")
    assert not isinstance(error.value, StoreUnreachableError)


@pytest.mark.parametrize("page", ["<!doctype html><p>Log in", "<html><p>Log in</p></html>"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_web_page_is_never_accepted_as_a_response(server, operation, page):
    with pytest.raises(StoreError, match=r"is not an S3 server.*AWS_ENDPOINT_URL"):
        OPERATIONS[operation](server.open_store((200, {"Content-Type": "text/html"}, page)))
