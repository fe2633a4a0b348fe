"""The configuration of `paraph cluster up`: its directory, endpoints and credentials, and the file cluster.env."""

import secrets
import shlex
import socket
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, SecretStr

from paraph.orchestrator.services.endpoint import Endpoint
from paraph.shared.errors import InputError
from paraph.shared.files import write_atomically
from paraph.shared.settings import Settings

DEFAULT_FLOWER_USER = "paraph"
_ENVIRONMENT_FILE_HEADER = (
    "# Source this file to join the cluster. Whoever reads it can read every signature in the store.\n"
)


class FlowerSettings(Settings):
    """The settings, with Flower's login."""

    user: str | None = Field(None, validation_alias="PARAPH_FLOWER_USER")
    password: SecretStr | None = Field(None, validation_alias="PARAPH_FLOWER_PASSWORD")

    def get_login(self) -> tuple[str, str]:
        """Return the user name and the password, which is required."""
        if self.password is None:
            raise InputError("Flower shows writers' names, so it needs a login. Set PARAPH_FLOWER_PASSWORD.")
        user, password = self.user or DEFAULT_FLOWER_USER, self.password.get_secret_value()
        if not (user + password).isascii():
            raise InputError("Flower accepts only ASCII in PARAPH_FLOWER_USER and PARAPH_FLOWER_PASSWORD.")
        return user, password


@dataclass(frozen=True, repr=False)
class Credentials:
    """The secrets of one cluster."""

    redis_password: str
    access_key: str
    secret_key: str
    flower_password: str
    flower_user: str = DEFAULT_FLOWER_USER

    @classmethod
    def load_or_generate(cls, environment_file: Path) -> Self:
        """Return the credentials of the previous start, so that copies of the file stay valid, or random ones."""
        if not environment_file.exists():
            return cls(*(secrets.token_hex(byte_count) for byte_count in (20, 10, 20, 20)))
        try:
            tokens = shlex.split(environment_file.read_text(encoding="utf-8"), comments=True)
            variables = dict(token.split("=", 1) for token in tokens if "=" in token)
            values = (
                unquote(urlsplit(variables["PARAPH_BROKER"]).password or ""),
                variables["AWS_ACCESS_KEY_ID"],
                variables["AWS_SECRET_ACCESS_KEY"],
                variables["PARAPH_FLOWER_PASSWORD"],
                variables.get("PARAPH_FLOWER_USER") or DEFAULT_FLOWER_USER,
            )
            # With an empty password, Redis requires no authentication and MinIO uses a published default.
            if all(values):
                return cls(*values)
        except (KeyError, ValueError):
            pass
        raise InputError(
            f"{environment_file} is damaged or lacks a password. Delete it to get new credentials."
        )

    def override_flower_login(self, settings: FlowerSettings) -> Self:
        """Return a copy in which the user name and password that `settings` gives take precedence."""
        merged = {
            "user": settings.user or self.flower_user,
            "password": settings.password or SecretStr(self.flower_password),
        }
        user, password = settings.model_copy(update=merged).get_login()
        return replace(self, flower_user=user, flower_password=password)


@dataclass(frozen=True)
class ClusterConfig:
    """Where a cluster keeps its files and listens. The three endpoints differ only in their ports."""

    directory: Path
    redis: Endpoint
    minio: Endpoint
    flower: Endpoint
    public_host: str | None = None
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        ports = [self.redis.port, self.minio.port, self.flower.port]
        if len(set(ports)) < len(ports):
            raise InputError(f"Redis, MinIO and Flower need three different ports, and have {ports}.")

    @property
    def host(self) -> str:
        """The name by which every client, local or remote, connects."""
        return self.public_host or (socket.gethostname() if self.redis.is_wildcard else self.redis.address)

    @property
    def environment_file(self) -> Path:
        return self.directory / "cluster.env"

    def format_instructions(self, flower_user: str) -> str:
        """Return the text that tells the user how to connect."""
        environment_path = shlex.quote(str(self.environment_file))
        login = f"user {flower_user}, password in {self.environment_file.name}"
        lines = [
            f"The cluster is up, with its data and logs in {self.directory}. Ctrl-C stops it.",
            f"  Redis   {self.redis.format_netloc(self.host)}",
            f"  MinIO   {self.minio.format_url(self.host)}",
            f"  Flower  {self.flower.format_url(self.host)}  ({login})",
            "To use it from another shell:",
            f"  . {environment_path}",
        ]
        if self.redis.is_loopback:
            return "\n".join([*lines, "Only this machine can connect. To let others join, give --listen."])
        files_to_copy, ca_assignment = environment_path, ""
        if self.ca_file:
            files_to_copy += f" and {shlex.quote(str(self.ca_file))}"
            ca_assignment = f"PARAPH_CA_FILE={shlex.quote(self.ca_file.name)} "
        lines += [
            f"To join from another machine, copy {files_to_copy} there privately, and run:",
            f"  . ./{self.environment_file.name} && {ca_assignment}paraph worker",
        ]
        if not self.redis.tls:
            lines.append(
                "Without --certificate and --key, signatures and passwords cross the network unencrypted."
            )
        return "\n".join(lines)


def write_environment_file(path: Path, environment: Mapping[str, str]) -> None:
    """Write `environment` as a private file that a POSIX shell can source."""
    lines = (f"export {name}={shlex.quote(value)}\n" for name, value in environment.items())
    write_private_file(path, _ENVIRONMENT_FILE_HEADER + "".join(lines))


def write_private_file(path: Path, text: str) -> None:
    """Write a file atomically, with mode 600 from its creation on."""
    with write_atomically(path) as temporary_path:
        temporary_path.touch(mode=0o600, exist_ok=False)
        temporary_path.write_text(text, encoding="utf-8")
