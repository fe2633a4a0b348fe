"""Component specifications and the pipeline that they form. Plans and model files both store these records."""

from collections.abc import Callable
from enum import StrEnum
from typing import ClassVar, Self, cast

from pydantic import JsonValue

from paraph.shared.records.base import Record

CPU_QUEUE, GPU_QUEUE = "cpu", "gpu"
"""The two built-in queues. A component may name any other."""
DEFAULT_PREPROCESSING = "clean"
NO_PACKAGE = "no package"
"""The `package` of a component from a `--plug-in` file or a notebook."""


class Role(StrEnum):
    PREPROCESSING = "preprocessing"
    FEATURES = "features"
    MATCHER = "matcher"
    NORMALISATION = "normalisation"
    CLASSIFIER = "classifier"
    PROTOCOL = "protocol"
    """It belongs to an experiment, and not to a system."""


class CodeVersion(Record):
    """Identifies the code of a component."""

    version: str
    package: str | None = None
    """A plug-in's distribution and its version."""
    source: str | None = None
    """A digest of a plug-in's source, or of the vectors that `precomputed` reads."""

    @property
    def snapshot(self) -> str | None:
        """The digest of the snapshot, if no package provides the component. `source` may append "+" and more."""
        return self.source.partition("+")[0] if self.source and self.package == NO_PACKAGE else None

    def __str__(self) -> str:
        source = self.source and f"source {self.source[:8]}"
        return ", ".join(filter(None, [self.package, source, self.version and f"version {self.version}"]))


class ComponentSpec(Record):
    """A component's name, parameters and code version: everything that the registry needs to build it."""

    role: Role
    name: str
    parameters: dict[str, JsonValue]
    code: CodeVersion
    torch: str = ""
    """For a network, the version of PyTorch."""
    weights: str = ""
    """For a network, a digest of its initial weights."""

    @property
    def steps(self) -> int:
        """The number of training steps of a network, or 0 for any other component."""
        return cast(int, self.parameters["steps"]) if self.torch else 0


SpecTransform = Callable[[ComponentSpec], ComponentSpec]


class LeafMethod(Record):
    """The base of the methods that contain no other system. `plan.Method` describes the interface."""

    parts: ClassVar[tuple[()]] = ()
    inner_folds: ClassVar[int] = 0
    has_train_step: ClassVar[bool] = False

    @property
    def components(self) -> list[ComponentSpec]:
        return []

    def map_components(self, transform: SpecTransform) -> Self:
        return self


class Pipeline(LeafMethod):
    """The components that turn a scan into a score.

    If claims have no references, there is no matcher and no normalisation. If the matcher encodes the images
    itself, as a pair network does, `features` is the same specification as `matcher`.
    """

    has_train_step = True

    preprocessing: ComponentSpec
    features: ComponentSpec
    matcher: ComponentSpec | None = None
    normalisation: ComponentSpec | None = None
    pca: int | None = None
    classifier: ComponentSpec
    reference_sets: int = 1
    """The maximum number of reference sets that each training writer contributes to the classifier."""

    @property
    def components(self) -> list[ComponentSpec]:
        """The distinct components, in the order in which they are applied."""
        return list({spec.role: spec for spec in self._get_specs().values()}.values())

    def map_components(self, transform: SpecTransform) -> Self:
        """Return a copy in which `transform` has been applied to every component."""
        return self.model_copy(update={field: transform(spec) for field, spec in self._get_specs().items()})

    def _get_specs(self) -> dict[str, ComponentSpec]:
        return {field: value for field, value in self if isinstance(value, ComponentSpec)}
