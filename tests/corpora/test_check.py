import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image, ImageOps
from typer.testing import CliRunner

from paraph.cli import app
from paraph.demo.corpus import draw_corpus
from paraph.orchestrator.corpus.inspection import check
from paraph.shared.errors import InputError
from paraph.shared.records.corpus import ScanProperty

FIRST_PATH = "synthetic-001/genuine/1.png"


@pytest.fixture(scope="module")
def original_corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original") / "corpus"
    draw_corpus(directory, writers=4, genuine=6, forgeries=6, size=(240, 110))
    return directory


@pytest.fixture
def corpus(original_corpus, tmp_path):
    return shutil.copytree(original_corpus, tmp_path / "corpus")


def invoke_check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)])


def transform_image(path, transform, target=None):
    with Image.open(path) as image:
        transformed_image = transform(image)
    transformed_image.save(target or path)


def test_a_valid_corpus_gets_its_counts_and_what_it_allows(corpus):
    for number in (4, 5, 6):
        (corpus / f"synthetic-002/genuine/{number}.png").unlink()
    findings = check(str(corpus))
    assert findings.ok and not findings.ignored
    assert [(writer.genuine, writer.forgeries) for writer in findings.writers] == [
        (6, 6),
        (3, 6),
        (6, 6),
        (6, 6),
    ]
    assert [(span.least, span.most, span.writers) for span in findings.references] == [(1, 2, 4), (3, 5, 3)]
    assert all("needs 24 genuine" in setting.obstacle for setting in findings.settings)
    assert findings == check(corpus, jobs=1)


def test_every_faulty_file_is_listed_in_one_pass(corpus):
    data = (corpus / FIRST_PATH).read_bytes()
    (corpus / "synthetic-001/genuine/2.png").write_bytes(data[:500])
    (corpus / "synthetic-001/genuine/3.png").write_bytes(b"")
    for writer in (2, 3):
        Image.new("L", (99, 99), 250).save(corpus / f"synthetic-00{writer}/genuine/1.png")
        (corpus / f"synthetic-00{writer}/forged/1.png").write_bytes(data)
    findings = check(corpus)
    assert not findings.ok and all(error.message.startswith(error.path) for error in findings.errors)
    assert [fault.message.split()[2].strip(",") for fault in findings.unreadable] == [
        "empty",
        "truncated",
        "blank",
        "blank",
    ]
    assert [fault.path for fault in findings.conflicts] == [
        f"synthetic-00{index}/forged/1.png" for index in (2, 3)
    ]


@pytest.mark.parametrize(
    ("directory", "ok"), [("synthetic-001/genuine", True), ("synthetic-002/genuine", False)]
)
def test_a_scan_saved_again_with_a_margin_is_found_by_its_mask(corpus, directory, ok):
    transform_image(
        corpus / FIRST_PATH, lambda image: ImageOps.expand(image, 9, 255), corpus / directory / "again.bmp"
    )
    findings = check(corpus)
    assert [(repeat.path, repeat.original) for repeat in findings.mask_repeats] == [
        (f"{directory}/again.bmp", FIRST_PATH)
    ]
    assert findings.ok is ok


@pytest.mark.parametrize(
    "transform", [lambda image: image.resize((720, 330)), lambda image: ImageOps.expand(image, 400, 255)]
)
def test_a_scan_of_an_odd_size_is_an_outlier(corpus, transform):
    transform_image(corpus / FIRST_PATH, transform)
    assert [outlier.path for outlier in check(corpus).outliers] == [FIRST_PATH]


@pytest.mark.parametrize(
    ("cue", "transform"),
    [
        (ScanProperty.PAPER, lambda image: image.point(lambda level: min(level, 234))),
        (ScanProperty.INK, lambda image: image.point(lambda level: max(level, 150))),
        (ScanProperty.SIZE, lambda image: image.crop((2, 2, 238, 108))),
        (ScanProperty.MODE, lambda image: image.convert("RGB")),
    ],
)
def test_a_cue_that_gives_forgeries_away_is_a_leak(corpus, cue, transform):
    for path in corpus.glob("*/forged/*"):
        transform_image(path, transform)
    findings = check(corpus)
    assert findings.ok and [shortcut.cue for shortcut in findings.shortcuts if shortcut.leaks] == [cue]


