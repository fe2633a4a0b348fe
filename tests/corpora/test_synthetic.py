import pytest
from PIL import Image

from paraph.demo.corpus import draw_corpus
from paraph.orchestrator.corpus.inspection import check
from paraph.orchestrator.corpus.reading import read_corpus
from paraph.shared.errors import InputError


def draw_digests(directory, **options):
    draw_corpus(directory, **options)
    return {
        sample.path: sample.digest for writer in read_corpus(directory).writers for sample in writer.samples
    }


def test_a_larger_corpus_contains_a_smaller_one_of_the_same_seed(tmp_path):
    small = draw_digests(tmp_path / "small", writers=1, genuine=2, forgeries=1)
    large = draw_digests(tmp_path / "large", writers=2, genuine=3, forgeries=2)
    other = draw_digests(tmp_path / "other", writers=1, genuine=2, forgeries=1, seed=1)
    assert (len(small), len(large)) == (3, 10) and small.items() <= large.items()
    assert not set(small.values()) & set(other.values())


def test_a_drawn_corpus_says_that_it_is_synthetic(tmp_path):
    [path] = draw_digests(tmp_path, writers=1, genuine=1, forgeries=0)
    with Image.open(tmp_path / path) as image:
        assert path.startswith("synthetic-") and "Synthetic" in image.info["Description"]
    assert "SYNTHETIC" in (tmp_path / "SYNTHETIC.txt").read_text()


@pytest.mark.parametrize("size", [(480, 220), (120, 55), (64, 64)])
def test_only_shape_tells_its_classes_apart(tmp_path, size):
    draw_corpus(tmp_path, writers=8, genuine=6, forgeries=6, size=size)
    findings = check(tmp_path)
    assert findings.ok and not (findings.outliers or findings.mask_repeats or findings.notes)
    assert not any(shortcut.leaks for shortcut in findings.shortcuts)


def test_an_impossible_corpus_is_refused(tmp_path):
    with pytest.raises(InputError, match="writers=0"):
        draw_corpus(tmp_path, writers=0)
