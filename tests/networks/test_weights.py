"""Initial weights and backbones: what is loaded, and what is refused."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_model
from torch import nn

from paraph import InputError, Network
from paraph.orchestrator.planning.weights import read_weights
from paraph.workers.features.embedding import Embedding
from paraph.workers.features.learned import Learned
from paraph.workers.networks.backbones import create_backbone
from paraph.workers.networks.base import RESNET_18, TrainingCallback
from paraph.workers.networks.resnet import ResNet

pytestmark = pytest.mark.slow


class WeightsCallback(TrainingCallback):
    def __init__(self, name):
        self.weights = read_weights(name, Path())

    def load_initial_weights(self):
        return self.weights


def freeze(network):
    """Return `network` as a worker would have it: built from its stored model alone."""
    return network.with_model(network.fit([], np.empty(0), np.empty(0), 0, WeightsCallback(network.weights)))


class TenLayers(Network):
    def module(self):
        return nn.Sequential(*(nn.Linear(2, 2) for _ in range(10)))

    def inputs(self, masks, random):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (
            {"conv1.weight": torch.zeros(1)},
            r"conv1.weight has the shape \(1,\), and the module needs \(64, 3, 7, 7\)",
        ),
        ({"bn1.weight": torch.zeros(64)}, "bn1.bias is missing"),
        ({"encoder.weight": torch.zeros(1)}, "no tensor has a name that the module uses"),
    ],
)
def test_weights_of_another_architecture_are_refused(weights, cause):
    with pytest.raises(InputError, match=cause):
        Learned().start(Learned().module(), weights)


def test_weights_without_batch_norm_statistics_are_refused():
    with pytest.raises(InputError, match=r"bn1\.running_mean is missing"):
        Learned().start(Learned().module(), dict(ResNet((2, 2)).named_parameters()))


def test_only_a_network_that_trains_may_keep_random_layers():
    module = TenLayers().module()
    first_layer = nn.Sequential(nn.Linear(2, 2)).state_dict()
    TenLayers(steps=1).start(module, first_layer)
    assert torch.equal(module[0].weight, first_layer["0.weight"])
    with pytest.raises(
        InputError, match=r"supplies 2 of the module's 20 tensors.* 1\.weight, would stay random"
    ):
        TenLayers(steps=0).start(module, first_layer)
    Learned(steps=0).start(Learned().module(), ResNet((2, 2)).state_dict())


def test_a_file_that_matches_a_few_tensors_by_chance_is_refused():
    weights = nn.Sequential(nn.Linear(2, 2)).state_dict() | {f"blocks.{n}": torch.zeros(1) for n in range(30)}
    with pytest.raises(InputError, match="most of its own 32 tensors would not be used"):
        TenLayers(steps=1).start(TenLayers().module(), weights)


def test_tied_weights_need_only_one_of_their_names(tmp_path):
    saved, module = TenLayers().module(), TenLayers().module()
    for layers in (saved, module):
        layers[1].weight = layers[0].weight
    save_model(saved, tmp_path / "model.safetensors")
    TenLayers(steps=0).start(module, load_file(tmp_path / "model.safetensors"))
    assert torch.equal(module[1].weight, saved[0].weight)


class BackboneWithHead(Embedding):
    def module(self):
        backbone = self.backbone()
        return nn.Sequential(backbone, nn.Linear(backbone.channels, 3))


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    """A tiny image classifier from transformers, and the directory that it is saved in."""
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes)).eval()
    model.save_pretrained(directory := tmp_path_factory.mktemp("transformer"))
    (directory / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    )
    return model, directory


def test_an_embedding_from_transformers_equals_the_librarys_own_output(transformer, examples):
    model, directory = transformer
    network, masks = freeze(Embedding(weights=str(directory), height=32)), examples[0][:2]
    pixels = 1 - 2 * torch.tensor(network.inputs(masks, None)).float().expand(-1, 3, -1, -1)
    with torch.no_grad():
        expected = model.vit(pixels, interpolate_pos_encoding=True).last_hidden_state.mean(dim=1)
    assert network.extract_batch(masks) == pytest.approx(expected.numpy(), abs=1e-5)


def test_a_plug_in_can_put_a_backbone_inside_its_module(transformer, examples, tmp_path):
    save_model(resnet := ResNet((2, 2, 2, 2)), tmp_path / "model.safetensors")
    for directory, tensor in [
        (transformer[1], transformer[0].vit.layernorm.weight),
        (tmp_path, resnet.conv1.weight),
    ]:
        network = BackboneWithHead(weights=str(directory), height=32, steps=1, learning_rate=1e-9)
        model = network.fit(*examples, 0, WeightsCallback(network.weights))
        name = "0.conv1.weight" if directory == tmp_path else "0.model.layernorm.weight"
        assert model[name] == pytest.approx(tensor.detach().numpy(), abs=1e-6)
        assert network.with_model(model).extract(examples[0][0]).shape == (3,)


def test_a_backbone_names_its_missing_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match="pip install timm"):
        create_backbone(b'{"architecture": "resnet50"}', "timm/resnet50.a1_in1k")


@pytest.mark.parametrize("model_type", ["unheard-of", "gpt2"])
def test_a_model_that_is_no_image_encoder_is_refused(model_type):
    config = {"model_type": model_type, "n_layer": 1, "n_embd": 12, "vocab_size": 8}
    with pytest.raises(InputError, match="cannot serve as a backbone"):
        create_backbone(json.dumps(config).encode(), "other")


def test_the_published_resnet_fills_the_whole_embedding(real_corpora):
    from huggingface_hub import hf_hub_download

    published, model = load_file(hf_hub_download(RESNET_18, "model.safetensors")), freeze(Embedding()).model
    assert published.keys() - model.keys() == {"fc.weight", "fc.bias"}
    assert all(np.array_equal(array, published[name]) for name, array in model.items())


@pytest.mark.parametrize(
    ("library", "name", "channel_count"),
    [("transformers", "facebook/dinov2-small", 384), ("timm", "timm/resnet50.a1_in1k", 2048)],
)
def test_published_backbones_load_by_name(real_corpora, examples, library, name, channel_count):
    pytest.importorskip(library)
    assert freeze(Embedding(weights=name)).extract(examples[0][0]).shape == (channel_count,)
