"""The built-in preprocessing components. They import their kernels only when a scan is prepared."""

import numpy as np

from paraph.shared.records.images import Scan, Signature
from paraph.workers.components import Preprocessing


class Otsu(Preprocessing):
    """Otsu's threshold, with specks removed, cropped to the ink. Grey levels stay as they were scanned."""

    def prepare(self, scan: Scan) -> Signature:
        from paraph.workers.preprocessing.binarisation import separate_ink

        ink = separate_ink(scan.grey, scan.name)
        grey, mask = scan.grey[ink.box], np.ascontiguousarray(ink.mask)
        dpi = scan.dpi[0] if scan.dpi and scan.dpi[0] == scan.dpi[1] else None
        return Signature(~grey if ink.is_light else grey, mask, dpi)


class Clean(Preprocessing):
    """Evens out the light, separates the handwriting from print, stamps and patterns, and then does as `otsu`.

    Its grey image has white paper and ink of a fixed mean darkness.
    """

    checks_handwriting = True

    def prepare(self, scan: Scan) -> Signature:
        from paraph.workers.preprocessing.cleaning import clean_scan

        return clean_scan(scan)
