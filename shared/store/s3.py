"""A store in a MinIO or S3 bucket. It uses plain S3 calls only."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any
from xml.etree.ElementTree import ParseError

import certifi
import urllib3
from minio import Minio
from minio.error import MinioException, S3Error, ServerError
from minio.helpers import BaseURL, check_bucket_name

from paraph.shared.errors import InputError, MissingError, ParaphError, StoreError, StoreUnreachableError
from paraph.shared.settings import Settings
from paraph.shared.store.base import ObjectInfo, Store

CONNECT_TIMEOUT_SECONDS = 5
"""urllib3 also applies this timeout to each write of a request body."""
READ_TIMEOUT_SECONDS = 30

_UPLOAD_CHUNK_BYTES = 64 * 2**10
_MAX_PUT_BYTES = 5 * 2**30
_ENDPOINT_PATTERN = re.compile(
    r"(?P<scheme>https?)://(?P<address>([\w.-]+|\[[0-9a-f:]+\])(:(?P<port>\d+))?)/?"
)
_MISSING_CODES = ("NoSuchKey", "NoSuchBucket")
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_CODES = ("RequestTimeout", "IncompleteBody", "OperationAborted", "ConditionalRequestConflict")
"""S3 sends these with status 400 or 409, which it also uses for permanent errors."""
_KEY_VARIABLES = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


class _Retry(urllib3.Retry):
    """Also retries status 400 and 409, but returns the last such response, so that its S3 error code is kept."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        if status_code in (HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT):
            return bool(self.total)
        return super().is_retry(method, status_code, has_retry_after)


class _ChunkingPoolManager(urllib3.PoolManager):
    """Sends a body in chunks, so that the socket timeout limits a stall and not the whole upload."""

    def urlopen(self, method: str, url: str, redirect: bool = True, **options: Any) -> Any:  # type: ignore[override]
        body = options.get("body")
        if isinstance(body, bytes) and len(body) > _UPLOAD_CHUNK_BYTES:
            offsets = range(0, len(body), _UPLOAD_CHUNK_BYTES)
            options["body"] = [memoryview(body)[offset : offset + _UPLOAD_CHUNK_BYTES] for offset in offsets]
        return super().urlopen(method, url, redirect, **options)


class _Client(Minio):
    """Signs a large request without its body over HTTP too, as minio does over HTTPS.

    SHA-256 on both sides would take 40% of a transfer's CPU time. Each read checks a bundle's own checksum.
    """

    def _build_headers(
        self, host: str, headers: Any = None, body: bytes | None = None, creds: Any = None
    ) -> Any:
        if not body or len(body) <= _UPLOAD_CHUNK_BYTES or self._base_url.is_https:
            return super()._build_headers(host, headers, body, creds)
        headers, date = super()._build_headers(host, headers, None, creds)
        return headers | {"Content-Length": str(len(body)), "x-amz-content-sha256": "UNSIGNED-PAYLOAD"}, date


