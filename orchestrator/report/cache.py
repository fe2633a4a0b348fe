"""Caches a run's rendered outputs in the store, so that asking for a finished run again computes nothing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from paraph.orchestrator.evaluation.results import RunResults
from paraph.orchestrator.report.output_directory import FILE_NAME_PATTERN
from paraph.shared.digests import compute_digest, hash_source_files
from paraph.shared.errors import ParaphError
from paraph.shared.records.base import Record
from paraph.shared.store import bundle, paths

Files = dict[str, bytes]
"""The contents of files, by their relative paths."""


class _RenderedFiles(Record):
    """The header of a cached output. Its one array holds the bytes of all files, in the order of `sizes`."""

    inputs: str
    """A digest of everything that the files depend on."""
    sizes: dict[Annotated[str, Field(pattern=f"^{FILE_NAME_PATTERN}$")], int]


def load_or_render(
    runs: Sequence[RunResults], name: str, settings: object, render: Callable[[], Files]
) -> Files:
    """Return `render()`, or its cached result. Only the output of a single run is cached.

    `name` identifies the kind of output, of which the cache keeps the latest. `settings` is everything other than the
    run that the output depends on. A store error only disables the cache.
    """
    if len(runs) > 1:
        return render()
    (results,) = runs
    store, key = results.run.store, f"{paths.get_reports_prefix(results.run.plan_id)}{name}.npz"
    inputs = compute_digest(results.digest, settings, _compute_code_digest())
    with suppress(ParaphError):
        cached = bundle.load(store, key, _RenderedFiles)
        if cached.header.inputs == inputs:
            contents = np.split(cached.arrays["data"], np.cumsum(list(cached.header.sizes.values()))[:-1])
            return {path: data.tobytes() for path, data in zip(cached.header.sizes, contents, strict=True)}
    files = render()
    header = _RenderedFiles(inputs=inputs, sizes={path: len(data) for path, data in files.items()})
    with suppress(ParaphError):
        bundle.save(store, key, header, {"data": np.frombuffer(b"".join(files.values()), np.uint8)})
    return files


@cache
def _compute_code_digest() -> str:
    """This covers the orchestrator. `RunResults.digest` covers the source of the layers below it."""
    files = Path(__file__).parents[1].rglob("*")
    return hash_source_files(file for file in files if file.suffix in (".py", ".html", ".css"))
