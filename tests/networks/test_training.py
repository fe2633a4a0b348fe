"""The training loop, the losses and the built-in ResNet, without a store."""

import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from paraph import InputError, Network, PairNetwork
from paraph.workers.features.learned import DIMENSIONS, Learned
from paraph.workers.features.pages import pack_page, render_augmented
from paraph.workers.features.pixels import make_thumbnail
from paraph.workers.matchers.keypoints import Keypoints
from paraph.workers.matchers.learned_keypoints import LearnedKeypoints
from paraph.workers.networks import batches, training
from paraph.workers.networks.base import TrainingCallback
from paraph.workers.networks.batches import BatchLoader, sample_batch
from paraph.workers.networks.devices import map_within_memory
from paraph.workers.networks.losses import LogOddsLoss, PairLoss, compute_keypoint_distances
from paraph.workers.networks.resnet import ResidualBlock
from paraph.workers.normalisations import PairScores

pytestmark = pytest.mark.slow


class RecordingCallback(TrainingCallback):
    def __init__(self, checkpoint=None):
        self.checkpoint, self.checkpoints, self.losses = checkpoint, [], []

    def load_checkpoint(self):
        return self.checkpoint

    def record_progress(self, losses, device, checkpoint):
        self.losses = list(losses)
        self.checkpoints.append({name: array.copy() for name, array in checkpoint().items()})


class LinearNetwork(Network):
    dropout: float = 0

    def module(self):
        return nn.Sequential(nn.Dropout(self.dropout), nn.Linear(12 * 24, 8))

    def inputs(self, masks, random):
        return np.array([make_thumbnail(mask, 12).ravel() for mask in masks])


class DistanceModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection, self.output = nn.Linear(12 * 24, 16), nn.Linear(16, 1)

    def encode(self, pixels):
        return self.projection(pixels)

    def forward(self, references, questioned):
        return self.output((references - questioned).abs())[:, 0]


class LinearPairNetwork(PairNetwork):
    cache_inputs = True

    def module(self):
        return DistanceModule()

    def inputs(self, masks, random):
        assert random is None
        return np.array([make_thumbnail(mask, 12).ravel() for mask in masks])


def are_equal(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    "network",
    [
        Learned(steps=5, unit_px=10),
        Learned(steps=5, unit_px=10, writers_per_step=2),
        LinearNetwork(steps=5, writers_per_step=3, dropout=0.5),
        LinearPairNetwork(steps=5, writers_per_step=3),
    ],
)
def test_the_seed_determines_the_model_with_or_without_a_resumption(examples, network):
    model = network.fit(*examples, 1, uninterrupted := RecordingCallback())
    resumed = RecordingCallback(uninterrupted.checkpoints[1])
    assert are_equal(network.fit(*examples, 1, resumed), model)
    assert (len(resumed.checkpoints), resumed.losses) == (3, uninterrupted.losses)
    assert not are_equal(network.fit(*examples, 2), model)


def test_several_cores_share_a_step_and_give_the_result_of_one(examples, monkeypatch):
    thread_names = set()
    forward = DistanceModule.forward

    def record_thread(*arguments):
        thread_names.add(threading.current_thread().name)
        return forward(*arguments)

    monkeypatch.setattr(DistanceModule, "forward", record_thread)
    models = []
    for core_count in (1, 3):
        assert thread_names <= {"MainThread"}
        monkeypatch.setattr(training.loky, "cpu_count", lambda count=core_count: count)
        models.append(LinearPairNetwork(steps=6, writers_per_step=3).fit(*examples, 0))
    assert "writer_0" in thread_names
    assert are_equal(*models)


def test_two_threads_sum_the_gradients_of_indexed_rows_in_order():
    values, weights = torch.zeros(8, 64, requires_grad=True), torch.randn(50_000, 64)
    indices = torch.randint(8, (50_000,))
    (expected,) = torch.autograd.grad(values[indices], values, weights)
    with training._use_torch_threads(2):
        assert torch.equal(torch.autograd.grad(values[indices], values, weights)[0], expected)


def test_a_single_writer_gets_two_threads_and_the_setting_is_restored(examples, monkeypatch):
    thread_counts = set()

    def record_thread_count(module, pixels):
        thread_counts.add(torch.get_num_threads())
        return module.projection(pixels)

    monkeypatch.setattr(DistanceModule, "encode", record_thread_count)
    LinearPairNetwork(steps=2).fit(*examples, 0)
    assert (thread_counts, torch.get_num_threads()) == ({2}, 1)


