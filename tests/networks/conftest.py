import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from paraph.workers.io.decoding import read_scan
from paraph.workers.networks.resnet import ResNet
from paraph.workers.preprocessing.components import Otsu
from tests.runs.conftest import lab as lab
from tests.runs.conftest import shell as shell

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """A directory with the random weights of a ResNet-18's first two layers."""
    directory = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    save_file(ResNet((2, 2)).state_dict(), directory / "model.safetensors")
    return directory


@pytest.fixture(scope="session")
def tiny_overrides(weights):
    """Overrides with which `learned` trains in a moment."""
    return {
        "system.weights": str(weights),
        "system.steps": 4,
        "system.unit_px": 10,
        "protocol.references": [1, 3],
    }


@pytest.fixture(scope="session")
def examples(corpus):
    """The masks of three writers, with their writer numbers and genuine labels."""
    files = [
        file for directory in sorted(corpus.glob("*/"))[:3] for file in sorted(directory.glob("*/*.png"))
    ]
    masks = [Otsu().prepare(read_scan(file.read_bytes(), file.name)).mask for file in files]
    return masks, np.arange(48) // 16, np.array([file.parent.name == "genuine" for file in files])