class S3Store(Store):
    """The objects under `s3://bucket/prefix`. The first `put` creates the bucket."""

    def __init__(self, location: str) -> None:
        self._bucket, _, prefix = location[len("s3://") :].partition("/")
        if "@" in self._bucket:
            raise InputError(f"The store's URL contains credentials. Remove them, and set {_KEY_VARIABLES}.")
        try:
            check_bucket_name(self._bucket, strict=True)
        except ValueError:
            raise InputError(
                f"{self._bucket!r} cannot name a bucket. Use 3 to 63 lowercase letters, digits, dots and hyphens."
            ) from None
        self._prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        self.location = f"s3://{self._bucket}/{self._prefix}".rstrip("/")
        self._settings = Settings.from_environment()
        self._clients_by_pid = {os.getpid(): self._create_client()}

    def get(self, key: str) -> bytes:
        with self._translate_errors("read", key):
            response = self._client.get_object(self._bucket, self._prefix + key)
            try:
                _reject_html(response.headers.get("content-type"))
                return response.read()
            finally:
                response.close()
                response.release_conn()

    def put(self, key: str, data: bytes) -> None:
        try:
            self._put_object(key, data)
        except MissingError:
            self._create_bucket()
            self._put_object(key, data)

    def exists(self, key: str) -> bool:
        with suppress(MissingError), self._translate_errors("read", key):
            _reject_html(self._client.stat_object(self._bucket, self._prefix + key).content_type)
            return True
        return False

    def list(self, prefix: str) -> dict[str, ObjectInfo]:
        listing = {}
        with suppress(MissingError), self._translate_errors("list", prefix):
            for item in self._client.list_objects(self._bucket, self._prefix + prefix, recursive=True):
                if item.object_name and item.last_modified:
                    key = item.object_name.removeprefix(self._prefix)
                    listing[key] = ObjectInfo(item.last_modified.timestamp(), item.size or 0)
        return listing

    def delete(self, key: str) -> None:
        with suppress(MissingError), self._translate_errors("delete", key):
            self._client.remove_object(self._bucket, self._prefix + key)

    @property
    def _client(self) -> Minio:
        # A client that is inherited across a fork shares its sockets, and returns other keys' bytes.
        if os.getpid() not in self._clients_by_pid:
            self._clients_by_pid[os.getpid()] = self._create_client()
        return self._clients_by_pid[os.getpid()]

    def _create_client(self) -> Minio:
        settings = self._settings
        if not (settings.endpoint and settings.access_key and settings.secret_key):
            raise InputError(f"{self.location} needs AWS_ENDPOINT_URL, {_KEY_VARIABLES}.")
        url = _ENDPOINT_PATTERN.fullmatch(settings.endpoint.lower())
        if not url or int(url["port"] or 0) >= 2**16:
            raise InputError(
                "AWS_ENDPOINT_URL must be http://host:port or https://host:port, with no path or credentials."
            )
        pool = _ChunkingPoolManager(
            maxsize=16,
            timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT_SECONDS, read=READ_TIMEOUT_SECONDS),
            retries=_Retry(
                total=3,
                read=1,
                backoff_factor=0.2,
                status_forcelist=_TRANSIENT_STATUSES,
                respect_retry_after_header=False,
            ),
            ca_certs=settings.ca_file or certifi.where(),
        )
        try:
            # For AWS, the client derives the host from `region`, so a region in the endpoint must take precedence.
            parsed_url = BaseURL(url[0], None)
            return _Client(
                endpoint=url["address"],
                access_key=settings.access_key.get_secret_value(),
                secret_key=settings.secret_key.get_secret_value(),
                session_token=settings.session_token.get_secret_value() if settings.session_token else None,
                secure=url["scheme"] == "https",
                region=(parsed_url.is_aws_host and parsed_url.region) or settings.region,
                http_client=pool,
            )
        except ValueError as error:
            raise InputError(f"Check AWS_ENDPOINT_URL and AWS_REGION: {error}.") from None

    def _put_object(self, key: str, data: bytes) -> None:
        with self._translate_errors("write", key):
            result = self._client.put_object(
                self._bucket, self._prefix + key, io.BytesIO(data), len(data), part_size=_MAX_PUT_BYTES
            )
            # An ordinary web server may return status 200 and store nothing.
            if not result.etag:
                raise MinioException("The response to PUT has no ETag.")

    def _create_bucket(self) -> None:
        with self._translate_errors("create", "its bucket"):
            try:
                self._client.make_bucket(self._bucket)
            except S3Error as error:
                if error.code != "BucketAlreadyOwnedByYou":
                    raise

    @contextmanager
    def _translate_errors(self, operation: str, key: str) -> Iterator[None]:
        try:
            yield
        except (MinioException, urllib3.exceptions.HTTPError, OSError, ParseError, ValueError) as error:
            raise self._convert_error(error, operation, key) from None

    def _convert_error(self, error: Exception, operation: str, key: str) -> ParaphError:
        subject = f"The store {self.location} at {self._settings.endpoint}"
        if isinstance(error, S3Error) and error.code:
            if error.code in _MISSING_CODES:
                return MissingError(f"{key} is not in the store {self.location}.")
            message = f"{subject} refuses to {operation} {key} ({error.code}: {error.message})."
            if error.code in _TRANSIENT_CODES:
                return StoreUnreachableError(f"{message} It is busy, and may recover.")
            if error.response.status < HTTPStatus.INTERNAL_SERVER_ERROR:
                message += f" The request was signed with {_KEY_VARIABLES}, AWS_SESSION_TOKEN and AWS_REGION."
            return StoreError(message)
        if not isinstance(error, urllib3.exceptions.HTTPError | ServerError | OSError):
            return StoreError(
                f"{subject} is not an S3 server. Check that AWS_ENDPOINT_URL names the S3 port and not a web "
                "console, and that no proxy or login page intercepts the request."
            )
        reason = getattr(error, "reason", None) or error
        if isinstance(reason, urllib3.exceptions.SSLError):
            return StoreError(f"{subject} fails TLS: {reason}. Check the scheme and PARAPH_CA_FILE.")
        if isinstance(reason, urllib3.exceptions.ResponseError):
            return StoreUnreachableError(f"{subject} is busy or failing ({reason}), and may recover.")
        return StoreUnreachableError(
            f"{subject} does not answer ({type(reason).__name__}). Check that it runs, and AWS_ENDPOINT_URL."
        )


def _reject_html(content_type: str | None) -> None:
    """Raise if the response is a web page. Paraph stores no object as HTML."""
    if "html" in (content_type or ""):
        raise MinioException(f"Unexpected Content-Type {content_type}.")
