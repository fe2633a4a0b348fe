"""Finds a component by name: Paraph's own, those of installed packages, and a user's local classes.

Names come from files and messages, and only this module decides what they import.
"""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import EntryPoint, PackageNotFoundError, version
from pathlib import Path
from typing import TypeVar

from cachetools import LRUCache

from paraph.shared.digests import hash_source_files
from paraph.shared.errors import InputError, MissingExtraError, suggest_choice
from paraph.shared.records.installation import CodeRequirements, Installation
from paraph.shared.records.pipeline import CodeVersion, ComponentSpec, Role
from paraph.workers.components import (
    Classifier,
    Component,
    Features,
    Matcher,
    NetworkFeatures,
    Normalisation,
    Preprocessing,
)
from paraph.workers.plugins.distributions import InstalledPlugins, stat_paths
from paraph.workers.protocols import PROTOCOLS
from paraph.workers.protocols.base import Protocol

ComponentT = TypeVar("ComponentT", bound=Component)

BASE_CLASSES: dict[Role, type[Component]] = {
    Role.PREPROCESSING: Preprocessing,
    Role.FEATURES: Features,
    Role.MATCHER: Matcher,
    Role.NORMALISATION: Normalisation,
    Role.CLASSIFIER: Classifier,
    Role.PROTOCOL: Protocol,
}
NUMERICAL_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "scikit-image", "pillow")
"""A new version of one of these can change a result, so their versions are part of every key."""
_TORCH_EXTRA = ("torch", "safetensors", "huggingface-hub")