@pytest.mark.parametrize("network_class", [LinearNetwork, LinearPairNetwork])
def test_training_lowers_the_loss(examples, network_class):
    network_class(steps=150, learning_rate=0.01).fit(*examples, 0, callback := RecordingCallback())
    assert np.mean(callback.losses[-15:]) < 0.3 * np.mean(callback.losses[:15])


def test_a_step_that_runs_out_of_memory_is_split_and_gives_the_same_gradients(examples, monkeypatch):
    network = LinearPairNetwork(writers_per_step=5)
    step = next(BatchLoader(network, *examples, 0).iterate_steps(range(1)))
    objective = network.create_objective(network.module())
    expected_loss = training._Accumulator(objective, 5).set_gradients(step)
    expected_gradients = [parameter.grad.clone() for parameter in objective.parameters()]
    max_images = 16

    def encode_few(module, pixels):
        if len(pixels) > max_images:
            raise torch.OutOfMemoryError
        return module.projection(pixels)

    monkeypatch.setattr(DistanceModule, "encode", encode_few)
    assert training._Accumulator(objective, 5).set_gradients(step).item() == pytest.approx(
        expected_loss.item(), rel=1e-2
    )
    for parameter, expected in zip(objective.parameters(), expected_gradients, strict=True):
        assert torch.allclose(parameter.grad, expected, atol=0.02 * expected.abs().max() + 1e-6)
    max_images = 7
    with pytest.raises(InputError, match="ran out of memory with the smallest batch"):
        training._Accumulator(objective, 5).set_gradients(step)


