"""Compilation of numba kernels, with a checksummed cache on disk."""

import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, registry, runtime, serialize

from paraph.shared.digests import compute_digest, hash_bytes
from paraph.shared.files import write_atomically

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_logger = logging.getLogger(__name__)
_SIMD_DIGEST = hash_bytes(Path(__file__).with_name("simd.py").read_bytes())
"""numba checks only a kernel's own source file, but kernels inline the code that simd.py emits."""


def compile_kernel(function: FunctionT, reorder: bool = False) -> FunctionT:
    """Return a version of `function` that numba compiles on its first call.

    The machine code is cached beside the source or, if that directory is read-only, in the user's cache directory.
    `reorder=True` allows floating-point reassociation, which vectorises sums and changes their last bits.
    """
    fastmath = {"reassoc"} if reorder else False
    dispatcher = numba.njit(
        function, nogil=True, error_model="numpy", fastmath=fastmath, no_cfunc_wrapper=True
    )
    # numba raises RuntimeError if it finds no writable directory. The kernel is then compiled in every process.
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(function)
    return cast(FunctionT, dispatcher)


def initialise_runtime() -> None:
    """Prepare numba's memory manager, which cached machine code calls. A second call does nothing."""
    runtime.rtsys.initialize(registry.cpu_target.target_context)


class _KernelCache(caching.FunctionCache):
    """numba's cache with `_ChecksummedFiles` as its storage. A failed write is not an error."""

    is_first_miss = True

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedFiles(self._impl)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # numba's own method first imports its whole compiler and scipy.linalg, which cached code does not need.
        initialise_runtime()
        compiled = self._load_overload(signature, target_context)
        if compiled is None and _KernelCache.is_first_miss:
            _KernelCache.is_first_miss = False
            # The processes of a pool all miss the same kernel. Only the one that creates the marker logs.
            with suppress(OSError):
                self._cache_file.marker_path.touch(exist_ok=False)
                _logger.warning("Compiling kernels for this processor. This takes some seconds, once.")
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _ChecksummedFiles:
    """A kernel's cache files, one for each signature and processor. A file with a wrong checksum is a cache miss.

    numba's own files have no checksum, so it would execute corrupt machine code. They also share an index, in which
    two processes that compile concurrently can assign one file to different signatures.
    """

    def __init__(self, cache: caching.CacheImpl) -> None:
        self._stem = Path(cache.locator.get_cache_path(), cache.filename_base)
        self._version = compute_digest(
            numba.__version__, repr(cache.locator.get_source_stamp()), _SIMD_DIGEST
        )
        self.marker_path = Path(f"{self._stem}.{self._version[:16]}.logged")

    def load(self, key: object) -> Any:
        with suppress(OSError):
            checksum, _, code = self._get_path(key).read_bytes().partition(b"\n")
            if checksum == self._compute_checksum(key, code):
                return pickle.loads(code)
        return None

    def save(self, key: object, compiled: Any) -> None:
        # An environment without constants is never read, but loading it would import a part of numba's compiler.
        *fields, environments = compiled
        code = serialize.dumps(
            (*fields, tuple(environment for environment in environments if environment.consts))
        )
        with write_atomically(self._get_path(key)) as temporary_path:
            temporary_path.write_bytes(self._compute_checksum(key, code) + b"\n" + code)

    def _get_path(self, key: object) -> Path:
        return Path(f"{self._stem}.{compute_digest(repr(key))[:16]}.nbc")

    def _compute_checksum(self, key: object, code: bytes) -> bytes:
        return compute_digest(self._version, repr(key), hash_bytes(code)).encode()
