"""The arguments of `Lab.run`, validated, and the runs that they stand for."""

import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypedDict, TypeVar, Union

import tomli_w

from paraph.orchestrator.corpus.hashing import DigestCache
from paraph.orchestrator.corpus.reading import JOINER, read_corpora, split_joined_path
from paraph.orchestrator.execution import runs
from paraph.orchestrator.execution.drafting import DraftedRun, draft_experiment
from paraph.orchestrator.planning.experiment import (
    Experiment,
    list_presets,
    parse_experiment,
    read_experiment,
)
from paraph.orchestrator.planning.grid import expand_grid
from paraph.orchestrator.planning.overrides import Overrides, format_overrides
from paraph.orchestrator.planning.toml_input import check_limits
from paraph.shared.errors import InputError
from paraph.shared.records.corpus import Corpus
from paraph.shared.records.pipeline import ComponentSpec
from paraph.shared.records.plan import System
from paraph.shared.store import Store
from paraph.workers.components import Component
from paraph.workers.protocols.base import Protocol
from paraph.workers.runtime import local_plugins

if TYPE_CHECKING:
    import pandas as pd

AnyExperiment = str | Path | Mapping[str, Any]
"""A preset's name, a TOML file, or a dict with that file's keys."""
AnyCorpus = Union[str, Path, "pd.DataFrame"]
"""A directory, a CSV manifest, or a DataFrame with a manifest's columns."""
ResultT = TypeVar("ResultT")


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `run`, `submit` and `preview`. Each is like the command line's option."""

    overrides: Overrides
    protocol: str | Path | type[Protocol] | None
    skilled: str | Sequence[str] | None
    train_corpus: AnyCorpus | list[AnyCorpus] | None
    writers: str | None
    train_writers: str | None
    exclude: str | Sequence[str]
    name: str | None
    force: bool


class _LoadedCorpus(NamedTuple):
    corpus: Corpus
    location: str
    """Its path or, for a DataFrame, its name."""


@dataclass(frozen=True)
class Request:
    """An experiment with its corpora and options."""

    experiment: Experiment
    corpora: list[Any]
    training_corpora: list[Any]
    options: RunOptions
    returns_list: bool
    """Whether the caller passed a list of corpora, and so expects a list of results."""
    is_for_model: bool = False
    """Whether the plan also gets the computations that `train` needs."""

    @classmethod
    def from_arguments(cls, experiment: AnyExperiment, corpus: Any, options: RunOptions) -> Self:
        """Validate the arguments and parse the experiment. No corpus is read yet."""
        for key in options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {key!r}")
        name, train_corpus = options.get("name"), options.get("train_corpus")
        if name is not None:
            runs.validate_run_name(name)
        corpora, training_corpora = _list_corpora(corpus), _list_corpora(train_corpus)
        if not corpora:
            raise InputError("Name at least one corpus.")
        if options.get("train_writers") and not training_corpora:
            raise InputError("--train-writers chooses among the writers of --train-corpus. Give that too.")
        local_plugins.refresh_components()
        returns_list = isinstance(corpus, list | tuple) or isinstance(train_corpus, list | tuple)
        parsed = _load_experiment(experiment, _collect_overrides(options))
        return cls(parsed, corpora, training_corpora, options, returns_list)

    @cached_property
    def systems(self) -> list[System]:
        return expand_grid(self.experiment)

    @property
    def components(self) -> list[ComponentSpec]:
        return [spec for system in self.systems for spec in system.method.components]

    @property
    def force(self) -> bool:
        """Whether a run may take the name of another person's run."""
        return self.options.get("force", False)

    def unwrap_results(self, results: list[ResultT]) -> ResultT | list[ResultT]:
        """Return `results` if the caller passed a list of corpora, and otherwise its only item."""
        return results if self.returns_list else results[0]

    def draft_runs(self, store: Store, is_dry_run: bool = False) -> list[DraftedRun]:
        """Read the corpora, and return a run for each corpus with each training corpus. No run is registered."""
        checks_owners = not (is_dry_run or self.force)
        name = self.options.get("name")
        if checks_owners and name and len(self.corpora) == 1 and len(self.training_corpora) <= 1:
            runs.check_owner(store, name, runs.TAKE_NAME_ACTION)
        corpus_sets = self._load_corpus_sets(DigestCache(store, read_only=is_dry_run))
        drafted_runs: dict[str, DraftedRun] = {}
        for corpus_set in corpus_sets:
            drafted = self._draft_run(store, corpus_set, is_only_run=len(corpus_sets) == 1)
            name = drafted.run.name
            if name in drafted_runs:
                raise InputError(
                    f"Two of the runs would be called {name}. Give each corpus once, under a name of its own."
                )
            if checks_owners:
                runs.check_owner(store, name, runs.TAKE_NAME_ACTION)
            drafted_runs[name] = drafted
        return list(drafted_runs.values())

    def _load_corpus_sets(self, cache: DigestCache) -> list[list[_LoadedCorpus]]:
        """Return the corpora of each run: the one to evaluate, then the training corpus if there is one."""
        sources = [(source, self.options.get("writers")) for source in self.corpora]
        sources += [(source, self.options.get("train_writers")) for source in self.training_corpora]
        corpora = read_corpora(sources, to_string_list(self.options.get("exclude", ())), cache)
        loaded = [
            _LoadedCorpus(corpus, str(source) if isinstance(source, Path) else corpus.name)
            for corpus, (source, _) in zip(corpora, sources, strict=True)
        ]
        tests, trainings = loaded[: len(self.corpora)], loaded[len(self.corpora) :]
        if not trainings:
            return [[test] for test in tests]
        # On the diagonal of a training × test matrix, the protocol splits the corpus as usual.
        is_matrix = len(loaded) > 2
        return [
            [test] if is_matrix and test.corpus == training.corpus else [test, training]
            for training in trainings
            for test in tests
        ]

    def _draft_run(self, store: Store, corpus_set: list[_LoadedCorpus], is_only_run: bool) -> DraftedRun:
        corpora = [loaded.corpus for loaded in corpus_set]
        draft, attachments = draft_experiment(store, self.experiment, self.systems, corpora)
        draft = draft.model_copy(update={"is_for_model": self.is_for_model})
        origin = runs.Origin(
            user=runs.get_user_name(),
            host=socket.gethostname(),
            folder=str(self.experiment.directory),
            corpus=corpus_set[0].location,
            train_corpus=corpus_set[1].location if len(corpus_set) > 1 else None,
        )
        name, exclude = self.options.get("name"), to_string_list(self.options.get("exclude", ()))
        if not is_only_run:
            corpus_words = re.findall(r"[A-Za-z0-9]+", " from ".join(corpus.name for corpus in corpora))
            name = name and "-".join([name, *corpus_words])
            # A pattern that matches only in another run's corpus would be refused when this run is repeated.
            exclude = [path for corpus in corpora for path in corpus.excluded]
        command = self._format_command(origin, exclude)
        return DraftedRun(runs.create_run(store, draft, origin, command, name), attachments)

    def _format_command(self, origin: runs.Origin, exclude: list[str]) -> list[str]:
        """Return the arguments of the command that repeats one run."""
        experiment = self.experiment
        is_preset = experiment.name in list_presets()
        command = [
            "paraph",
            "run",
            experiment.name if is_preset else str(experiment.directory / experiment.name),
        ]
        for option, value in {
            "--corpus": origin.corpus,
            "--writers": self.options.get("writers"),
            "--train-corpus": origin.train_corpus,
            "--train-writers": origin.train_corpus and self.options.get("train_writers"),
        }.items():
            if value:
                command += [option, value]
        command += repeat_option("--exclude", exclude)
        plugin_files = local_plugins.list_plugin_files([*self.components, *experiment.protocol.components])
        command += repeat_option("--plug-in", plugin_files)
        return command + repeat_option("--set", experiment.overrides)


