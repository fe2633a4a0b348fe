"""Components that no package provides: the classes of a `--plug-in` file, a notebook or a script.

Each has a snapshot, whose digest is its code version. The client, its child processes and the cluster's workers all
import the snapshot and not the user's files, so an edit during a run has no effect on it.
"""

import atexit
import importlib.util
import inspect
import re
import socket
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import cloudpickle
import numpy as np

from paraph.shared.digests import compute_digest
from paraph.shared.errors import InputError, MissingError
from paraph.shared.files import create_temporary_directory
from paraph.shared.records.base import select_prefix
from paraph.shared.records.pipeline import NO_PACKAGE, CodeVersion, ComponentSpec, Role
from paraph.shared.records.plan import System
from paraph.shared.store import Store, bundle, paths
from paraph.workers.components import Component
from paraph.workers.plugins.snapshot import (
    DIRECTORY_PREFIX,
    MANIFEST_FILE,
    PICKLE_FILE,
    Manifest,
    Snapshot,
    snapshot_class,
    snapshot_file,
)
from paraph.workers.registry import BASE_CLASSES, REGISTRY
from paraph.workers.runtime.errors import COMPONENT_ERRORS, format_error
from paraph.workers.runtime.file_reads import add_file_versions, forget_file_reads, track_file_reads

ComponentClassT = TypeVar("ComponentClassT", bound=type[Component])
ResultT = TypeVar("ResultT")
ExtractedPlugins = Sequence[tuple[ComponentSpec, Path]]
"""Components, each with the directory that holds its snapshot."""


@dataclass
class _Source:
    """Where local classes come from."""

    take_snapshot: Callable[[], Snapshot]
    path: Path | None = None
    """The `--plug-in` file. A notebook's class has none."""

    @cached_property
    def snapshot(self) -> Snapshot:
        return self.take_snapshot()


@dataclass(frozen=True)
class _Registration:
    name: str
    component_class: type[Component]
    source: _Source

    def get_code_version(self) -> CodeVersion:
        digest = self.source.snapshot.manifest.digest
        return CodeVersion(version=self.component_class.version, package=NO_PACKAGE, source=digest)


_registrations: dict[tuple[Role, str], _Registration] = {}
_importing_sources: list[_Source] = []
"""Holds the source of a file while it is imported, since the file may call `register`."""
_extracted_directories: dict[str, Path] = {}
_import_directories: set[Path] = set()
_module_digests: dict[str, str] = {}
"""The top-level modules that `_import_directories` provide."""
_temporary_directories = ExitStack()
atexit.register(_temporary_directories.close)


def register(component: ComponentClassT, name: str | None = None) -> ComponentClassT:
    """Let experiments in this process use a class. By default `InkZones` is called "ink-zones".

    It works as a decorator too. A class that is put into an experiment's dict is registered automatically.
    """
    source = _importing_sources[-1] if _importing_sources else _Source(partial(snapshot_class, component))
    _add_registration(component, name, source)
    return component


def get_component_name(component: type[Component]) -> str:
    """Return the name of a class, after registering it if necessary."""
    for registration in _registrations.values():
        if registration.component_class is component:
            return registration.name
    return get_component_name(register(component))


def refresh_components() -> None:
    """Discard the snapshots of a notebook's classes, because a function, value or file may have changed."""
    for registration in list(_registrations.values()):
        if registration.source.path is None:
            register(registration.component_class, registration.name)
            forget_file_reads()


def load_plugin_file(file: Path) -> None:
    """Take a snapshot of a Python file, import it from there, and register the components that it defines."""
    path = file.expanduser().resolve()
    if path.suffix != ".py":
        raise InputError(f"--plug-in {file} must be a Python file whose name ends in .py.")
    if not path.is_file():
        raise InputError(f"--plug-in {file} does not exist (as {path}). Fix the path.")
    source = _Source(partial(snapshot_file, path), path)
    directory = extract_snapshot(source.snapshot)
    try:
        _import_file(source, source.snapshot.manifest, directory)
    except InputError:
        raise
    except COMPONENT_ERRORS as error:
        raise InputError(f"--plug-in {file} cannot be run: {format_error(error)}") from None


def list_plugin_files(specs: Iterable[ComponentSpec]) -> list[str]:
    """Return the absolute paths of the `--plug-in` files that define these components."""
    return sorted({str(source.path) for _, source in _list_sources(specs) if source.path})


