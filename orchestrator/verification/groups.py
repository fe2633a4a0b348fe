"""Verifies a group of claims that share their references. This is one call in a pool, and one task on a cluster."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from paraph.orchestrator.verification.claims import ReferenceSource, ScanFile
from paraph.orchestrator.verification.descriptions import prefix_reference_options
from paraph.orchestrator.verification.enrolment import ScanOrigin, SourcedScan, decode_enrolment, read_source
from paraph.shared.records.base import Array, Region
from paraph.shared.records.images import Scan
from paraph.shared.records.model import ModelCard, Verdict
from paraph.workers.io.image_grid import encode_data_uri
from paraph.workers.io.validation import RegionRequiredError
from paraph.workers.pipeline.fitted import FittedSystem
from paraph.workers.preprocessing.regions import crop_scan
from paraph.workers.runtime.errors import format_error
from paraph.workers.verification.verifier import Verifier

CRASH_MESSAGE = "The process that read this claim's files crashed or ran out of memory. Check those files."
_QUESTIONED_IMAGE_SIZE = 640, 320
_PAGE_IMAGE_SIZE = 640, 640
_REFERENCE_IMAGE_SIZE = 360, 180

FileReader = Callable[[ScanFile], bytes]
"""Returns a file's content, or raises an InputError."""


@dataclass(frozen=True)
class ClaimGroup:
    references: ReferenceSource
    """It names files, and no directory."""
    questioned: dict[int, ScanFile]
    """By the index of the claim's row."""
    with_images: bool
    """Whether the results need the images of the case report."""

    def iter_files(self) -> Iterator[ScanFile]:
        yield from filter(None, [self.references.enrolment])
        yield from self.references.files
        yield from self.questioned.values()

    def split_into_claims(self) -> list["ClaimGroup"]:
        return [replace(self, questioned={index: file}) for index, file in self.questioned.items()]


@dataclass(frozen=True)
class ReferenceResult:
    origin: ScanOrigin
    image_uri: str
    is_outlier: bool


@dataclass(frozen=True)
class PageImage:
    """A page on which handwriting was searched for. The verdict's regions refer to its size in pixels."""

    uri: str
    width: int
    height: int


@dataclass(frozen=True)
class QuestionedResult:
    """A verdict and its evidence. A field is empty if an error came before it."""

    verdict: Verdict
    origin: ScanOrigin | None = None
    ink_uri: str = ""
    scan_uri: str = ""
    """The scan, or the region of it that was found. It is empty if several were found."""
    page: PageImage | None = None


@dataclass(frozen=True)
class GroupResult:
    references: tuple[ReferenceResult, ...]
    questioned: dict[int, QuestionedResult]
    """Under the keys of `ClaimGroup.questioned`."""
    enrolment: ScanOrigin | None = None
    """The enrolment file that held the references."""

    @classmethod
    def from_error(cls, group: ClaimGroup, message: str) -> "GroupResult":
        """Return a result in which every claim is inconclusive."""
        verdicts = {index: Verdict.from_error(file.name, message) for index, file in group.questioned.items()}
        return cls((), {index: QuestionedResult(verdict) for index, verdict in verdicts.items()})


def verify_group(
    card: ModelCard, systems: dict[int, FittedSystem], group: ClaimGroup, read_content: FileReader
) -> GroupResult:
    """Enrol the group's references, and verify each of its questioned files."""
    try:
        references, enrolment = _read_references(group.references, read_content)
        verifier = Verifier(card, systems, [reference.scan for reference in references])
    except Exception as error:
        return GroupResult.from_error(group, describe_reference_error(error))
    reference_results = []
    for index, (reference, region) in enumerate(zip(references, verifier.reference_regions, strict=True)):
        found_region = None if reference.scan.region else region
        reference_results.append(
            ReferenceResult(
                reference.origin.model_copy(update={"region": reference.origin.region or region}),
                _encode_scan(reference.scan, found_region, _REFERENCE_IMAGE_SIZE)
                if group.with_images
                else "",
                index in verifier.outlier_indices,
            )
        )
    questioned_results = {
        index: _verify_file(verifier, file, read_content, group.with_images)
        for index, file in group.questioned.items()
    }
    return GroupResult(tuple(reference_results), questioned_results, enrolment)


def describe_reference_error(error: Exception) -> str:
    """Return the reason that each claim gets if its references raise `error`."""
    cause = prefix_reference_options(format_error(error), "the column reference_")
    return f"The references cannot be used: {cause}"


def _read_references(
    source: ReferenceSource, read_content: FileReader
) -> tuple[list[SourcedScan], ScanOrigin | None]:
    """Return the references, and the enrolment file if they come from one."""
    if source.enrolment:
        content = read_content(source.enrolment)
        return decode_enrolment(content, source.enrolment.name), _identify_file(source.enrolment, content)
    return [read_source(read_content(file), file.name, **file.options) for file in source.files], None


def _identify_file(file: ScanFile, content: bytes) -> ScanOrigin:
    return ScanOrigin(
        name=file.name, sha256=hashlib.sha256(content).hexdigest(), page=file.page, region=file.region
    )


def _verify_file(
    verifier: Verifier, file: ScanFile, read_content: FileReader, with_images: bool
) -> QuestionedResult:
    """Any exception is caught, because a plug-in may raise one for a single scan."""
    content = None
    try:
        content = read_content(file)
        questioned = read_source(content, file.name, **file.options)
    except Exception as error:
        origin = None if content is None else _identify_file(file, content)
        return QuestionedResult(Verdict.from_error(file.name, format_error(error)), origin)
    ink_uri = ""
    try:
        judgement = verifier.judge(questioned.scan)
        verdict = judgement.to_verdict(file.name)
        if with_images:
            ink_uri = encode_data_uri(judgement.comparison.questioned.signature.mask, _QUESTIONED_IMAGE_SIZE)
    except RegionRequiredError as error:
        verdict = Verdict.from_error(file.name, str(error), error.regions)
    except Exception as error:
        verdict = Verdict.from_error(file.name, format_error(error))
    result = QuestionedResult(verdict, questioned.origin, ink_uri)
    return _add_scan_images(result, questioned.scan) if with_images else result


def _add_scan_images(result: QuestionedResult, scan: Scan) -> QuestionedResult:
    regions = result.verdict.regions
    if regions:
        pixels = _get_pixels(scan)
        page = PageImage(encode_data_uri(pixels, _PAGE_IMAGE_SIZE), pixels.shape[1], pixels.shape[0])
        result = replace(result, page=page)
    if len(regions) > 1:
        return result
    return replace(
        result, scan_uri=_encode_scan(scan, regions[0] if regions else None, _QUESTIONED_IMAGE_SIZE)
    )


def _encode_scan(scan: Scan, region: Region | None, max_size: tuple[int, int]) -> str:
    """Return a data URI of `region` of the scan, or of all of it. A fax's pixels are made square."""
    pixels = _get_pixels(crop_scan(scan, region) if region else scan)
    x_dpi, y_dpi = scan.dpi or (1, 1)
    if x_dpi != y_dpi:
        image = Image.fromarray(pixels)
        pixels = np.asarray(image.resize((image.width, max(1, round(image.height * x_dpi / y_dpi)))))
    return encode_data_uri(pixels, max_size)


def _get_pixels(scan: Scan) -> Array:
    return scan.grey if scan.colour is None else scan.colour
