"""How the names in a file of precomputed vectors are matched with the files of a corpus."""

from dataclasses import replace

import numpy as np
import pytest

from paraph import InputError
from paraph.orchestrator.corpus.reading import read_corpora
from paraph.orchestrator.planning.vectors import read_vectors
from paraph.shared.files import FileContent
from paraph.shared.records.corpus import Writer
from paraph.workers.protocols.base import Dataset


@pytest.fixture(scope="module")
def dataset(corpus):
    (first_writer,) = read_corpora([(corpus, "1")], [])
    return Dataset(first_writer.replace_fields(unchosen=()), None, 0)


def read_values(dataset, path, *key_formats):
    """Save each sample's index under the first format, and -1 under the others. Return the values that are read."""
    samples = dataset.writers[0].samples
    arrays = {
        format_key(sample.path): [-1 if format_index else index]
        for format_index, format_key in enumerate(key_formats)
        for index, sample in enumerate(samples)
    }
    np.savez(path, **dict(reversed(arrays.items())))
    return [
        read_vectors(FileContent(path, path.read_bytes()), dataset).by_image[sample.digest].item()
        for sample in samples
    ]


def replace_samples(dataset, samples):
    return Dataset(dataset.corpus.replace_fields(writers=(Writer(name="1", samples=samples),)), None, 0)


@pytest.mark.parametrize(
    "key_formats",
    [
        [str],
        [lambda path: path.partition("/")[2]],
        [lambda path: "C:\\scans\\" + path.replace("/", "\\")],
        [lambda path: f"nine/{path}", lambda path: f"another corpus/{path}", str],
    ],
    ids=["path in the corpus", "unique suffix", "longer Windows path", "beside another corpus"],
)
def test_each_file_gets_its_own_vector(dataset, tmp_path, key_formats):
    assert read_values(dataset, tmp_path / "vectors.npz", *key_formats) == list(range(16))


@pytest.mark.parametrize(
    ("key_formats", "message"),
    [
        (
            [lambda path: path.rpartition("/")[2]],
            r"no vector for synthetic-001/genuine/1.png. \d.png matches 2 files",
        ),
        (
            [lambda path: f"a/{path}", lambda path: f"b/{path}"],
            "has both 'b/synthetic-001/genuine/1.png' and 'a/",
        ),
    ],
)
def test_ambiguous_names_are_refused(dataset, tmp_path, key_formats, message):
    with pytest.raises(InputError, match=message):
        read_values(dataset, tmp_path / "vectors.npz", *key_formats)


def test_file_with_one_region_has_a_vector_and_a_file_with_two_is_refused(dataset, tmp_path):
    first, second, *_ = dataset.writers[0].samples
    left, right = (replace(first, region=(x, 0, 100, 100)) for x in (0, 100))
    assert read_values(replace_samples(dataset, (left, second)), tmp_path / "vectors.npz", str) == [0, 1]
    with pytest.raises(InputError, match="holds 2 signatures"):
        read_values(replace_samples(dataset, (left, right)), tmp_path / "vectors.npz", str)