def list_unregistered(specs: Iterable[ComponentSpec]) -> list[ComponentSpec]:
    """Return the snapshot components that neither `--plug-in` nor `register` has given to this process."""
    return [
        spec for spec in specs if spec.code.snapshot and (spec.role, spec.name.lower()) not in _registrations
    ]


def update_code_versions(store: Store, systems: Sequence[System]) -> Sequence[System]:
    """Before planning, give each local component a version that covers the outside files that it has read.

    Raises an InputError if an installed plug-in was edited after this process imported it.
    """
    specs = {(spec.role, spec.name): spec for system in systems for spec in system.method.components}
    for name in REGISTRY.list_changed_plugins(specs.values()):
        raise InputError(f"The plug-in {name} changed after this process imported it. Restart Python.")
    versions = {key: add_file_versions(store, spec).code for key, spec in specs.items()}
    if all(versions[key] == spec.code for key, spec in specs.items()):
        return systems

    def update_spec(spec: ComponentSpec) -> ComponentSpec:
        return (
            spec.model_copy(update={"code": versions[spec.role, spec.name]}) if spec.code.snapshot else spec
        )

    return [system.map_components(update_spec) for system in systems]


def have_changed(store: Store, specs: Iterable[ComponentSpec]) -> bool:
    """Return whether a registered class, or a file that it has read, differs from its spec in a stored plan."""
    return any(
        add_file_versions(store, REGISTRY.get_spec(spec.role, spec.name)).code != spec.code
        for spec, _ in _list_sources(specs)
    )


def can_run_in_process(specs: Sequence[ComponentSpec]) -> bool:
    """Return False if a component uses a module that the user imported, whose file may have been edited since."""
    manifests = [source.snapshot.manifest for _, source in _list_sources(specs) if source.path is None]
    uses_user_modules = any(manifest.modules for manifest in manifests)
    return not uses_user_modules and not any(map(REGISTRY.is_externally_imported, specs))


def save_snapshots(store: Store, specs: Iterable[ComponentSpec]) -> None:
    """Store the snapshots of the registered components among `specs`."""
    snapshots = {source.snapshot.manifest.digest: source.snapshot for _, source in _list_sources(specs)}
    for digest, snapshot in snapshots.items():
        arrays = {f"files/{name}": np.frombuffer(data, np.uint8) for name, data in snapshot.contents.items()}
        bundle.save(store, paths.get_snapshot_key(digest), snapshot.manifest, arrays)


def load_snapshot(store: Store, digest: str) -> Snapshot:
    """Read a snapshot from the store. This runs none of its code."""
    try:
        stored = bundle.load(store, paths.get_snapshot_key(digest), Manifest)
    except MissingError:
        raise InputError(
            "The snapshot of the plug-in is missing from the store. Run the experiment again."
        ) from None
    arrays = select_prefix("files", stored.arrays)
    return Snapshot(stored.header, {name: array.tobytes() for name, array in arrays.items()})


def extract_snapshot(snapshot: Snapshot) -> Path:
    """Write a snapshot to a temporary directory that lasts as long as this process, and return that."""
    digest = snapshot.manifest.digest
    if digest not in _extracted_directories:
        parent = _temporary_directories.enter_context(create_temporary_directory(DIRECTORY_PREFIX))
        _extracted_directories[digest] = snapshot.extract_files(parent.resolve())
    return _extracted_directories[digest]


def extract_plugins(specs: Iterable[ComponentSpec]) -> ExtractedPlugins:
    """Extract the snapshots of the registered components among `specs`, for `add_plugins` in a child process."""
    return [(spec, extract_snapshot(source.snapshot)) for spec, source in _list_sources(specs)]


def add_plugins(plugins: ExtractedPlugins) -> None:
    """In a child process, offer these components. Each snapshot is imported when a step first needs it."""
    for spec, directory in plugins:
        REGISTRY.defer_local_component(spec.role, spec.name, partial(_import_snapshot, directory, spec.name))


def call_with_plugins(
    plugins: ExtractedPlugins, function: Callable[..., ResultT], *arguments: object
) -> ResultT:
    """In a child process, call `add_plugins` and then `function`."""
    add_plugins(plugins)
    return function(*arguments)


