"""The kinds of forgery in a corpus, each of which can be evaluated as if it were the only one."""

from dataclasses import dataclass, field, replace

import numpy as np

from paraph.shared.records.base import Array, Value
from paraph.shared.records.corpus import Label
from paraph.shared.records.plan import PlanRecord
from paraph.shared.records.scores import SplitScores


@dataclass(frozen=True)
class ForgeryKind:
    """A kind of questioned signature that is not genuine, such as simple forgeries or disguised signatures."""

    name: str
    skilled: bool
    """Whether the main error rates count it as a skilled forgery."""
    members: Array = field(compare=False)
    """(writers, samples): a boolean mask of the corpus's signatures of this kind."""

    @property
    def label(self) -> str:
        return self.name if self.skilled else f"{self.name} (not counted)"

    @property
    def signature_count(self) -> int:
        return int(self.members.sum())

    @property
    def columns(self) -> dict[str, Value]:
        return {
            "sample_kind": self.name,
            "counts_as_skilled": self.skilled,
            "signatures": self.signature_count,
        }

    def isolate_scores(self, split_scores: SplitScores) -> SplitScores:
        """Relabel the claims so that this kind is the only forgery."""
        scores = split_scores.scores
        is_member = self.members[scores.owner, scores.sample] & ~scores.has_label(Label.RANDOM)
        is_genuine = scores.has_label(Label.GENUINE)
        labels = np.select([is_genuine, is_member], [Label.GENUINE, Label.FORGERY], Label.OTHER)
        return replace(split_scores, scores=replace(scores, label=labels))


def list_forgery_kinds(plan: PlanRecord) -> list[ForgeryKind]:
    """Return the test corpus's kinds, skilled ones first, or an empty list if its only kind counts as skilled."""
    masks: dict[tuple[str, bool], Array] = {}
    shape = len(plan.writers), max(len(writer.samples) for writer in plan.writers)
    for writer_index, writer in enumerate(plan.corpus.writers):
        for sample_index, sample in enumerate(writer.samples):
            if sample.label is not Label.GENUINE:
                key = sample.kind, sample.counted
                if key not in masks:
                    masks[key] = np.zeros(shape, bool)
                masks[key][writer_index, sample_index] = True
    kinds = [ForgeryKind(name, skilled, mask) for (name, skilled), mask in masks.items()]
    kinds.sort(key=lambda kind: not kind.skilled)
    return [] if len(kinds) == 1 and kinds[0].skilled else kinds
