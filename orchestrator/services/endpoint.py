"""The address, port and TLS files of a server."""

import errno
import http.client
import ipaddress
import socket
import ssl
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from paraph.shared.errors import ClusterError, InputError

LOOPBACK = "127.0.0.1"
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": LOOPBACK, "::": "::1"}


@dataclass(frozen=True)
class TlsFiles:
    """A PEM certificate and its private key."""

    certificate: Path
    key: Path

    @classmethod
    def from_paths(cls, certificate: Path | None, key: Path | None) -> Self | None:
        """Validate --certificate and --key. Return None if neither is given."""
        if certificate is None and key is None:
            return None
        if certificate is None or key is None:
            raise InputError("TLS needs both --certificate and --key.")
        files = cls(certificate.expanduser().absolute(), key.expanduser().absolute())
        files.create_context()
        return files

    def create_context(self) -> ssl.SSLContext:
        """Return a server-side context with these files loaded."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise InputError(
                f"{self.certificate} and {self.key} must be a PEM certificate and its key, without a "
                f"passphrase ({error.strerror})."
            ) from None
        return context


@dataclass(frozen=True)
class Endpoint:
    """The socket on which a server listens."""

    port: int
    address: str = LOOPBACK
    tls: TlsFiles | None = None

    def __post_init__(self) -> None:
        try:
            ipaddress.ip_address(self.address)
        except ValueError:
            raise InputError(
                f"Cannot listen on {self.address!r}. Give an IP address of this machine, or 0.0.0.0 for all."
            ) from None

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.address).is_loopback

    @property
    def is_wildcard(self) -> bool:
        return self.address in _LOOPBACK_BY_WILDCARD

    @property
    def local_host(self) -> str:
        """The address by which this machine connects to it."""
        return _LOOPBACK_BY_WILDCARD.get(self.address, self.address)

    def format_netloc(self, host: str | None = None) -> str:
        """Return host:port. The default host is `local_host`."""
        host = host or self.local_host
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"

    def format_url(self, host: str | None = None) -> str:
        """Return the HTTP or HTTPS URL. The default host is `local_host`."""
        return f"{'https' if self.tls else 'http'}://{self.format_netloc(host)}"

    def check_port_free(self, service_name: str) -> None:
        """Raise ClusterError unless a server can bind to this address and port."""
        family = socket.AF_INET6 if ":" in self.address else socket.AF_INET
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((self.address, self.port))
            except OSError as error:
                advice = "Check the address and the port."
                if error.errno == errno.EADDRINUSE:
                    advice = "Stop the process that uses it, or choose another port."
                raise ClusterError(
                    f"{service_name} cannot listen on {self.format_netloc(self.address)}: {error.strerror}. {advice}"
                ) from None

    def is_healthy(self, path: str) -> bool:
        """Return whether GET `path` gives status 200. It sends no secret, so the certificate is not verified."""
        if self.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
            connection: http.client.HTTPConnection = http.client.HTTPSConnection(
                self.local_host, self.port, timeout=2, context=context
            )
        else:
            connection = http.client.HTTPConnection(self.local_host, self.port, timeout=2)
        try:
            with closing(connection):
                connection.request("GET", path)
                return connection.getresponse().status == http.HTTPStatus.OK
        except (OSError, http.client.HTTPException):
            return False
