"""Networks in runs and models."""

import json
import shutil
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from paraph import InputError, Lab, Model, draw_corpus
from paraph.orchestrator.training import model_building
from paraph.shared.records.pipeline import Role
from paraph.shared.records.plan import Step
from paraph.shared.store import bundle, paths
from paraph.workers import registry
from paraph.workers.features.learned import Learned
from paraph.workers.pipeline.training_writers import select_classifier_claims, select_network_samples
from paraph.workers.registry import BUILT_IN_COMPONENTS
from tests.commands import write_listed_files

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def trained_run(corpus, tiny_overrides, tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("store"), jobs=1, progress=False)
    return lab, lab.run("learned", corpus, overrides=tiny_overrides)


def load_weights(results, fit):
    model = bundle.load_arrays(results.run.store, paths.get_arrays_key(results.plan, fit, None))
    return {name: array.tobytes() for name, array in model.items()}


def count_missing_fits(lab, corpus, overrides, **options):
    return lab.preview("learned", corpus, overrides=overrides, **options).stages["fit"].waiting


def test_dry_run_estimates_a_long_training_from_a_few_steps(lab, corpus, tiny_overrides):
    overrides = tiny_overrides | {"system.steps": 1_000_000, "protocol.references": 1}
    estimate = lab.preview("learned", corpus, overrides=overrides, estimate=True).estimate
    assert not isinstance(estimate, str), estimate
    assert not lab.store.list("")


def test_network_classifier_and_test_have_disjoint_writers(trained_run):
    plan = trained_run[1].plan
    assert trained_run[1].complete
    assert len(plan.network_fits) == 3
    stroke_part, network_part = plan.systems[0].method.parts
    for index, split_id in enumerate(plan.splits):
        network_writers = set(select_network_samples(Learned(), plan.protocol, plan.dataset, split_id, ()))
        assert not plan.computations[plan.get_leaf_input(stroke_part, index)].seen
        table = plan.computations[plan.get_leaf_input(network_part, index)]
        assert (table.step, set(table.seen), set(table.skipped)) == (
            Step.DISSIMILARITIES,
            network_writers,
            network_writers,
        )
        split = select_classifier_claims(plan.generate_split(index), network_writers, reference_sets=1)
        (training,) = split.training
        classifier_writers, test_writers = (
            {claims.writer for claims in side} for side in (training, split.testing)
        )
        assert (
            len(network_writers),
            len(classifier_writers),
            len(test_writers),
            len(network_writers | classifier_writers | test_writers),
        ) == (4, 2, 3, 9)
        assert len({(claims.writer, *claims.references) for claims in training}) == 2 * 8
        assert not any(np.isin(claims.references, claims.sample).any() for claims in training)
    assert all(cell["eer_pct"] < 25 for cell in trained_run[1].summary)


def test_stroke_cues_of_the_networks_writers_train_the_classifier(
    trained_run, corpus, tiny_overrides, tmp_path
):
    lab = Lab(shutil.copytree(trained_run[0].store.location, tmp_path / "store"), jobs=1, progress=False)
    plan = trained_run[1].plan
    stroke_table, network_table = (plan.get_leaf_input(part, 0) for part in plan.systems[0].method.parts)
    for writer in plan.computations[network_table].seen:
        assert not lab.store.exists(paths.get_arrays_key(plan, network_table, writer))
        key = paths.get_arrays_key(plan, stroke_table, writer)
        stored = bundle.load_arrays(lab.store, key)
        bundle.save_arrays(lab.store, key, stored | {"values": stored["values"][:, ::-1]})
    shutil.rmtree(tmp_path / "store/results")
    altered_results = lab.run("learned", corpus, overrides=tiny_overrides)
    assert altered_results.complete
    assert altered_results.trials[0]["threshold"] != trained_run[1].trials[0]["threshold"]


def test_weights_do_not_depend_on_a_test_writers_signatures(trained_run, lab, own_corpus, tiny_overrides):
    plan = trained_run[1].plan
    first_fit, *other_fits = plan.network_fits
    test_writers = [
        claims.writer for claims in plan.generate_split(plan.computations[first_fit].split).testing
    ]
    for sample in (sample for writer in test_writers for sample in plan.writers[writer].samples):
        with Image.open(own_corpus / sample.path) as image:
            image.rotate(180).save(own_corpus / sample.path)
    # `lab` has an empty store, so every network is trained again.
    altered_results = lab.run("learned", own_corpus, overrides=tiny_overrides)
    assert altered_results.complete
    assert load_weights(altered_results, first_fit) == load_weights(trained_run[1], first_fit)
    assert all(load_weights(altered_results, fit) != load_weights(trained_run[1], fit) for fit in other_fits)


def test_status_and_the_report_show_the_training(trained_run, tmp_path):
    lab, results = trained_run
    training = lab.status(results.name).training
    assert list(training) == [f"learned, repetition 1, fold {fold}" for fold in (1, 2, 3)]
    assert all(line.startswith("step 4 of 4, loss ") for line in training.values())
    lab.report(results, out=tmp_path)
    assert "learned, repetition 1, fold 3" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "figures/training-1.pdf").exists()
    assert not [key for key in lab.store.list("fits/") if "checkpoint" in key]


