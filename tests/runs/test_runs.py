"""The names of runs, and their outputs: no run and no file of the user's is lost."""

import resource
import shutil

import pytest

from paraph import draw_corpus
from paraph.orchestrator.execution.dispatch import Dispatcher
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.store_snapshot import Scope
from tests.commands import SMALL_GRID_OPTIONS, wait_for_exit

GRID = {"protocol.repetitions": 1, "protocol.references": 3, "system.angles": 2}
EXPERIMENT = """
seed = {seed}
# {comment}
protocol = {{ kind = "writer-independent", repetitions = 1, references = 3 }}
system = [{{ features = "radon", angles = 2, length = 16, classifier = "ldf" }}]
"""


@pytest.fixture
def run_experiment(lab, corpus, tmp_path):
    """Runs EXPERIMENT under the name "mine". The comment changes the plan, and the seed changes the trials too."""

    def run_with(seed=0, comment=""):
        path = tmp_path / "experiment.toml"
        path.write_text(EXPERIMENT.format(seed=seed, comment=comment))
        return lab.run(path, corpus, name="mine").run

    return run_with


def list_files(directory):
    return {file.relative_to(directory).as_posix() for file in directory.rglob("*") if file.is_file()}


def test_run_without_results_is_renamed_when_its_name_is_reused(shell, corpus, fault):
    fault.inject("extract raises")
    arguments = ["run", fault.write_experiment(alone=True), "--corpus", corpus, "--name", "first"]
    shell.invoke(*arguments, status=1)
    fault.clear_fault()
    stderr = shell.invoke(*arguments, "--set", "seed=1").stderr
    shell.invoke("retry", stderr.partition("is kept as ")[2].split()[0].rstrip("."))


def test_cancel_and_delete_apply_to_every_plan_that_the_run_has_had(lab, run_experiment):
    submissions = [run_experiment(comment=comment) for comment in ("first", "second", "first", "third")]
    assert len({run.plan_id for run in submissions}) == 3
    assert lab.runs() == ["mine"]
    lab.cancel("mine")
    assert all(run.is_cancelled for run in submissions)
    lab.delete("mine")
    assert not lab.store.list("")


def test_renamed_run_takes_its_earlier_plans_with_it(lab, run_experiment):
    first, second, other = run_experiment(), run_experiment(comment="edited"), run_experiment(seed=1)
    lab.cancel(f"mine.{second.plan_id[:6]}")
    assert (first.is_cancelled, second.is_cancelled, other.is_cancelled) == (True, True, False)


def test_plan_that_is_submitted_again_belongs_to_the_new_run_only(lab, run_experiment):
    first, second, other = run_experiment(), run_experiment(comment="edited"), run_experiment(seed=1)
    assert run_experiment().plan_id == first.plan_id
    lab.cancel(f"mine.{second.plan_id[:6]}")
    assert (first.is_cancelled, second.is_cancelled) == (False, True)
    run_experiment(seed=1)
    assert f"mine.{other.plan_id[:6]}" not in lab.runs()


@pytest.mark.parametrize("name", ["summary.csv", "trials.csv", "report.html"])
def test_users_own_file_in_the_output_directory_is_refused_before_the_work(shell, corpus, tmp_path, name):
    file = tmp_path / "out" / name
    file.parent.mkdir()
    file.write_text("mine")
    result = shell.invoke(
        "run", "radon-dtw", "--corpus", corpus, *SMALL_GRID_OPTIONS, "--out", "out", status=2
    )
    assert f"{name} was not written by Paraph" in result.stderr
    assert file.read_text() == "mine"
    assert not (tmp_path / ".paraph").exists()


def test_unwritable_output_directory_is_refused_before_the_work(shell, corpus, tmp_path):
    (tmp_path / "file").touch()
    result = shell.invoke("run", "radon-dtw", "--corpus", corpus, "--out", "file/out", status=2)
    assert "cannot be written" in result.stderr
    assert not (tmp_path / ".paraph").exists()


@pytest.mark.slow
def test_failed_report_keeps_the_previous_one(shell, corpus, tmp_path):
    output_options = ("--out", "out", "--no-html")
    shell.invoke(
        "run", "radon-dtw", "--corpus", corpus, *SMALL_GRID_OPTIONS, "--name", "mine", *output_options
    )
    shutil.copytree(tmp_path / "out", tmp_path / "previous")
    process = shell.start(
        *("report", "mine", *output_options, "--scores"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000)),
    )
    assert "cannot be written: File too large" in wait_for_exit(process, status=2).stderr
    assert list_files(tmp_path / "out") == list_files(tmp_path / "previous")
    assert shell.read_tables("out") == shell.read_tables("previous")


@pytest.mark.slow
def test_training_corpus_is_named_in_every_output(shell, corpus, tmp_path):
    draw_corpus(tmp_path / "teachers", writers=4, genuine=5, forgeries=4, seed=3)
    corpus_options = ["--corpus", corpus, "--train-corpus", "teachers", "--train-writers", "1-3"]
    texts = [
        shell.invoke(
            "run", "radon-dtw", *corpus_options, *SMALL_GRID_OPTIONS, "--name=mine", "--out=out"
        ).stdout,
        shell.invoke("status").stdout,
        shell.invoke("status", "mine").stdout,
    ]
    texts += [file.read_text() for file in [*tmp_path.glob("out/*.[ch]*"), *tmp_path.glob("out/tables/*")]]
    assert all("teachers" in text for text in texts)


def test_several_corpora_and_training_corpora_give_a_run_for_each_pair(lab, corpus, tmp_path):
    other = tmp_path / "other"
    draw_corpus(other, writers=4, genuine=5, forgeries=4, seed=3)
    matrix = lab.run("radon-dtw", [corpus, other], overrides=GRID, train_corpus=[corpus, other], name="m")
    assert [(results.name, results.status.corpus, results.status.train_corpus) for results in matrix] == [
        ("m-nine", "nine", None),
        ("m-other-from-nine", "other", "nine"),
        ("m-nine-from-other", "nine", "other"),
        ("m-other", "other", None),
    ]


def test_overrides_accept_dicts_none_and_a_system_number(lab, corpus):
    setting = {
        "name": "few",
        "train_genuine": 3,
        "test_genuine": 2,
        "test_forgeries": 2,
        "test_writers": None,
    }
    assert lab.preview("mdf", corpus, overrides={"protocol": {"setting": [setting]}}).splits == 9
    systems = [{"features": "radon", "angles": angles, "band": 4, "classifier": "ldf"} for angles in (2, 3)]
    experiment = {
        "protocol": {"kind": "writer-independent", "repetitions": 1, "references": 3},
        "system": systems,
    }
    overrides = {"system.1.band": None, "system.system-2.band": [None, 8], "protocol.random_forgeries": None}
    rows = lab.run(experiment, corpus, overrides=overrides).summary
    assert [(row["system"], row["band"]) for row in rows] == [
        ("system-1", None),
        ("system-2", None),
        ("system-2", 8),
    ]


def test_results_that_arrive_just_after_collection_are_included(lab, run_experiment):
    """After Redis has lost its data, a task may still be running when the client stops waiting."""
    run = run_experiment()
    objects = {key: lab.store.get(key) for key in lab.store.list("results/")}
    for key in objects:
        lab.store.delete(key)

    def collect_and_restore(run):
        results = lab.results(run.name)
        for key, data in objects.items():
            lab.store.put(key, data)
        return results

    dispatcher = Dispatcher(run, Scope(), {}, ProgressCallback())
    assert dispatcher.run_to_completion(lambda *_: None, collect_and_restore).complete
