"""Rendering of one page of a PDF file to an image."""

import math
import threading
from contextlib import closing
from dataclasses import dataclass

import pypdfium2 as pdfium
from PIL import Image
from pypdfium2 import raw as pdfium_c

from paraph.shared.errors import ImageError
from paraph.workers.io.validation import MAX_PIXELS, check_size, get_page_index, make_size_error

DEFAULT_DPI = 300
"""The minimum resolution for a page that is not a plain scan."""

_POINTS_PER_INCH = 72
_INSET_FRACTION = 1e-5
"""PDFium rounds outwards, and resamples a scan that gains a pixel. So pages and images shrink by this fraction."""
_MAX_EMBEDDED_PIXELS = 4 * MAX_PIXELS
"""An embedded image is decoded whole, even if it is drawn smaller. A4 at 1,200 dpi is within this limit."""
_MASK_PROBE_SIDE = 64
_INVISIBLE_ANNOTATIONS = (pdfium_c.FPDF_ANNOT_LINK, pdfium_c.FPDF_ANNOT_POPUP)
_PDFIUM_LOCK = threading.Lock()
"""PDFium is not thread-safe, even across documents. So its objects are also closed under this lock."""


@dataclass(frozen=True)
class _PlacedImage:
    image: pdfium.PdfImage
    dpi: float
    page_fraction: float
    """Its area divided by the page's."""


class _FormDocument(pdfium.PdfDocument):
    """A document whose form fields are drawn even if it has no /AcroForm entry, as viewers draw them."""

    def get_formtype(self) -> int:
        return super().get_formtype() or pdfium_c.FORMTYPE_ACRO_FORM


def render_page(data: bytes, name: str, page: int | None) -> Image.Image:
    """Render the one-based `page` as a viewer shows it, with annotations and form fields.

    A page that shows one unmasked image and nothing else keeps that image's pixels. Any other page is drawn at
    300 dpi, or at the resolution of a finer image that covers most of it.
    """
    with _PDFIUM_LOCK, closing(_open_document(data, name)) as document:
        document.init_forms()
        pdf_page = document[get_page_index(name, page, len(document))]
        objects = [page_object for page_object in pdf_page.get_objects() if _is_visible(page_object)]
        images = [
            _place_image(image, pdf_page, name) for image in objects if isinstance(image, pdfium.PdfImage)
        ]
        is_plain_scan = not _has_visible_annotations(pdf_page) and _is_plain_scan(objects, images)
        dpi = _choose_dpi(pdf_page, images, is_plain_scan)
        check_size(name, *_compute_pixel_size(pdf_page, dpi))
        for placed in images:
            _inset_image(placed.image)
        with closing(pdf_page.render(_compute_scale(dpi), rev_byteorder=True)) as bitmap:
            rendering: Image.Image = bitmap.to_pil().convert("RGB")
    rendering.format, rendering.info["dpi"] = "PDF", (dpi, dpi)
    return rendering


def _open_document(data: bytes, name: str) -> pdfium.PdfDocument:
    try:
        return _FormDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code == pdfium_c.FPDF_ERR_PASSWORD:
            raise ImageError(f"{name} is protected by a password. Save a copy without one.") from None
        raise


def _has_visible_annotations(page: pdfium.PdfPage) -> bool:
    for index in range(pdfium_c.FPDFPage_GetAnnotCount(page)):
        annotation = pdfium_c.FPDFPage_GetAnnot(page, index)
        subtype = pdfium_c.FPDFAnnot_GetSubtype(annotation)
        pdfium_c.FPDFPage_CloseAnnot(annotation)
        if subtype not in _INVISIBLE_ANNOTATIONS:
            return True
    return False


def _is_visible(page_object: pdfium.PdfObject) -> bool:
    """Return False for a form, which only groups other objects, and for the hidden text that OCR adds."""
    if page_object.type == pdfium_c.FPDF_PAGEOBJ_TEXT:
        return pdfium_c.FPDFTextObj_GetTextRenderMode(page_object) != pdfium_c.FPDF_TEXTRENDERMODE_INVISIBLE
    return page_object.type != pdfium_c.FPDF_PAGEOBJ_FORM


def _place_image(image: pdfium.PdfImage, page: pdfium.PdfPage, name: str) -> _PlacedImage:
    column_count, row_count = image.get_px_size()
    if column_count * row_count > _MAX_EMBEDDED_PIXELS:
        raise make_size_error(name, f"an image of {column_count:,} × {row_count:,} pixels")
    matrix, form = image.get_matrix(), image.container
    while form is not None:
        matrix, form = matrix.multiply(form.get_matrix()), form.container
    width, height = math.hypot(matrix.a, matrix.b), math.hypot(matrix.c, matrix.d)
    dpi = _POINTS_PER_INCH * max(column_count / width, row_count / height) if width * height else 0
    return _PlacedImage(image, dpi, width * height / math.prod(page.get_size()))


def _is_plain_scan(objects: list[pdfium.PdfObject], images: list[_PlacedImage]) -> bool:
    """Return whether the last object is an unmasked image that is alone on the page or hides all the others."""
    if not images or images[-1].image is not objects[-1] or not images[-1].dpi:
        return False
    return (len(objects) == 1 or images[-1].page_fraction > 0.99) and not _is_masked(images[-1].image)


def _is_masked(image: pdfium.PdfImage) -> bool:
    """Return whether any of the image is transparent. Its mask may have a finer resolution than its pixels."""
    if pdfium_c.FPDFPageObj_HasTransparency(image):
        return True
    matrix = image.get_matrix()
    image.set_matrix(pdfium.PdfMatrix().scale(_MASK_PROBE_SIDE, _MASK_PROBE_SIDE))
    with closing(image.get_bitmap(render=True, scale_to_original=False)) as bitmap:
        bitmap.warn_on_close = False  # No view of its buffer outlives this block.
        is_masked = bool(bitmap.to_numpy()[..., 3].min() < 255)
    image.set_matrix(matrix)
    return is_masked


def _choose_dpi(page: pdfium.PdfPage, images: list[_PlacedImage], is_plain_scan: bool) -> float:
    """Return the first of the preferred resolutions at which the page is within the pixel limit."""
    if is_plain_scan:
        candidates = [images[-1].dpi, DEFAULT_DPI]
    else:
        scan_dpi = max((placed.dpi for placed in images if placed.page_fraction > 0.5), default=DEFAULT_DPI)
        # A photograph at 72 dpi makes a page that is too large for DEFAULT_DPI, and loses nothing at its own.
        candidates = [max(scan_dpi, DEFAULT_DPI), DEFAULT_DPI, max(scan_dpi, _POINTS_PER_INCH)]
    return next(
        (dpi for dpi in candidates if math.prod(_compute_pixel_size(page, dpi)) <= MAX_PIXELS), DEFAULT_DPI
    )


def _compute_scale(dpi: float) -> float:
    return dpi / _POINTS_PER_INCH * (1 - _INSET_FRACTION)


def _compute_pixel_size(page: pdfium.PdfPage, dpi: float) -> list[int]:
    return [math.ceil(side * _compute_scale(dpi)) for side in page.get_size()]


def _inset_image(image: pdfium.PdfImage) -> None:
    scale = 1 - 2 * _INSET_FRACTION
    inset = pdfium.PdfMatrix().scale(scale, scale).translate(_INSET_FRACTION, _INSET_FRACTION)
    image.set_matrix(inset.multiply(image.get_matrix()))
