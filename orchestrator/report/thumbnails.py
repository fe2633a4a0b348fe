"""The images of the signatures behind the worst errors, for a page with `--images`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from paraph.orchestrator.evaluation.results import RunResults
from paraph.orchestrator.report.breakdown import Misclassification, Misclassifications
from paraph.shared.errors import ParaphError
from paraph.shared.records.plan import Step
from paraph.shared.store import bundle, paths
from paraph.shared.store.scans import load_scans, read_sample, unpack_mask
from paraph.workers.io.image_grid import encode_data_uri
from paraph.workers.plan import Plan
from paraph.workers.runtime.identification import decode_sample

MAX_REFERENCES = 4
_MAX_SIZE = (560, 280)
"""In pixels. The page shows an image at about a third of this size until the reader enlarges it."""


@dataclass(frozen=True)
class Thumbnail:
    role: str
    file_name: str
    data_uri: str | None
    """None if neither the corpus's directory nor the store has the image."""


def render_thumbnails(
    misclassifications: list[Misclassifications],
) -> dict[Misclassification, list[Thumbnail]]:
    """Return the questioned scan, its mask and up to MAX_REFERENCES references of each error."""
    render_scan, render_mask = cache(_render_scan), cache(_render_mask)

    def iter_thumbnails(cell_errors: Misclassifications, error: Misclassification) -> Iterator[Thumbnail]:
        results, file_name = cell_errors.cell.results, cell_errors.get_file_name(error.owner, error.sample)
        yield Thumbnail("Questioned", file_name, render_scan(results, error.owner, error.sample))
        preparation = _find_preparation(results.plan, cell_errors.cell.evaluation.system)
        if preparation is not None:
            yield Thumbnail("Mask", file_name, render_mask(results, preparation, error.owner, error.sample))
        for sample in error.references[:MAX_REFERENCES]:
            reference_name = cell_errors.get_file_name(error.writer, sample)
            yield Thumbnail("Reference", reference_name, render_scan(results, error.writer, sample))

    return {
        error: list(iter_thumbnails(cell_errors, error))
        for cell_errors in misclassifications
        for errors in cell_errors.by_label.values()
        for error in errors
    }


def _render_scan(results: RunResults, writer: int, sample_index: int) -> str | None:
    plan, sample = results.plan, results.plan.writers[writer].samples[sample_index]
    with suppress(ParaphError):
        data = read_sample(plan.get_corpus(writer).root, sample)
        return encode_data_uri(decode_sample(data, sample).grey, _MAX_SIZE)
    with suppress(ParaphError):
        data = load_scans(results.run.store, paths.get_scans_key(plan, writer))[sample.digest]
        return encode_data_uri(decode_sample(data, sample).grey, _MAX_SIZE)
    return None


def _render_mask(results: RunResults, preparation: int, writer: int, sample_index: int) -> str | None:
    with suppress(ParaphError):
        arrays = bundle.load_arrays(
            results.run.store, paths.get_arrays_key(results.plan, preparation, writer)
        )
        return encode_data_uri(unpack_mask(arrays, sample_index), _MAX_SIZE)
    return None


def _find_preparation(plan: Plan, system: int) -> int | None:
    """Return the computation that made the masks of a system, or of its first part that has masks."""
    queue = [computation for leaf in plan.systems[system].leaves for computation in leaf.inputs[:1]]
    while queue:
        computation = queue.pop(0)
        if plan.computations[computation].step is Step.PREPARE:
            return computation
        queue += plan.computations[computation].inputs
    return None
