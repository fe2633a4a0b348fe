"""A TCP proxy that counts the bytes that a server sends."""

import socket
import threading
from contextlib import suppress
from socketserver import ThreadingTCPServer

from paraph.orchestrator.services.endpoint import LOOPBACK


class CountingProxy(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, server_port):
        super().__init__((LOOPBACK, 0), None)
        self.url = f"http://{LOOPBACK}:{self.server_address[1]}"
        self._server_port = server_port
        self._chunk_sizes = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def sent_bytes(self):
        return sum(self._chunk_sizes)

    def finish_request(self, client, _):
        with socket.create_connection((LOOPBACK, self._server_port)) as server:
            threading.Thread(target=_relay_bytes, args=(client, server, []), daemon=True).start()
            _relay_bytes(server, client, self._chunk_sizes)

    def close(self):
        self.shutdown()
        self.server_close()


def _relay_bytes(source, target, chunk_sizes):
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    with suppress(OSError):
        while chunk := source.recv(2**18):
            chunk_sizes.append(len(chunk))
            target.sendall(chunk)
        target.shutdown(socket.SHUT_WR)
