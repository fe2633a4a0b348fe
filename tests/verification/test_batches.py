"""`paraph enrol`, batches of claims, and the case report."""

import base64
import hashlib
import io
import json
import os
import re
import shutil
import stat
from dataclasses import replace

import pytest
from PIL import Image

from paraph import InputError
from paraph.orchestrator.verification import batch, claims
from paraph.workers.io.validation import RegionRequiredError
from paraph.workers.verification.verifier import Verifier
from tests.verification.conftest import CASES, CLEAN, MODEL_FILE, OTHER_WRITER, REFERENCES, load_stored_model


def hash_file(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def case_directory(tmp_path, writer, unseen_corpus):
    """Two writers' references, a form with a signature on its second page, and some loose scans."""
    directory = tmp_path / "case"
    shutil.copytree(unseen_corpus / "synthetic-001/genuine", directory / "bob")
    shutil.move(directory / "bob/1.png", directory / "bob.png")
    (directory / "ann").mkdir()
    for reference in REFERENCES:
        shutil.copy(reference, directory / "ann")
    for case in ("clean.png", "another-writer.png", "empty-box.png"):
        shutil.copy(CASES / case, directory)
    page = Image.new("L", (1200, 900), CLEAN.getpixel((0, 0)))
    page.paste(OTHER_WRITER, (0, 0))
    page.paste(CLEAN, (600, 500))
    Image.new("L", page.size, 255).save(directory / "form.tif", save_all=True, append_images=[page])
    writer.save(directory / "ann.enrolment")
    return directory


def test_an_enrolment_gives_the_verdicts_of_its_references_with_any_model(shell, case_directory):
    shell.invoke("enrol", MODEL_FILE, "--reference", "case/ann", "--out", "ann")
    assert stat.S_IMODE((shell.directory / "ann").stat().st_mode) == 0o600
    command = ["verify", MODEL_FILE, "case/clean.png", CASES / "fax-204x98.tif", "--json"]
    expected = shell.invoke(*command, "--reference", "case/ann").stdout
    shutil.rmtree(case_directory / "ann")
    assert shell.invoke(*command, "--enrolment", "ann").stdout == expected
    other_model = load_stored_model("radon-dtw 1")
    assert other_model.load_enrolment(shell.directory / "ann").verify(CLEAN) == other_model.enrol(
        REFERENCES
    ).verify(CLEAN)


def test_an_enrolment_keeps_colour_and_resolution_and_only_the_region(model, case_directory, tmp_path):
    options = {"page": 2, "region": (600, 500, 480, 220), "dpi": 450}
    model.enrol(case_directory / "form.tif", **options).save(tmp_path / "grey")
    (stored,) = model.load_enrolment(tmp_path / "grey")._scans
    assert (stored.scan.grey.shape, stored.scan.dpi, stored.origin.page) == ((220, 480), (450, 450), 2)
    blue = Image.merge("RGB", [CLEAN, CLEAN, CLEAN.point(lambda level: max(level, 160))])
    model.enrol(blue).save(tmp_path / "grey")
    assert model.load_enrolment(tmp_path / "grey").verify(REFERENCES[0]) == model.enrol(blue).verify(
        REFERENCES[0]
    )


def test_only_an_enrolment_is_read_or_replaced_as_one(model, writer, tmp_path):
    path = shutil.copy(MODEL_FILE, tmp_path)
    with pytest.raises(InputError, match="is damaged, or is not an enrolment"):
        model.load_enrolment(path)
    with pytest.raises(InputError, match="exists, and is not an enrolment"):
        writer.save(path)


def test_references_without_a_majority_are_not_enrolled(shell):
    references = [REFERENCES[0], CASES / "another-writer.png"]
    output = shell.invoke("enrol", MODEL_FILE, "--reference", *references, "--out", "ann", status=2)
    assert "1 of 2 differ from the rest" in output.stderr
    assert not (shell.directory / "ann").exists()


CLAIMS = """\
Writer;References;Enrolment;Questioned;Page;Region;DPI
ann;ann;;clean.png;;;
=bob;bob;;bob.png;;;
ann;;ann.enrolment;form.tif;2;600,500,480,220;300,0
ann;ann\\reference-1.png | ann\\Reference-2.png;;another-writer.png;;;
ann;ann;;empty-box.png;;;
ann;ann;;missing.png;;;
ann;nobody.png;;clean.png;;;
ann;ann;;clean.png;two;;
ann;;;clean.png;;;
ann;ann;;;;;
ann;ann;;clean.png;;;;surplus
<script>;bob;;clean.png;;;
"""
EXPECTED_ERRORS = {
    5: "no signature",
    6: "missing.png does not exist",
    7: "The references cannot be used: nobody.png does not exist",
    8: "line 9: the page 'two'",
    9: "line 10: the row has no references",
    10: "line 11: the column questioned is empty",
    11: "line 12: 'surplus' lies beyond",
}


def test_a_batch_gives_every_row_a_verdict_and_a_section_of_the_report(shell, case_directory, writer):
    (case_directory / "claims.csv").write_text(CLAIMS, encoding="utf-8-sig")
    output = shell.invoke("verify", MODEL_FILE, "--claims", "case/claims.csv", "--out", "out", status=2)
    assert output.stdout == "3 accepted, 2 rejected, 7 inconclusive (7 without a score).\n"
    rows = shell.read_rows("out/verdicts.csv")
    assert [row["decision"] for row in rows] == ["accepted"] * 3 + ["rejected"] + ["inconclusive"] * 7 + [
        "rejected"
    ]
    for number, error in EXPECTED_ERRORS.items():
        assert error in rows[number - 1]["reason"] and not rows[number - 1]["score"]
        assert re.search(f"Error in claim {number}: .*{re.escape(error)}", output.stderr)
    expected = writer.verify(CLEAN)
    for row in (rows[0], rows[2]):
        assert (float(row["score"]), float(row["log10_lr"])) == (expected.score, expected.log10_lr)
        assert float(row["farg_high_pct"]) == pytest.approx(expected.expected.farg_interval_pct[1])
    assert [(row["writer"], row["questioned"]) for row in rows[9:11]] == [("ann", ""), ("ann", "clean.png")]
    assert (rows[1]["writer"], rows[3]["references"]) == ("'=bob", "2")
    assert (rows[2]["sha256"], rows[2]["model_sha256"]) == (
        hash_file(case_directory / "form.tif"),
        hash_file(MODEL_FILE),
    )

    page = (shell.directory / "out/report.html").read_text()
    introduction, *sections = page.split("<section")
    assert len(sections) == 12
    assert (
        hash_file(MODEL_FILE) in introduction
        and "disguises their own signature is scored as a forger" in introduction
    )
    for path in (case_directory / "form.tif", case_directory / "ann.enrolment", *REFERENCES):
        assert hash_file(path) in sections[2]
    assert (sections[2].count("<img"), sections[2].count("<use"), sections[4].count("<img")) == (2, 5, 1)
    assert "times as likely for a skilled forgery as for a genuine signature" in sections[3]
    assert "<script" not in page and not re.search(r'(src|href)="(?!data:|#)', page)


def test_regions_found_on_a_page_reach_the_table_and_the_report(shell, model, case_directory, monkeypatch):
    judge, regions = Verifier.judge, [(10, 20, 300, 100), (600, 500, 480, 220)]

    def find_regions(verifier, scan):
        if scan.name.endswith("form.tif"):
            raise RegionRequiredError(scan.name, regions)
        return replace(judge(verifier, scan), found_region=regions[0])

    monkeypatch.setattr(Verifier, "judge", find_regions)
    (case_directory / "claims.csv").write_text("references,questioned,page\nann,form.tif,2\nann,clean.png,")
    several, single = model.verify_claims(case_directory / "claims.csv", out=shell.directory / "out")
    assert (several.decision, list(several.regions), single.decision) == ("inconclusive", regions, "accepted")
    assert [row["regions_found"] for row in shell.read_rows("out/verdicts.csv")] == [
        "10 20 300 100 | 600 500 480 220",
        "10 20 300 100",
    ]
    _, *sections = (shell.directory / "out/report.html").read_text().split("<section")
    assert [(section.count("<rect"), section.count("<img")) for section in sections] == [(2, 0), (1, 2)]
    assert "<td>600 500 480 220</td>" in sections[0]
    assert model.enrol(REFERENCES).verify(case_directory / "form.tif", page=2).regions == several.regions


def measure_image_sizes(html):
    payloads = re.findall(r"base64,([^\"]+)", html)
    return [Image.open(io.BytesIO(base64.b64decode(payload))).size for payload in payloads]


def test_the_report_shows_a_fax_undistorted_and_hashes_a_damaged_file(model, tmp_path):
    fax, damaged = CASES / "fax-204x98.tif", CASES / "damaged-group-4.tif"
    (tmp_path / "claims.csv").write_text(
        f"references,questioned\n{REFERENCES[0]},{fax}\n{REFERENCES[0]},{damaged}"
    )
    model.verify_claims(tmp_path / "claims.csv", out=tmp_path)
    _, fax_section, damaged_section = (tmp_path / "report.html").read_text().split("<section")
    width, height = measure_image_sizes(fax_section)[0]
    assert width / height == pytest.approx(CLEAN.width / CLEAN.height, rel=0.02)
    assert hash_file(damaged) in damaged_section and "<figure" not in damaged_section


@pytest.mark.slow
def test_the_report_shows_the_region_of_a_reference_that_is_a_whole_page(model, tmp_path):
    (tmp_path / "claims.csv").write_text(f"references,questioned\n{CASES / 'whole-page.png'},{REFERENCES[0]}")
    model.verify_claims(tmp_path / "claims.csv", out=tmp_path)
    introduction, section = (tmp_path / "report.html").read_text().split("<section")
    ((width, height),) = measure_image_sizes(introduction)
    assert width > 2 * height
    assert re.search(r"whole-page.png</bdi> <small>\(region 13\d\d 27\d\d ", section)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("a.png; b.png,,", "Separate several files with |"),
        ("a.png b.png,,", "Separate several files with |"),
        ("ann/*.png,,", "or name their directory"),
        (",ann.enrolment,200", "reference_dpi = '200' has no effect on an enrolment"),
    ],
)
def test_a_row_with_ambiguous_references_names_the_fix(tmp_path, cells, message):
    (tmp_path / "claims.csv").write_text(f"questioned,references,enrolment,reference_dpi\nq.png,{cells}")
    (row,) = claims.read_claim_rows(tmp_path / "claims.csv")
    assert message in row.error


