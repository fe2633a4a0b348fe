"""A corpus is identified once, before any system sees it, and a bad file costs only itself."""

import shutil

import numpy as np
import pytest
from PIL import Image

from paraph import InputError, draw_corpus, save_vectors
from paraph.orchestrator.execution import planner
from tests.commands import SMALL_GRID_OPTIONS

GRID = {"protocol.repetitions": 1, "protocol.references": 3, "system.angles": 2, "system.classifier": "ldf"}
PROTOCOL = {"kind": "writer-independent", "repetitions": 1, "references": 3}
BAD_PATH = "synthetic-004/forged/2.png"


def get_modification_times(shell, prefix):
    return {file: file.stat().st_mtime_ns for file in (shell.directory / ".paraph" / prefix).rglob("*.npz")}


def build_precomputed_system(corpus, file):
    rng = np.random.default_rng(0)
    save_vectors(
        file, {path.relative_to(corpus): rng.normal(size=4) for path in corpus.glob("*/*/*")}, corpus
    )
    return {"name": "cnn", "features": "precomputed", "vectors": file, "classifier": "ldf"}


@pytest.mark.slow
def test_all_systems_are_tested_on_the_same_signatures(lab, own_corpus, tmp_path):
    Image.open(own_corpus / BAD_PATH).save(own_corpus / "synthetic-004/forged/again.bmp")
    systems = [
        {"features": "radon", "classifier": "ldf"},
        build_precomputed_system(own_corpus, tmp_path / "cnn.npz"),
    ]
    both = lab.run({"protocol": PROTOCOL, "system": systems}, own_corpus)
    alone = lab.run({"protocol": PROTOCOL, "system": systems[1]}, own_corpus)
    assert {
        sum(trial.claim_counts.forgeries for trial in cell.trials) for cell in both.cells + alone.cells
    } == {9 * 8}
    lab.report(both, alone, out=tmp_path / "out")


def test_repeats_are_counted_alike_before_and_after_a_run_and_in_a_training_corpus(
    shell, own_corpus, tmp_path
):
    Image.open(own_corpus / BAD_PATH).save(own_corpus / "synthetic-004/forged/again.bmp")
    shutil.copy(own_corpus / BAD_PATH, own_corpus / "synthetic-004/forged/copy.png")
    draw_corpus(tmp_path / "other", writers=3, genuine=5, forgeries=3, seed=3)
    for corpora in (["--corpus", own_corpus], ["--corpus", "other", "--train-corpus", own_corpus]):
        run = shell.invoke("run", "radon-dtw", *corpora, *SMALL_GRID_OPTIONS)
        assert "2 repeated" in run.stderr
        assert "used only once: 2." in run.stdout


def test_the_test_corpus_saved_in_another_format_cannot_train(lab, corpus, own_corpus):
    for path in list(own_corpus.rglob("*.png")):
        Image.open(path).save(path.with_suffix(".bmp"))
        path.unlink()
    with pytest.raises(InputError, match=r"1\.png of nine is also .*1\.bmp of the training corpus"):
        lab.run("radon-dtw", corpus, overrides=GRID, train_corpus=own_corpus)


def test_the_same_picture_under_another_label_is_refused_until_it_is_excluded(lab, own_corpus):
    Image.open(own_corpus / BAD_PATH).save(own_corpus / "synthetic-001/genuine/odd.bmp")
    with pytest.raises(InputError, match=rf"{BAD_PATH} .* same mask as synthetic-001/genuine/odd.bmp"):
        lab.run("radon-dtw", own_corpus, overrides=GRID)
    assert lab.run("radon-dtw", own_corpus, overrides=GRID, exclude="*.bmp").complete


