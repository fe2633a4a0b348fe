"""Real Redis and MinIO on free loopback ports. A missing program is an error, never a skip."""

import secrets
import socket
from contextlib import suppress

from paraph.orchestrator.services.endpoint import LOOPBACK, Endpoint
from paraph.orchestrator.services.servers import MinioServer, RedisServer

# These are below the ephemeral ports, so no outgoing connection takes the port of a killed server.
_CANDIDATE_PORTS = secrets.SystemRandom().sample(range(10_000, 32_000), 2_000)


def find_free_port():
    while True:
        port = _CANDIDATE_PORTS.pop()
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port


class ClusterServers:
    """A running `redis` and `minio`, and the environment `env` that connects to them."""

    def __init__(self, directory):
        password, access_key, secret_key = (secrets.token_hex(10) for _ in range(3))
        self.redis = RedisServer(directory / "redis", Endpoint(find_free_port()), password)
        self.minio = MinioServer(directory / "minio", Endpoint(find_free_port()), access_key, secret_key)
        self.env = {
            "PARAPH_BROKER": self.redis.format_url(),
            "PARAPH_STORE": "s3://paraph",
            "AWS_ENDPOINT_URL": self.minio.endpoint.format_url(),
            "AWS_ACCESS_KEY_ID": access_key,
            "AWS_SECRET_ACCESS_KEY": secret_key,
        }
        try:
            self.minio.launch()
            self.redis.start()
            self.minio.wait_until_ready()
        except BaseException:
            self.close()
            raise

    def close(self):
        self.redis.kill()
        self.minio.kill()