def test_a_column_may_be_named_with_spaces_or_hyphens(tmp_path):
    (tmp_path / "claims.csv").write_text(
        "References,Questioned,Reference DPI,reference-page\na.png,b.png,200,3"
    )
    (claim,) = claims.read_claim_rows(tmp_path / "claims.csv")
    assert claim.references.files[0].options == {"page": 3, "region": None, "dpi": 200}


def test_many_errors_are_shortened_only_if_the_table_has_them(shell):
    (shell.directory / "claims.csv").write_text("references,questioned\n" + ",a.png\n" * 23)
    command = ["verify", MODEL_FILE, "--claims", "claims.csv"]
    assert shell.invoke(*command, status=2).stderr.count("Error in claim") == 23
    messages = shell.invoke(*command, "--out", "out", status=2).stderr
    assert messages.count("Error in claim") == 20 and "has these and 3 more" in messages


def test_references_on_the_command_line_also_give_a_report(shell):
    command = [
        "verify",
        MODEL_FILE,
        CASES / "clean.png",
        "--json",
        "--reference",
        *REFERENCES,
        CASES / "another-writer.png",
    ]
    assert shell.invoke(*command, "--out", "out").stdout == shell.invoke(*command).stdout
    assert shell.read_rows("out/verdicts.csv")[0]["unlike"] == str(CASES / "another-writer.png")
    assert "Reference 6: unlike the others, and not used" in (shell.directory / "out/report.html").read_text()
    shell.invoke(*command, "--out", "out")


