"""A seeded corpus of synthetic signatures, and the demo experiment that runs on it."""

from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from paraph.shared.errors import InputError
from paraph.shared.files import report_write_errors
from paraph.shared.records.corpus import SYNTHETIC_NOTICE
from paraph.shared.settings import Settings
from paraph.workers.synthesis.rendering import Pen, invent_pen, render_ink
from paraph.workers.synthesis.writers import Trajectory, invent_forger, invent_writer

_NOTICE = "Synthetic: drawn by Paraph from random numbers. It is nobody's signature."
_README = """\
This corpus is SYNTHETIC. Paraph drew it from random numbers (seed {seed}), and no person wrote any of it.
It has {writers} writers, each with {genuine} genuine signatures and {forgeries} imitations.
Error rates on it show that a system runs, and say nothing about real signatures.
"""

_VARIABILITY, _FORGER_ERROR = 0.45, 0.95
"""Steady writers and practised forgers."""
_FORGER_COUNT = 4
_PEN_WIDTH_PX, _MIN_PEN_WIDTH_PX = 2.8, 2.0
_MIN_SIDE_PX = 32
_DEFAULT_SIZE = (480, 220)


def draw_corpus(
    folder: str | Path,
    writers: int = 12,
    genuine: int = 12,
    forgeries: int = 12,
    seed: int = 0,
    size: tuple[int, int] = _DEFAULT_SIZE,
) -> None:
    """Write `<writer>/genuine/1.png` and `<writer>/forged/1.png`, each `size` (width, height) pixels.

    An image depends on the seed, its writer's number and its own, so a larger corpus contains a smaller one.
    """
    if min(writers, genuine) < 1 or min(forgeries, seed) < 0 or min(size) < _MIN_SIDE_PX:
        raise InputError(
            f"Cannot draw writers={writers}, genuine={genuine}, forgeries={forgeries}, seed={seed}, "
            f"size={size}. Ask for at least one writer and one genuine signature, nothing negative, "
            f"and sides of {_MIN_SIDE_PX} pixels or more."
        )
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    readme = _README.format(seed=seed, writers=writers, genuine=genuine, forgeries=forgeries)
    (folder / SYNTHETIC_NOTICE).write_text(readme, encoding="utf-8")
    pen_width_px = max(_PEN_WIDTH_PX * np.divide(size, _DEFAULT_SIZE).min(), _MIN_PEN_WIDTH_PX)
    for writer_number in range(1, writers + 1):
        rng = np.random.default_rng((seed, writer_number))
        writer = invent_writer(rng, variability=_VARIABILITY)
        forgers = [invent_forger(writer, rng, _FORGER_ERROR) for _ in range(_FORGER_COUNT)]
        pen = invent_pen(pen_width_px, rng)
        signers_by_label = {
            "genuine": [writer] * genuine,
            "forged": [forgers[index % _FORGER_COUNT] for index in range(forgeries)],
        }
        for label_index, (label, signers) in enumerate(signers_by_label.items()):
            for number, signer in enumerate(signers, start=1):
                rng = np.random.default_rng((seed, writer_number, label_index, number))
                path = folder / f"synthetic-{writer_number:03}" / label / f"{number}.png"
                _save_image(_render_scan(signer.sign(rng), size, pen, rng), path)


def _render_scan(
    trajectory: Trajectory, size: tuple[int, int], pen: Pen, rng: np.random.Generator
) -> Image.Image:
    """Paper, ink and scale are drawn alike for both classes, so that only the handwriting tells them apart."""
    inked_points = trajectory.points[trajectory.contact > 0]
    low, high = inked_points.min(axis=0), inked_points.max(axis=0)
    scale = (size / (high - low)).min() * rng.uniform(0.78, 0.9)
    pixels = (trajectory.points - (low + high) / 2) * (scale, -scale) + size * rng.uniform(0.48, 0.52, 2)
    darkness = render_ink(trajectory, pixels, size, pen, rng)
    paper_level, ink_level = rng.integers([238, 0], [253, 40]).tolist()
    return Image.fromarray((paper_level - darkness * (paper_level - ink_level)).astype(np.uint8))


def _save_image(image: Image.Image, path: Path) -> None:
    text = PngImagePlugin.PngInfo()
    text.add_text("Description", _NOTICE)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, pnginfo=text, compress_level=1)


DEMO_GRID = {"protocol.repetitions": 3, "protocol.references": [1, 3, 5, 9], "system.angles": [2, 6, 30]}


def draw_demo_corpus(out: Path) -> Path:
    """Draw the demo's corpus under `out`, and return its directory."""
    directory = out / "synthetic-corpus"
    with report_write_errors(directory):
        draw_corpus(directory, writers=24, genuine=16, forgeries=16)
    return directory


def get_demo_store(out: Path) -> str:
    """Return PARAPH_STORE if it is set, and otherwise a directory under `out`."""
    settings = Settings.from_environment()
    return settings.store if "store" in settings.model_fields_set else str(out / "store")
