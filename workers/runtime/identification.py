"""Reads a writer's scans before a run is planned. Each scan is decoded once, measured and preprocessed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from paraph.shared.errors import ImageError, InputError
from paraph.shared.records.corpus import Measurement, Measurements, Sample, Writer
from paraph.shared.records.images import Scan, Signature
from paraph.shared.records.plan import Computation, Step
from paraph.shared.store import bundle, paths
from paraph.shared.store.scans import load_first_scans, pack_signatures, read_sample
from paraph.workers.components import Preprocessing
from paraph.workers.pipeline.outputs import prepare_signature
from paraph.workers.preprocessing.components import Clean, Otsu
from paraph.workers.preprocessing.near_duplicates import find_originals
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.context import open_cached_store, raise_mmap_threshold
from paraph.workers.verification.resolution import unify_resolution


def decode_sample(data: bytes, sample: Sample) -> Scan:
    """Decode the page and region of the file `data` that `sample` names."""
    from paraph.workers.io.decoding import read_scan

    return read_scan(data, sample.name, sample.page, sample.region, sample.dpi)


def identify_writer(
    root: str | None,
    writer: Writer,
    preparations: Sequence[Computation],
    location: str | None,
    scan_keys: Sequence[str] = (),
) -> Measurements:
    """Measure each scan of `writer`, and find the duplicates among them.

    Parameters
    ----------
    root : the directory that the paths start from. With None, the scans are read from the store.
    preparations : the preprocessing steps to run on each decoded scan.
    location : the store that receives their signatures, so that `prepare` need not decode again. None stores nothing.
    scan_keys : objects in that store, of which one holds the scans if `root` is None.
    """
    raise_mmap_threshold()
    if root is None:
        assert location is not None
        uploaded_files = load_first_scans(open_cached_store(location), scan_keys)

    def read_bytes(sample: Sample) -> bytes:
        return uploaded_files[sample.digest] if root is None else read_sample(root, sample)

    preprocessings = {
        preparation.key: REGISTRY.build_component(preparation.component, Preprocessing)
        for preparation in preparations
    }
    outcomes: list[Measurement | str] = []
    signatures: dict[int, dict[str, Signature]] = {}
    for index, sample in enumerate(writer.samples):
        data = read_bytes(sample)
        try:
            measurement, prepared = _identify_scan(decode_sample(data, sample), preprocessings)
        except InputError as error:
            outcomes.append(str(error))
            continue
        outcomes.append(measurement)
        if location:
            signatures[index] = prepared

    duplicates = _find_duplicates(writer.samples, outcomes)
    if location and signatures:
        for _, duplicate in duplicates:
            del signatures[duplicate]
        samples = tuple(writer.samples[index] for index in signatures)
        content_digest = Writer(name=writer.name, samples=samples).content_digest
        for preparation in preparations:
            prepared_signatures = unify_resolution(
                [prepared[preparation.key] for prepared in signatures.values()],
                lambda index: decode_sample(read_bytes(samples[index]), samples[index]),
                partial(prepare_signature, preprocessings[preparation.key]),
            )
            key = paths.format_arrays_key(Step.PREPARE, preparation.key, content_digest)
            arrays = pack_signatures(prepared_signatures, preparation.keeps_grey)
            bundle.save_arrays(open_cached_store(location), key, arrays)
    return Measurements(samples=tuple(outcomes), duplicates=duplicates)


def _identify_scan(
    scan: Scan, preprocessings: Mapping[str, Preprocessing]
) -> tuple[Measurement, dict[str, Signature]]:
    """Return the measurement of `scan`, and its signature under each of `preprocessings`.

    The mask digest comes from `otsu` whatever the systems use, unless only their preprocessing can read the scan.
    """
    from paraph.workers.preprocessing.measurement import measure_scan

    signatures = {
        key: prepare_signature(preprocessing, scan) for key, preprocessing in preprocessings.items()
    }

    def prepare_once(preprocessing: Preprocessing) -> Signature:
        for key, signature in signatures.items():
            if preprocessings[key] == preprocessing:
                return signature
        return preprocessing.prepare(scan)

    try:
        plain_signature = prepare_once(Otsu())
    except ImageError:
        if not signatures:
            raise
        plain_signature = next(iter(signatures.values()))

    # Print that all scans share would make separate signatures look like copies, so `clean` removes it first.
    # A run that uses only `otsu` has declared its scans free of print.
    handwriting = None
    with suppress(ImageError):
        handwriting = plain_signature if list(preprocessings.values()) == [Otsu()] else prepare_once(Clean())
    return measure_scan(scan, plain_signature, handwriting), signatures


def _find_duplicates(
    samples: Sequence[Sample], outcomes: Sequence[Measurement | str]
) -> tuple[tuple[int, int], ...]:
    """Return the value of `Measurements.duplicates`."""
    measurements = {index: outcome for index, outcome in enumerate(outcomes) if not isinstance(outcome, str)}
    indices = list(measurements)
    originals = find_originals(
        [measurement.picture for measurement in measurements.values()],
        [measurement.fingerprint for measurement in measurements.values()],
        [samples[index].genuine for index in indices],
    )
    return tuple(
        (indices[original], indices[row]) for row, original in enumerate(originals) if original != row
    )