@pytest.mark.parametrize("name", ["report.html", "verdicts.csv"])
def test_a_batch_replaces_no_other_file(model, case_directory, name):
    (case_directory / "claims.csv").write_text("references,questioned\nann,clean.png")
    (case_directory / name).write_text("Mine")
    with pytest.raises(InputError, match="was not written by `paraph verify`"):
        model.verify_claims(case_directory / "claims.csv", out=case_directory)
    assert (case_directory / name).read_text() == "Mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,references\n", "no column named questioned"),
        ("references,questioned\n", "lists no claim"),
        ("references,questioned\n" + "ann,clean.png\n" * 4, "more than the limit of 3 claims"),
    ],
)
def test_a_file_that_is_no_batch_is_refused(model, tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(claims, "MAX_CLAIMS", 3)
    (tmp_path / "claims.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        model.verify_claims(tmp_path / "claims.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--reference", "a.png", "b.png"], "No questioned signature was given"),
        (["a.png"], "Give --reference or --enrolment"),
        (["a.png", "--reference", "b.png", "--cluster"], "--cluster applies only with --claims"),
        (["--claims", "claims.csv", "--broker", "redis://host"], "apply only with --cluster"),
        (["--claims", "claims.csv", "--cluster", "--jobs", 2], "--jobs applies only to this machine"),
        (["--claims", "claims.csv", "--cluster"], "--cluster needs a cluster"),
        (["--claims", "claims.csv", "--dpi", 300], "--claims cannot be combined with --dpi"),
        (
            ["a.png", "--enrolment", "ann", "--reference-page", 2],
            "--enrolment cannot be combined with --reference-page",
        ),
    ],
)
def test_a_missing_or_ineffective_argument_is_refused(shell, arguments, message):
    assert message in shell.invoke("verify", MODEL_FILE, *arguments, status=2).stderr


