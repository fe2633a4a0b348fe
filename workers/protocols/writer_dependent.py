"""A classifier for each writer (Nguyen et al., section 2.5)."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from paraph.shared.digests import compute_digest
from paraph.shared.errors import InputError, suggest_choice
from paraph.shared.records.base import Array, Record
from paraph.shared.records.corpus import Label, Writer
from paraph.shared.records.plan import SplitId
from paraph.workers.protocols.base import AXIS, Claims, Count, Dataset, IndexedProtocol, Split
from paraph.workers.protocols.sampling import draw_permutation, shuffle_samples

PAPER_TRAINING_IMPOSTORS, PAPER_TEST_IMPOSTORS = 100, 59
"""The writers who supply random forgeries. Without this limit, the work would be quadratic in the writers."""


class Setting(Record):
    """How many of one writer's signatures train and test that writer's classifier."""

    name: Annotated[str, Field(min_length=1)]
    train_genuine: Annotated[Count, Field(ge=2)]
    test_genuine: Count
    train_forgeries: Annotated[int, Field(ge=0, le=10_000)] = 0
    test_forgeries: Count
    train_writers: Count | None = None
    """Other writers who supply random forgeries for training."""
    per_writer: Count = 4
    """Genuine signatures that each of them supplies."""
    test_writers: Count | None = None
    """Further writers who each supply one random forgery for testing."""

    def count_impostor_writers(self, available_count: int) -> tuple[int, int]:
        """Return `train_writers` and `test_writers`. They default to the paper's, or fewer in the same proportion."""
        fraction = min(available_count / (PAPER_TRAINING_IMPOSTORS + PAPER_TEST_IMPOSTORS), 1)
        proportional_count = round(fraction * PAPER_TRAINING_IMPOSTORS)
        training_count = self.train_writers or min(
            proportional_count, available_count - (self.test_writers or 1)
        )
        test_count = self.test_writers or min(available_count - training_count, PAPER_TEST_IMPOSTORS)
        return max(training_count, 1), max(test_count, 1)

    def is_eligible(self, writer: Writer) -> bool:
        """Return whether a writer can fill the training set and still has both classes of signature left to test."""
        return (
            writer.count_samples(Label.GENUINE) > self.train_genuine
            and writer.count_samples(Label.FORGERY) > self.train_forgeries
        )

    def explain_infeasibility(self, writers: tuple[Writer, ...]) -> str | None:
        """Return the reason why these writers cannot supply this setting, or None if they can."""
        required_genuine = self.train_genuine + self.test_genuine
        required_forgeries = self.train_forgeries + self.test_forgeries
        counts = [
            (writer.count_samples(Label.GENUINE), writer.count_samples(Label.FORGERY)) for writer in writers
        ]
        best_genuine, best_forgeries = max(
            counts,
            key=lambda count: min(count[0] / required_genuine, count[1] / required_forgeries),
            default=(0, 0),
        )
        if best_genuine < required_genuine or best_forgeries < required_forgeries:
            return (
                f"it needs {required_genuine} genuine signatures and {required_forgeries} forgeries of a writer, "
                f"and the writer with the most has {best_genuine} and {best_forgeries}"
            )
        writer_count = sum(genuine_count > 0 for genuine_count, _ in counts)
        required_writers = 1 + sum(self.count_impostor_writers(writer_count - 1))
        if required_writers > writer_count:
            return f"it needs {required_writers} writers, and the corpus has {writer_count}"
        return None


SETTINGS = {
    "I": Setting(name="I", train_genuine=12, test_genuine=12, test_forgeries=15),
    "II": Setting(name="II", train_genuine=20, test_genuine=4, test_forgeries=5),
    "III": Setting(name="III", train_genuine=12, test_genuine=12, train_forgeries=12, test_forgeries=15),
    "IV": Setting(name="IV", train_genuine=20, test_genuine=4, train_forgeries=25, test_forgeries=5),
}
"""Table 1 of Nguyen et al."""


def _resolve_setting_name(setting: Any) -> Any:
    if not isinstance(setting, str):
        return setting
    if setting.upper() not in SETTINGS:
        raise ValueError(f"There is no such setting. {suggest_choice(setting, SETTINGS)}")
    return SETTINGS[setting.upper()].model_dump()


