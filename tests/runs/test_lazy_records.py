"""Records that are validated when they are read."""

import pickle
from collections.abc import Sequence
from typing import Annotated

import pytest
from pydantic import ValidationError

from paraph.shared.records.base import Record
from paraph.shared.records.lazy import ValidateLazily
from paraph.shared.store.jobs import ArrayJob, Job, TrialJob

JOBS = (ArrayJob(computation=0, writer=None), TrialJob(splits=(1, 2), systems=(0,)))


class EagerJobs(Record):
    jobs: tuple[Job, ...]


class LazyJobs(Record):
    jobs: Annotated[Sequence[Job], ValidateLazily()]


def test_lazy_field_has_the_json_and_the_items_of_a_tuple():
    text = EagerJobs(jobs=JOBS).model_dump_json()
    assert LazyJobs(jobs=JOBS).model_dump_json() == text
    loaded = pickle.loads(pickle.dumps(LazyJobs.model_validate_json(text)))
    assert (loaded.jobs[-1], loaded.jobs[1:], tuple(loaded.jobs)) == (JOBS[-1], JOBS[1:], JOBS)
    assert loaded == LazyJobs(jobs=loaded.jobs) != LazyJobs(jobs=JOBS[:1])
    assert LazyJobs.model_validate_json(text).model_dump_json() == text


def test_only_the_first_item_is_validated_before_it_is_read():
    valid, invalid = JOBS[0].model_dump(), {"unknown": 1}
    with pytest.raises(ValidationError):
        LazyJobs(jobs=[invalid, valid])
    jobs = LazyJobs(jobs=[valid, invalid]).jobs
    with pytest.raises(ValidationError):
        jobs[1]
