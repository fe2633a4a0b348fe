"""`paraph.check`: inspects one scan, or every scan of a corpus, before an experiment uses it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os import PathLike
from pathlib import Path

from loky import cpu_count

from paraph.orchestrator.corpus.checks import run_checks
from paraph.orchestrator.corpus.findings import CorpusFindings
from paraph.orchestrator.corpus.identification import apply_measurements
from paraph.orchestrator.corpus.reading import read_corpus
from paraph.orchestrator.corpus.scan_check import ImageSource, ScanFindings, check_scan, has_image_suffix
from paraph.shared.errors import InputError
from paraph.shared.files import report_write_errors, write_atomically
from paraph.shared.records.corpus import Corpus, Label, Writer
from paraph.shared.records.images import Region
from paraph.shared.records.pipeline import DEFAULT_PREPROCESSING, Role
from paraph.shared.records.plan import Computation, Step
from paraph.shared.store.scans import read_sample
from paraph.workers.components import Preprocessing
from paraph.workers.io.image_grid import Tile, draw_grid, make_thumbnail
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.identification import decode_sample, identify_writer

_SHEET_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf")
_MAX_THREAD_COUNT = 8
_MAX_SHEET_WRITERS = 60
_MAX_SHEET_OUTLIERS = 24
_THUMBNAIL_SIZE = (216, 104)


def check(
    corpus: str | ImageSource,
    *,
    writers: str | None = None,
    exclude: str | Sequence[str] = (),
    sheet: str | Path | None = None,
    jobs: int | None = None,
    page: int | None = None,
    region: Region | None = None,
    dpi: float | None = None,
) -> CorpusFindings | ScanFindings:
    """Report what a corpus holds and what is wrong with it, or what preprocessing makes of one scan.

    Parameters
    ----------
    corpus : a directory or a CSV manifest. Or one scan: a path, the bytes of a file, a Pillow image or an array.
    writers, exclude : the part of it to check, as on the command line.
    sheet : where to write a contact sheet of scans beside their masks, or one scan's steps, as PNG, JPEG or PDF.
    jobs : how many scans to read at a time; by default one for each core, up to eight.
    page, region, dpi : for one scan, as on the command line.

    A fault in a file is a finding, and makes `ok` false. Only a corpus that cannot be listed at all, or a
    single scan that cannot be decoded, raises InputError.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs is {jobs}. Give 1 or more.")
    if sheet is not None and Path(sheet).suffix.lower() not in _SHEET_SUFFIXES:
        raise InputError(f"sheet is {sheet}. End its name with .png, .jpg or .pdf.")
    sheet = None if sheet is None else Path(sheet)
    source = Path(corpus).expanduser() if isinstance(corpus, str | PathLike) else corpus
    if isinstance(source, Path) and not has_image_suffix(source):
        if any(option is not None for option in (page, region, dpi)):
            raise InputError(
                f"--page, --region and --dpi are for one scan, and {source} is not named like an image file. "
                "For a corpus, give them as columns of a manifest."
            )
        patterns = [exclude] if isinstance(exclude, str) else exclude
        return _check_corpus(read_corpus(source, writers, patterns), sheet, jobs)
    if writers or exclude:
        raise InputError("--writers and --exclude are for a corpus, and this is one scan. Leave them out.")
    return check_scan(source, sheet, page, region, dpi)


def _check_corpus(corpus: Corpus, sheet_path: Path | None, jobs: int | None) -> CorpusFindings:
    spec = REGISTRY.get_spec(Role.PREPROCESSING, DEFAULT_PREPROCESSING)
    preparation = Computation(step=Step.PREPARE, component=spec, key="")
    measure_writer = partial(identify_writer, corpus.root, preparations=[preparation], location=None)
    # Decoders and kernels release the GIL, and threads start faster than processes.
    with ThreadPoolExecutor(jobs or min(cpu_count(), _MAX_THREAD_COUNT)) as executor:
        outcomes = list(executor.map(measure_writer, corpus.writers))
    writer_names = [writer.name for writer in corpus.writers]
    identified = apply_measurements(corpus, dict(zip(writer_names, outcomes, strict=True)))
    findings = run_checks(identified)
    if sheet_path is not None:
        _write_contact_sheet(
            identified.corpus, findings, REGISTRY.build_component(spec, Preprocessing), sheet_path
        )
    return findings


def _write_contact_sheet(
    corpus: Corpus, findings: CorpusFindings, preprocessing: Preprocessing, path: Path
) -> None:
    samples = {sample.name: sample for writer in corpus.writers for sample in writer.samples}
    title, captions = _select_sheet_scans(corpus.writers, findings)
    tiles = []
    for name, caption in captions.items():
        scan = decode_sample(read_sample(corpus.root, samples[name]), samples[name])
        images = scan.grey, preprocessing.prepare(scan).mask
        tiles.append(Tile(caption, [make_thumbnail(pixels, _THUMBNAIL_SIZE) for pixels in images]))
    with report_write_errors(path), write_atomically(path) as temporary_path:
        draw_grid(title, tiles, column_count=4).save(temporary_path)


def _select_sheet_scans(writers: tuple[Writer, ...], findings: CorpusFindings) -> tuple[str, dict[str, str]]:
    """Return the sheet's title, and a caption by the name of each sample to show.

    The samples are a genuine signature and a forgery of evenly spaced writers, followed by the size outliers.
    """
    writer_count = min(len(writers), _MAX_SHEET_WRITERS)
    outlier_names = [outlier.path for outlier in findings.outliers[:_MAX_SHEET_OUTLIERS]]
    captions = {}
    for index in range(writer_count):
        samples = writers[index * len(writers) // writer_count].samples
        for label in (Label.GENUINE, Label.FORGERY):
            names = [
                sample.name
                for sample in samples
                if sample.label is label and sample.name not in outlier_names
            ]
            if names:
                captions[names[0]] = f"{names[0]} ({label})"
    title = (
        f"{findings.name}: scans and masks, one of each label for {writer_count} of {len(writers):,} writers"
    )
    if outlier_names:
        title += f", then {len(outlier_names)} of {len(findings.outliers):,} size outliers"
    return f"{title}.", captions | {name: f"{name} (size outlier)" for name in outlier_names}
