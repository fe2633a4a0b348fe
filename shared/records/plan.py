"""The stored form of a plan, which determines a run's results. Its trials are its splits × its systems."""

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

from pydantic import AliasChoices, Field

from paraph.shared.records.base import Record, Value
from paraph.shared.records.corpus import Corpus, LabelLeak, UnreadableFile, Writer
from paraph.shared.records.lazy import ValidateLazily
from paraph.shared.records.pipeline import CPU_QUEUE, ComponentSpec, LeafMethod, Pipeline, SpecTransform

InnerFoldPath = tuple[tuple[int, int], ...]
"""Identifies an inner fold by (fold index, fold count) at each depth. The empty path is the split itself."""


class SplitId(Record):
    """Identifies one partition of the claims into training and testing. Numbers start at 1."""

    repetition: int
    fold: int | None = None
    references: int | None = None
    writer: int | None = None
    """The index of the tested writer, if the split tests only one."""
    setting: str | None = None
    key: str


class Step(StrEnum):
    PREPARE = "prepare"
    FIT = "fit"
    FEATURES = "features"
    DISSIMILARITIES = "dissimilarities"
    MODEL = "model"
    ALTERATIONS = "alterations"
    TRAIN = "train"
    SCORE = "score"


class Computation(Record):
    """A node of the task graph: one component applied to every writer, or fitted once.

    All systems that need the same arrays share the node.
    """

    step: Step
    component: ComponentSpec
    """`model` and `alterations` run the plan's whole system, and name its classifier here."""
    inputs: tuple[int, ...] = ()
    """The indices of the earlier nodes that it reads: the source of its data, then the `fit` of its component."""
    key: str
    queue: str = CPU_QUEUE
    keeps_grey: bool = False
    """Whether `prepare` stores grey levels beside the masks."""
    split: int | None = None
    """The split whose training signatures `fit` or `model` learns from. In older plans, None means all folds."""
    nesting: InnerFoldPath = ()
    """The inner fold of that split, if `fit` learns from one."""
    seen: tuple[int, ...] = ()
    """The writers that an upstream network was trained on. Their arrays must not train anything else."""
    skipped: tuple[int, ...] = ()
    """The writers whose arrays are not needed."""
    writers_per_batch: int = 1
    """For `features`: the number of writers whose images fit into one call of `extract_batch`."""
    readers: tuple[tuple[int, InnerFoldPath], ...] = ()
    """For a sparse table: the (split, inner fold) pairs whose claims it covers. Empty for a complete table."""
    reference_sets: int = 1
    """For a sparse table: the `Pipeline.reference_sets` of the systems that read it."""

    @property
    def supplied(self) -> bool:
        """Whether the arrays come from the user's file, and not from a worker."""
        return self.step is Step.FEATURES and not self.inputs


class ImportedScores(LeafMethod):
    """Scores from another tool. The first three fields are the keys of its `[[system]]` table."""

    scores: str
    """The path of a CSV file, relative to the experiment file."""
    lower_is_genuine: bool = False
    threshold: float | None = None
    """On the file's scale. By default it is fitted on the training claims."""
    content: str = ""
    """A digest of the scores. It is empty until they have been matched with a corpus."""
    coordinates: tuple[str, ...] = ()
    """The fields of `SplitId` that the file has as columns."""
    by_references: bool = True
    """Whether the file's rows name references."""

    def get_coordinates(self, split_id: SplitId) -> list[object]:
        """Return the values that select the file's rows for a split."""
        return [getattr(split_id, coordinate) for coordinate in self.coordinates]


class Combination(Record):
    """The base of the methods that make one system from several."""

    has_train_step: ClassVar[bool] = False

    parts: tuple["System", ...]

    @property
    def components(self) -> list[ComponentSpec]:
        return [spec for part in self.parts for spec in part.method.components]

    def map_components(self, transform: SpecTransform) -> Self:
        return self.model_copy(update={"parts": tuple(part.map_components(transform) for part in self.parts)})


class Tuning(Combination):
    """The part with the lowest EER on the inner folds of each split."""

    inner_folds: int
    labels: tuple[str, ...]
    """For each part, the parameter values that distinguish it."""


class Fusion(Combination):
    """A weighted sum of the parts' scores, fitted on inner folds to give a log likelihood ratio.

    With one part, this is calibration.
    """

    inner_folds: int


