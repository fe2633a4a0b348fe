"""A recompressed or resized copy of a signature is recognised, and a separate signature is not."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

from paraph import InputError, Lab, check
from paraph.workers.io.decoding import read_scan
from paraph.workers.preprocessing import near_duplicates
from paraph.workers.preprocessing.components import Otsu
from paraph.workers.preprocessing.fingerprint import compute_fingerprint
from paraph.workers.preprocessing.near_duplicates import find_near_duplicates, find_originals

GRID = {"protocol.repetitions": 1, "protocol.references": 3, "system.angles": 2, "system.classifier": "ldf"}


def encode_copy(path, scale=1.0, quality=75, margin=0):
    image = Image.open(path).convert("L")
    image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.LANCZOS)
    page = Image.new("L", (image.width + 2 * margin, image.height + 2 * margin), image.getpixel((0, 0)))
    page.paste(image, (margin, margin))
    stream = io.BytesIO()
    page.save(stream, "JPEG", quality=quality)
    return stream.getvalue()


def compute_file_fingerprint(data):
    return compute_fingerprint(Otsu().prepare(read_scan(data, "scan")))


def flip_bits(fingerprint, fraction, generator):
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(fingerprint), np.uint8))
    bits[generator.choice(bits.size, round(fraction * bits.size), replace=False)] ^= 1
    return np.packbits(bits).tobytes().hex()


@pytest.mark.parametrize(
    "options", [{"quality": 90}, {"quality": 40}, {"scale": 0.7}, {"scale": 1.5}, {"margin": 30}], ids=str
)
def test_each_copy_matches_its_original_and_nothing_else(corpus, options):
    paths = sorted(corpus.glob("*-00[123]/genuine/*"))
    files = [path.read_bytes() for path in paths] + [encode_copy(path, **options) for path in paths]
    pairs = find_near_duplicates(
        list(map(compute_file_fingerprint, files)), 2 * [path.parent for path in paths]
    )
    assert pairs == [(index, index + len(paths)) for index in range(len(paths))]


def test_the_search_finds_every_planted_pair_and_compares_a_linear_number_of_pairs(monkeypatch):
    generator = np.random.default_rng(0)
    comparison_counts = []
    compute_distances = near_duplicates._compute_distances

    def count_comparisons(first_bits, second_bits):
        comparison_counts[-1] += len(second_bits)
        return compute_distances(first_bits, second_bits)

    monkeypatch.setattr(near_duplicates, "_compute_distances", count_comparisons)
    for count in (500, 8000):
        comparison_counts.append(0)
        fingerprints = [generator.bytes(256).hex() for _ in range(count)]
        fingerprints += [flip_bits(fingerprint, 0.13, generator) for fingerprint in fingerprints[:50]]
        pairs = find_near_duplicates(fingerprints, range(len(fingerprints)))
        assert pairs == [(index, count + index) for index in range(50)]
    # All pairs would be 256 times as many.
    assert comparison_counts[1] < 40 * comparison_counts[0]


def test_a_steady_writer_needs_a_closer_match():
    generator = np.random.default_rng(1)
    prototype = generator.bytes(256).hex()
    fingerprints = [flip_bits(prototype, 0.06, generator) for _ in range(10)]
    assert find_near_duplicates(fingerprints[:2], ["anna"] * 2) == [(0, 1)]
    assert find_near_duplicates(fingerprints, ["anna"] * 10) == []
    fingerprints.append(flip_bits(fingerprints[3], 0.005, generator))
    assert find_near_duplicates(fingerprints, ["anna"] * 11) == [(3, 10)]


def test_copies_of_a_copy_lead_to_the_first_file():
    generator = np.random.default_rng(2)
    first, unrelated = generator.bytes(256).hex(), generator.bytes(256).hex()
    second = flip_bits(first, 0.1, generator)
    third = flip_bits(second, 0.1, generator)
    fingerprints = [first, unrelated, second, third, third, ""]
    assert find_originals("abcdde", fingerprints, range(6)) == [0, 1, 0, 0, 0, 5]


def test_a_jpeg_beside_its_png_is_used_once(own_corpus):
    directory = own_corpus / "synthetic-002/genuine"
    (directory / "1.jpg").write_bytes(encode_copy(directory / "1.png"))
    findings = check(own_corpus)
    assert findings.ok
    assert [(repeat.path, repeat.original) for repeat in findings.mask_repeats] == [
        ("synthetic-002/genuine/1.png", "synthetic-002/genuine/1.jpg")
    ]


def test_a_resized_copy_under_another_label_is_an_error(own_corpus):
    directory = own_corpus / "synthetic-002"
    (directory / "forged/copy.jpg").write_bytes(encode_copy(directory / "genuine/1.png", scale=0.8))
    [error] = check(own_corpus).errors
    assert "forged/copy.jpg (writer synthetic-002, forgery) shows the same signature as" in error.message


def test_signatures_in_the_same_printed_box_are_not_copies(corpus, tmp_path):
    shutil.copytree(corpus / "synthetic-001", tmp_path / "boxed/anna")
    for path in tmp_path.glob("boxed/anna/*/*"):
        signature = Image.open(path).convert("L")
        form = Image.new("L", (1400, 700), signature.getpixel((0, 0)))
        form.paste(signature, (300, 150))
        ImageDraw.Draw(form).rectangle((20, 20, 1380, 680), outline=20, width=4)
        form.save(path)
    findings = check(tmp_path / "boxed")
    assert findings.ok and not findings.mask_repeats


def test_a_resized_jpeg_copy_of_the_test_corpus_cannot_train(corpus, own_corpus, tmp_path):
    for path in list(own_corpus.rglob("*.png")):
        path.with_suffix(".jpg").write_bytes(encode_copy(path, scale=0.8))
        path.unlink()
    lab = Lab(tmp_path / "store", jobs=1, progress=False)
    with pytest.raises(InputError, match=r"1\.png of nine is also .*1\.jpg of the training corpus"):
        lab.run("radon-dtw", corpus, overrides=GRID, train_corpus=own_corpus)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "writers", "expected_pairs"),
    [
        ("cedar", "6-9", "8_16=8_13 8_17=8_14 8_18=8_15"),
        ("bhsig260-hindi", "1", "G-23=G-06 F-27=F-02 F-28=F-13 F-29=F-24"),
        ("utsig", "21-23", "22/15=22/13 22/43=22/33 22/45=22/35"),
    ],
)
def test_only_second_scans_match_in_the_real_corpora(real_corpora, name, writers, expected_pairs):
    findings = check(real_corpora / name, writers=writers)
    assert findings.ok
    for repeat, pair in zip(findings.mask_repeats, expected_pairs.split(), strict=True):
        duplicate, original = pair.split("=")
        assert f"{duplicate}." in repeat.path and f"{original}." in repeat.original


@pytest.mark.parametrize("writer_count", [5, 60])
def test_search_by_writer_and_then_across_writers_equals_one_search(writer_count):
    generator = np.random.default_rng(writer_count)
    fingerprints = [generator.bytes(256).hex() for _ in range(6 * writer_count)]
    for first, second in [
        *(8 + generator.permutation(len(fingerprints) - 8))[:8].reshape(4, 2),
        [0, 1],
        [1, 7],
    ]:
        fingerprints[second] = flip_bits(fingerprints[first], 0.02, generator)
    indices, writers = range(len(fingerprints)), np.arange(len(fingerprints)) // 6
    known_pairs = [
        (start + first, start + second)
        for start in indices[::6]
        for first, second in find_near_duplicates(fingerprints[start : start + 6], range(6))
    ]
    expected = find_originals(indices, fingerprints, indices)
    assert expected[7] == expected[1] == 0
    assert find_originals(indices, fingerprints, indices, writers, known_pairs) == expected
    assert find_originals(indices, fingerprints, indices, writers)[1] == 1
