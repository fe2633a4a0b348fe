"""One writer's classifier has as many negatives among thousands of writers as in the papers."""

import numpy as np
import pytest

from paraph.orchestrator.corpus.listing import MAX_FILES
from paraph.shared.records.corpus import Label
from paraph.shared.store import format_1
from paraph.workers.protocols.hafemann import Hafemann
from paraph.workers.protocols.writer_dependent import WriterDependent
from tests.protocols.datasets import build_dataset


def count_random_forgeries(protocol, dataset):
    split = protocol.generate_split(dataset, next(protocol.list_splits(dataset)))
    return [
        np.count_nonzero(claims.label == Label.RANDOM) for claims in (split.training[0][0], *split.testing)
    ]


@pytest.mark.parametrize(("writer_count", "expected"), [(55, [136, 20]), (160, [400, 59]), (1600, [400, 59])])
def test_the_writer_dependent_defaults_stop_growing_at_the_papers_size(writer_count, expected):
    assert count_random_forgeries(WriterDependent(setting="I"), build_dataset(writer_count)) == expected


def test_hafemanns_negatives_stop_growing_at_the_published_size_and_a_note_says_so():
    protocol, dataset = Hafemann(repetitions=1, compares=False), build_dataset(800)
    assert count_random_forgeries(protocol, dataset) == [12 * 721, 0]
    assert "721 writers" in protocol.list_notes(dataset)[-1]


def test_a_large_run_of_format_1_keeps_the_counts_that_it_ran_with():
    setting = {"train_writers": None, "test_writers": None}
    corpus = {"writers": [{"samples": [{"genuine": True}]}] * 319}
    format_1._fix_impostor_counts({"corpus": corpus, "protocol": {"setting": [setting]}})
    assert setting == {"train_writers": 200, "test_writers": 118}


def test_the_limit_on_files_is_far_above_gpds_synthetic():
    assert MAX_FILES > 5 * 540_000
