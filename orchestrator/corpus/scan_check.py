"""The check of a single scan: what preprocessing finds in it, and a picture of each step."""

from dataclasses import replace
from pathlib import Path

from PIL import Image

from paraph.shared.errors import ImageError, InputError
from paraph.shared.files import report_write_errors, write_atomically
from paraph.shared.records.base import Array, Record
from paraph.shared.records.images import Region
from paraph.workers.io.decoding import ImageSource as ImageSource
from paraph.workers.io.decoding import load_scan
from paraph.workers.io.image_grid import Tile, draw_grid, resize_image
from paraph.workers.preprocessing.cleaning import clean_scan

_MAX_STEP_WIDTH, _MAX_STEP_HEIGHT, _MAX_STEP_SCALE = 640, 560, 2


class ScanFindings(Record):
    """The result of checking one scan. Sizes are a width and a height in pixels."""

    name: str
    mode: str
    size: tuple[int, int]
    dpi: tuple[float, float] | None
    steps: tuple[str, ...]
    """The steps of `clean` that changed the scan."""
    ink_size: tuple[int, int] | None
    error: str | None
    """The reason why no signature was found."""
    ok: bool

    def __str__(self) -> str:
        dpi_text = " × ".join(f"{dpi:g}" for dpi in dict.fromkeys(self.dpi or ()))
        resolution = f"{dpi_text} dpi" if dpi_text else "resolution unknown"
        lines = [f"{self.name}: {self.mode}, {self.size[0]} × {self.size[1]} pixels, {resolution}."]
        lines += [f"{step}." for step in self.steps]
        if self.ink_size:
            lines += [] if self.steps else ["Nothing needed cleaning."]
            lines.append(f"Found a signature of {self.ink_size[0]} × {self.ink_size[1]} pixels.")
        return "\n".join(lines)


def has_image_suffix(path: Path) -> bool:
    """Return whether `path` names an image file, and not a directory or a manifest."""
    return not path.is_dir() and path.suffix.lower() in {*Image.registered_extensions(), ".heic", ".heif"}


def check_scan(
    source: ImageSource, sheet_path: Path | None, page: int | None, region: Region | None, dpi: float | None
) -> ScanFindings:
    """Preprocess one scan, and draw each step in `sheet_path` if it is given.

    A scan that cannot be decoded raises ImageError. A scan without a signature is a finding, and gets a sheet.
    """
    if isinstance(source, Path) and sheet_path is not None and sheet_path.resolve() == source.resolve():
        raise InputError(f"The sheet would replace the scan {source}. Give the sheet another name.")
    scan = load_scan(source, str(source) if isinstance(source, Path) else "The image", page, region, dpi)
    step_images: dict[str, Array] = {}
    signature = error_message = None
    try:
        signature = clean_scan(replace(scan, expects_print=True), step_images.__setitem__)
    except ImageError as error:
        error_message = str(error)
    findings = ScanFindings(
        name=scan.name,
        mode=scan.mode,
        size=scan.grey.shape[::-1],
        dpi=scan.dpi,
        steps=tuple(step_images),
        ink_size=signature.mask.shape[::-1] if signature else None,
        error=error_message,
        ok=error_message is None,
    )
    if sheet_path is not None:
        original = scan.grey if scan.colour is None else scan.colour
        images = {"The scan, with a scale in pixels": original, **step_images}
        if signature:
            images |= {"The grey image": signature.grey, "The mask": signature.mask}
        with report_write_errors(sheet_path), write_atomically(sheet_path) as temporary_path:
            _draw_steps(f"{findings}\n{error_message or ''}", images).save(temporary_path)
    return findings


def _draw_steps(title: str, images: dict[str, Array]) -> Image.Image:
    """Draw all the images at one scale, so that their sizes are comparable."""
    max_height, max_width = (max(pixels.shape[axis] for pixels in images.values()) for axis in (0, 1))
    scale = min(_MAX_STEP_WIDTH / max_width, _MAX_STEP_HEIGHT / max_height, _MAX_STEP_SCALE)
    tiles = [
        Tile(
            f"{number}. {caption}", [resize_image(pixels, scale)], ruler_scale=scale if number == 1 else None
        )
        for number, (caption, pixels) in enumerate(images.items(), start=1)
    ]
    return draw_grid(title, tiles, column_count=2)
