"""`paraph verify` with references on the command line."""

import json
import re
import shutil

import pytest
from PIL import Image

from tests.verification.conftest import CASES, CLEAN, MODEL_FILE, MODEL_FILES, OTHER_WRITER, REFERENCES

UNUSABLE_CASES = {
    "empty-box.png": "no signature",
    "two-signatures.png": "--region",
    "damaged-group-4.tif": "damaged",
}


def test_unusable_files_are_named_and_the_rest_is_verified(shell):
    questioned = [*(CASES / case for case in UNUSABLE_CASES), "missing.png", CASES / "clean.png"]
    output = shell.invoke("verify", MODEL_FILE, *questioned, "--reference", *REFERENCES, "--json", status=2)
    *unusable, last = json.loads(output.stdout)["verdicts"]
    for verdict, cause in zip(unusable, [*UNUSABLE_CASES.values(), "does not exist"], strict=True):
        assert (verdict["decision"], verdict["accepted"]) == ("inconclusive", False)
        assert verdict["score"] is verdict["log10_lr"] is None
        assert verdict["reason"].startswith(verdict["file"]) and cause in verdict["reason"]
    assert (last["decision"], last["log10_lr"] > 0) == ("accepted", True)
    assert all(line.startswith("Error: ") for line in output.stderr.splitlines() if "kernels" not in line)


def test_a_page_and_a_region_select_the_signature(shell, writer):
    page = Image.new("L", (1200, 900), CLEAN.getpixel((0, 0)))
    page.paste(OTHER_WRITER, (0, 0))
    page.paste(CLEAN, (600, 500))
    Image.new("L", page.size, 255).save(shell.directory / "form.tif", save_all=True, append_images=[page])
    command = ["verify", MODEL_FILE, "form.tif", "--page", 2, "--dpi", 300, "--reference", *REFERENCES]
    output = shell.invoke(*command, CASES / "another-writer.png", "--region", "600,500,480,220")
    assert f"accepted  {writer.verify(CLEAN).score:.4f}" in output.stdout
    assert "another-writer.png is unlike the others" in output.stderr
    assert "left, top, width and height" in shell.invoke(*command, "--region", "600,500", status=2).stderr


def test_references_and_questioned_scans_may_be_directories(shell):
    for name, files in (("references", REFERENCES), ("questioned", [CASES / "clean.png"])):
        (shell.directory / name).mkdir()
        for file in files:
            shutil.copy(file, shell.directory / name)
        (shell.directory / name / "Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0")
    listing = sorted((shell.directory / "references").iterdir())
    expected = shell.invoke(
        "verify", MODEL_FILE, "questioned/clean.png", "--json", "--reference", *listing
    ).stdout
    (shell.directory / "references/notes.txt").write_text("Signed on Monday")
    output = shell.invoke("verify", MODEL_FILE, "questioned", "--json", "--reference", "references")
    assert json.loads(output.stdout) == json.loads(expected)
    assert json.loads(expected)["references"] == 5
    assert "references/notes.txt is not an image file, and was not used." in output.stderr


@pytest.mark.parametrize("name", ["recommended 2", "radon-dtw 1"])
def test_every_printed_rate_has_a_confidence_interval(shell, name):
    questioned = CASES / "clean.png", CASES / "fax-204x98.tif"
    text = shell.invoke("verify", MODEL_FILES[name], *questioned, "--reference", *REFERENCES).stdout
    rates = re.findall(r"(\d+\.\d)%(?: \((.*?)–(.*?)\))?", text)
    assert len(rates) >= 2
    assert all(float(low) <= float(rate) < float(high) for rate, low, high in rates)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["recommended 2", "radon-dtw 2"])
def test_pictures_are_drawn_for_any_system(shell, name):
    shell.invoke(
        "verify",
        MODEL_FILES[name],
        CASES / "broader-pen.png",
        "--pictures",
        "seen",
        "--reference",
        *REFERENCES,
    )
    assert Image.open(shell.directory / "seen/1-broader-pen.png").width > 1000