def test_a_users_report_beside_an_earlier_table_is_not_replaced(shell):
    arguments = ["verify", MODEL_FILE, CASES / "clean.png", "--out", "out", "--reference", REFERENCES[0]]
    shell.invoke(*arguments)
    shell.invoke(*arguments)
    (shell.directory / "out/report.html").write_text("mine")
    assert "was not written by `paraph verify`" in shell.invoke(*arguments, status=2).stderr


def test_a_report_reads_references_from_the_home_directory(shell):
    shell.env = shell.env | {"HOME": str(CASES)}
    shell.invoke("verify", MODEL_FILE, "~/clean.png", "--out", "out", f"--reference=~/{REFERENCES[0].name}")
    assert shell.read_rows("out/verdicts.csv")[0]["score"]


def test_a_system_file_alone_is_refused_as_the_questioned_scan(shell):
    result = shell.invoke("verify", MODEL_FILE, "._clean.png", "--reference", REFERENCES[0], status=2)
    assert "._clean.png is a file of the operating system" in result.stderr


def crash_on_the_form(model_path, group):
    if any(file.name == "form.tif" for file in group.questioned.values()):
        os._exit(1)
    return VERIFY_LOCAL_GROUP(model_path, group)


VERIFY_LOCAL_GROUP = batch.verify_local_group


@pytest.mark.slow
def test_several_processes_give_the_same_verdicts_and_a_crash_loses_one_claim(
    model, case_directory, monkeypatch
):
    path = case_directory / "claims.csv"
    path.write_text("references,questioned\nann,clean.png\nbob,bob.png\nann,form.tif\nann,another-writer.png")
    expected = model.verify_claims(path, jobs=1)
    monkeypatch.setattr(batch, "verify_local_group", crash_on_the_form)
    verdicts = model.verify_claims(path, jobs=2)
    assert "crashed" in verdicts[2].reason
    assert verdicts[:2] + verdicts[3:] == expected[:2] + expected[3:]


def test_json_lists_each_claim_with_its_writer(shell, case_directory):
    (case_directory / "claims.csv").write_text("writer,enrolment,questioned\nann,ann.enrolment,clean.png")
    (verdict,) = json.loads(
        shell.invoke("verify", MODEL_FILE, "--claims", "case/claims.csv", "--json").stdout
    )["verdicts"]
    assert (verdict["writer"], verdict["file"], verdict["decision"]) == ("ann", "clean.png", "accepted")