class Average(Combination):
    """A fusion with equal, fixed weights. It needs no inner folds, so each part is trained once."""

    inner_folds: ClassVar[int] = 0


Method = Pipeline | ImportedScores | Tuning | Fusion | Average
"""How a system produces scores. Every method has these members:

parts : the systems that it contains.
inner_folds : the number of inner folds on which the parts are evaluated, or 0.
has_train_step : whether training is a step of its own, which several splits and systems can share.
components : the specifications of all its components.
map_components(transform) : a copy with each specification transformed.
"""


class System(Record):
    """One point of a `[[system]]` table's grid."""

    columns: dict[str, Value]
    """`system` and every parameter, under their names in the experiment file."""
    method: Method = Field(validation_alias=AliasChoices("method", "pipeline"))
    key: str = ""
    sees_grey: bool = False
    """Whether it reads more than the binary mask."""
    inputs: tuple[int, ...] = ()
    """The computation that its trials read. With a trainable component, there is one for each training set."""
    inner_inputs: dict[str, int] = {}  # noqa: RUF012
    """With a trainable component, the computation for each inner fold, by `format_inner_fold_name`."""
    stride: int = 1
    stop: int | None = None
    """It uses the rows `[:stop:stride]` of that computation's arrays."""
    batch: int = 0
    """Systems with the same batch number can be trained and scored in one task."""
    queue: str = CPU_QUEUE

    @property
    def pipeline(self) -> Pipeline:
        """Its method, for code that receives only pipeline systems."""
        assert isinstance(self.method, Pipeline)
        return self.method

    @property
    def leaves(self) -> list["System"]:
        """The systems in it that have no parts. A system without parts is its own only leaf."""
        return [leaf for part in self.method.parts for leaf in part.leaves] or [self]

    def map_leaves(self, transform: Callable[["System"], "System"]) -> "System":
        """Return a copy in which `transform` has been applied to every leaf."""
        if not self.method.parts:
            return transform(self)
        return self.with_method(parts=tuple(part.map_leaves(transform) for part in self.method.parts))

    def map_components(self, transform: SpecTransform) -> Self:
        """Return a copy in which `transform` has been applied to every component."""
        return self.model_copy(update={"method": self.method.map_components(transform)})

    def with_method(self, **fields: object) -> Self:
        """Return a copy with these fields of its method replaced."""
        return self.model_copy(update={"method": self.method.model_copy(update=fields)})


def format_inner_fold_name(split: int, path: InnerFoldPath) -> str:
    """Return the key of `System.inner_inputs`, such as "3 0/5" for the first of five inner folds of split 3."""
    return " ".join([str(split), *(f"{fold}/{fold_count}" for fold, fold_count in path)])


def list_pipeline_systems(systems: Iterable[System]) -> list[System]:
    """Return the leaves of `systems` that are pipelines."""
    return [leaf for system in systems for leaf in system.leaves if leaf.method.components]


class PlanInputs(Record):
    """What a plan shares with the draft from which it is built: the experiment, the corpora and the code."""

    experiment: str
    """The name of the preset or file."""
    text: str
    """The experiment as written."""
    overrides: tuple[str, ...]
    seed: int
    protocol: Any
    corpus: Corpus
    training: Corpus | None
    """Another corpus that supplies all the training writers."""
    shortcuts: tuple[LabelLeak, ...] = ()
    """The corpus's leak audit, if a system reads more than the mask."""
    code: str
    """A digest of Paraph's source. Workers must match it, but no key depends on it."""
    libraries: dict[str, str] = {}  # noqa: RUF012
    contents: tuple[str, ...]
    """For each writer, a digest of their scans."""
    measurements: tuple[str, ...] = ()
    """The store keys of the measurements that identified the corpora."""
    systems: tuple[System, ...]

    @cached_property
    def writers(self) -> tuple[Writer, ...]:
        """The writers of the corpus, then those of the training corpus."""
        return tuple(writer for corpus in self.corpora for writer in corpus.writers)

    @property
    def corpora(self) -> list[Corpus]:
        return [corpus for corpus in (self.corpus, self.training) if corpus]

    @property
    def unreadable(self) -> list[UnreadableFile]:
        return [file for corpus in self.corpora for file in corpus.unreadable]

    @property
    def components(self) -> list[ComponentSpec]:
        """One specification for each component that the systems name."""
        specs = (spec for system in self.systems for spec in system.method.components)
        return list({(spec.role, spec.name): spec for spec in specs}.values())

    def get_corpus(self, writer: int) -> Corpus:
        """Return the corpus that a writer belongs to."""
        return self.training if self.training and writer >= len(self.corpus.writers) else self.corpus