def to_string_list(values: str | Sequence[str]) -> list[str]:
    """Return one string or path, or a sequence of them, as a list of strings."""
    return [str(values)] if isinstance(values, str | Path) else list(map(str, values))


def repeat_option(option: str, values: Iterable[str]) -> list[str]:
    """Return command-line arguments that give `option` once for each value."""
    return [argument for value in values for argument in (option, value)]


def _list_corpora(argument: Any) -> list[Any]:
    if argument is None:
        return []
    sources = argument if isinstance(argument, list | tuple) else [argument]
    return [
        Path(JOINER.join(map(str, split_joined_path(Path(source)))))
        if isinstance(source, str | Path)
        else source
        for source in sources
    ]


def _load_experiment(experiment: AnyExperiment, overrides: list[str]) -> Experiment:
    if not isinstance(experiment, Mapping):
        return read_experiment(experiment, overrides)
    check_limits(experiment, "The experiment")
    return parse_experiment(
        "experiment.toml", tomli_w.dumps(_convert_to_toml(experiment)), overrides, Path.cwd()
    )


def _collect_overrides(options: RunOptions) -> list[str]:
    """Return the overrides as text, with those that the options `protocol` and `skilled` stand for."""
    overrides, protocol, skilled = (
        options.get("overrides", ()),
        options.get("protocol"),
        options.get("skilled"),
    )
    if isinstance(overrides, Mapping):
        check_limits(overrides, "overrides")
        overrides = _convert_to_toml(overrides, keep_none=True)
    texts = format_overrides(overrides)
    if isinstance(protocol, type):
        protocol = local_plugins.get_component_name(protocol)
    if protocol:
        path = Path(protocol).expanduser()
        texts = format_overrides({"protocol": str(path.absolute() if path.suffix else protocol)}) + texts
    if skilled:
        texts += format_overrides({"protocol.skilled": ",".join(to_string_list(skilled)).split(",")})
    return texts


def _convert_to_toml(value: Any, keep_none: bool = False) -> Any:
    """Return `value` in types that TOML can hold. A component's class becomes its name.

    A key whose value is None is left out, unless `keep_none` is set.
    """
    if isinstance(value, type) and issubclass(value, Component):
        return local_plugins.get_component_name(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {
            str(key): None if item is None else _convert_to_toml(item, keep_none)
            for key, item in value.items()
            if keep_none or item is not None
        }
    if isinstance(value, list | tuple | range):
        return list(map(_convert_to_toml, value))
    if value is None:
        return "none"
    return value if isinstance(value, str | int | float) else str(value)