def check_queue_name(queue: object, prefix: str = "") -> None:
    """Raise an InputError, whose message starts with `prefix`, unless `queue` is a valid name."""
    if not (isinstance(queue, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", queue)):
        raise InputError(
            f"{prefix}{queue!r} cannot name a queue. Use letters, digits, hyphens and underscores."
        )


@dataclass(frozen=True)
class _Entry:
    name: str
    component_class: type[Component]
    get_code_version: Callable[[], CodeVersion]
    """It is called late, because a notebook may define a class before the functions that the class uses."""


class Registry:
    """Paraph's own components, and those of the entry point groups `paraph.features`, `paraph.matcher` and so on."""

    def __init__(
        self, built_in: Mapping[Role, Mapping[str, str]], source_directories: Iterable[Path]
    ) -> None:
        """`built_in` gives "module:class" by role and name. `source_directories` hold the code that workers run."""
        self._built_in = built_in
        self._source_directories = tuple(source_directories)
        self._installed_plugins = InstalledPlugins()
        self.reset()

    def reset(self) -> None:
        """Forget every component and version, as in a new process."""
        for name in ("source_digest", "library_versions", "_torch_version"):
            vars(self).pop(name, None)
        self._entries: dict[tuple[Role, str], _Entry] = {}
        self._deferred_loaders: dict[tuple[Role, str], Callable[[], None]] = {}
        self._instances: LRUCache[str, Component] = LRUCache(256)
        self._imported_versions: dict[str, CodeVersion] = {}
        """By distribution name: its version when this process first imported it."""
        self._externally_imported: set[str | None] = set()
        """The packages that the user's own code imported before their files were hashed."""
        self._stamps: list[object] = []
        self._upgrades: tuple[str, ...] = ()

    @cached_property
    def source_digest(self) -> str:
        """A digest of the source that workers run."""
        return hash_source_files(self._source_files)

    @cached_property
    def library_versions(self) -> dict[str, str]:
        return {library: version(library) for library in NUMERICAL_LIBRARIES}

    def get_class(self, role: Role, name: str) -> type[Component]:
        """Return the class of that name, importing it if necessary. Case does not matter."""
        return self._get_entry(role, name).component_class

    def get_spec(self, role: Role, name: str, component: Component | None = None) -> ComponentSpec:
        """Return the specification of the named class, with the parameters of `component` if that is given."""
        entry = self._get_entry(role, name)
        return ComponentSpec(
            role=role,
            name=entry.name,
            parameters=component.model_dump(mode="json") if component else {},
            code=entry.get_code_version(),
            torch=self._torch_version if issubclass(entry.component_class, NetworkFeatures) else "",
        )

    def build_component(self, spec: ComponentSpec, base_class: type[ComponentT]) -> ComponentT:
        """Return the instance that `spec` describes. Instances are cached, so what they load is loaded once."""
        key = spec.model_dump_json()
        if key not in self._instances:
            self._instances[key] = self.get_class(spec.role, spec.name).model_validate(spec.parameters)
        component = self._instances[key]
        assert isinstance(component, base_class)
        return component

    def add_local_component(
        self,
        role: Role,
        name: str,
        component_class: type[Component],
        get_code_version: Callable[[], CodeVersion],
    ) -> None:
        """Add a class that no package provides. It replaces an earlier local class of that name."""
        if any(point.name.lower() == name.lower() for point in self._list_entry_points(role)):
            raise InputError(f"{role} = {name!r} is already installed. Give your class another name.")
        self._check_class(role, name, component_class)
        self._entries[role, name.lower()] = _Entry(name, component_class, get_code_version)
        self._instances.clear()

    def defer_local_component(self, role: Role, name: str, load: Callable[[], None]) -> None:
        """Call `load`, which must add the local component, when that is first needed."""
        self._deferred_loaders[role, name.lower()] = load

    def remove_local_component(self, role: Role, name: str) -> None:
        self._entries.pop((role, name.lower()), None)
        self._instances.clear()

    def describe_installation(
        self, plan: CodeRequirements | None = None, allows_user_code: bool = True
    ) -> Installation:
        """Describe what is installed, without importing a plug-in. With a plan, only its plug-ins are listed."""
        if plan is None:
            points = [
                (role, point) for role in Role for point in self._installed_plugins.list_entry_points(role)
            ]
            specs = []
        else:
            specs = [spec for spec in plan.components if spec.code.package]
            points = [(spec.role, point) for spec in specs for point in self._match_plugins(spec)]
        plugin_versions = {}
        for role, point in points:
            with suppress(InputError):
                plugin_versions[f"{role} {point.name}"] = self._installed_plugins.get_version(point)
        return Installation(
            code=self.source_digest,
            libraries=self.library_versions,
            torch=self._torch_version,
            plug_ins=plugin_versions,
            upgrades=self.detect_upgrades(specs),
            allows_user_code=allows_user_code,
        )

    def detect_upgrades(self, specs: Iterable[ComponentSpec] = ()) -> tuple[str, ...]:
        """Return a message for each package that has changed since this process first looked at it.

        Modules are imported late, so such a process may mix old and new code. A plug-in counts only if it provides
        one of `specs`. Files are read again only if their status has changed, and otherwise this takes 0.3 ms.
        """
        stamps = stat_paths([*sys.path, *self._source_files])
        if stamps != self._stamps and not self._upgrades:
            self._stamps = stamps
            self._upgrades = tuple(self._list_changed_packages())
        names = dict.fromkeys([*self._upgrades, *self.list_changed_plugins(specs)])
        return tuple(f"{name} changed after it started, so restart it" for name in names)

    def list_changed_plugins(self, specs: Iterable[ComponentSpec]) -> list[str]:
        """Return the distributions of `specs` that were edited or removed after this process imported them."""
        changed_names = []
        for spec in specs:
            name = (spec.code.package or "").partition(" ")[0]
            if name in self._imported_versions and not spec.code.snapshot:
                current_versions = map(self._installed_plugins.get_version, self._match_plugins(spec))
                imported_version = self._imported_versions[name]
                if imported_version.source != spec.code.source or imported_version not in current_versions:
                    changed_names.append(name)
        return changed_names

    def is_externally_imported(self, spec: ComponentSpec) -> bool:
        """Return whether the plug-in's modules in this process may be older than the files that were hashed."""
        return spec.code.package in self._externally_imported

    @cached_property
    def _torch_version(self) -> str:
        """PyTorch's version without the build, such as "+cpu", or "" if any part of the extra is missing."""
        versions = [_find_version(name) for name in _TORCH_EXTRA]
        return versions[0].partition("+")[0] if all(versions) else ""

    @cached_property
    def _source_files(self) -> list[Path]:
        return [path for directory in self._source_directories for path in directory.rglob("*.py")]

    def _list_changed_packages(self) -> list[str]:
        names = [name for name, original in self.library_versions.items() if _find_version(name) != original]
        with suppress(OSError):
            if self.source_digest == hash_source_files(self._source_files):
                return names
        return ["Paraph", *names]

    def _list_entry_points(self, role: Role) -> list[EntryPoint]:
        built_in = [EntryPoint(name, target, role) for name, target in self._built_in[role].items()]
        return built_in + self._installed_plugins.list_entry_points(role)

    def _match_plugins(self, spec: ComponentSpec) -> list[EntryPoint]:
        return [
            point for point in self._installed_plugins.list_entry_points(spec.role) if point.name == spec.name
        ]

    def _get_entry(self, role: Role, name: str) -> _Entry:
        key = role, name.lower()
        if key not in self._entries and key in self._deferred_loaders:
            self._deferred_loaders[key]()
        if key not in self._entries:
            self._entries[key] = self._load_entry(role, self._find_entry_point(role, name))
        return self._entries[key]

    def _find_entry_point(self, role: Role, name: str) -> EntryPoint:
        points = self._list_entry_points(role)
        matches = [point for point in points if point.name.lower() == name.lower()]
        if not matches:
            names = {point.name for point in points}
            names |= {entry_name for entry_role, entry_name in self._entries if entry_role is role}
            raise InputError(
                f"{role} = {name!r} is not installed. {suggest_choice(name, names)} "
                "For a class of your own, give its file with --plug-in."
            )
        if len(matches) > 1:
            providers = " and ".join(point.dist.name if point.dist else "Paraph" for point in matches)
            raise InputError(f"{role} = {name!r} is offered by both {providers}. Rename or uninstall one.")
        return matches[0]

    def _load_entry(self, role: Role, point: EntryPoint) -> _Entry:
        code = CodeVersion(version="")
        if point.dist:
            if point.dist.name not in self._imported_versions:
                self._imported_versions[point.dist.name] = code = self._installed_plugins.get_version(point)
                if point.module.partition(".")[0] in sys.modules:
                    self._externally_imported.add(code.package)
            code = self._imported_versions[point.dist.name]
        label, base_class = f"{role} = {point.name!r}", BASE_CLASSES[role]
        try:
            loaded = point.load()
        except (Exception, SystemExit) as error:
            raise InputError(f"{label} cannot be loaded from {point.value}: {error!r}") from error
        if not (inspect.isclass(loaded) and issubclass(loaded, base_class)) or inspect.isabstract(loaded):
            raise InputError(f"{label}: {point.value} must be a complete paraph.{base_class.__name__} class.")
        self._check_class(role, point.name, loaded)
        code = code.model_copy(update={"version": loaded.version})
        return _Entry(point.name, loaded, lambda: code)

    def _check_class(self, role: Role, name: str, component_class: type[Component]) -> None:
        check_queue_name(component_class.queue, f"{role} = {name!r}: ")
        if issubclass(component_class, NetworkFeatures) and not self._torch_version:
            raise MissingExtraError(
                f"{role} = {name!r} is a neural network, and needs the extra paraph[torch]. "
                'Install Paraph again with that extra. In a checkout, run: pip install ".[torch]"'
            )


def _find_version(distribution_name: str) -> str:
    with suppress(PackageNotFoundError):
        return version(distribution_name)
    return ""


BUILT_IN_COMPONENTS = {
    Role.PREPROCESSING: {
        "clean": "paraph.workers.preprocessing.components:Clean",
        "otsu": "paraph.workers.preprocessing.components:Otsu",
    },
    Role.FEATURES: {
        "radon": "paraph.workers.features.radon:Radon",
        "precomputed": "paraph.workers.components:Precomputed",
        "mdf": "paraph.workers.features.mdf:Mdf",
        "mdf-r": "paraph.workers.features.mdf:MdfR",
        "emdf": "paraph.workers.features.mdf:Emdf",
        "embedding": "paraph.workers.features.embedding:Embedding",
        "learned": "paraph.workers.features.learned:Learned",
        "hog": "paraph.workers.features.pixels:Hog",
        "pixel-pca": "paraph.workers.features.pixels:PixelPca",
        "strokes": "paraph.workers.features.strokes:Strokes",
    },
    Role.MATCHER: {
        "aligned": "paraph.workers.matchers.aligned:Aligned",
        "cosine": "paraph.workers.matchers.distances:Cosine",
        "dtw": "paraph.workers.matchers.dtw:Dtw",
        "euclidean": "paraph.workers.matchers.distances:Euclidean",
        "keypoints": "paraph.workers.matchers.keypoints:Keypoints",
        "learned-keypoints": "paraph.workers.matchers.learned_keypoints:LearnedKeypoints",
    },
    Role.NORMALISATION: {
        "none": "paraph.workers.normalisations:Unnormalised",
        "global": "paraph.workers.normalisations:Global",
        "writer": "paraph.workers.normalisations:WriterSpecific",
        "pair-scores": "paraph.workers.normalisations:PairScores",
        "reference-set": "paraph.workers.normalisations:ReferenceSet",
    },
    Role.CLASSIFIER: {
        "ldf": "paraph.workers.classifiers.discriminant:Ldf",
        "qdf": "paraph.workers.classifiers.discriminant:Qdf",
        "logistic": "paraph.workers.classifiers.logistic:Logistic",
        "svm-rbf": "paraph.workers.classifiers.svm:SvmRbf",
        "svm-linear": "paraph.workers.classifiers.svm:SvmLinear",
        "svm-poly": "paraph.workers.classifiers.svm:SvmPoly",
        "rbf-net": "paraph.workers.classifiers.rbf_network:RbfNet",
        "rprop": "paraph.workers.classifiers.perceptron:Rprop",
    },
    Role.PROTOCOL: {name: f"{cls.__module__}:{cls.__name__}" for name, cls in PROTOCOLS.items()},
}

_WORKERS_DIRECTORY = Path(__file__).parent
REGISTRY = Registry(
    BUILT_IN_COMPONENTS, map(_WORKERS_DIRECTORY.with_name, ("orchestrator", "workers", "shared"))
)
