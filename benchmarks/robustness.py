"""How verdicts change when only the questioned scans are altered: `python -m benchmarks.robustness [CORPUS ...]`.

A model is trained on the first half of a corpus's writers, and verifies the second half with five references.
The alterations are written here with Pillow alone, so that they share no code with what undoes them.
"""

import argparse
import io
import os
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from skimage.filters import threshold_otsu
from threadpoolctl import threadpool_limits

from paraph import Enrolled, Lab, Model
from paraph.orchestrator.corpus.reading import read_corpus
from paraph.shared.records.corpus import Label, Writer

CORPORA = ("cedar", "bhsig260-hindi", "utsig")
REFERENCES = 5
DPI = 300
"""The corpora's files have no usable tags, so every scan is given this one."""


def encode_image(
    image: Image.Image, dpi: float | tuple[float, float] | None = DPI, kind: str = "TIFF", **options: object
) -> bytes:
    if dpi:
        options["dpi"] = dpi if isinstance(dpi, tuple) else (dpi, dpi)
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def estimate_paper_level(image: Image.Image) -> int:
    return int(np.median(image))


def find_ink_box(image: Image.Image) -> tuple[int, int, int, int]:
    rows, columns = np.nonzero(np.asarray(image) <= threshold_otsu(np.asarray(image)))
    (left, right), (top, bottom) = (np.quantile(axis, [0.005, 0.995]).astype(int) for axis in (columns, rows))
    return left, top, right, bottom


def add_line(image: Image.Image) -> bytes:
    image = ImageOps.expand(image, 30, estimate_paper_level(image))
    _, top, _, bottom = find_ink_box(image)
    height = top + 3 * (bottom - top) // 4
    ImageDraw.Draw(image).line([(0, height), (image.width, height)], fill=40, width=3)
    return encode_image(image)


def add_box(image: Image.Image) -> bytes:
    image = ImageOps.expand(image, 30, estimate_paper_level(image))
    ImageDraw.Draw(image).rectangle([12, 12, image.width - 13, image.height - 13], outline=40, width=3)
    return encode_image(image)


def add_shadow(image: Image.Image) -> bytes:
    return encode_image(
        Image.fromarray((np.asarray(image) * np.linspace(1, 0.55, image.width)).astype(np.uint8))
    )


def rotate_image(degrees: float, image: Image.Image) -> bytes:
    return encode_image(
        image.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=estimate_paper_level(image))
    )


def resize_image(image: Image.Image, horizontal: float, vertical: float) -> Image.Image:
    return image.resize(
        (round(image.width * horizontal), round(image.height * vertical)), Image.Resampling.LANCZOS
    )


def rescale_image(factor: float, tagged: bool, image: Image.Image) -> bytes:
    return encode_image(resize_image(image, factor, factor), DPI * factor if tagged else None)


def simulate_fax(horizontal: float, vertical: float, tagged: bool, image: Image.Image) -> bytes:
    grey = np.asarray(resize_image(image, horizontal / DPI, vertical / DPI))
    return encode_image(
        Image.fromarray(grey > threshold_otsu(grey)), (horizontal, vertical) if tagged else None
    )


ALTERATIONS: dict[str, Callable[[Image.Image], bytes]] = {
    "None": encode_image,
    "On a line": add_line,
    "In a box": add_box,
    "Light falling to 55%": add_shadow,
    **{f"Tilted by {degrees}°": partial(rotate_image, degrees) for degrees in (5, -10, 20, 90)},
    "JPEG at quality 50": partial(encode_image, kind="JPEG", quality=50),
    "PDF": partial(encode_image, kind="PDF"),
    **{f"{factor} times, tagged": partial(rescale_image, factor, True) for factor in (0.67, 2)},
    **{f"{factor} times, untagged": partial(rescale_image, factor, False) for factor in (0.5, 0.8, 1.25, 2)},
    "Fax, 204 × 98 dpi": partial(simulate_fax, 204, 98, True),
    "Two levels at half, untagged": partial(simulate_fax, 150, 150, False),
    "Strokes 2 pixels broader": lambda image: encode_image(image.filter(ImageFilter.MinFilter(3))),
}


def sample_images(root: Path, writer: Writer, label: Label, count: int) -> list[Image.Image]:
    paths = [root / sample.path for sample in writer.samples if sample.label is label]
    order = np.random.default_rng(list(writer.name.encode())).permutation(len(paths))
    return [
        Image.fromarray(np.asarray(Image.open(paths[position]).convert("L"))) for position in order[:count]
    ]