def test_key_depends_on_the_content_of_the_weights(lab, corpus, tiny_overrides, weights, tmp_path):
    directory = shutil.copytree(weights, tmp_path / "own")
    overrides = tiny_overrides | {
        "system.weights": str(directory),
        "system.steps": 0,
        "protocol.references": 1,
    }
    results = lab.run("learned", corpus, overrides=overrides)
    assert (len(results.plan.network_fits), count_missing_fits(lab, corpus, overrides)) == (1, 0)
    tensors = load_file(weights / "model.safetensors")
    save_file(tensors | {"bn1.bias": tensors["bn1.bias"] + 1}, directory / "model.safetensors")
    assert count_missing_fits(lab, corpus, overrides) == 1
    lab.delete(results.name)
    assert not lab.store.list("weights/")


def test_joined_training_corpora_give_one_network_for_every_split(lab, corpus, tiny_overrides, tmp_path):
    for seed, name in enumerate(["c++/first", "second"], 1):
        draw_corpus(tmp_path / name, writers=3, genuine=5, forgeries=4, seed=seed)
    options = {"train_corpus": f"{tmp_path}/c++/first+{tmp_path}/second", "train_writers": "1-2+1-3"}
    results = lab.run(
        "learned", corpus, overrides=tiny_overrides | {"protocol.repetitions": 2}, writers="1-3", **options
    )
    assert results.complete
    assert len(results.plan.network_fits) == 1
    assert results.summary[0]["train_corpus"] == "first+second"
    names = [writer.name.partition("/")[0] for writer in results.plan.training.writers]
    assert names == ["first"] * 2 + ["second"] * 3
    assert (
        count_missing_fits(
            lab, corpus, tiny_overrides | {"protocol.references": 3}, protocol="hafemann", **options
        )
        == 1
    )
    with pytest.raises(InputError, match=r"are 3 lists, and first\+second joins 2 corpora"):
        count_missing_fits(lab, corpus, tiny_overrides, **options | {"train_writers": "1+2+3"})


def test_untrainable_network_is_refused_before_any_work(lab, corpus, tiny_overrides, tmp_path):
    pickle_path = tmp_path / "model.pt"
    torch.save({}, pickle_path)
    for message, overrides, options in [
        ("it has none for a network", {"protocol.references": 3}, {"protocol": "hafemann"}),
        ("A network needs two training writers", {}, {"writers": "1-3"}),
        ("is not a safetensors file", {"system.weights": str(pickle_path)}, {}),
        ("a directory with 0 .safetensors files", {"system.weights": str(tmp_path)}, {}),
        ("cannot be read .No such file", {"system.weights": str(tmp_path / "lost")}, {}),
    ]:
        with pytest.raises(InputError, match=message):
            count_missing_fits(lab, corpus, tiny_overrides | overrides, **options)


def test_without_the_extra_a_network_names_the_command(monkeypatch):
    def get_version(name):
        if name == "torch":
            raise PackageNotFoundError(name)
        return version(name)

    monkeypatch.setattr(registry, "version", get_version)
    new_registry = registry.Registry(BUILT_IN_COMPONENTS, [])
    assert new_registry.get_class(Role.FEATURES, "strokes")
    with pytest.raises(InputError, match=r'paraph\[torch\].*pip install "\.\[torch\]"'):
        new_registry.get_class(Role.FEATURES, "learned")


def test_worker_without_torch_reports_the_difference(trained_run):
    installation = registry.Registry(BUILT_IN_COMPONENTS, []).describe_installation()
    assert (
        "torch is not installed"
        in installation.model_copy(update={"torch": ""}).list_differences(trained_run[1].plan)[-1]
    )


def test_the_manuals_own_network_runs_beside_the_embedding(shell, corpus):
    write_listed_files((MANUAL / "plug-ins.md").read_text(), shell.directory)
    with (shell.directory / "small.toml").open("a") as file:
        file.write(
            '[[system]]\nfeatures = "embedding"\nweights = "none"\nheight = 32\nclassifier = "logistic"\n'
        )
    shell.invoke(
        "run",
        "small.toml",
        "--plug-in",
        "small_net.py",
        "--corpus",
        corpus,
        "--out",
        "out",
        "--no-html",
        "--jobs=1",
    )
    plugin_eer, embedding_eer = (float(row["eer_pct"]) for row in shell.read_rows("out/summary.csv"))
    assert plugin_eer < 30
    assert embedding_eer < 40


@pytest.mark.usefixtures("few_altered_scans")
def test_executor_trains_a_models_network_and_it_verifies(
    trained_run, corpus, tiny_overrides, shell, monkeypatch
):
    build_model = model_building.build_model

    def build_without_computing(results):
        keys = set(results.run.store.list(""))
        model = build_model(results)
        assert set(results.run.store.list("")) == keys, "The client had to compute an array."
        return model

    monkeypatch.setattr(model_building, "build_model", build_without_computing)
    file = shell.directory / "model"
    trained_run[0].train("learned", corpus, overrides=tiny_overrides, writers="1-6").save(file)
    assert len(trained_run[0].status(trained_run[0].runs()[-1]).training) == 4
    with np.load(file) as stored:
        assert len([name for name in stored if name.endswith("head.weight")]) == 1
    writer_directory, other_directory = sorted(corpus.glob("*/"))[7:9]
    references = sorted(writer_directory.glob("genuine/*"))
    writer = Model.load(file).enrol(references[:2])
    assert writer.verify(references[2]).score > writer.verify(other_directory / "genuine/1.png").score
    arguments = [argument for reference in references[:3] for argument in ("--reference", reference)]
    output = shell.invoke(
        "verify", file, other_directory / "genuine/1.png", *arguments, "--json", "--pictures", "seen"
    )
    assert "accepted" not in [verdict["decision"] for verdict in json.loads(output.stdout)["verdicts"]]
    assert len(list((shell.directory / "seen").iterdir())) == 1