@pytest.mark.slow
def test_an_unreadable_file_is_named_everywhere_and_the_results_are_those_without_it(shell, own_corpus):
    (own_corpus / BAD_PATH).write_bytes((own_corpus / BAD_PATH).read_bytes()[:500])
    run = ["run", "radon-dtw", "--corpus", own_corpus, *SMALL_GRID_OPTIONS]
    failed = shell.invoke(*run, "--name", "mine", "--out", "out", status=1)
    out = shell.directory / "out"
    files = [out / "summary.csv", out / "trials.csv", out / "report.html", *out.glob("tables/*")]
    texts = [
        failed.stdout,
        failed.stderr,
        shell.invoke("status", "mine").stdout,
        *(file.read_text().replace(r"\allowbreak{}", "") for file in files),
    ]
    assert [text[:80] for text in texts if BAD_PATH not in text] == []
    shell.invoke("report", "mine", "--out", "out", "--no-html", status=1)
    shell.invoke("retry", "mine", status=1)
    shell.invoke("retry", "mine", "--exclude", BAD_PATH, "--out", "excluded", "--no-html")
    assert len(shell.invoke("status").stdout.splitlines()) == 2
    (own_corpus / BAD_PATH).unlink()
    shell.invoke(*run, "--out", "removed", "--no-html", "--store", "other")
    assert shell.read_tables("excluded") == shell.read_tables("removed")
    assert [r["eer_pct"] for r in shell.read_rows("out/trials.csv")] == [
        r["eer_pct"] for r in shell.read_rows("removed/trials.csv")
    ]


@pytest.mark.slow
def test_retry_takes_in_a_fixed_file_and_no_other_change(shell, corpus, own_corpus):
    (own_corpus / BAD_PATH).write_bytes(b"")
    shell.invoke("run", "radon-dtw", "--corpus", own_corpus, *SMALL_GRID_OPTIONS, "--name", "mine", status=1)
    before = get_modification_times(shell, "features")
    for number in (1, 2, 3):
        shutil.rmtree(own_corpus / f"synthetic-00{number}")
    shutil.copy(corpus / "synthetic-001/forged/1.png", own_corpus / "synthetic-005/forged/new.png")
    shutil.copy(corpus / BAD_PATH, own_corpus / BAD_PATH)

    neighbour = own_corpus / "synthetic-004/forged/3.png"
    shutil.copy(corpus / "synthetic-001/forged/2.png", neighbour)
    assert "forged/3.png has changed" in shell.invoke("retry", "mine", status=2).stderr
    assert shell.get_status("mine")["unreadable"] == [BAD_PATH]
    shutil.copy(corpus / neighbour.relative_to(own_corpus), neighbour)
    shell.invoke("retry", "mine", "--out", "fixed", "--no-html")
    assert len(get_modification_times(shell, "features").items() - before.items()) == 1
    shell.invoke(
        "run",
        "radon-dtw",
        "--corpus",
        corpus,
        *SMALL_GRID_OPTIONS,
        "--out",
        "complete",
        "--no-html",
        "--store",
        "other",
    )
    assert shell.read_tables("fixed") == shell.read_tables("complete")


def test_vectors_are_tied_to_their_images(lab, corpus, tmp_path):
    experiment = {"protocol": PROTOCOL, "system": build_precomputed_system(corpus, tmp_path / "cnn.npz")}
    assert not lab.run(experiment, corpus).plan.notes
    draw_corpus(tmp_path / "other", writers=9, genuine=8, forgeries=8, seed=1)
    with pytest.raises(InputError, match="comes from another image"):
        lab.run(experiment, tmp_path / "other")
    with np.load(tmp_path / "cnn.npz") as stored:
        vectors = {key: stored[key] for key in stored if key.endswith(".png")}
    np.savez(tmp_path / "cnn.npz", **vectors)
    assert "no digests for 144 vectors" in lab.run(experiment, corpus).plan.notes[0]


def test_retry_compares_a_fixed_file_with_the_other_writers(lab, own_corpus):
    (own_corpus / BAD_PATH).write_bytes(b"damaged")
    lab.run("radon-dtw", own_corpus, overrides=GRID, name="mine")
    with Image.open(own_corpus / "synthetic-001/genuine/1.png") as image:
        image.resize((image.width * 4 // 5, image.height * 4 // 5), Image.LANCZOS).save(own_corpus / BAD_PATH)
    with pytest.raises(InputError, match=rf"{BAD_PATH} .* same signature as synthetic-001/genuine/1.png"):
        lab.retry("mine")


def test_repeated_command_neither_searches_nor_plans(lab, corpus, monkeypatch):
    first = lab.run("radon-dtw", corpus, overrides=GRID)
    monkeypatch.setattr(planner, "build_plan", lambda *_: pytest.fail("The run was planned again."))
    second = lab.run("radon-dtw", corpus, overrides=GRID)
    assert (second.name, second.plan, second.complete) == (first.name, first.plan, True)
