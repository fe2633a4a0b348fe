import csv
import re
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image

import paraph
from tests.commands import Shell
from tests.sheets.drawing import Form


def write_sheet_list(directory, *rows):
    (directory / "sheets.csv").write_text("\n".join(["path,writer,label,page,turn", *rows]), encoding="utf-8")
    return directory / "sheets.csv"


@pytest.mark.slow
def test_good_sheets_become_a_corpus_and_bad_ones_are_named(tmp_path):
    first, second, third = (Form().sign_cells(range(7), seed=seed).get_scan() for seed in range(3))
    blank = Image.new("L", first.size, 255)
    first.save(tmp_path / "a.pdf", save_all=True, append_images=[blank, second.rotate(180)], resolution=127)
    third.save(tmp_path / "b.png", dpi=(127, 127))
    (tmp_path / "c.png").write_bytes((tmp_path / "b.png").read_bytes()[:999])
    writer = "Zoë <b>#1"
    rows = [f"a.pdf,{writer},Genuine", f"b.png,{writer},forged", "c.png,007,genuine", "d.png,007,genuine"]

    result = Shell(tmp_path).invoke("cut", write_sheet_list(tmp_path, *rows), "--out", "corpus", status=2)
    assert "Signatures: 21." in result.stdout
    assert "a.pdf, page 3: Turned 180° clockwise. Skipped as empty: cell 8." in result.stdout
    assert re.findall(r"Not cut: (.*?) (?:is|does)", result.stderr) == ["a.pdf, page 2", "c.png", "d.png"]

    corpus = tmp_path / "corpus"
    assert {item.name for item in corpus.iterdir()} == {writer, "contact-sheet.html"}
    assert [len(list((corpus / writer / label).iterdir())) for label in ("genuine", "forged")] == [14, 7]
    page = (corpus / "contact-sheet.html").read_text(encoding="utf-8")
    assert "<b>" not in page and "c.png is truncated" in page
    linked_paths = {corpus / unquote(path) for path in re.findall(r'src="([^"]+\.png)"', page)}
    assert linked_paths == set(corpus.rglob("*.png"))
    for file in linked_paths:
        with Image.open(file) as image:
            assert image.info["dpi"] == pytest.approx((127, 127), abs=0.1)


def test_a_row_may_choose_a_page_and_a_turn_and_pixels_become_square(tmp_path):
    form = Form().sign_cells([0])
    squashed = form.get_scan().resize((2100, 1485))
    squashed.save(tmp_path / "a.tif", save_all=True, append_images=[squashed], dpi=(254, 127))
    (sheet,) = paraph.cut(
        write_sheet_list(tmp_path, "a.tif,anna,Opposite Hand,2,90"), tmp_path / "corpus"
    ).sheets
    assert sheet.name == "a.tif, page 2"
    assert sheet.signatures[0].path.startswith("anna/opposite-hand/")
    with Image.open(tmp_path / "corpus" / sheet.signatures[0].path) as image:
        np.testing.assert_allclose(np.array(image.size) / 10 - 6, form.sizes[0][::-1], atol=1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        *(
            (f"b.png,{name},genuine", "cannot name a directory")
            for name in ("..", "../x", "/x", "a\\b", "C:", "é" * 200)
        ),
        ("b.png,Anna,genuine", "only in letter case"),
        ("b.png,bob,1", "label '1' is not known"),
        ("b.png,bob,genuine,0", "page is '0'"),
        ("b.png,bob,genuine,,45", "turn is '45'"),
        ("./a.png,bob,genuine,2", "listed twice"),
    ],
)
def test_a_faulty_row_is_refused_before_any_work(tmp_path, row, message):
    with pytest.raises(paraph.InputError, match=f"line 3.*{message}"):
        paraph.cut(write_sheet_list(tmp_path, "a.png,anna,genuine", row), tmp_path / "corpus")
    assert [item.name for item in tmp_path.iterdir()] == ["sheets.csv"]


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(tmp_path):
    sheets = write_sheet_list(tmp_path, "a.png,anna,genuine")
    for out, message in [
        (tmp_path, "is not empty"),
        (sheets, "cannot be written"),
        (tmp_path / "new", "a.png"),
    ]:
        with pytest.raises(paraph.InputError, match=message):
            paraph.cut(sheets, out)
    assert {item.name for item in tmp_path.rglob("*")} == {"sheets.csv", "new"}


@pytest.mark.slow
def test_ssbi_sheets_give_their_224_signatures_whole_and_nothing_else(real_corpora, tmp_path):
    directory = real_corpora / "ssbi-sheets"
    with (directory / "boxes.csv").open() as file:
        rows = list(csv.DictReader(file))
    sheet_rows = dict.fromkeys(f"{directory / row['path']},{row['writer']},{row['label']}" for row in rows)
    result = paraph.cut(write_sheet_list(tmp_path, *sheet_rows), tmp_path / "corpus")
    assert result.ok and sum(len(sheet.signatures) for sheet in result.sheets) == 224
    for sheet in result.sheets:
        assert not sheet.notes
        with Image.open(sheet.name) as image:
            get_scan = np.asarray(image.convert("L"))
        for row in (row for row in rows if sheet.name.endswith(row["path"])):
            left, top, width, height = box = [int(row[side]) for side in ("left", "top", "width", "height")]
            signature = min(
                sheet.signatures, key=lambda signature: np.abs(np.subtract(signature.region, box)).sum()
            )
            assert 0.7 < signature.region[2] * signature.region[3] / (width * height) < 1.6
            with Image.open(tmp_path / "corpus" / signature.path) as image:
                actual_darkness = (255.0 - np.asarray(image)).sum()
            crop = get_scan[top : top + height, left : left + width]
            assert actual_darkness == pytest.approx((255 - 255.0 * crop / np.median(crop)).sum(), rel=0.12), (
                signature.path
            )
    assert paraph.check(tmp_path / "corpus").ok
