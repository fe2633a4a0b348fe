from functools import cache
from pathlib import Path

import pytest
from PIL import Image

from paraph import Model, draw_corpus
from tests.runs.conftest import lab as lab
from tests.runs.conftest import shell as shell

CASES = Path(__file__).parents[1] / "cases"
REFERENCES = sorted(CASES.glob("reference-*.png"))
CLEAN = Image.open(CASES / "clean.png")
"""A genuine signature of the writer of `REFERENCES`."""
OTHER_WRITER = Image.open(CASES / "another-writer.png")
MODEL_FILES = {
    f"{preset} {version}": CASES.with_name("product") / f"format-{version}" / f"{preset}.model"
    for preset in ("recommended", "radon-dtw")
    for version in (2, 1)
}
"""Stored models, by preset and format. Training one takes seconds, so only test_training.py does that."""
MODEL_FILE = MODEL_FILES["recommended 2"]


@cache
def load_stored_model(name):
    return Model.load(MODEL_FILES[name])


def resize_image(image, scale, dpi=None):
    resized = image.resize(
        (round(scale * image.width), round(scale * image.height)), Image.Resampling.LANCZOS
    )
    resized.info = {"dpi": (dpi, dpi)} if dpi else {}
    return resized


def rotate_image(image, degrees):
    return image.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=image.getpixel((0, 0)))


@pytest.fixture(scope="session")
def unseen_corpus(tmp_path_factory):
    """Two synthetic writers that no model has trained on."""
    directory = tmp_path_factory.mktemp("unseen")
    draw_corpus(directory, writers=2, genuine=6, forgeries=6, seed=11)
    return directory


@pytest.fixture(scope="session")
def model():
    return load_stored_model("recommended 2")


@pytest.fixture(scope="session")
def writer(model):
    return model.enrol(REFERENCES)
