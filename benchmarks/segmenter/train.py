"""Train the handwriting segmenter: `python -m benchmarks.segmenter.train OUTPUT_DIRECTORY`.

It writes `segmenter.npz`, which belongs in workers/preprocessing, and the checkpoint `segmenter.pt`. It needs PyTorch
and the fonts that `fonts.py` lists. The defaults suit one core.
"""

import argparse
import itertools
import multiprocessing
import time
from collections import deque
from multiprocessing.pool import Pool
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from benchmarks.segmenter.composites import CompositeSampler
from benchmarks.segmenter.fonts import FontLibrary
from benchmarks.segmenter.handwriting import draw_handwriting
from benchmarks.segmenter.layers import SIDE, Array
from benchmarks.segmenter.network import Segmenter, export_weights
from benchmarks.segmenter.patterns import draw_pattern
from benchmarks.segmenter.printing import draw_form, draw_stamp

_LAYER_KINDS = {
    "handwriting": (draw_handwriting, 6),
    "form": (draw_form, 4),
    "stamp": (draw_stamp, 2),
    "pattern": (draw_pattern, 2),
}
"""Each kind's function, and its number of layers in a chunk."""
_LAYER_SIDE = 2 * SIDE // 3
"""Layers are drawn at about 300 dpi, and the network works at about 200."""
_INITIAL_CHUNKS, _MAX_CHUNKS = 25, 4000
_CROP_MARGIN, _REPLAY_CAPACITY, _MIN_INK_FRACTION = 24, 1000, 0.012
_WARMUP_STEPS, _CALIBRATION_STEPS, _CHECKPOINT_COUNT = 40, 100, 12


def draw_chunk(fonts: FontLibrary, seed: tuple[int, int]) -> dict[str, NDArray[np.uint8]]:
    """Return a few layers (count, side, side) of each kind, reduced to the network's resolution."""
    rng = np.random.default_rng(seed)

    def reduce_layer(layer: Array) -> Image.Image:
        image = Image.fromarray(np.rint(255 * layer.clip(0, 1)).astype(np.uint8))
        return image.resize((_LAYER_SIDE, _LAYER_SIDE), Image.Resampling.BICUBIC)

    return {
        kind: np.stack([reduce_layer(draw(fonts, rng)) for _ in range(count)])
        for kind, (draw, count) in _LAYER_KINDS.items()
    }


class LayerBanks:
    """Ring buffers of layers on the training device, which a pool of processes refills during training."""

    def __init__(self, pool: Pool, fonts: FontLibrary, seed: int, device: torch.device) -> None:
        self._requests = (pool.apply_async(draw_chunk, (fonts, (seed, index))) for index in itertools.count())
        self._pending = deque(itertools.islice(self._requests, 2 * multiprocessing.cpu_count()))
        self._buffers = {
            kind: torch.empty(
                (_MAX_CHUNKS, count, _LAYER_SIDE, _LAYER_SIDE), dtype=torch.uint8, device=device
            )
            for kind, (_, count) in _LAYER_KINDS.items()
        }
        self.chunk_count = 0
        self.layers: dict[str, Tensor] = {}
        """The filled part (count, side, side) of each kind's buffer."""

    def receive_chunks(self, max_chunk_count: float) -> None:
        """Store the chunks that are ready, up to `max_chunk_count` in all. Wait only for the initial chunks."""
        while self.chunk_count < _INITIAL_CHUNKS or (
            self.chunk_count < max_chunk_count and self._pending[0].ready()
        ):
            for kind, layers in self._pending.popleft().get().items():
                self._buffers[kind][self.chunk_count % _MAX_CHUNKS] = torch.from_numpy(layers)
                self.layers[kind] = self._buffers[kind][: self.chunk_count + 1].flatten(0, 1)
            self.chunk_count += 1
            self._pending.append(next(self._requests))


class ReplayBuffer:
    """Keeps recent composites that show ink, because on a CPU composing one costs about as much as training on it."""

    def __init__(self, sampler: CompositeSampler, reuse_count: int) -> None:
        self._sampler, self._reuse_count = sampler, reuse_count
        self._examples: deque[Tensor] = deque(maxlen=_REPLAY_CAPACITY)
        self._credit = 0

    def sample_batch(self, batch_size: int) -> list[Tensor]:
        """Return the tensors of `CompositeSampler.sample_batch`, less `_CROP_MARGIN` along both axes."""
        while self._credit < batch_size or len(self._examples) < 8 * batch_size:
            examples = torch.cat(self._sampler.sample_batch(), dim=1)
            darkness = examples[:, :3].mean(dim=1)
            is_ink = darkness > darkness.mean(dim=(1, 2), keepdim=True) + 0.1
            examples = examples[is_ink.float().mean(dim=(1, 2)) > _MIN_INK_FRACTION].half()
            self._examples.extend(examples)
            self._credit += self._reuse_count * len(examples)
        self._credit -= batch_size
        indices = torch.randint(len(self._examples), (batch_size,)).tolist()
        batch = torch.stack([self._examples[index] for index in indices])
        # A new crop and sometimes a reflection, so that a repeated composite is not identical.
        top, left = torch.randint(_CROP_MARGIN, (2,)).tolist()
        batch = batch[..., top : top - _CROP_MARGIN, left : left - _CROP_MARGIN]
        flipped_axes = [axis for axis in (2, 3) if torch.rand(1) < 0.04]
        return list(batch.flip(flipped_axes).float().split([3, 2], dim=1))


