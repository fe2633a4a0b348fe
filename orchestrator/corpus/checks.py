"""The checks behind `paraph check`: size outliers, the protocols that a corpus allows, and the totals."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby
from statistics import median

from paraph.orchestrator.corpus.findings import (
    DEFAULT_FOLD_COUNT,
    CorpusFindings,
    Problem,
    ProtocolSupport,
    ReferenceRange,
    SettingSupport,
    WriterCount,
)
from paraph.orchestrator.corpus.identification import IdentifiedCorpus
from paraph.orchestrator.corpus.label_leakage import find_label_leaks
from paraph.shared.errors import InputError
from paraph.shared.records.corpus import Corpus, Label, Measurement, Writer
from paraph.workers.protocols import PROTOCOLS
from paraph.workers.protocols.base import Dataset
from paraph.workers.protocols.partitioning import find_eligible_writers
from paraph.workers.protocols.writer_dependent import SETTINGS

MAX_SIGNATURE_RATIO = 2.0
"""Between a mask's diagonal and the median of its writer's."""
MAX_SCAN_RATIO = 2.5
"""Between a scan's diagonal and the median of the corpus's."""
_MIN_MEDIAN_COUNT = 3


def run_checks(identified: IdentifiedCorpus) -> CorpusFindings:
    """Return everything that `paraph check` reports on a corpus."""
    corpus, measurements = identified.corpus, identified.measurements
    writer_counts = (
        WriterCount(
            name=writer.name,
            genuine=writer.count_samples(Label.GENUINE),
            forgeries=writer.count_samples(Label.FORGERY),
            other_kinds=writer.count_samples(Label.OTHER),
        )
        for writer in corpus.writers
    )
    samples = [sample for writer in corpus.writers for sample in writer.samples]
    return CorpusFindings(
        name=corpus.name,
        root=corpus.root,
        layout=corpus.layout,
        writers=tuple(writer_counts),
        kinds=Counter(sample.kind for sample in samples if sample.label is not Label.GENUINE),
        references=tuple(_list_reference_ranges(corpus.writers)),
        settings=tuple(_check_settings(corpus.writers)),
        protocols=tuple(_check_protocols(corpus)),
        shortcuts=tuple(find_label_leaks(corpus.writers, measurements)),
        unreadable=tuple(Problem(path=file.sample.name, message=file.message) for file in corpus.unreadable),
        conflicts=tuple(
            Problem(path=path, message=message) for path, message in identified.conflicts.items()
        ),
        repeats=tuple(duplicate for duplicate in corpus.repeats if duplicate.same_bytes),
        mask_repeats=tuple(duplicate for duplicate in corpus.repeats if not duplicate.same_bytes),
        outliers=tuple(_find_size_outliers(corpus.writers, measurements)),
        ignored=corpus.ignored,
        notes=corpus.notes,
    )


def _find_size_outliers(
    writers: tuple[Writer, ...], measurements: Mapping[str, Measurement]
) -> Iterator[Problem]:
    """An unusual size suggests another resolution, a whole page, a stray mark in the margin or half a signature."""
    scan_diagonal = _compute_median_diagonal([scan.size for scan in measurements.values()])
    for writer in writers:
        scans = {sample.name: measurements[sample.name] for sample in writer.samples}
        ink_diagonal = _compute_median_diagonal([scan.ink_size for scan in scans.values()])
        for path, scan in scans.items():
            ink_deviation = _describe_deviation(scan.ink_size, ink_diagonal, MAX_SIGNATURE_RATIO)
            scan_deviation = _describe_deviation(scan.size, scan_diagonal, MAX_SCAN_RATIO)
            if ink_deviation:
                yield Problem(
                    path=path, message=f"{path}: the signature is {ink_deviation} for writer {writer.name}."
                )
            elif scan_deviation:
                yield Problem(path=path, message=f"{path}: the scan is {scan_deviation} in this corpus.")


def _compute_median_diagonal(sizes: list[tuple[int, int]]) -> float | None:
    return median(math.hypot(*size) for size in sizes) if len(sizes) >= _MIN_MEDIAN_COUNT else None


def _describe_deviation(size: tuple[int, int], median_diagonal: float | None, max_ratio: float) -> str | None:
    """Return None unless the diagonal of `size` differs from `median_diagonal` by a factor of `max_ratio`."""
    ratio = math.hypot(*size) / median_diagonal if median_diagonal else 1
    if 1 / max_ratio < ratio < max_ratio:
        return None
    return f"{size[0]} x {size[1]} pixels, {ratio:.2g} times the usual size"


def _list_reference_ranges(writers: tuple[Writer, ...]) -> Iterator[ReferenceRange]:
    """Yield the values of K that leave a writer for each fold, grouped by the number of eligible writers."""
    max_k = max((writer.count_samples(Label.GENUINE) for writer in writers), default=0)
    for writer_count, group in groupby(range(1, max_k + 1), lambda k: len(find_eligible_writers(k, writers))):
        if writer_count >= DEFAULT_FOLD_COUNT:
            k_values = list(group)
            yield ReferenceRange(least=k_values[0], most=k_values[-1], writers=writer_count)


def _check_settings(writers: tuple[Writer, ...]) -> Iterator[SettingSupport]:
    for name, setting in SETTINGS.items():
        obstacle = setting.explain_infeasibility(writers)
        writer_count = 0 if obstacle else sum(map(setting.is_eligible, writers))
        yield SettingSupport(name=name, writers=writer_count, obstacle=obstacle)


def _check_protocols(corpus: Corpus) -> Iterator[ProtocolSupport]:
    """Try each protocol that has no required parameter."""
    for name, protocol_class in PROTOCOLS.items():
        if not corpus.writers or any(field.is_required() for field in protocol_class.model_fields.values()):
            continue
        protocol = protocol_class(kind=name)
        dataset = Dataset(protocol.relabel_corpus(corpus), None, 0)
        try:
            next(protocol.list_splits(dataset))
        except InputError as error:
            yield ProtocolSupport(name=name, possible=False, sentence=str(error))
        else:
            yield ProtocolSupport(name=name, possible=True, sentence=next(protocol.describe_splits(dataset)))
