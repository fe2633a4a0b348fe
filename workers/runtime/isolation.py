"""The child processes in which a worker runs plug-ins.

Each set of plug-in versions gets a process of its own, so no run sees the modules of another, and an edited plug-in
needs no restart. Processes are reused, because importing a plug-in and loading its weights can take long.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from paraph.shared.files import create_temporary_directory
from paraph.shared.records.pipeline import CodeVersion, ComponentSpec
from paraph.shared.store import Store
from paraph.workers.plugins.snapshot import DIRECTORY_PREFIX
from paraph.workers.runtime import local_plugins
from paraph.workers.runtime.local_plugins import ExtractedPlugins
from paraph.workers.runtime.process import ChildProcess

ResultT = TypeVar("ResultT")

MAX_PROCESSES = 4
"""For each of a worker's slots. Only one of them works at a time."""
MAX_IDLE_SECONDS = 600

_PluginVersions = frozenset[tuple[str, CodeVersion]]


@dataclass
class PluginProcess:
    """A child process, and the snapshots that it imports."""

    process: ChildProcess
    plugins: ExtractedPlugins
    uses_torch: bool
    cleanup: ExitStack
    last_use_time: float = field(default_factory=time.monotonic)

    def bind_call(self, function: Callable[..., ResultT], *arguments: Any) -> Callable[[], ResultT]:
        """Return a call for `process` that first loads the snapshots."""
        return partial(_call_with_snapshots, self.plugins, function, *arguments)


class PluginProcesses:
    """The child processes of one Celery process."""

    def __init__(self) -> None:
        self._processes: dict[_PluginVersions, PluginProcess] = {}
        self.lock = threading.Lock()
        """Hold it while a task runs, so that its process is not discarded as idle."""

    def acquire_process(self, store: Store, components: Sequence[ComponentSpec]) -> PluginProcess:
        """Return the process for the plug-ins among `components`. A new one gets its snapshots from the store."""
        versions = _get_versions(components)
        acquired = self._processes.pop(versions, None) or self._create_process(store, components)
        acquired.last_use_time = time.monotonic()
        for cached_versions, cached in list(self._processes.items()):
            # An idle network would keep its GPU memory.
            if len(self._processes) >= MAX_PROCESSES or (acquired.uses_torch and cached.uses_torch):
                self._processes.pop(cached_versions).cleanup.close()
        self._processes[versions] = acquired
        return acquired

    def discard_process(self, components: Sequence[ComponentSpec]) -> None:
        discarded = self._processes.pop(_get_versions(components), None)
        if discarded:
            discarded.cleanup.close()

    def discard_idle_processes_forever(self) -> None:
        """The target of a daemon thread. It frees the memory of plug-ins that no run has used for a while."""
        while True:
            time.sleep(MAX_IDLE_SECONDS / 10)
            with self.lock:
                for versions, candidate in list(self._processes.items()):
                    if time.monotonic() - candidate.last_use_time > MAX_IDLE_SECONDS:
                        self._processes.pop(versions).cleanup.close()

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].cleanup.close()

    def _create_process(self, store: Store, components: Sequence[ComponentSpec]) -> PluginProcess:
        with ExitStack() as cleanup:
            directories: dict[str, Path] = {}
            for digest in filter(None, {spec.code.snapshot for spec in components}):
                snapshot = local_plugins.load_snapshot(store, digest)
                parent_directory = cleanup.enter_context(create_temporary_directory(DIRECTORY_PREFIX))
                directories[digest] = snapshot.extract_files(parent_directory.resolve())
            plugins = [(spec, directories[spec.code.snapshot]) for spec in components if spec.code.snapshot]
            process = ChildProcess(captures_output=True)
            cleanup.callback(process.kill)
            uses_torch = any(spec.torch for spec in components)
            return PluginProcess(process, plugins, uses_torch, cleanup.pop_all())


PLUGIN_PROCESSES = PluginProcesses()


def _call_with_snapshots(
    plugins: ExtractedPlugins, function: Callable[..., ResultT], *arguments: Any
) -> ResultT:
    """Relative paths start in the first snapshot, as in the user's directory."""
    # If the machine runs out of memory, Linux then kills the largest of these processes and not the worker.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if plugins:
        os.chdir(plugins[0][1])
    local_plugins.add_plugins(plugins)
    return function(*arguments)


def _get_versions(components: Sequence[ComponentSpec]) -> _PluginVersions:
    return frozenset((f"{spec.role} {spec.name}", spec.code) for spec in components if spec.code.package)
