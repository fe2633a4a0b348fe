"""A lab's own protocol: how it is found, what a run stores of it, and which folds are refused."""

import re
import shlex
import shutil
import sys
from itertools import count
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import paraph
from paraph import Fold, InputError, Lab
from paraph.orchestrator.report.csv_files import write_claims
from paraph.shared.records.corpus import Label
from paraph.shared.records.pipeline import ComponentSpec
from paraph.workers.protocols import frozen
from paraph.workers.runtime import local_plugins
from tests.commands import Shell, write_listed_files
from tests.protocols.datasets import build_dataset

MANUAL = (Path(__file__).parents[2] / "docs/protocols.md").read_text(encoding="utf-8")
RADON = {"system.angles": 6, "system.classifier": "ldf"}
RADON_OPTIONS = ["--set", "system.angles=6", "--set", "system.classifier=ldf"]


@pytest.fixture(autouse=True)
def unload_plugins():
    yield
    local_plugins.unload_components()


@pytest.fixture
def shell(lab, tmp_path):
    """A directory with the manual's example. Commands use the shared store, which has the features."""
    write_listed_files(MANUAL, tmp_path)
    return Shell(tmp_path, {"PARAPH_STORE": lab.store.location})


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """The variables of a notebook that has run example_protocols.py as a cell."""
    monkeypatch.chdir(tmp_path)
    module = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    exec(Path(__file__).with_name("example_protocols.py").read_text(), vars(module))
    return module


def run_example(shell, corpus, *options, **invoke_options):
    """Run the manual's command with a cheaper system."""
    (command,) = re.findall(r"^paraph (run .*--plug-in.*)$", MANUAL, re.MULTILINE)
    replacements = {"recommended": "radon-dtw", "cedar": corpus}
    arguments = [replacements.get(word, word) for word in shlex.split(command)]
    return shell.invoke(*arguments, *RADON_OPTIONS, *options, **invoke_options)


@pytest.mark.slow
def test_the_manuals_example_tests_each_writer_once_and_its_run_opens_without_the_file(
    shell, corpus, tmp_path
):
    run_example(shell, corpus, "--name", "example", "--out", "first", "--no-html")
    trials = shell.read_rows("first/trials.csv")
    assert [(row["fold"], row["references"], row["genuine"], row["forgeries"]) for row in trials] == [
        (str(fold), "3", "5", "8") for fold in range(1, 10)
    ]
    assert 5 < float(shell.read_rows("first/summary.csv")[0]["eer_pct"]) < 30

    (tmp_path / "leave_one_out.py").unlink()
    shell.invoke("retry", "example")
    shell.invoke("report", "example", "--out", "second", "--claims")
    assert shell.read_tables("second") == shell.read_tables("first")
    assert len(shell.read_rows("second/claims.csv")) == 9 * 9 * 13
    page = (tmp_path / "second/report.html").read_text(encoding="utf-8")
    assert "plug-in leave-one-writer-out with references = 3" in page
    assert re.search(r"--plug-in \S*leave_one_out\.py", page)


@pytest.mark.slow
def test_an_edit_to_a_data_file_or_to_the_code_gives_new_results(shell, corpus, tmp_path):
    plugin_path, seed_path = tmp_path / "leave_one_out.py", tmp_path / "seed.txt"
    source = plugin_path.read_text().replace("dataset.seed", f"int(open({str(seed_path)!r}).read())")
    thresholds = []
    for seed, edit in (
        ("1", "testing=[tested]"),
        ("2", "testing=[tested]"),
        ("2", "testing=[tested], setting='s'"),
    ):
        seed_path.write_text(seed)
        plugin_path.write_text(source.replace("testing=[tested]", edit))
        run_example(shell, corpus, "--out", "out", "--no-html")
        trials = shell.read_rows("out/trials.csv")
        thresholds.append([row["threshold"] for row in trials])
    assert thresholds[0] != thresholds[1] == thresholds[2]
    assert {row["setting"] for row in trials} == {"s"}


def test_an_entry_point_provides_a_protocol(shell, corpus, tmp_path):
    site = tmp_path / "site"
    metadata = site / "lab_protocols-1.0.dist-info"
    metadata.mkdir(parents=True)
    shutil.move(tmp_path / "leave_one_out.py", site)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: lab-protocols\nVersion: 1.0\n")
    (metadata / "RECORD").write_text("leave_one_out.py,,\n")
    (metadata / "entry_points.txt").write_text("[paraph.protocol]\nlowo = leave_one_out:LeaveOneWriterOut\n")
    shell.env["PYTHONPATH"] = str(site)
    shell.invoke(
        "run", "radon-dtw", "--corpus", corpus, "--protocol", "lowo", *RADON_OPTIONS, "--name", "lowo"
    )
    del shell.env["PYTHONPATH"]
    shutil.rmtree(site)
    shell.invoke("report", "lowo", "--out", "out", "--no-html")
    assert [row["references"] for row in shell.read_rows("out/trials.csv")] == ["5"] * 9