class Muon(torch.optim.Optimizer):
    """Momentum whose update of each convolution is orthogonalised by Newton-Schulz iterations (Jordan, 2024).

    PyTorch's own Muon takes only two-dimensional weights.
    """

    def __init__(self, weights: list[Tensor], lr: float) -> None:
        super().__init__(weights, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 0.08)
            update = torch.lerp(weight.grad, momentum, 0.92).flatten(1)
            update = update / (update.norm() + 1e-7)
            for _ in range(5):
                gram = update @ update.T
                update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
            weight.mul_(1 - 0.03 * group["lr"]).sub_(update.view(weight.shape), alpha=group["lr"])


def compute_loss(network: Segmenter, darkness: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy, weighted by darkness so that paper, which is most of a scan, counts little."""
    with torch.autocast("cuda", torch.bfloat16, enabled=darkness.is_cuda):
        logits = network(darkness.contiguous(memory_format=torch.channels_last))
    ink_weights = darkness.mean(dim=1, keepdim=True).clamp(max=0.4)
    weights = torch.cat([ink_weights, ink_weights + 0.03], dim=1) * (1 + targets[:, 1:])
    return 20 * functional.binary_cross_entropy_with_logits(logits.float(), targets, weights)


def train_network(network: Segmenter, banks: LayerBanks, arguments: argparse.Namespace) -> None:
    """Train in place for `arguments.seconds`. The learning rates warm up, and later fall linearly to zero."""
    kernels, others = [], []
    for name, parameter in network.named_parameters():
        (kernels if parameter.ndim == 4 and not name.startswith("head") else others).append(parameter)
    optimisers = Muon(kernels, lr=0.012), torch.optim.Adam(others, lr=0.004, betas=(0.9, 0.98))
    banks.receive_chunks(_INITIAL_CHUNKS)
    sampler = CompositeSampler(banks.layers, arguments.batch_size, arguments.side + _CROP_MARGIN)
    replay_buffer = ReplayBuffer(sampler, arguments.reuse)
    start_time, log_time, losses = time.monotonic(), 0.0, []
    for step in itertools.count(1):
        elapsed_seconds = time.monotonic() - start_time
        if elapsed_seconds >= arguments.seconds:
            break
        rate = arguments.rate * min(step / _WARMUP_STEPS, 1, 1.4 * (1 - elapsed_seconds / arguments.seconds))
        banks.receive_chunks(_INITIAL_CHUNKS + step * arguments.chunks_per_step)
        network.zero_grad()
        loss = compute_loss(network, *replay_buffer.sample_batch(arguments.batch_size))
        loss.backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * optimiser.defaults["lr"]
            optimiser.step()
        losses.append(loss.detach())
        if elapsed_seconds >= log_time:
            mean_loss = torch.stack(losses).mean()
            print(
                f"{elapsed_seconds:.0f} s, step {step}, {banks.chunk_count} chunks: loss {mean_loss:.4f}",
                flush=True,
            )
            log_time, losses = log_time + arguments.seconds / _CHECKPOINT_COUNT, []
            torch.save(network.state_dict(), arguments.output_directory / "segmenter.pt")
    # The running statistics of batch normalisation cover only the last few, small batches.
    update_bn(
        (replay_buffer.sample_batch(arguments.batch_size)[0] for _ in range(_CALIBRATION_STEPS)), network
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--fonts", type=Path, default=Path("/usr/share/fonts"))
    parser.add_argument("--resume", type=Path, help="A checkpoint to start from.")
    parser.add_argument("--seconds", type=float, default=3000, help="The duration of training.")
    parser.add_argument("--rate", type=float, default=1, help="A factor on the learning rates.")
    parser.add_argument("--batch-size", type=int, default=6)
    parser.add_argument("--side", type=int, default=160, help="A composite's size, a multiple of 32 pixels.")
    parser.add_argument("--reuse", type=int, default=3, help="How often each composite is trained on.")
    parser.add_argument("--workers", type=int, default=1, help="The processes that draw layers.")
    parser.add_argument(
        "--chunks-per-step", type=float, default=0.07, help="The limit on new chunks of layers."
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    fonts = FontLibrary(arguments.fonts)
    draw_chunk(fonts, (arguments.seed, 0))  # Compiles the kernels and finds the fonts once, before the fork.
    with multiprocessing.get_context("fork").Pool(arguments.workers) as pool:
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
        torch.set_num_threads(1)
        torch.manual_seed(arguments.seed)
        banks = LayerBanks(pool, fonts, arguments.seed, device)
        network = Segmenter().to(device, memory_format=torch.channels_last)
        if arguments.resume:
            network.load_state_dict(torch.load(arguments.resume, device))
        train_network(network, banks, arguments)
    torch.save(network.state_dict(), arguments.output_directory / "segmenter.pt")
    np.savez(arguments.output_directory / "segmenter.npz", **export_weights(network))


if __name__ == "__main__":
    main()
