"""Expands each `[[system]]` table into the systems of its grid, and refuses incompatible components."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from paraph.orchestrator.planning.combinations import CombinationOptions
from paraph.orchestrator.planning.experiment import Experiment, SystemTable
from paraph.orchestrator.planning.toml_input import ModelT, validate_values
from paraph.shared.errors import InputError, suggest_choice
from paraph.shared.records.base import Record, Value
from paraph.shared.records.measures import RESERVED_COLUMNS
from paraph.shared.records.pipeline import DEFAULT_PREPROCESSING, Pipeline, Role
from paraph.shared.records.plan import ImportedScores, System
from paraph.workers.components import Features, Matcher, Normalisation, Trainable
from paraph.workers.registry import REGISTRY

MAX_SYSTEMS = 5_000
_IMPORT_KEYS = ("scores", "lower_is_genuine", "threshold")
_TABLE_KEYS = {"name", "pca", "preset", "scores", *CombinationOptions.model_fields, *map(str, Role)}
"""The keys of a `[[system]]` table that are not parameters of a component."""

Axes = dict[str, list[Any]]
"""The values of each key of a `[[system]]` table."""
ComponentNames = dict[Role, str]
ParameterFields = dict[str, tuple[Role, str]]
"""For each key that is a parameter, the role of its component and the name of its field."""


class _PcaOptions(Record):
    pca: Annotated[int, Field(ge=1)] | None = None


def expand_grid(experiment: Experiment) -> list[System]:
    """Return all the systems of an experiment, in the order of its tables."""
    systems_by_table: dict[int, list[System]] = {}
    systems_by_name: dict[str, list[System]] = {}
    capacity = MAX_SYSTEMS
    # Fusions come last, because they refer to other tables.
    for index, table in sorted(enumerate(experiment.systems), key=lambda item: "fuse" in item[1].written):
        try:
            table_systems = _expand_table(table, experiment, systems_by_name, capacity)
            capacity -= sum(len(system.leaves) for system in table_systems)
            if capacity < 0:
                raise InputError(f"an experiment may have {MAX_SYSTEMS:,} systems, counting all their parts.")
        except InputError as error:
            raise InputError(f"{experiment.name}, system {table.name!r}: {error}") from None
        systems_by_table[index] = table_systems
        systems_by_name.setdefault(table.name, []).extend(table_systems)
    systems = [system for index in sorted(systems_by_table) for system in systems_by_table[index]]
    for columns, count in Counter(json.dumps(system.columns) for system in systems).items():
        if count > 1:
            raise InputError(f"{experiment.name} asks {count} times for {columns}. List each value once.")
    return systems


def _expand_table(
    table: SystemTable, experiment: Experiment, systems_by_name: dict[str, list[System]], capacity: int
) -> list[System]:
    written, has_references = table.written, experiment.protocol.has_references
    if "fuse" in written:
        _check_keys(written, {"name", "fuse", "inner_folds"}, "a fusion", experiment)
        return [CombinationOptions.from_table(written).build_fusion(table.name, systems_by_name)]
    if "scores" in written:
        _check_keys(
            written, {"name", "calibrate", "inner_folds", *_IMPORT_KEYS}, "imported scores", experiment
        )
        return CombinationOptions.from_table(written).apply_calibration([_build_imported_system(table)])
    if Role.MATCHER in table.inherited and not has_references:
        raise InputError(
            "its preset compares with references, and this protocol gives none. Use one that does, such as hafemann."
        )
    options = CombinationOptions.from_table(table.merged)
    grid = {key: value for key, value in table.merged.items() if key not in CombinationOptions.model_fields}
    systems = _expand_pipelines(table, grid, has_references, capacity)
    return options.apply_calibration(options.apply_tuning(systems, grid))


def _check_keys(
    table: dict[str, Any], known_keys: set[str], description: str, experiment: Experiment
) -> None:
    """A key from `--set system.KEY` is exempt, because it is meant for the systems that can have it."""
    overridden_keys = {"".join(override.partition("=")[0].split()) for override in experiment.overrides}
    for key in table:
        if key not in known_keys and f"system.{key}" not in overridden_keys:
            raise InputError(f"{key} is not a key of {description}. {suggest_choice(key, known_keys)}")


def _build_imported_system(table: SystemTable) -> System:
    """Paraph cannot know what the other tool saw, so the system counts as seeing grey levels."""
    values = {key: table.written[key] for key in _IMPORT_KEYS if key in table.written}
    method = validate_values(ImportedScores, values, str)
    columns = method.model_dump(include=set(_IMPORT_KEYS), exclude_none=True)
    if "threshold" in columns:
        columns["given_threshold"] = columns.pop("threshold")
    return System(columns={"system": table.name} | columns, method=method, sees_grey=True)


def _expand_pipelines(
    table: SystemTable, grid: dict[str, Any], has_references: bool, capacity: int
) -> list[System]:
    axes = {key: value if isinstance(value, list) else [value] for key, value in grid.items()}
    for key, values in axes.items():
        if not values:
            raise InputError(f"{key} = [] is empty. List at least one value.")
    choices = [(names, _map_parameters(names)) for names in _generate_component_names(axes, has_references)]
    if Role.FEATURES in table.written and not any(Role.FEATURES in names for names, _ in choices):
        raise InputError(
            f"matcher {choices[0][0][Role.MATCHER]!r} reads the images itself. Remove the key features."
        )
    known_keys = _TABLE_KEYS.union(*(fields for _, fields in choices))
    # A table that replaces one of its preset's components may have no use for some of the preset's keys.
    for key in axes.keys() - known_keys - table.inherited.keys():
        raise InputError(f"{key} is not a key of its components. {suggest_choice(key, known_keys)}")

    # A parameter multiplies only the components that have it.
    varied_keys = [[key for key in ("pca", *fields) if key in axes] for _, fields in choices]
    system_count = sum(math.prod(len(axes[key]) for key in keys) for keys in varied_keys)
    if system_count > capacity:
        raise InputError(
            f"its lists multiply to {system_count:,} systems, and an experiment may have {MAX_SYSTEMS:,}."
        )
    return [
        _build_pipeline_system(table.name, names, fields, dict(zip(keys, values, strict=True)))
        for (names, fields), keys in zip(choices, varied_keys, strict=True)
        for values in itertools.product(*(axes[key] for key in keys))
    ]


def _generate_component_names(axes: Axes, has_references: bool) -> Iterator[ComponentNames]:
    """Yield every combination of the listed components, with defaults for the roles that are left out."""
    middle_names = list(_generate_comparisons(axes) if has_references else _generate_features(axes))
    classifiers = _list_names(axes, Role.CLASSIFIER)
    for name in classifiers:
        if issubclass(REGISTRY.get_class(Role.CLASSIFIER, name), Trainable):
            raise InputError(
                f"classifier {name!r} subclasses paraph.Trainable. Remove that base, because every trial already "
                "trains its classifier with Classifier.fit."
            )
    preprocessings = _list_names(axes, Role.PREPROCESSING, DEFAULT_PREPROCESSING)
    for preprocessing, names, classifier in itertools.product(preprocessings, middle_names, classifiers):
        yield {Role.PREPROCESSING: preprocessing, **names, Role.CLASSIFIER: classifier}


def _generate_features(axes: Axes) -> Iterator[ComponentNames]:
    """Yield the features for a protocol without references, which classifies them directly."""
    for role in axes.keys() & {Role.MATCHER, Role.NORMALISATION}:
        raise InputError(
            f"{role} has no part in this protocol, which classifies features and compares no pairs. "
            "Remove it, or use a protocol with references, such as hafemann."
        )
    for name in _list_names(axes, Role.FEATURES):
        features = _get_features_class(name)
        if features.form not in ("vector", "sequences"):
            raise InputError(
                f"features {name!r} can only be compared with references. Add matcher = "
                f"{features.default_matcher!r}, and use a protocol with references, such as hafemann."
            )
        yield {Role.FEATURES: name}


def _generate_comparisons(axes: Axes) -> Iterator[ComponentNames]:
    """Yield the features, matcher and normalisation. A matcher that encodes the images itself has no features."""
    listed_matchers = _list_names(axes, Role.MATCHER) if Role.MATCHER in axes else []
    encoders = [name for name in listed_matchers if issubclass(_get_matcher_class(name), Features)]
    if not encoders or encoders != listed_matchers:
        for features_name in _list_names(axes, Role.FEATURES):
            features = _get_features_class(features_name)
            for matcher_name in _list_names(axes, Role.MATCHER, features.default_matcher):
                if matcher_name in encoders:
                    continue
                forms = _get_matcher_class(matcher_name).forms
                if features.form not in forms:
                    raise InputError(
                        f"matcher {matcher_name!r} compares {' or '.join(forms)}, and features {features_name!r} "
                        f"are of the form {features.form!r}. Use matcher = {features.default_matcher!r}."
                    )
                for names in _generate_normalisations(axes, matcher_name):
                    yield {Role.FEATURES: features_name, **names}
    for matcher_name in encoders:
        yield from _generate_normalisations(axes, matcher_name)


def _generate_normalisations(axes: Axes, matcher_name: str) -> Iterator[ComponentNames]:
    default = _get_matcher_class(matcher_name).default_normalisation
    for name in _list_names(axes, Role.NORMALISATION, default):
        normalisation = REGISTRY.get_class(Role.NORMALISATION, name)
        assert issubclass(normalisation, Normalisation)
        if normalisation.matchers and matcher_name not in normalisation.matchers:
            raise InputError(
                f"normalisation {name!r} reads what matcher {' or '.join(normalisation.matchers)} gives, "
                f"not {matcher_name}. Use normalisation = {default!r}."
            )
        yield {Role.MATCHER: matcher_name, Role.NORMALISATION: name}


def _list_names(axes: Axes, role: Role, default: str | None = None) -> list[str]:
    """Return the registered spelling of each component that is listed for `role`."""
    if role not in axes and default is None:
        similar_keys = [
            key for key in axes if key not in _TABLE_KEYS and suggest_choice(key, [role]).startswith("Did")
        ]
        hint = f"Did you mean it by {similar_keys[0]!r}?" if similar_keys else "Name one."
        raise InputError(f"{role} is missing. {hint}")
    return [REGISTRY.get_spec(role, str(name)).name for name in axes.get(role, [default])]


def _get_features_class(name: str) -> type[Features]:
    features = REGISTRY.get_class(Role.FEATURES, name)
    assert issubclass(features, Features)
    return features


def _get_matcher_class(name: str) -> type[Matcher]:
    matcher = REGISTRY.get_class(Role.MATCHER, name)
    assert issubclass(matcher, Matcher)
    return matcher


def _map_parameters(names: ComponentNames) -> ParameterFields:
    """A field that has the name of a column, or that two components share, is prefixed with its role."""
    fields = [
        (role, field) for role, name in names.items() for field in REGISTRY.get_class(role, name).model_fields
    ]
    use_counts = Counter([field for _, field in fields] + [*_TABLE_KEYS, *RESERVED_COLUMNS])
    return {field if use_counts[field] == 1 else f"{role}_{field}": (role, field) for role, field in fields}


def _build_pipeline_system(
    system_name: str, names: ComponentNames, fields: ParameterFields, values: dict[str, Any]
) -> System:
    columns: dict[str, Value] = {"system": system_name}
    specs = {}
    for role, name in names.items():
        key_by_field = {field: key for key, (owner, field) in fields.items() if owner is role}
        component = _validate_parameters(REGISTRY.get_class(role, name), key_by_field, values)
        specs[role.value] = spec = REGISTRY.get_spec(role, name, component)
        columns[role.value] = name
        for field, value in spec.parameters.items():
            columns[key_by_field[field]] = json.dumps(value) if isinstance(value, list | dict) else value
    if Role.FEATURES not in names:
        specs[Role.FEATURES] = specs[Role.MATCHER]
    pipeline = Pipeline(pca=_validate_parameters(_PcaOptions, {"pca": "pca"}, values).pca, **specs)
    if pipeline.pca:
        columns["pca"] = pipeline.pca
    sees_grey = REGISTRY.build_component(pipeline.features, Features).needs != "mask"
    return System(columns=columns, method=pipeline, sees_grey=sees_grey)


def _validate_parameters(model: type[ModelT], key_by_field: dict[str, str], values: dict[str, Any]) -> ModelT:
    parameters = {field: values[key] for field, key in key_by_field.items() if key in values}
    for field, value in parameters.items():
        # TOML has no null, so the string "none" unsets an optional parameter.
        if value == "none" and model.model_fields[field].default is None:
            parameters[field] = None
    return validate_values(
        model, parameters, lambda field: key_by_field.get(field, ", ".join(key_by_field.values()))
    )
