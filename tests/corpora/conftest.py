from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from paraph.demo.corpus import draw_corpus


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    """One synthetic signature, as grey levels."""
    directory = tmp_path_factory.mktemp("scan")
    draw_corpus(directory, writers=1, genuine=1, forgeries=0)
    return np.asarray(Image.open(directory / "synthetic-001/genuine/1.png"))


@pytest.fixture
def create_files(tmp_path) -> Callable[..., Path]:
    """Create files with distinct contents. They need not be images: reading a corpus decodes nothing."""

    def write_files(*paths: str) -> Path:
        for path in paths:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(path, encoding="utf-8")
        return tmp_path

    return write_files