class WriterDependent(IndexedProtocol):
    """A classifier for each writer, trained on that writer's signatures and on random forgeries (Nguyen et al.)."""

    kind: Literal["writer-dependent"] = "writer-dependent"
    repetitions: Count = 1
    """Each draws the signatures again."""
    setting: Annotated[list[Annotated[Setting, BeforeValidator(_resolve_setting_name)]], *AXIS]
    """The paper's settings "I" to "IV", or tables of counts."""

    axes = {"repetitions", "setting"}  # noqa: RUF012
    has_references = False

    def list_splits(self, dataset: Dataset) -> Iterator[SplitId]:
        if dataset.training:
            raise InputError(
                "A training corpus needs the writer-independent protocol: this one trains for each writer."
            )
        digests = {
            setting: compute_digest(setting.model_dump())[:12] for setting in self._list_feasible(dataset)
        }
        if not digests:
            reasons = " ".join(self.list_notes(dataset))
            raise InputError(
                f"{dataset.corpus.name} can supply no setting. {reasons} Give a setting with lower counts."
            )
        for repetition in range(1, self.repetitions + 1):
            for index, writer in enumerate(dataset.writers):
                for setting, digest in digests.items():
                    if setting.is_eligible(writer):
                        key = f"r{repetition}-w{index}-{digest}"
                        yield SplitId(repetition=repetition, writer=index, setting=setting.name, key=key)

    def generate_split(self, dataset: Dataset, split_id: SplitId) -> Split:
        """No other writer supplies random forgeries to both training and testing.

        Test signatures come from the end of the shuffle, so settings with equal test counts test the same ones.
        """
        assert split_id.writer is not None
        writer, labels = split_id.writer, dataset.labels
        setting = next(setting for setting in self.setting if setting.name == split_id.setting)
        coordinates = (dataset.seed, split_id.repetition, dataset.writers[writer].name)
        genuine = shuffle_samples(labels[writer], Label.GENUINE, *coordinates)
        forgeries = shuffle_samples(labels[writer], Label.FORGERY, *coordinates)
        impostors = dataset.writers_with_genuine[dataset.writers_with_genuine != writer]
        impostors = impostors[draw_permutation(len(impostors), *coordinates, "lenders")]
        training_count, test_count = setting.count_impostor_writers(len(impostors))

        def build_claims(samples: list[Array], impostor_writers: Array, samples_per_impostor: int) -> Claims:
            random_forgeries = []
            for owner in impostor_writers.tolist():
                shuffled = shuffle_samples(labels[owner], Label.GENUINE, *coordinates, owner)
                random_forgeries += [(owner, sample) for sample in shuffled[:samples_per_impostor].tolist()]
            claims = dataset.build_claims(writer, questioned=np.concatenate(samples))
            return claims.add_random_forgeries(random_forgeries)

        training_samples = [genuine[: setting.train_genuine], forgeries[: setting.train_forgeries]]
        test_samples = [
            genuine[setting.train_genuine :][-setting.test_genuine :],
            forgeries[setting.train_forgeries :][-setting.test_forgeries :],
            np.flatnonzero(labels[writer] == Label.OTHER),
        ]
        training = build_claims(training_samples, impostors[:training_count], setting.per_writer)
        testing = build_claims(test_samples, impostors[training_count:][:test_count], 1)
        return Split([(training,)], [testing])

    def describe_splits(self, dataset: Dataset) -> Iterator[str]:
        for setting in self._list_feasible(dataset):
            writer_count = sum(map(setting.is_eligible, dataset.writers))
            training_count, test_count = setting.count_impostor_writers(len(dataset.writers_with_genuine) - 1)
            yield (
                f"Setting {setting.name}: each of {writer_count} writers trains on {setting.train_genuine} genuine, "
                f"{setting.train_forgeries} forged and {setting.per_writer} × {training_count} random signatures, and "
                f"is tested on up to {setting.test_genuine}, {setting.test_forgeries} and {test_count}; "
                f"{dataset.describe_unused_writers(writer_count)}"
            )

    def list_notes(self, dataset: Dataset) -> list[str]:
        reasons = {setting.name: setting.explain_infeasibility(dataset.writers) for setting in self.setting}
        notes = [f"Setting {name} is skipped: {reason}." for name, reason in reasons.items() if reason]
        if any(sample.role or sample.fold for writer in dataset.writers for sample in writer.samples):
            notes.append("The writer-dependent protocol does not use the corpus's roles and folds.")
        return notes

    def _list_feasible(self, dataset: Dataset) -> list[Setting]:
        return [setting for setting in self.setting if not setting.explain_infeasibility(dataset.writers)]