def measure_model(
    model: Model, root: Path, writers: list[Writer], count: int, names: list[str]
) -> dict[str, str]:
    """For each alteration: genuine rejected, forgeries accepted and inconclusive, in percent. Then times."""
    decisions: dict[str, Counter[tuple[Label, str]]] = defaultdict(Counter)
    times = []
    for writer in writers:
        genuine = sample_images(root, writer, Label.GENUINE, REFERENCES + count)
        enrolled = model.enrol(map(encode_image, genuine[:REFERENCES]))
        questioned = {
            Label.GENUINE: genuine[REFERENCES:],
            Label.FORGERY: sample_images(root, writer, Label.FORGERY, count),
        }
        for label, images in questioned.items():
            times += [
                measure_verification_ms(enrolled, encode_image(image, kind="PNG")) for image in images[:2]
            ]
            for name in names:
                decisions[name].update(
                    (label, v.decision) for v in enrolled.verify_all(map(ALTERATIONS[name], images))
                )
    photographs = [measure_verification_ms(enrolled, simulate_photograph(image)) for image in genuine[-3:]]
    return {name: format_rates(decision_counts) for name, decision_counts in decisions.items()} | {
        "Writers × signatures of each class": f"{len(writers)} × {count}",
        "Clean scan, ms: median / 95th percentile": "{:.0f} / {:.0f}".format(*np.percentile(times, [50, 95])),
        "12-megapixel photograph, ms": f"{np.median(photographs):.0f}",
    }


def format_rates(decision_counts: Counter[tuple[Label, str]]) -> str:
    def format_percent(decision: str, *labels: Label) -> str:
        total = sum(count for (label, _), count in decision_counts.items() if label in labels)
        return f"{100 * sum(decision_counts[label, decision] for label in labels) / total:.1f}"

    labels = Label.GENUINE, Label.FORGERY
    return " / ".join(
        [
            format_percent("rejected", labels[0]),
            format_percent("accepted", labels[1]),
            format_percent("inconclusive", *labels),
        ]
    )


def simulate_photograph(image: Image.Image) -> bytes:
    """4000 × 3000 pixels in colour, with noise and uneven light."""
    sheet = np.asarray(ImageOps.pad(image, (4000, 3000), color=estimate_paper_level(image))) * np.linspace(
        0.95, 0.6, 4000
    )
    sheet = sheet + np.random.default_rng(0).normal(0, 2, sheet.shape)
    colour = (sheet[..., None] * [1, 0.97, 0.9]).clip(0, 255).astype(np.uint8)
    return encode_image(Image.fromarray(colour), 72, "JPEG", quality=90)


def measure_verification_ms(enrolled: Enrolled, scan: bytes) -> float:
    started = time.process_time()
    enrolled.verify_all(scan)
    return 1000 * (time.process_time() - started)


def load_or_train_model(system: str, root: Path, writers: list[Writer], file: Path) -> Model:
    if not file.exists():
        Lab(file.with_name("store"), jobs=1, progress=False).train(
            system,
            root,
            overrides={"protocol.references": REFERENCES},
            writers=",".join(writer.name for writer in writers),
        ).save(file)
    return Model.load(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="*", default=CORPORA, help="Directories within PARAPH_CORPORA.")
    parser.add_argument("--system", default="recommended", help="A preset or a TOML file, of one system.")
    parser.add_argument("--questioned", type=int, default=200, help="Signatures of each class, at least.")
    parser.add_argument(
        "--models", type=Path, help="Keep the models in this directory, and use those it has."
    )
    arguments, columns = parser.parse_args(), {}
    for name in arguments.corpora:
        writers = list(read_corpus(root := Path(os.environ["PARAPH_CORPORA"], name)).writers)
        first, second = writers[: len(writers) // 2], writers[len(writers) // 2 :]
        with tempfile.TemporaryDirectory() as directory:
            file = Path(arguments.models or directory, f"{Path(arguments.system).stem}-{name}.model")
            model = load_or_train_model(arguments.system, root, first, file)
        # The limit reaches only libraries that are loaded, and a model may load PyTorch.
        with threadpool_limits(1):
            count = -(-arguments.questioned // len(second))
            columns[name] = measure_model(model, root, second, count, list(ALTERATIONS))
    print(f"| Questioned scan | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}", flush=True)
    for row in columns[name]:
        print(f"| {row} | {' | '.join(column[row] for column in columns.values())} |")


if __name__ == "__main__":
    main()