def test_retry_needs_the_file_only_to_divide_other_samples(shell, corpus):
    run_example(shell, corpus, "--name", "smaller")
    retry = ["retry", "smaller", "--exclude", "synthetic-001/forged/*1.png"]
    assert "paraph retry smaller --plug-in" in shell.invoke(*retry, status=2).stderr
    shell.invoke(*retry, "--plug-in", "leave_one_out.py", "--out", "out", "--no-html")
    assert [row["forgeries"] for row in shell.read_rows("out/trials.csv")] == ["7"] + ["8"] * 8


def test_a_plug_in_that_yields_a_built_in_protocols_folds_gives_its_figures(lab, notebook, corpus):
    settings = {"protocol.references": [1, 3], "protocol.repetitions": 2, "protocol.random_forgeries": 4}
    expected = lab.run("radon-dtw", corpus, overrides=RADON | settings)
    actual = lab.run("radon-dtw", corpus, protocol=notebook.BuiltInFolds, overrides=RADON)
    assert actual.plan.study != expected.plan.study
    assert (actual.trials, actual.summary) == (expected.trials, expected.summary)


def test_a_registered_class_takes_parameters_and_its_export_gives_the_same_figures(
    lab, notebook, corpus, tmp_path
):
    paraph.register(notebook.Holdout, "first-three")
    results = lab.run(
        "radon-dtw", corpus, protocol="first-three", overrides=RADON | {"protocol.references": None}
    )
    assert [(row["references"], row["writers"], row["genuine"]) for row in results.trials] == [(1, 3, 21)]
    write_claims(results.plan, tmp_path / "claims.csv")
    assert (
        lab.run("radon-dtw", corpus, protocol=tmp_path / "claims.csv", overrides=RADON).trials
        == results.trials
    )
    with pytest.raises(InputError, match=r"protocol\.refs is not a key\. Choose from: references, skilled"):
        lab.run("radon-dtw", corpus, protocol="first-three", overrides={"protocol.refs": 1})


@pytest.mark.slow
def test_tuned_and_trainable_systems_run_under_a_plug_in(lab, notebook, corpus):
    system = {
        "features": "pixel-pca",
        "components": 5,
        "classifier": "ldf",
        "ridge": [1e-6, 1.0],
        "tune": ["ridge"],
    }
    results = lab.run({"protocol": {"kind": notebook.Holdout}, "system": [system]}, corpus)
    assert results.complete and results.summary[0]["eer_pct"] < 50


def test_without_references_each_fold_is_one_writers_classifier(lab, notebook, corpus):
    results = lab.run(
        "mdf",
        corpus,
        protocol=notebook.PerWriter,
        overrides={"system": {"features": "mdf", "classifier": "svm-rbf"}},
    )
    assert [(row["writer"], row["setting"], row["genuine"], row["forgeries"]) for row in results.trials] == [
        (f"synthetic-00{number}", "per-writer", 3, 8) for number in (1, 2, 3)
    ]


def test_writers_on_both_sides_are_reported_if_the_class_declares_them(lab, notebook, corpus):
    plan = lab.run("radon-dtw", corpus, protocol=notebook.SameWriters, overrides=RADON).plan
    assert "figures do not hold for new writers" in plan.notes[-1]
    assert {tuple(claims.label) for claims in plan.generate_split(0).list_training_claims()} == {
        (Label.GENUINE, Label.GENUINE, Label.FORGERY, Label.FORGERY)
    }


def test_an_exception_in_a_plug_in_is_reported_with_its_line(shell, corpus, tmp_path):
    path = tmp_path / "leave_one_out.py"
    path.write_text(path.read_text().replace("dataset.seed", "1 / 0"))
    message = " ".join(run_example(shell, corpus, status=2).stderr.split())
    assert (
        "'leave-one-writer-out' failed on nine: ZeroDivisionError: division by zero (leave_one_out.py, line 9)"
        in message
    )


def freeze_folds(generate_folds, **class_attributes):
    """Freeze a protocol on four writers, whose samples 0 to 3 are genuine and 4 to 7 forged."""
    dataset = build_dataset(4, genuine_count=4, forgery_count=4)
    attributes = {
        "generate_folds": lambda self, dataset: generate_folds(dataset.build_claims),
        "__module__": __name__,
    }
    plugin = type("Faulty", (paraph.Protocol,), attributes | class_attributes)()
    spec = ComponentSpec(role="protocol", name="faulty", parameters={}, code={"version": "1"})
    return frozen.FrozenProtocol.from_plugin(spec, plugin).freeze_folds(plugin, dataset), dataset


