"""The base classes of the components that a system is built from, for Paraph and plug-ins alike.

A component's fields are its parameters: typed, validated, set by name in an experiment file and usable as
grid axes. Its methods are pure functions of those parameters and their arguments.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, JsonValue, PrivateAttr, field_validator

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array, Arrays, Record
from paraph.shared.records.images import Scan, Signature
from paraph.shared.records.pipeline import CPU_QUEUE, GPU_QUEUE, Role


class Component(Record):
    version: ClassVar[str] = "1"
    """Increase it when the same input gives another output. Results are then recomputed, and old models refused."""
    queue: ClassVar[str] = CPU_QUEUE
    """On a cluster, its tasks go to the workers that serve this queue."""


class ComponentChoice(NamedTuple):
    """A registered component's name, and the parameters that differ from its defaults."""

    name: str
    parameters: dict[str, JsonValue]


class Trainable(Component):
    """A mixin for a preprocessing, features, a matcher or a normalisation that learns from training signatures.

    It is fitted once for each distinct training set. Its other methods find the result in `self.model`.
    """

    _model: Arrays = PrivateAttr()

    @abstractmethod
    def fit(self, inputs: Sequence[Any], writers: Array, genuine: Array, seed: int) -> Arrays:
        """Learn from N training signatures, and return the model as a dict of numeric arrays.

        Parameters
        ----------
        inputs : one item for each signature, loaded on access, so that they need not all fit in memory. An item
            is a `Scan` for a preprocessing, a mask or a `Signature` for features, and a feature array for a
            matcher. For a normalisation it is (R, D): the dissimilarities from the writer's R other genuine
            training signatures.
        writers : (N,) the number of the writer that each signature claims, from 0.
        genuine : (N,) booleans.
        seed : for any random numbers.
        """

    @property
    def model(self) -> Arrays:
        """The arrays that `fit` returned."""
        return self._model

    def with_model(self, model: Arrays) -> Self:
        """Return a copy of the component that uses `model`."""
        fitted = self.model_validate(self.model_dump(mode="json"))
        fitted._model = model
        return fitted


class Preprocessing(Component):
    """Separates the signature in a scan from the paper."""

    checks_handwriting: ClassVar[bool] = False
    """Whether `prepare` itself refuses print and patterns. If it does not, its mask is checked for them."""

    @abstractmethod
    def prepare(self, scan: Scan) -> Signature:
        """Find the signature in a scan. If there is none, raise an ImageError that starts with the scan's name."""


class Features(Component):
    """Describes each signature as an array of fixed shape."""

    form: ClassVar[str] = "vector"
    """What `extract` returns: a "vector" (D,), "sequences" (T, d), or a form that one matcher defines."""
    default_matcher: ClassVar[str] = "euclidean"
    needs: ClassVar[Literal["mask", "signature"]] = "mask"
    """What `extract` receives: the binary mask, or the whole `Signature` with its grey levels."""
    supplied: ClassVar[bool] = False
    """Whether the arrays come from a file, and not from `extract`."""
    images_per_batch: ClassVar[int] = 1
    """The maximum number of signatures in one call of `extract_batch`. They may belong to several writers."""

    @abstractmethod
    def extract(self, image: Any, /) -> Array:
        """Describe one signature, in an array whose shape depends only on the parameters."""

    def extract_batch(self, images: Sequence[Any]) -> Iterable[Array]:
        """Apply `extract` to several signatures. Override it if they are faster together."""
        return map(self.extract, images)

    def find_rows_in(self, other: "Features") -> slice | None:
        """Return the slice of `other.extract(mask)` that equals `self.extract(mask)`, or None.

        The slice must start at row 0. A grid then computes only the larger of the two arrays.
        """
        return None


class TrainableFeatures(Trainable, Features):
    """Features that are first fitted to a split's training signatures."""


class NetworkFeatures(TrainableFeatures):
    """The part of a neural network that planning needs. Plug-ins subclass `paraph.Network`, which adds training."""

    queue = GPU_QUEUE

    weights: str | None = None
    """The initial weights: a name on Hugging Face, a directory or a .safetensors file. "none" gives random ones."""
    steps: int = Field(1000, ge=0, le=1_000_000)
    """The number of training steps. With 0, the network is frozen."""
    held_out: float = Field(0.25, gt=0, lt=1)
    """The fraction of the training writers that the network never sees. Only they train the classifier."""

    @field_validator("weights")
    @classmethod
    def _parse_none(cls, weights: str | None) -> str | None:
        return None if weights == "none" else weights


