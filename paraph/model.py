"""The Python API for verification: a trained model, an enrolled writer and a verdict."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Self, Unpack

import numpy as np
from PIL import Image

from paraph.orchestrator.corpus.listing import format_names
from paraph.orchestrator.training.model_file import unpack_systems, write_model
from paraph.orchestrator.verification.enrolment import (
    ScanOptions,
    SourcedScan,
    read_enrolment,
    read_source,
    write_enrolment,
)
from paraph.orchestrator.verification.loading import ModelFile, check_reference_count, load_model
from paraph.orchestrator.verification.scan_files import list_scan_files
from paraph.shared.errors import InputError
from paraph.shared.records.base import Array
from paraph.shared.records.model import ModelCard
from paraph.shared.records.model import Verdict as Verdict
from paraph.shared.store.bundle import Bundle
from paraph.workers.io.validation import RegionRequiredError
from paraph.workers.pipeline.fitted import FittedSystem
from paraph.workers.verification.verifier import Verifier

ImageSource = str | Path | bytes | Image.Image | Array
"""A file's path or content, a Pillow image, or an array of grey or colour levels."""
_QUESTIONED_NAME = "the questioned signature"


class Model:
    """A trained system and its calibration, from `Lab.train`. It verifies new writers without retraining."""

    def __init__(self, stored: Bundle[ModelCard]) -> None:
        self._file = ModelFile(stored)
        self.card = stored.header
        """The model's components, its training corpus, and its thresholds and error rates."""

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Open a model file. Raise an InputError if it is damaged, or if a component is missing or has changed."""
        file = load_model(Path(path))
        model = cls(file.stored)
        model._file = file
        return model

    def save(self, path: str | Path) -> None:
        """Write the model to `path`, which may replace a model file but no other."""
        write_model(Path(path).expanduser(), self._file.stored)

    def enrol(
        self, references: Iterable[ImageSource] | ImageSource, **options: Unpack[ScanOptions]
    ) -> "Enrolled":
        """Enrol one writer from 1 to 100 genuine signatures, or from a directory of them.

        The options apply to each reference.
        """
        sources, ignored = _list_sources(references)
        check_reference_count(len(sources))
        scans = [
            _load_source(source, f"reference {number}", options) for number, source in enumerate(sources, 1)
        ]
        return self._enrol_scans(scans, ignored)

    def load_enrolment(self, path: str | Path) -> "Enrolled":
        """Enrol the writer in a file from `Enrolled.save` or `paraph enrol`, whichever model made it."""
        return self._enrol_scans(read_enrolment(Path(path).expanduser()), ignored=[])

    def verify_claims(
        self,
        claims: str | Path,
        out: str | Path | None = None,
        jobs: int | None = None,
        *,
        cluster: bool = False,
        store: str | None = None,
        broker: str | None = None,
    ) -> list[Verdict]:
        """Return a verdict for each row of a CSV file of claims. An unusable row is inconclusive, with no score.

        Parameters
        ----------
        out : a directory for verdicts.csv and the case report, report.html.
        jobs : the number of processes. The default is one for each core.
        cluster : whether a cluster's workers verify the claims. Without it, no file leaves this machine.
        store, broker : the cluster's. The defaults are PARAPH_STORE and PARAPH_BROKER.
        """
        from paraph.orchestrator.execution.progress import ProgressCallback
        from paraph.orchestrator.verification.case_report import create_group_executor, run_batch
        from paraph.orchestrator.verification.claims import read_claim_rows

        executor = create_group_executor(jobs, cluster, store, broker)
        rows = read_claim_rows(Path(claims).expanduser())
        output_directory = None if out is None else Path(out).expanduser()
        results = run_batch(self._file, rows, output_directory, executor, ProgressCallback())
        return [result.verdict for result in results]

    def _enrol_scans(self, scans: list[SourcedScan], ignored: list[Path]) -> "Enrolled":
        return Enrolled(Verifier(self.card, self._systems, [source.scan for source in scans]), scans, ignored)

    @cached_property
    def _systems(self) -> dict[int, FittedSystem]:
        return unpack_systems(self._file.stored)


class Enrolled:
    """One writer's references, from `Model.enrol`."""

    def __init__(self, verifier: Verifier, scans: list[SourcedScan], ignored: list[Path]) -> None:
        self._verifier = verifier
        self._scans = scans
        self.references = [source.scan.name for source in scans]
        """The names of all references."""
        self.unlike = [self.references[index] for index in verifier.outlier_indices]
        """The references that are unlike the others. No verdict relies on them."""
        self.ignored = list(map(str, ignored))
        """The entries of the references' directory that are not image files."""
        self.expected = verifier.calibration
        """The threshold and the error rates for so many references, and for scans like theirs."""

    def save(self, path: str | Path) -> None:
        """Write the references to a file for `Model.load_enrolment`. It holds their images, so protect it.

        Raise an InputError if no majority of them agrees, since every verdict would be inconclusive.
        """
        if not self._verifier.has_majority:
            raise InputError(
                f"The references are unlike each other: {len(self.unlike)} of {len(self.references)} differ from "
                f"the rest ({format_names(self.unlike)}). Nothing was saved. Check whose they are, or add more."
            )
        write_enrolment(Path(path).expanduser(), self._scans)

    def verify(self, questioned: ImageSource, **options: Unpack[ScanOptions]) -> Verdict:
        """Decide on one signature. Raise an InputError if its file is unusable.

        A page with several pieces of handwriting is inconclusive, and the verdict lists their `regions`.
        """
        scan = _load_source(questioned, _QUESTIONED_NAME, options).scan
        try:
            return self._verifier.judge(scan).to_verdict(scan.name)
        except RegionRequiredError as error:
            return Verdict.from_error(scan.name, str(error), error.regions)

    def verify_all(
        self, questioned: Iterable[ImageSource] | ImageSource, **options: Unpack[ScanOptions]
    ) -> list[Verdict]:
        """Decide on several signatures. An unusable file gets an inconclusive verdict with no score."""
        verdicts = []
        for source in _split_sources(questioned):
            try:
                verdicts.append(self.verify(source, **options))
            except InputError as error:
                verdicts.append(Verdict.from_error(_get_source_name(source, _QUESTIONED_NAME), str(error)))
        return verdicts

    def draw(self, questioned: ImageSource, picture: str | Path, **options: Unpack[ScanOptions]) -> None:
        """Write a PNG, PDF, SVG or JPEG file that shows the ink as it was scored, and the evidence for the score."""
        from paraph.workers.verification.evidence_plot import draw_evidence

        scan = _load_source(questioned, _QUESTIONED_NAME, options).scan
        draw_evidence(scan, self._verifier.judge(scan), Path(picture).expanduser())


def _split_sources(sources: Iterable[ImageSource] | ImageSource) -> list[ImageSource]:
    """Return a list for one source or several. An array (N, H, W) is N images, unless W could be colour channels."""
    if isinstance(sources, np.ndarray):
        is_one_image = sources.ndim <= 2 or (sources.ndim == 3 and sources.shape[2] <= 4)
        return [sources] if is_one_image else list(sources)
    return [sources] if isinstance(sources, str | Path | bytes | Image.Image) else list(sources)


def _list_sources(sources: Iterable[ImageSource] | ImageSource) -> tuple[list[ImageSource], list[Path]]:
    """Return the sources with a directory expanded, and that directory's other entries."""
    source_list = _split_sources(sources)
    paths = [Path(source) for source in source_list if isinstance(source, str | Path)]
    if len(paths) < len(source_list):
        return source_list, []
    files = list_scan_files(paths)
    return [*files.paths], files.ignored


def _get_source_name(source: ImageSource, default: str) -> str:
    return str(source) if isinstance(source, str | Path) else default


def _load_source(source: ImageSource, default_name: str, options: ScanOptions) -> SourcedScan:
    name = _get_source_name(source, default_name)
    return read_source(Path(source) if isinstance(source, str) else source, name, **options)
