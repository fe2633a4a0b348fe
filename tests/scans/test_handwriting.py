from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import paraph
from benchmarks.documents import Document, DocumentKind
from paraph.shared.errors import NoSignatureError
from paraph.workers.io.decoding import convert_to_scan, read_scan
from paraph.workers.pipeline.outputs import prepare_signature
from paraph.workers.preprocessing.components import Clean, Otsu
from paraph.workers.preprocessing.ink import label_components, measure_components
from tests.scans.images import CASES, PAPER, SIGNATURE, clean_image, draw_print, overlay_print, read_case

BLANK = np.full_like(SIGNATURE, PAPER)


class FixedThreshold(paraph.Preprocessing):
    def prepare(self, scan):
        return paraph.Signature(scan.grey, scan.grey < 0.88 * np.median(scan.grey))


@pytest.mark.parametrize(
    "preprocessing", [Clean(), Otsu(), FixedThreshold()], ids=lambda item: type(item).__name__
)
@pytest.mark.parametrize("name", ["caption-unsigned.jpg", "guilloche-unsigned.jpg"])
def test_no_preprocessing_returns_an_unsigned_form_as_a_signature(preprocessing, name):
    with pytest.raises(NoSignatureError, match=rf"^{name}"):
        prepare_signature(preprocessing, read_case(name))


def test_check_reports_an_unsigned_form():
    findings = paraph.check(CASES / "caption-unsigned.jpg")
    assert not findings.ok and "no signature found" in findings.error


@pytest.mark.parametrize("kind", DocumentKind)
def test_a_generated_unsigned_field_is_refused(kind):
    for seed in range(2):
        with pytest.raises(NoSignatureError):
            scan = read_scan(Document(kind, seed, (520, 330)).draw_field(), "field")
            Clean().prepare(replace(scan, expects_print=True))


@pytest.mark.parametrize("degrees", [0, 3, -15, 90, 180])
def test_print_at_any_angle_is_refused(degrees):
    coverage = draw_print(lambda draw: draw.text((40, 140), "Signature of the owner"), degrees, (320, 320))
    with pytest.raises(NoSignatureError, match="no signature found"):
        clean_image(overlay_print(coverage, grey=np.full((320, 320), PAPER)))


def test_otsu_does_not_score_a_caption_along_with_the_signature():
    coverage = draw_print(lambda draw: draw.text((100, 190), "Authorised signatory"))
    with pytest.raises(NoSignatureError, match="shows printed text"):
        prepare_signature(Otsu(), convert_to_scan(overlay_print(coverage), "scan"))


def test_a_blot_on_blank_paper_is_no_signature():
    with pytest.raises(NoSignatureError, match="no signature found"):
        clean_image(
            overlay_print(
                draw_print(lambda draw: draw.regular_polygon((99, 99, 12), 3, fill=255)), grey=BLANK
            )
        )


@pytest.mark.parametrize("seed", range(3))
def test_a_large_signature_in_granular_strokes_is_neither_a_page_nor_print(seed):
    enlarged = np.asarray(Image.fromarray(SIGNATURE).resize((1600, 1200), Image.Resampling.BICUBIC))
    grain = ndimage.gaussian_filter(
        np.random.default_rng(seed).standard_normal(enlarged.shape, np.float32), 1.2
    )
    mask = clean_image(np.where(grain > 0, enlarged, PAPER).astype(np.uint8)).mask
    assert len(measure_components(mask)) > 100
    assert mask.shape[1] > 1340


@pytest.mark.slow
def test_the_pale_originals_of_utsig_are_signatures(real_corpora):
    paths = sorted((real_corpora / "utsig-originals").iterdir())
    assert [paraph.check(path).error for path in paths] == [None] * 3


@pytest.mark.slow
@pytest.mark.parametrize("corpus_name", ["cedar", "bhsig260-hindi", "utsig"])
def test_real_signatures_are_not_refused(real_corpora, corpus_name):
    paths = sorted((real_corpora / corpus_name).rglob("*.[pt][ni][gf]"))[::41]
    assert len(paths) > 60
    for path in paths:
        assert Clean().prepare(read_scan(path.read_bytes(), str(path))).mask.any()


@pytest.mark.parametrize("seed", range(4))
def test_components_are_those_of_scipy(seed):
    mask = np.random.default_rng(seed).random((40, 70)) < 0.15 * (seed + 1)
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    expected = [
        [columns.start, rows.start, columns.stop, rows.stop, np.count_nonzero(labels == label)]
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), start=1)
    ]
    assert measure_components(mask).tolist() == expected
    np.testing.assert_array_equal(label_components(mask), labels[mask] - 1)