class Precomputed(Features):
    """Vectors that were computed elsewhere. The orchestrator stores them as each writer's features."""

    supplied = True
    needs = "signature"

    vectors: str
    """An .npz file, relative to the experiment file, whose keys are the paths of the corpus's files."""

    def extract(self, image: Any, /) -> Array:
        raise InputError("Precomputed vectors cannot be computed from an image. Choose other features.")


class Matcher(Component):
    """Compares the features of two signatures, and gives a dissimilarity vector.

    A matcher that also subclasses `Features` encodes the images itself, so its system names no other features.
    """

    forms: ClassVar[tuple[str, ...]] = ("vector",)
    """The forms of features that it can compare."""
    rowwise: ClassVar[bool] = False
    """Whether dimension i of the dissimilarity vector depends only on row i of the features."""
    size_cues: ClassVar[tuple[int, ...]] = ()
    """The dimensions that measure size or stroke width. `verify` zeroes them if the scanner or the pen differs."""
    default_normalisation: ClassVar[str] = "writer"
    pairs_per_batch: ClassVar[int] = 0
    """If positive, a run compares only the pairs that its splits need, in `compare_pairs` calls of this size."""
    symmetric: ClassVar[bool] = False
    """Whether `compare_pairs` gives the same result in both directions, so that one direction suffices."""

    @abstractmethod
    def compare(self, references: Array, questioned: Array) -> Array:
        """Return dissimilarity vectors (R, Q, D) for features (R, ...) and (Q, ...), each from its own pair alone."""

    def compute_table(self, features: Array, genuine_count: int) -> Array:
        """Compare a writer's first `genuine_count` signatures with all of them. Override it to exploit symmetry."""
        return self.compare(features[:genuine_count], features)

    def compare_pairs(self, features: Array, reference_indices: Array, questioned_indices: Array) -> Array:
        """Return dissimilarity vectors (P, D) for P pairs of rows of `features` (N, ...)."""
        pairs = zip(reference_indices, questioned_indices, strict=True)
        return np.array(
            [self.compare(features[[first]], features[[second]])[0][0] for first, second in pairs]
        )

    def list_averaged_parts(
        self, features: Features, normalisation: "Normalisation"
    ) -> list[dict[Role, ComponentChoice]]:
        """Return the pipelines whose mean score replaces this matcher's pipeline. By default there are none.

        Each is given as the components in which it differs from that pipeline, and has its own classifier.
        """
        return []


@dataclass(frozen=True)
class Prior:
    """Mean and standard deviation (D,) of the training writers' genuine dissimilarity vectors."""

    mean: Array
    std: Array


class Normalisation(Component):
    """Turns a writer's dissimilarities into vectors that are comparable between writers."""

    matchers: ClassVar[tuple[str, ...] | None] = None
    """The names of the only matchers that it supports, or None for any."""
    columnwise: ClassVar[bool] = False
    """Whether dimension i of the output depends only on dimension i of the input."""

    def needs_prior(self, references: int) -> bool:
        """Return whether `apply` needs a `Prior` with this number of references."""
        return False

    @abstractmethod
    def apply(self, questioned: Array, among: Array, prior: Prior | None) -> Array:
        """Turn one writer's dissimilarities into the classifier's input vectors.

        Parameters
        ----------
        questioned : (Q, K, D), each questioned signature against each reference.
        among : (K, K, D), each reference, taken as questioned, against each reference.
        prior : given if `needs_prior` returns True.

        Returns
        -------
        (Q, P, F). Each of a signature's P vectors gets a partial score, and Eq. 5 combines them.
        """


class Classifier(Component):
    """Separates genuine signatures from forgeries. It is trained in every trial."""

    from_moments: ClassVar[bool] = False
    """Whether it is a `Discriminant`. Those share their training work, so one task carries many of them."""

    @abstractmethod
    def fit(self, vectors: Array, genuine: Array, seed: int) -> Arrays:
        """Learn from vectors (N, F) and booleans (N,). The model is plain arrays, so loading it runs no code."""

    @abstractmethod
    def decide(self, model: Arrays, vectors: Array) -> Array:
        """Return log odds (N,), or other signed distances from the decision boundary. Positive means genuine."""

    def score_leave_one_out(self, model: Arrays, vectors: Array, genuine: Array, rows: Array) -> Array | None:
        """Return what `decide` would give each of the training `rows` if `fit` had not seen it.

        Return None if there is no cheap way to compute that.
        """
        return None