@pytest.mark.parametrize(
    ("build_fold", "message"),
    [
        (
            lambda build: Fold([build(0, [0])], [build(0, [0])]),
            "1.png is questioned in testing and also trains",
        ),
        (
            lambda build: Fold([build(1, [0]).add_random_forgeries([(0, 2)])], [build(0, [0])]),
            "2.png is questioned in testing and also trains",
        ),
        (
            lambda build: Fold([build(1, [0])], [build(0, [0]).add_random_forgeries([(1, 0)])]),
            "0.png is questioned in testing and also trains",
        ),
        (lambda build: Fold([build(0, [0], [1, 4])], [build(0, [0], [2, 5])]), "writer 0 is tested and also"),
        (
            lambda build: Fold([build(1, [0]).add_random_forgeries([(0, 0)])], [build(0, [0])]),
            "writer 0 is tested and also",
        ),
        (lambda build: Fold([build(1, [0])], [build(0, [0], [0, 4])]), "questioned against itself"),
        (lambda build: Fold([build(1, [0])], [build(0, [0], [1, 4, 4])]), "questions 4.png 2 times"),
        (
            lambda build: Fold([build(1, [0])], [build(0, [0, 1]), build(0, [1, 0])]),
            "2 times against the same",
        ),
        (lambda build: Fold([build(1, [4])], [build(0, [0])]), "the reference 4.png is not genuine"),
        (lambda build: Fold([build(1, [0, 0])], [build(0, [0])]), "is listed 2 times"),
        (lambda build: Fold([build(1)], [build(0)]), "writer 1 have no references"),
        (lambda build: Fold([build(1, [0], [1, 2])], [build(0, [0])]), "lacks one of them"),
        (lambda build: Fold([build(1, [0])], []), "testing questions no signature"),
        (lambda build: Fold([build(1, [0])], build(0, [0])), "testing must be a list of claims, not Claims"),
        (lambda build: Fold([1, 2], [0]), "must hold what dataset.build_claims returns, not int"),
        (lambda build: ([build(1, [0])], [build(0, [0])]), "must yield paraph.Fold objects, not tuple"),
        (
            lambda build: Fold([build(-1, [0])], [build(3, [0])]),
            "writer must be an index from 0 to 3, not -1",
        ),
        (lambda build: Fold([build(1, [0])], [build(0, [0], [-1])]), "index from 0 to 7, not -1"),
        (lambda build: Fold([build(1, np.arange(8) < 2)], [build(0, [0])]), "integer index, but got bool"),
        (
            lambda build: Fold([build(1, [0]).add_random_forgeries([(2, 8)])], [build(0, [0])]),
            "0 to 7, not 8",
        ),
        (lambda build: Fold([build(1, [0])], [build(0, [0])], repetition=0), "integer from 1, not 0"),
        (lambda build: Fold([build(1, [0])], [build(0, [0])], setting=3), "string or None, not 3"),
        (lambda build: Fold([build(1, range(9))], []), r"build_claims\(writer=1\): index 8 is out of bounds"),
    ],
)
def test_a_leaking_or_malformed_fold_is_refused(build_fold, message):
    with pytest.raises(InputError, match=message):
        freeze_folds(lambda build: [build_fold(build)])


def test_no_folds_and_endless_folds_are_refused(monkeypatch):
    with pytest.raises(InputError, match="yields no fold"):
        freeze_folds(lambda build: [])
    monkeypatch.setattr(frozen, "MAX_FOLDS", 50)
    with pytest.raises(InputError, match="fold 51: the limits are 50 folds"):
        freeze_folds(
            lambda build: (Fold([build(1, [0])], [build(0, [0])], repetition) for repetition in count(1))
        )


def test_claims_are_copied_when_they_are_yielded_and_shared_between_folds():
    def generate_folds(build):
        references = np.array([0])
        training, testing = build(1, [0]), build(0, references, [3, 4])
        yield Fold([training], [testing])
        references[0] = 1
        yield Fold([build(1, [0])], [testing])

    protocol, dataset = freeze_folds(generate_folds)
    first, second = (protocol.generate_split(dataset, split_id) for split_id in protocol.list_splits(dataset))
    assert [split.testing[0].references.tolist() for split in (first, second)] == [[0], [1]]
    assert first.training == second.training


def test_a_writer_of_the_training_corpus_cannot_be_tested(corpus, tmp_path):
    paraph.draw_corpus(tmp_path / "other", writers=2, genuine=3, forgeries=2, seed=3, size=(240, 110))
    write_listed_files(MANUAL, tmp_path)
    local_plugins.load_plugin_file(tmp_path / "leave_one_out.py")
    with pytest.raises(InputError, match="of the training corpus is tested"):
        Lab(tmp_path / "store", jobs=1, progress=False).run(
            "radon-dtw",
            corpus,
            protocol="leave-one-writer-out",
            train_corpus=tmp_path / "other",
            writers="1-2",
        )
