"""Reading and writing model files. test_format_1.py and test_format_2.py check further stored ones."""

import json
import lzma
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from paraph import InputError, Model
from paraph.orchestrator.training.model_file import read_model
from paraph.orchestrator.verification import loading
from paraph.shared.records.model import ModelCard
from paraph.shared.store.bundle import Bundle
from paraph.workers import registry
from paraph.workers.preprocessing.components import Clean
from tests.verification.conftest import CASES, CLEAN, MODEL_FILE, MODEL_FILES, REFERENCES

FORMAT_2 = MODEL_FILE.parent
FORMAT_2_VERDICTS = json.loads((FORMAT_2 / "model-verdicts.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMAT_2_VERDICTS)
def test_a_model_of_format_2_gives_the_verdicts_that_it_gave_and_can_be_saved_again(name, tmp_path):
    """Never regenerate these files. They come from synthetic writers, and the network has random weights."""
    if "learned" in name:
        pytest.importorskip("torch")
    (tmp_path / "model").write_bytes(lzma.decompress((FORMAT_2 / name).read_bytes()))
    Model.load(tmp_path / "model").save(tmp_path / "model")
    model = Model.load(tmp_path / "model")
    assert len(model.card.systems[0].parts) == (2 if "learned" in name else 1)
    for reference_count, cases in FORMAT_2_VERDICTS[name].items():
        writer = model.enrol(REFERENCES[: int(reference_count)])
        for case, expected in cases.items():
            verdict = writer.verify(CASES / case).model_dump(include=set(expected))
            # The network computes in bfloat16 on some processors.
            assert verdict == pytest.approx(expected, abs=0.02 if "learned" in name else 1e-3), case


def test_a_damaged_or_foreign_file_is_refused(tmp_path):
    data = MODEL_FILE.read_bytes()
    np.savez(tmp_path / "arrays.npz", weights=np.ones(3))
    foreign = [b"", pickle.dumps({"model": 1}), (tmp_path / "arrays.npz").read_bytes()]
    for content in [data[:-1], data[:900] + bytes([data[900] ^ 1]) + data[901:], *foreign]:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(InputError, match="bad is damaged, or is not a Paraph model"):
            Model.load(tmp_path / "bad")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":"1"', '"version":"0"', r"trained with \w+ '[\w-]+' at version 0"),
        ('"name":"strokes"', '"name":"scribbles"', "needs features 'scribbles'"),
        ('"format":3', '"format":4', "written by a newer version"),
    ],
)
def test_a_model_that_needs_other_code_is_refused(tmp_path, old, new, message):
    stored = read_model(MODEL_FILE)
    card = ModelCard.model_validate_json(stored.header.model_dump_json().replace(old, new))
    Model(Bundle(card, stored.arrays)).save(tmp_path / "model")
    with pytest.raises(InputError, match=message):
        Model.load(tmp_path / "model")


def test_a_model_detects_another_threshold_under_the_same_version(monkeypatch):
    prepare = Clean.prepare

    def prepare_with_less_ink(self, scan):
        signature = prepare(self, scan)
        is_dark = signature.grey < np.quantile(signature.grey[signature.mask], 0.97)
        return replace(signature, mask=signature.mask & is_dark)

    monkeypatch.setattr(Clean, "prepare", prepare_with_less_ink)
    with pytest.raises(InputError, match="no longer gets the ink"):
        Model.load(MODEL_FILE)


def test_saving_replaces_only_a_model(model, writer, tmp_path):
    path = shutil.copy(MODEL_FILES["recommended 1"], tmp_path)
    model.save(path)
    assert Model.load(path).card == model.card
    assert Model.load(path).enrol(REFERENCES).verify(CLEAN) == writer.verify(CLEAN)
    (tmp_path / "notes.txt").write_text("Mine")
    with pytest.raises(InputError, match="is not a model"):
        model.save(tmp_path / "notes.txt")


def test_the_shipped_model_without_pytorch_names_only_the_extra(monkeypatch):
    monkeypatch.setattr(registry, "_find_version", lambda name: "" if name == "torch" else "1")
    monkeypatch.setattr(loading, "REGISTRY", registry.Registry(registry.BUILT_IN_COMPONENTS, []))
    with pytest.raises(InputError, match=r"^The model pretrained cannot be used: matcher .* paraph\[torch\]"):
        loading.load_model(Path("pretrained"))
