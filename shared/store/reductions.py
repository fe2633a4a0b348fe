"""Which splits are reduced together. Each group's reduction is one job, and one object in the store."""

from collections import defaultdict
from collections.abc import Iterable

from paraph.shared.records.base import Value
from paraph.shared.records.plan import PlanRecord, SplitId

MIN_SPLITS_PER_GROUP = 128
"""Reducing this many splits takes about half a second. A condition with fewer splits is one group."""
TARGET_GROUP_COUNT = 32
"""Each job lists all results of the run, so a large run has larger groups, and not more of them."""


def get_condition(split: SplitId) -> tuple[str, Value]:
    """Return the column and the value of a split's condition, which is its setting or its number of references."""
    return ("setting", split.setting) if split.setting else ("references", split.references)


def group_by_repetition(plan: PlanRecord, splits: Iterable[int]) -> list[list[int]]:
    """Return the splits that one EER pools: those of one repetition under one condition."""
    groups = defaultdict(list)
    for index in splits:
        groups[plan.splits[index].repetition, get_condition(plan.splits[index])].append(index)
    return list(groups.values())


def list_reduction_groups(plan: PlanRecord) -> list[tuple[int, ...]]:
    """Partition the indices of the plan's splits. A group has whole repetitions of one condition."""
    min_size = max(MIN_SPLITS_PER_GROUP, len(plan.splits) // TARGET_GROUP_COUNT)
    groups_by_condition: dict[object, list[list[int]]] = defaultdict(lambda: [[]])
    for splits in group_by_repetition(plan, range(len(plan.splits))):
        groups = groups_by_condition[get_condition(plan.splits[splits[0]])]
        if len(groups[-1]) >= min_size:
            groups.append([])
        groups[-1] += splits
    return [tuple(group) for groups in groups_by_condition.values() for group in groups]
