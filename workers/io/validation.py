"""Validation of a scan's size and resolution, and of the requested page and region."""

import re
from collections.abc import Sequence
from numbers import Integral

from paraph.shared.errors import ImageError, InputError
from paraph.shared.records.images import Region

MAX_PIXELS = 64_000_000
"""Nearly twice an A4 page at 600 dpi."""

_PLACEHOLDER_DPI = (96, 144)
"""Programs write these values, and 72, when they do not know the resolution."""
_MIN_TAGGED_DPI, _MAX_TAGGED_DPI = 90, 4800
_MIN_EXPLICIT_DPI, _MAX_EXPLICIT_DPI = 20, 9600
_MAX_PIXEL_ASPECT_RATIO = 4.5
"""A fax reaches 408 × 98 dpi."""
_COORDINATE_PATTERN = re.compile(r"[0-9]{1,9}(\.0*)?")


class PageRequiredError(ImageError):
    """A file has several pages, and no page was requested. The arguments are its name and its page count."""

    @property
    def page_count(self) -> int:
        return self.args[1]

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has several pages or frames ({self.page_count}). "
            "Select the one with the signature, with --page or the manifest's column 'page'."
        )


class RegionRequiredError(ImageError):
    """A scan shows separate pieces of handwriting. The arguments are its name and their regions."""

    @property
    def regions(self) -> Sequence[Region]:
        return self.args[1]

    def __str__(self) -> str:
        options = "; ".join(f"--region {format_region(region)}" for region in self.regions)
        return (
            f"{self.args[0]} shows {len(self.regions)} separate pieces of handwriting. Give the signature's region, "
            f"as an option or in the column 'region'. From top to bottom, they are: {options}"
        )


def check_size(name: str, width: int, height: int) -> None:
    """Raise ImageError if an image of `width` × `height` pixels is empty or exceeds MAX_PIXELS."""
    if width * height > MAX_PIXELS:
        raise make_size_error(name, f"{width:,} × {height:,} pixels")
    if not width * height:
        raise ImageError(f"{name} has no pixels. Scan it again, or leave it out.")


def make_size_error(name: str, size_description: str) -> ImageError:
    """Return the error for an image that exceeds MAX_PIXELS."""
    return ImageError(
        f"{name} has {size_description}, and the limit is {MAX_PIXELS:,}. "
        "Crop it to the signature, or scan it at a lower resolution."
    )


def get_page_index(name: str, page: int | None, page_count: int) -> int:
    """Return the zero-based index of the one-based `page`, which may be None if there is only one page."""
    if page is None and page_count > 1:
        raise PageRequiredError(name, page_count)
    if page is not None and page not in range(1, page_count + 1):
        valid_pages = "only page 1" if page_count == 1 else f"pages 1 to {page_count}"
        raise ImageError(f"{name} has no page {page!r}. It has {valid_pages}.")
    return int(page or 1) - 1


def parse_region(text: str, location: str = "--region") -> Region:
    """Parse left, top, width and height, separated by commas, semicolons or spaces. Excel may write 3 as 3.0.

    `location` names the option or the row in the error message.
    """
    words = re.split(r"[\s,;]+", text.strip("()[] "))
    if len(words) == 4 and all(map(_COORDINATE_PATTERN.fullmatch, words)):
        left, top, width, height = (int(float(word)) for word in words)
        if width and height:
            return left, top, width, height
    raise InputError(
        f"{location}: the region {text!r} must be left, top, width and height in pixels, such as 40 900 600 250."
    )


def format_region(region: Region) -> str:
    """Return `region` as the option --region takes it."""
    return ",".join(map(str, region))


def describe_found_region(region: Region) -> str:
    """Return the statement, without a full stop, that the signature was found in `region` of a page."""
    return f"The scan is a whole page, and its only handwriting is at --region {format_region(region)}"


def check_region(name: str, region: Region, page_width: int, page_height: int) -> None:
    """Raise ImageError unless `region` is a non-empty rectangle within the page."""
    if len(region) != 4 or not all(isinstance(number, Integral) for number in region):
        raise ImageError(
            f"{name} has the region {region!r}. Give four integers: left, top, width and height in pixels."
        )
    left, top, width, height = region
    if not (0 <= left < left + width <= page_width and 0 <= top < top + height <= page_height):
        raise ImageError(
            f"{name} has {page_width} × {page_height} pixels, and the region {left},{top},{width},{height} is "
            "empty or extends outside them. Give its left, top, width and height in pixels."
        )


def resolve_dpi(
    name: str, tag: tuple[float, float] | None, explicit_dpi: float | None
) -> tuple[float, float] | None:
    """Return the horizontal and vertical dots per inch, or None if they are unknown.

    `explicit_dpi` replaces the file's `tag`, but the pixels keep the tag's aspect ratio.
    """
    tagged_dpi = _parse_dpi_tag(tag) if tag else None
    if explicit_dpi is None:
        return tagged_dpi
    if not _MIN_EXPLICIT_DPI <= explicit_dpi <= _MAX_EXPLICIT_DPI:
        raise ImageError(
            f"{name} was given dpi={explicit_dpi:g}. "
            f"Give its dots per inch, from {_MIN_EXPLICIT_DPI} to {_MAX_EXPLICIT_DPI:,}, such as 300."
        )
    aspect_ratio = tagged_dpi[1] / tagged_dpi[0] if tagged_dpi else 1
    return float(explicit_dpi), float(explicit_dpi * aspect_ratio)


def _parse_dpi_tag(tag: tuple[float, float]) -> tuple[float, float] | None:
    """Return the tag's resolution, or None if it is malformed, implausible or a placeholder."""
    try:
        # PNG and BMP store dots per metre, so 300 dpi is read as 299.9994.
        x_dpi, y_dpi = (float(round(float(dpi))) for dpi in tag)
    except (TypeError, ValueError, OverflowError):
        return None
    min_dpi, max_dpi = sorted((x_dpi, y_dpi))
    if min_dpi < _MIN_TAGGED_DPI or max_dpi > min(_MAX_TAGGED_DPI, _MAX_PIXEL_ASPECT_RATIO * min_dpi):
        return None
    if max_dpi > 1.01 * min_dpi:
        return x_dpi, y_dpi
    return None if x_dpi in _PLACEHOLDER_DPI else (x_dpi, x_dpi)