class PlanRecord(PlanInputs):
    """A plan as the store and the queue see it. `workers.plan.Plan` adds the protocol's behaviour.

    Writers, splits, systems and computations are referred to by their indices in its tuples.
    """

    format: int = 2
    notes: tuple[str, ...] = ()
    """Sentences for every output, such as what the corpus cannot supply."""
    study: str
    """A digest of what all its trials have in common: the corpora, the seed, the protocol and the libraries."""
    compared: tuple[str, ...]
    """For each writer, a digest of the scans that are compared with their references."""
    computations: tuple[Computation, ...]
    splits: Annotated[Sequence[SplitId], ValidateLazily()]
    training_sets: tuple[int, ...] = ()
    """If a component is trainable: for each split, the index of its set of training signatures."""
    final_splits: tuple[SplitId, ...] = ()
    """For a model: the splits in which every writer trains. They have no trials, and are numbered after `splits`."""
    for_model: tuple[int, ...] = ()
    """Computations that no trial reads, but that `train` needs after the run."""

    @property
    def trial_count(self) -> int:
        return len(self.splits) * len(self.systems)

    @property
    def network_fits(self) -> list[int]:
        """The computations that fit a network."""
        return [
            index
            for index, computation in enumerate(self.computations)
            if computation.step is Step.FIT and computation.component.torch
        ]

    def get_coordinates(self, split_id: SplitId) -> dict[str, Value]:
        """Return a split's coordinates as users name them, such as {"repetition": 1, "fold": 2}."""
        coordinates: dict[str, Value] = split_id.model_dump(exclude={"key"}, exclude_none=True)
        if split_id.writer is not None:
            coordinates["writer"] = self.writers[split_id.writer].name
        return coordinates

    def get_split_id(self, split: int) -> SplitId:
        """Return the split or the final split with this index."""
        return self.splits[split] if split < len(self.splits) else self.final_splits[split - len(self.splits)]

    def get_training_split(self, fit: Computation) -> SplitId:
        """Return the split whose training signatures a `fit` or `model` computation learns from."""
        if fit.split is None:
            return self.splits[0].model_copy(update={"fold": None})
        return self.get_split_id(fit.split)

    def get_input(self, split: int, system: int, path: InnerFoldPath = ()) -> int:
        """Return the computation that a trial reads. For a combination, it is that of the first leaf."""
        return self.get_leaf_input(self.systems[system].leaves[0], split, path)

    def get_leaf_input(self, leaf: System, split: int, path: InnerFoldPath = ()) -> int:
        """Return the computation that a system without parts reads in a split, or in an inner fold of it."""
        if path and leaf.inner_inputs:
            return leaf.inner_inputs[format_inner_fold_name(split, path)]
        return leaf.inputs[self.training_sets[split] if len(leaf.inputs) > 1 else 0]

    def get_all_inputs(self, split: int, system: int) -> set[int]:
        """Return all the computations that a trial reads."""
        inputs = set()
        for leaf in self.systems[system].leaves:
            inputs.add(self.get_leaf_input(leaf, split))
            inputs.update(index for name, index in leaf.inner_inputs.items() if name.startswith(f"{split} "))
        return inputs | set(map(self.get_data_input, inputs))

    def get_data_input(self, computation: int) -> int:
        """Return the computation that holds the per-writer arrays behind a trial's input.

        That is the input itself, unless it is the `fit` of a trainable normalisation.
        """
        node = self.computations[computation]
        return node.inputs[0] if node.step is Step.FIT else computation

    def find_fit(self, computation: Computation) -> int | None:
        """Return the `fit` of the component that a computation applies, or None if it is not trainable."""
        return next(
            (index for index in computation.inputs if self.computations[index].step is Step.FIT), None
        )

    def get_stage(self, computation: Computation) -> int:
        """Return a number that is greater than that of any of its inputs. Equal numbers can run in parallel."""
        if computation.step is not Step.FIT:
            return 2 * list(Step).index(computation.step) + 1
        return self.get_stage(self.computations[computation.inputs[0]]) + 1 if computation.inputs else 0
