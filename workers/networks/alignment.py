"""The module of `aligned`: it encodes keypoints, aligns those of two signatures, and judges their differences.

In the shapes below, N counts signatures, P pairs and K keypoints.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from paraph.workers.networks.losses import compute_norms

KEY_SIZE, VALUE_SIZE, WIDTH = 48, 24, 48
COARSE_LOCALITY, FINE_LOCALITY = 0.05, 0.3
"""A pairing costs the squared distance between keys, plus this times that between positions, in each pass."""
FLOW_SHARPNESS = 2.0
"""The flow is smoothed with the kernel exp(−FLOW_SHARPNESS × squared distance)."""
_GEOMETRY_SIZE = 12
_STYLE_SIZE = 3


class Keypoints(NamedTuple):
    """The encoded keypoints of P signatures."""

    positions: Tensor
    weights: Tensor
    keys: Tensor
    """(P, K, KEY_SIZE), by which keypoints are paired."""
    values: Tensor
    """(P, K, VALUE_SIZE), which only the comparison reads."""


class AlignmentNetwork(nn.Module):
    """Takes the inputs that `matchers.aligned.describe_mask` returns."""

    def __init__(self, shape_size: int, weight_size: int) -> None:
        super().__init__()
        self._column_counts = [2, weight_size, KEY_SIZE, VALUE_SIZE]
        self.key = nn.Linear(shape_size, KEY_SIZE, bias=False)
        nn.init.orthogonal_(self.key.weight)
        self.value = _create_perceptron(shape_size + weight_size, 64, VALUE_SIZE)
        self.token = _create_perceptron(
            KEY_SIZE + 2 * VALUE_SIZE + 3 * weight_size + _GEOMETRY_SIZE, WIDTH, WIDTH
        )
        self.context = nn.Linear(2 * WIDTH, WIDTH)
        self.output = _create_perceptron(WIDTH + 3 + 2 * _STYLE_SIZE, 64, 1)
        self.baseline = nn.Linear(3, 1)
        # Training starts from a fixed rule on the mean distances, and learns a correction to it.
        nn.init.zeros_(self.output.get_parameter("2.weight"))
        with torch.no_grad():
            self.baseline.weight.copy_(torch.tensor([[-1.0, -0.8, 0.0]]))
            self.baseline.bias.zero_()

    def encode(self, positions: Tensor, weights: Tensor, shapes: Tensor, measures: Tensor) -> Tensor:
        """Return (N, K + 1, C): a row for each keypoint, and a last row that starts with `measures`."""
        with torch.autocast(shapes.device.type, enabled=False):
            weights, shapes = weights.clamp(-3, 3), shapes / 255
            values = self.value(torch.cat([12 * shapes - 0.7, weights], dim=2))
            rows = torch.cat([positions, weights, self.key(shapes), values], dim=2)
        last_row = functional.pad(measures, (0, rows.shape[2] - measures.shape[1]))
        return torch.cat([rows, last_row[:, None]], dim=1)

    def forward(self, references: Tensor, questioned: Tensor) -> Tensor:
        """Return (P, 2): the log odds that each pair has one writer, and those from the mean distances alone.

        Each signature's keypoints are paired with the other's, and the two directions are averaged.
        """
        pair_count = len(references)
        rows, other_rows = torch.cat([references, questioned]), torch.cat([questioned, references])
        source, target = (
            Keypoints(*torch.split(tensor[:, :-1], self._column_counts, dim=2))
            for tensor in (rows, other_rows)
        )
        # bfloat16 is too coarse for positions, and the layers are too small to gain from it.
        with torch.autocast(rows.device.type, enabled=False):
            partner_indices, neighbourhoods = align_keypoints(source, target)
            partners = Keypoints(
                *torch.split(_select_rows(other_rows, partner_indices), self._column_counts, dim=2)
            )
            tokens, distances = _describe_differences(source, partners, neighbourhoods)
            tokens = self.token(tokens)
            tokens = tokens + self.context(torch.cat([tokens, neighbourhoods @ tokens], dim=2)).relu()

            mean_distances = distances.mean(dim=1).view(2, pair_count, -1).mean(dim=0)
            cues = (
                mean_distances / torch.stack([distances.new_full((), n) for n in (0.33, 0.75, 0.15)]) + 0.05
            ).log()
            baseline = 6 * self.baseline(cues)
            style_change = (rows - other_rows)[:, -1, 2 : 2 + _STYLE_SIZE].clamp(-0.5, 0.5) * 4
            summary = [tokens.mean(dim=1), 3 * cues.detach().repeat(2, 1), style_change, style_change.abs()]
            correction = self.output(torch.cat(summary, dim=1)).view(2, pair_count, 1).mean(dim=0)
        return torch.cat([baseline + correction, baseline], dim=1)


@torch.no_grad()
def align_keypoints(source: Keypoints, target: Keypoints) -> tuple[Tensor, Tensor]:
    """Return the index (P, K) of each source keypoint's partner, and the weights (P, K, K) that smooth over `source`.

    Keypoints are first paired by their keys. Those displacements are smoothed into a flow, in which good pairings
    count most, and each keypoint is then paired again near where the flow takes it.
    """
    key_costs = _compute_squared_distances(source.keys, target.keys)
    position_costs = _compute_squared_distances(source.positions, target.positions)
    costs, indices = torch.add(key_costs, position_costs, alpha=COARSE_LOCALITY).min(dim=2)
    neighbourhoods = _compute_squared_distances(source.positions, source.positions).mul_(-FLOW_SHARPNESS)
    # The limit keeps denormal numbers, which are slow, out of the weights.
    neighbourhoods = neighbourhoods.clamp_(min=-20).softmax(dim=2)
    confidences = (-8 * costs[..., None]).clamp(min=-20).exp()
    displacements = _select_rows(target.positions, indices) - source.positions
    sums = neighbourhoods @ torch.cat([confidences * displacements, confidences], dim=2)
    position_costs = _compute_squared_distances(
        source.positions + sums[..., :2] / sums[..., 2:], target.positions
    )
    return key_costs.add_(position_costs, alpha=FINE_LOCALITY).min(dim=2).indices, neighbourhoods


def _describe_differences(
    source: Keypoints, partners: Keypoints, neighbourhoods: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a token for each keypoint, and its distances (P, K, 3) from its partner in key, weight and position."""
    displacements = (partners.positions - source.positions).detach()
    flow = neighbourhoods @ displacements
    residuals = displacements - flow
    key_changes, weight_changes = partners.keys - source.keys, partners.weights - source.weights
    distances = torch.stack(
        [compute_norms(key_changes), weight_changes[..., 0].abs(), compute_norms(residuals)], dim=2
    )
    geometry = [2 * flow, 2 * flow.abs(), 5 * residuals, 0.3 * source.positions, 5 * distances[..., ::2] - 1]
    geometry.append(0.5 * flow * source.positions)
    tokens = [
        10 * key_changes.abs(),
        2 * (partners.values - source.values).abs(),
        partners.values + source.values,
        weight_changes,
        weight_changes.abs(),
        (partners.weights * source.weights).clamp(-3, 3),
        torch.cat(geometry, dim=2).clamp(-4, 4),
    ]
    return torch.cat(tokens, dim=2), distances


def _compute_squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """Return the squared distances (P, K, K) between rows (P, K, C), with one matrix product."""
    first_norms, second_norms = (rows.square().sum(dim=2, keepdim=True) for rows in (first, second))
    ones = torch.ones_like(first_norms)
    return (
        torch.cat([-2 * first, first_norms, ones], dim=2) @ torch.cat([second, ones, second_norms], dim=2).mT
    )


def _select_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """Return `rows[p, indices[p, k]]` for rows (P, L, C) and indices (P, K)."""
    offsets = torch.arange(len(rows), device=rows.device)[:, None] * rows.shape[1]
    return rows.flatten(0, 1).index_select(0, (indices + offsets).flatten()).view(*indices.shape, -1)


def _create_perceptron(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_size, hidden_size), nn.ReLU(), nn.Linear(hidden_size, output_size))
