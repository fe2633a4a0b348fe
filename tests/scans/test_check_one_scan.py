import json
import shutil

import numpy as np
import pytest
from PIL import Image

import paraph
from paraph.workers.io.validation import parse_region
from tests.commands import Shell
from tests.scans.images import CASES, SIGNATURE, colourise, draw_print


@pytest.mark.slow
def test_a_whole_page_gets_a_sheet_and_then_its_region_is_read(tmp_path):
    invoke, page = Shell(tmp_path).invoke, CASES / "whole-page.png"
    assert (
        "whole page, and its only handwriting is at --region"
        in invoke("check", page, "--sheet", "page.png").stdout
    )
    assert (tmp_path / "page.png").exists()
    options = "--page", 1, "--region", "1200,2600,800,500", "--dpi", 600
    findings = json.loads(invoke("check", page, *options, "--json").stdout)
    assert (findings["size"], findings["dpi"], findings["ink_size"]) == ([800, 500], [600, 600], [410, 119])


def test_each_step_is_named_and_drawn(tmp_path):
    image = colourise(
        (25, 45, 150), draw_print(lambda draw: draw.ellipse((140, 15, 330, 205), width=5)), (205, 45, 50)
    )
    image[150:152] = 20
    findings = paraph.check(image * np.linspace(1, 0.6, 480)[:, None], sheet=tmp_path / "dirty.png")
    assert findings.steps == ("Print and patterns removed",)
    assert "Nothing needed cleaning" in str(paraph.check(SIGNATURE, sheet=tmp_path / "clean.png"))
    lit = paraph.check(SIGNATURE * np.linspace(1, 0.6, 480))
    assert lit.steps == ("Light evened out",)
    assert Image.open(tmp_path / "dirty.png").tobytes() != Image.open(tmp_path / "clean.png").tobytes()


def test_a_scan_is_a_path_bytes_an_image_or_an_array():
    path = CASES / "clean.png"
    for scan in (path, str(path), path.read_bytes(), Image.open(path), SIGNATURE):
        assert paraph.check(scan).ink_size == (410, 119)


def test_the_sheet_never_replaces_the_scan(tmp_path):
    scan = shutil.copy(CASES / "clean.png", tmp_path)
    with pytest.raises(paraph.InputError, match="would replace the scan"):
        paraph.check(scan, sheet=tmp_path / "." / "clean.png")


def test_options_that_do_not_apply_are_refused(corpus):
    with pytest.raises(paraph.InputError, match="columns of a manifest"):
        paraph.check(corpus, dpi=300)
    with pytest.raises(paraph.InputError, match="for a corpus"):
        paraph.check(CASES / "clean.png", writers="1")
    with pytest.raises(paraph.InputError, match="has no pages"):
        paraph.check(SIGNATURE, page=2)


def test_a_region_is_four_integers():
    assert parse_region("1,2,3,4") == parse_region("(1, 2, 3, 4)") == parse_region(" 1 2 3 4") == (1, 2, 3, 4)
    assert parse_region("[0.0; 2.0; 3.0; 4.0]") == (0, 2, 3, 4)
    for text in ("", "1,2,3", "1,2,3,4.5", "100x200", "-1,2,3,4", "1,2,0,4", "1,2,3,9999999999"):
        with pytest.raises(paraph.InputError, match="left, top, width and height"):
            parse_region(text)
