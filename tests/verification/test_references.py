"""Which references an enrolment takes, and which it relies on."""

import shutil

import numpy as np
import pytest
from PIL import Image

from paraph import InputError
from tests.verification.conftest import (
    CASES,
    CLEAN,
    OTHER_WRITER,
    REFERENCES,
    load_stored_model,
    resize_image,
    rotate_image,
)


@pytest.fixture
def reference_directory(tmp_path):
    """The references, among the files that Windows and macOS add to a directory."""
    directory = tmp_path / "references"
    directory.mkdir()
    for reference in REFERENCES:
        shutil.copy(reference, directory)
    for name in ("Thumbs.db", "desktop.ini", ".DS_Store", "._reference-1.png"):
        (directory / name).write_bytes(b"\0\5\26\7")
    return directory


def test_a_directory_and_its_listing_enrol_the_image_files(model, writer, reference_directory):
    for references in (reference_directory, str(reference_directory), sorted(reference_directory.iterdir())):
        enrolled = model.enrol(references)
        assert (len(enrolled.references), enrolled.ignored) == (5, [])
        assert enrolled.verify(CLEAN).score == writer.verify(CLEAN).score


def test_the_other_entries_of_a_directory_are_named_and_not_enrolled(model, reference_directory):
    (reference_directory / "notes.txt").write_text("Signed on Monday")
    (reference_directory / "forged").mkdir()
    shutil.copy(CASES / "another-writer.png", reference_directory / "forged")
    enrolled = model.enrol(reference_directory)
    assert len(enrolled.references) == 5
    assert enrolled.ignored == [str(reference_directory / name) for name in ("forged", "notes.txt")]
    with pytest.raises(InputError, match="forged is a directory among other paths"):
        model.enrol(reference_directory.iterdir())
    with pytest.raises(InputError, match="holds no image file, but only references"):
        model.enrol(reference_directory.parent)


@pytest.mark.parametrize("count", [0, 101])
def test_too_few_or_too_many_references_are_refused(model, count):
    with pytest.raises(InputError, match=f"{count} references were given"):
        model.enrol([REFERENCES[0]] * count)


def test_a_repeated_reference_is_refused(model):
    for copy in (REFERENCES[0], resize_image(Image.open(REFERENCES[0]), 1.5)):
        with pytest.raises(InputError, match="are the same picture"):
            model.enrol([*REFERENCES[:2], copy])


def test_every_reference_counts_beyond_the_number_trained_for():
    model = load_stored_model("radon-dtw 2")
    assert len(model.card.calibrations) < 4
    scores = {model.enrol([*REFERENCES[:3], last]).verify(CLEAN).score for last in REFERENCES[3:]}
    assert len(scores) == 2


@pytest.mark.parametrize("name", ["recommended 2", "radon-dtw 2", "recommended 1"])
def test_another_writers_reference_is_named_and_changes_no_verdict(name):
    model, outlier = load_stored_model(name), CASES / "another-writer.png"
    consistent, mixed = model.enrol(REFERENCES), model.enrol([outlier, *REFERENCES])
    assert (consistent.unlike, mixed.unlike) == ([], [str(outlier)])
    assert mixed.verify(CLEAN) == consistent.verify(CLEAN)
    assert mixed.verify(OTHER_WRITER).score == consistent.verify(OTHER_WRITER).score


def test_two_references_of_another_writer_do_not_support_each_other(model, unseen_corpus):
    *outliers, questioned = sorted((unseen_corpus / "synthetic-001/genuine").iterdir())[:3]
    writer = model.enrol([*outliers, *REFERENCES])
    assert writer.unlike == list(map(str, outliers))
    assert writer.verify(questioned).decision == "rejected"
    for verdict in model.enrol([*outliers, *REFERENCES[:2]]).verify_all([questioned, CLEAN]):
        assert verdict.decision == "inconclusive"
        assert "unlike each other" in verdict.reason


def test_references_from_different_scanners_are_all_used(model, writer):
    first, second, *others = map(Image.open, REFERENCES)
    mixed = model.enrol([resize_image(first, 2, dpi=600), rotate_image(second, 180), *others])
    assert (mixed.unlike, mixed.expected) == ([], writer.expected)
    assert mixed.verify(CLEAN).score == pytest.approx(writer.verify(CLEAN).score, abs=0.06)


def test_two_nearly_equal_references_do_not_make_the_others_outliers(model):
    pixels = np.array(Image.open(REFERENCES[0]))
    shifted = np.hstack([pixels[:, :200], np.roll(pixels[:, 200:], 5, axis=0)])
    assert model.enrol([shifted, *REFERENCES[:4]]).unlike == []
