"""An image before preprocessing (a scan) and after it (a signature)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from paraph.shared.digests import hash_bytes
from paraph.shared.records.base import Mask
from paraph.shared.records.base import Region as Region

Grey = NDArray[np.uint8]
"""(height, width) grey levels, from 0 for black to 255 for white."""


@dataclass(frozen=True)
class Scan:
    """A decoded image file, rotated upright."""

    name: str
    """The name that error messages use."""
    grey: Grey
    colour: NDArray[np.uint8] | None = None
    """(height, width, 3) red, green and blue levels, or None if the file has no colour."""
    dpi: tuple[float, float] | None = None
    """The horizontal and vertical resolution, or None if it is unknown."""
    mode: str = ""
    """The file's format and pixel mode, such as "PNG RGBA"."""
    region: Region | None = None
    """The part of the page that it shows, if it was cropped to one signature."""
    expects_print: bool = False
    """Whether it may well come from a form, as in verification. `clean` then examines weaker signs of print."""

    @property
    def is_bilevel(self) -> bool:
        """Whether it has at most two grey levels."""
        return not ((self.grey > self.grey.min()) & (self.grey < self.grey.max())).any()


@dataclass(frozen=True)
class Signature:
    """The result of preprocessing a scan. Both images are cropped to the ink, and have the same shape."""

    grey: Grey
    """Dark ink on light paper."""
    mask: Mask
    """True where there is ink."""
    dpi: float | None = None
    isolated_scan: Scan | None = None
    """The handwriting alone, if it had to be separated from print or a pattern. It can be preprocessed again."""
    is_overprinted: bool = False
    """Whether print or a stamp crossed it, so that the mask may keep some print or lack some strokes."""


def compute_mask_digest(mask: Mask) -> str:
    """Return a digest that is equal for two files with the same mask, however each one is encoded."""
    return hash_bytes(repr(mask.shape).encode() + np.packbits(mask).tobytes())