def test_inference_halves_its_batch_until_it_fits():
    def double_few(items):
        if len(items) > 3:
            raise torch.OutOfMemoryError
        return 2 * items

    assert map_within_memory(double_few, np.arange(11)).tolist() == list(range(0, 22, 2))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    "network", [Learned(unit_px=10, writers_per_step=2), LinearPairNetwork(writers_per_step=2)]
)
def test_loader_processes_prepare_the_same_batches(examples, network, monkeypatch):
    expected_steps = list(BatchLoader(network, *examples, 0).iterate_steps(range(2, 5)))
    monkeypatch.setattr(batches, "get_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(batches.loky, "cpu_count", lambda: 3)
    steps = list(BatchLoader(network, *examples, 0).iterate_steps(range(2, 5)))
    for step, expected_step in zip(steps, expected_steps, strict=True):
        for batch, expected in zip(step, expected_step, strict=True):
            assert all(map(torch.equal, batch.inputs, expected.inputs))


def test_a_diverging_loss_names_the_learning_rate(examples, monkeypatch):
    monkeypatch.setattr(DistanceModule, "forward", lambda module, first, second: first[:, 0] * torch.nan)
    with pytest.raises(InputError, match=r"The loss is nan at step 1, with learning_rate = 0\.0005"):
        LinearPairNetwork().fit(*examples, 0)


def test_a_pair_network_scores_each_pair_alone(examples):
    network = LinearPairNetwork(steps=3)
    network = network.with_model(network.fit(*examples, 0))
    features = network.extract_batch(examples[0][:5])
    table = network.compare(features[:2], features)
    with torch.no_grad():
        log_odds = network._fitted_module(torch.tensor(features[[1]]), torch.tensor(features[[4]]))
    assert (features.shape, table.shape) == ((5, 16), (2, 5, 1))
    assert table[1, 4, 0] == pytest.approx(-log_odds.item(), abs=1e-5)
    assert network.compare_pairs(features, np.array([1, 0]), np.array([4, 2])) == pytest.approx(
        table[[1, 0], [4, 2]]
    )


def test_a_pair_module_with_the_wrong_output_is_refused(examples, monkeypatch):
    monkeypatch.setattr(DistanceModule, "forward", lambda module, first, second: (first - second).sum())
    with pytest.raises(InputError, match="must return one number for each of 22 pairs"):
        LinearPairNetwork().fit(*examples, 0)


def test_pair_scores_subtract_the_references_own_spread():
    questioned = np.array([[[1.0], [3.0], [8.0]]])
    among = np.array([[9, 2, 4], [2, 9, 6], [4, 6, 9.0]])[..., None]
    assert PairScores(spread_weight=0.5).apply(questioned, among, None) == pytest.approx(
        (4 + 1) / 2 - (4 + 2) / 4
    )
    assert PairScores().apply(questioned[:, :1], among[:1, :1], None).tolist() == [[[1.0]]]


def test_one_unusual_reference_does_not_change_the_spread_of_pair_scores():
    among = np.ones((5, 5, 1))
    among[0], among[:, 0] = 50, 50
    assert PairScores(spread_weight=0.5).apply(np.ones((1, 5, 1)), among, None) == 0.5


def test_training_reaches_every_layer_but_the_first(examples):
    before, after = (Learned(steps=steps, unit_px=10).fit(*examples, 0) for steps in (0, 2))
    names = [name for name in before if name.endswith(("weight", "bias"))]
    changed = {name for name in names if np.abs(before[name] - after[name]).max() > 1e-4}
    assert set(names) - changed == {"conv1.weight", "bn1.weight", "bn1.bias"}


def test_the_loss_pairs_keypoints_as_the_matcher_does(examples):
    network = Learned(steps=0, unit_px=16)
    network, masks = network.with_model(network.fit([], np.empty(0), np.empty(0), 0)), examples[0][:4]
    outputs = torch.tensor(
        np.concatenate([network.compute_outputs(network.inputs([mask], None)) for mask in masks])
    )
    features = np.array(list(network.extract_batch(masks)))
    table = LearnedKeypoints().compute_table(features, 2)
    distances = compute_keypoint_distances(outputs[[0, 0, 0]], outputs[1:]).numpy()
    assert table[0, 1:, -1] == pytest.approx(distances, abs=2e-3)
    assert np.array_equal(
        table[..., :-1], Keypoints(cues="all").compute_table(features[..., :-DIMENSIONS], 2)
    )
    assert table == pytest.approx(LearnedKeypoints().compare(features[:2], features), abs=1e-6)


def test_the_feature_loss_is_known_where_all_distances_are_equal():
    loss = PairLoss()(torch.eye(6), torch.arange(6) < 3)
    assert loss.item() == pytest.approx(2 * np.log(2), rel=1e-4)


def test_the_pair_loss_ranks_only_within_a_writer():
    log_odds = torch.tensor([2.0, -1.0, 5.0, 4.0])
    loss = LogOddsLoss()(log_odds, torch.tensor([True, False, True, False]), torch.tensor([0, 0, 1, 1]))
    assert loss.item() == pytest.approx(np.logaddexp(0, [-2, -5, -1, 4, -3, -1]).sum() / 2)


def test_a_folded_norm_gives_what_pytorchs_layers_give():
    torch.manual_seed(0)
    block, maps = ResidualBlock(4, 8).eval(), torch.randn(2, 4, 9, 11)
    for name, tensor in block.state_dict().items():
        if "bn" in name or "downsample.1" in name:
            tensor.copy_(torch.rand(tensor.shape) + 0.5)
    residual = block.bn2(block.conv2(functional.relu(block.bn1(block.conv1(maps)))))
    expected = functional.relu(residual + block.downsample[1](block.downsample[0](maps)))
    assert torch.allclose(block(maps), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_keypoints_stay_on_their_strokes_under_every_augmentation(examples, seed):
    renderings = render_augmented(examples[0][seed::16], 64, 36, 0.5, np.random.default_rng(seed))
    (page, _), pixels = pack_page(renderings)
    x, y = np.rint(pixels).astype(int).T
    assert page[y, x].mean() > 5 * page.mean()
    assert (page[y, x] > 0.1).mean() > 0.97
    for rendering in renderings:
        for axis in range(2):
            assert np.corrcoef(rendering.pixels[:, axis], rendering.positions[:, axis])[0, 1] > 0.999


def test_other_writers_replace_the_forgeries_of_a_writer_who_has_none():
    writers, rng = np.repeat([0, 1, 2], [5, 5, 1]), np.random.default_rng(0)
    genuine = np.array([True] * 3 + [False] * 2 + [True] * 6)
    samples = (sample_batch(writers, genuine, 4, rng) for _ in range(20))
    forgeries = {writers[genuine_indices[0]]: indices for genuine_indices, indices in samples}
    assert forgeries.keys() == {0, 1}
    assert sorted(forgeries[0]) == [3, 4]
    assert len(forgeries[1]) == 4
    assert 1 not in writers[forgeries[1]]