def unload_components() -> None:
    """Forget every local class, and remove the snapshots' modules and directories."""
    for role, name in _registrations:
        REGISTRY.remove_local_component(role, name)
    for name, module in list(sys.modules.items()):
        module_file = str(getattr(module, "__dict__", {}).get("__file__"))
        if name.partition(".")[0] in _module_digests or DIRECTORY_PREFIX in module_file:
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if Path(entry) not in _import_directories]
    for state in (_registrations, _extracted_directories, _import_directories, _module_digests):
        state.clear()
    _temporary_directories.close()
    forget_file_reads()


def _add_registration(component: type[Component], name: str | None, source: _Source) -> None:
    role = _get_role(component)
    name = name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", component.__name__).lower()
    registration = _Registration(name, component, source)
    REGISTRY.add_local_component(role, name, component, registration.get_code_version)
    _registrations[role, name.lower()] = registration


def _get_role(component: type[Component]) -> Role:
    roles = [
        role
        for role, base in BASE_CLASSES.items()
        if inspect.isclass(component) and issubclass(component, base)
    ]
    if not roles or inspect.isabstract(component):
        missing = (
            ", ".join(sorted(getattr(component, "__abstractmethods__", ())))
            or "a base such as paraph.Features"
        )
        raise InputError(
            f"{getattr(component, '__name__', component)} is not a complete component: it lacks {missing}."
        )
    # A pair network both encodes and compares images.
    return Role.MATCHER if Role.MATCHER in roles else roles[0]


def _list_sources(specs: Iterable[ComponentSpec]) -> list[tuple[ComponentSpec, _Source]]:
    unique_specs = {(spec.role, spec.name.lower()): spec for spec in specs if spec.code.snapshot}
    return [(spec, _registrations[key].source) for key, spec in unique_specs.items() if key in _registrations]


def _import_snapshot(directory: Path, name: str) -> None:
    manifest = Manifest.model_validate_json((directory / MANIFEST_FILE).read_bytes())
    differences = manifest.list_library_differences()
    if differences:
        raise InputError(
            f"The plug-in {name!r} cannot run on {socket.gethostname()}: {'; '.join(differences)}. "
            "Install the same version everywhere."
        )
    if manifest.entry_file:
        _import_file(
            _Source(partial(Snapshot, manifest, {}), directory / manifest.entry_file), manifest, directory
        )
    else:
        _add_import_directory(manifest, directory)
        component = cloudpickle.loads((directory / PICKLE_FILE).read_bytes())
        _add_registration(component, name, _Source(partial(Snapshot, manifest, {})))


def _add_import_directory(manifest: Manifest, directory: Path) -> None:
    for name in manifest.modules:
        digest = manifest.digest_module(name)
        if _module_digests.get(name, None if name in sys.modules else digest) != digest:
            raise InputError(
                f"The plug-in {manifest.entry_file} imports its own module {name!r}, and another module of that "
                "name is already in use. Rename one of them."
            )
        _module_digests[name] = digest
    if directory not in _import_directories:
        _import_directories.add(directory)
        sys.path.insert(0, str(directory))


def _import_file(source: _Source, manifest: Manifest, directory: Path) -> None:
    _add_import_directory(manifest, directory)
    # Stored models name this module, if the file defines their estimator.
    module_name = f"paraph_plug_in_{compute_digest(manifest.entry_file)[:8]}"
    module_spec = importlib.util.spec_from_file_location(module_name, directory / manifest.entry_file)
    assert module_spec is not None and module_spec.loader is not None
    sys.modules[module_name] = module = importlib.util.module_from_spec(module_spec)
    _importing_sources.append(source)
    try:
        with track_file_reads():
            module_spec.loader.exec_module(module)
        _register_definitions(module, source)
    finally:
        _importing_sources.pop()
    # The processes that a plug-in starts with joblib cannot import this module.
    cloudpickle.register_pickle_by_value(module)


def _register_definitions(module: ModuleType, source: _Source) -> None:
    classes = [
        value
        for value in vars(module).values()
        if inspect.isclass(value) and issubclass(value, Component) and value.__module__ == module.__name__
    ]
    if not classes and not any(registration.source is source for registration in _registrations.values()):
        raise InputError(
            f"--plug-in {source.path} defines no component. Write a subclass of paraph.Features, for example."
        )
    complete_classes = [component for component in classes if not inspect.isabstract(component)]
    # If every class is abstract, registering the first one reports the methods that it lacks.
    for component in complete_classes or classes:
        get_component_name(component)