@pytest.mark.parametrize("dark_file_count", [0, 1], ids=["constant", "mostly tied"])
def test_a_cue_that_hardly_varies_gives_chance(corpus, dark_file_count):
    for index, path in enumerate(sorted(corpus.glob("*/*/*.png"))):
        paper = 240 if index < dark_file_count else 255
        transform_image(path, lambda image, paper=paper: image.point(lambda level: paper * (level > 160)))
    leaks = {shortcut.cue: shortcut for shortcut in check(corpus).shortcuts}
    for shortcut in (leaks[ScanProperty.PAPER], leaks[ScanProperty.INK], leaks[ScanProperty.MODE]):
        assert not shortcut.leaks and shortcut.eer_pct == pytest.approx(50, abs=3 * dark_file_count)
    assert (leaks[ScanProperty.INK].eer_relative_pct, leaks[ScanProperty.PAPER].forged) == (50, "255")


def test_a_corpus_of_which_nothing_can_be_read_still_gets_findings(create_files, tmp_path):
    result = invoke_check(create_files("anna/genuine/1.png"), "--sheet", tmp_path / "sheet.png")
    assert result.exit_code == 2 and "No K is possible" in result.stdout


def test_the_command_prints_names_as_they_are_and_exits_2_on_errors(corpus):
    assert invoke_check(corpus).exit_code == 0
    shutil.copytree(corpus / "synthetic-001", corpus / "x[bold]y")
    result = invoke_check(corpus)
    assert result.exit_code == 2 and "x[bold]y/forged/6.png (writer x[bold]y" in result.stdout
    assert json.loads(invoke_check(corpus, "--json").stdout)["ok"] is False


@pytest.mark.parametrize("name", ["new/sheet.png", "sheet.pdf"])
def test_the_sheet_is_written_without_disturbing_the_json(corpus, tmp_path, name):
    result = invoke_check(corpus, "--json", "--sheet", tmp_path / name)
    assert json.loads(result.stdout)["ok"] and (tmp_path / name).stat().st_size > 10_000


@pytest.mark.parametrize("options", [{"sheet": "sheet.txt"}, {"jobs": 0}])
def test_a_wrong_option_is_refused(corpus, options):
    with pytest.raises(InputError, match=next(iter(options))):
        check(corpus, **options)


@pytest.mark.slow
def test_it_works_from_a_script_with_no_main_guard(corpus):
    script = f"from paraph import check\nassert check({str(corpus)!r}, jobs=2).ok"
    (corpus / "script.py").write_text(script)
    subprocess.run([sys.executable, corpus / "script.py"], check=True)


@pytest.mark.slow
def test_it_finds_cedars_leak_by_itself(real_corpora):
    findings = check(real_corpora / "cedar")
    leaks = {shortcut.cue: shortcut.eer_pct for shortcut in findings.shortcuts if shortcut.leaks}
    assert (
        findings.ok and set(leaks) == {ScanProperty.PAPER, ScanProperty.INK} and leaks[ScanProperty.PAPER] < 1
    )


@pytest.mark.parametrize(("second_writer", "ok"), [(87, True), (88, False)])
def test_only_the_file_that_utsig_itself_has_under_two_writers_is_a_plain_repeat(
    corpus, tmp_path, second_writer, ok
):
    for writer in (86, second_writer):
        directory = tmp_path / f"u/Forgery/Simple/{writer}"
        directory.mkdir(parents=True)
        (directory / "13.png").write_bytes(next(corpus.rglob("1.png")).read_bytes())
    findings = check(tmp_path / "u")
    assert (findings.ok, len(findings.repeats)) == (ok, 1)


def test_kinds_are_counted_and_published_protocols_tried(corpus):
    (corpus / "synthetic-001/forged").rename(corpus / "synthetic-001/disguised")
    findings = check(corpus, writers="1-3")
    assert findings.kinds == {"disguised": 6, "skilled": 12}
    assert [protocol.name for protocol in findings.protocols if not protocol.possible] == []
    assert not any(protocol.possible for protocol in check(corpus, writers="2").protocols)
