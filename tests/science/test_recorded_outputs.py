"""Keys hold a component's version and not its source, so its output must not change while its version stays.

If a test here fails, raise that component's `version` (or `ENGINE_VERSION`), and record the outputs again:

    python -m tests.science.test_recorded_outputs
"""

import json
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from paraph import Lab, Network, TrainableFeatures, draw_corpus
from paraph.orchestrator.planning.task_graph import ENGINE_VERSION
from paraph.shared.records.pipeline import Role
from paraph.workers.components import Prior
from paraph.workers.io.decoding import read_scan
from paraph.workers.registry import BUILT_IN_COMPONENTS, REGISTRY

RECORDED = Path(__file__).with_name("recorded_outputs.json")
CASES = Path(__file__).parents[1] / "cases"
CLEAN_SCANS = ["clean.png", "reference-1.png", "reference-2.png", "another-writer.png", "broader-pen.png"]
CLUTTERED_SCANS = ["in-a-box.png", "on-a-line.png", "fax-204x98.tif", "600-dpi.png"]
FEATURES_FOR = {"dtw": "radon", "euclidean": "mdf", "keypoints": "strokes", "learned-keypoints": "learned"}
NAMES = [
    f"{role} {name}"
    for role, names in BUILT_IN_COMPONENTS.items()
    for name in names
    if role is not Role.PROTOCOL and name != "precomputed"
] + ["engine"]
NEED_TORCH = {"features embedding", "features learned", "matcher learned-keypoints", "matcher aligned"}


def read_scans(names):
    return [read_scan((CASES / name).read_bytes(), name) for name in names]


@cache
def fit_features(name, role=Role.FEATURES):
    """Return the fitted component and its features of the clean scans."""
    component_class = REGISTRY.get_class(role, name)
    # Training rounds differently on each processor, so networks keep their seeded random weights.
    component = component_class(steps=0) if issubclass(component_class, Network) else component_class()
    signatures = map(REGISTRY.get_class(Role.PREPROCESSING, "otsu")().prepare, read_scans(CLEAN_SCANS))
    images = [signature.mask if component.needs == "mask" else signature for signature in signatures]
    if isinstance(component, TrainableFeatures):
        component = component.with_model(component.fit(images, np.arange(5), np.arange(5) < 3, 0))
    return component, np.array([component.extract(image) for image in images], np.float32)


def compute_table(name):
    matcher = REGISTRY.get_class(Role.MATCHER, name)()
    if isinstance(matcher, Network):
        matcher, features = fit_features(name, Role.MATCHER)
    else:
        _, features = fit_features(FEATURES_FOR.get(name, "mdf"))
    return matcher.compute_table(features, 3)


def compute_engine_outputs():
    setting = {
        "name": "few",
        "train_genuine": 3,
        "test_genuine": 2,
        "train_forgeries": 2,
        "test_forgeries": 2,
    }
    independent = {
        "protocol": {"repetitions": 1, "references": [1, 3], "random_forgeries": 3},
        "system.angles": 3,
    }
    dependent = {"protocol.setting": setting, "system": {"features": "mdf", "classifier": "rbf-net"}}
    with tempfile.TemporaryDirectory() as directory:
        draw_corpus(corpus := Path(directory, "corpus"), writers=6, genuine=6, forgeries=5, size=(240, 110))
        lab = Lab(Path(directory, "store"), jobs=1, progress=False)
        for preset, overrides in (("radon-dtw", independent), ("mdf", dependent)):
            scored = list(
                lab.run(preset, corpus, overrides=overrides | {"system.preprocessing": "otsu"}).iter_scores()
            )
            yield np.concatenate([scores.score for _, scores in scored])
            yield [trial.threshold for trial, _ in scored]


def compute_outputs(role, name, component):
    if role == Role.PREPROCESSING:
        signatures = [component.prepare(scan) for scan in read_scans(CLEAN_SCANS + CLUTTERED_SCANS)]
        return [
            array
            for signature in signatures
            for array in (signature.mask, signature.grey, signature.dpi or 0)
        ]
    if role == Role.FEATURES:
        return [fit_features(name)[1]]
    if role == Role.MATCHER:
        return [compute_table(name)]
    if role == Role.NORMALISATION:
        pairs = compute_table((component.matchers or ["dtw"])[0]).transpose(1, 0, 2)
        prior = Prior(pairs.mean(axis=(0, 1)), pairs.std(axis=(0, 1))) if component.needs_prior(3) else None
        return [component.apply(pairs[3:], pairs[:3], prior)]
    genuine = np.arange(80) % 2 == 0
    vectors = np.random.RandomState(0).normal(size=(80, 5)) + genuine[:, None]
    return [component.decide(component.fit(vectors[:60], genuine[:60], 0), vectors[60:])]


def build_record(label):
    """Return the version and, for each output, its size, its norm and two projections onto random directions."""
    if label == "engine":
        version, arrays = ENGINE_VERSION, compute_engine_outputs()
    else:
        role, name = label.split()
        component = REGISTRY.get_class(Role(role), name)()
        version, arrays = component.version, compute_outputs(role, name, component)
    sketches = []
    for array in (np.ravel(array).astype(float) for array in arrays):
        projections = np.random.RandomState(0).normal(size=(2, array.size)) @ array
        sketches.append([array.size, *(float(f"{n:.7g}") for n in (np.linalg.norm(array), *projections))])
    return {"version": version, "outputs": sketches}


@pytest.mark.parametrize(
    "label", [pytest.param(label, marks=[pytest.mark.slow] if label in NEED_TORCH else []) for label in NAMES]
)
def test_an_output_changes_only_with_its_version(label):
    actual, recorded = build_record(label), json.loads(RECORDED.read_text())[label]
    assert actual["version"] == recorded["version"], "Record the outputs of the new version."
    for (size, *numbers), (recorded_size, *recorded_numbers) in zip(
        actual["outputs"], recorded["outputs"], strict=True
    ):
        # Instruction sets round differently.
        assert (size, numbers) == (
            recorded_size,
            pytest.approx(recorded_numbers, abs=1e-3 * recorded_numbers[0]),
        ), "Raise its version."


if __name__ == "__main__":
    lines = (f"{json.dumps(label)}: {json.dumps(build_record(label))}" for label in NAMES)
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
