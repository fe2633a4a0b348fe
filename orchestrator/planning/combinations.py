"""The keys of a `[[system]]` table that make one system from several: `tune`, `fuse` and `calibrate`."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import Field

from paraph.orchestrator.planning.toml_input import validate_values
from paraph.shared.errors import InputError, suggest_choice
from paraph.shared.records.base import Record, Value
from paraph.shared.records.pipeline import Role
from paraph.shared.records.plan import Fusion, System, Tuning
from paraph.workers.protocols.base import AXIS


class CombinationOptions(Record):
    tune: Annotated[list[str], *AXIS] = []  # noqa: RUF012
    fuse: Annotated[list[str], *AXIS] = []  # noqa: RUF012
    calibrate: Annotated[list[bool], *AXIS] = [False]  # noqa: RUF012
    inner_folds: Annotated[int, Field(ge=2, le=20)] = 5

    @classmethod
    def from_table(cls, table: dict[str, Any]) -> Self:
        return validate_values(cls, {key: table[key] for key in cls.model_fields if key in table}, str)

    def apply_tuning(self, systems: list[System], table: dict[str, Any]) -> list[System]:
        """Merge the systems of `table`'s grid into one system for each point of the axes that are not tuned."""
        axes = [key for key, values in table.items() if isinstance(values, list) and len(values) > 1]
        for key in self.tune:
            if key not in axes:
                hint = "" if key in table or not axes else f" {suggest_choice(key, axes)}"
                raise InputError(
                    f"tune names {key!r}, so give it a list of two or more values to choose from.{hint}"
                )
        if not self.tune:
            return systems
        groups = [systems]
        # Components come first, because they determine which parameters a system has.
        for key in sorted((key for key in axes if key not in self.tune), key=lambda key: key not in [*Role]):
            groups = [subgroup for group in groups for subgroup in _group_by_value(group, key)]
        return [self._build_tuning(group) if len(group) > 1 else group[0] for group in groups]

    def build_fusion(self, name: str, systems_by_name: dict[str, list[System]]) -> System:
        """Return the fusion of the systems that `fuse` names."""
        if len(self.fuse) < 2:
            raise InputError("fuse needs the names of two or more systems. For one, use calibrate = true.")
        for part_name in self.fuse:
            if part_name not in systems_by_name:
                raise InputError(
                    f"fuse names {part_name!r}, which is not a system, or is a fusion that does not stand above "
                    f"this one. {suggest_choice(part_name, systems_by_name)}"
                )
            if len(systems_by_name[part_name]) > 1:
                raise InputError(
                    f"fuse names {part_name!r}, whose lists make {len(systems_by_name[part_name]):,} systems. "
                    "Give each list one value, or name the lists in its `tune`."
                )
        parts = tuple(systems_by_name[part_name][0] for part_name in self.fuse)
        fusion = Fusion(parts=parts, inner_folds=self.inner_folds)
        return _build_system({"system": name, "fuse": " + ".join(self.fuse)}, fusion)

    def apply_calibration(self, systems: list[System]) -> list[System]:
        """Return each system once for each value of `calibrate`. Calibration is a fusion with one part."""
        if not any(self.calibrate):
            return systems
        variants = []
        for system in systems:
            for calibrate in self.calibrate:
                columns = system.columns | {"calibrate": calibrate}
                if calibrate:
                    variants.append(
                        _build_system(columns, Fusion(parts=(system,), inner_folds=self.inner_folds))
                    )
                else:
                    variants.append(system.model_copy(update={"columns": columns}))
        return variants

    def _build_tuning(self, candidates: list[System]) -> System:
        columns: dict[str, Value] = {}
        for key in dict.fromkeys(key for candidate in candidates for key in candidate.columns):
            values = _list_values(candidates, key)
            columns[key] = " or ".join(map(_format_value, values)) if len(values) > 1 else values[0]
        labels = tuple(map(self._format_label, candidates))
        tuning = Tuning(parts=tuple(candidates), inner_folds=self.inner_folds, labels=labels)
        return _build_system(columns | {"tune": ", ".join(self.tune)}, tuning)

    def _format_label(self, candidate: System) -> str:
        keys = (key for key in self.tune if _has_key(candidate, key))
        return ", ".join(f"{key} = {_format_value(candidate.columns.get(key))}" for key in keys)


def _build_system(columns: dict[str, Value], method: Tuning | Fusion) -> System:
    return System(
        columns=columns | {"inner_folds": method.inner_folds},
        method=method,
        sees_grey=any(part.sees_grey for part in method.parts),
    )


def _group_by_value(systems: list[System], key: str) -> list[list[System]]:
    """A system whose components lack the parameter is in every group."""
    groups = [
        [system for system in systems if not _has_key(system, key) or system.columns.get(key) == value]
        for value in _list_values(systems, key)
    ]
    return groups or [systems]


def _list_values(systems: Sequence[System], key: str) -> list[Value]:
    return list(dict.fromkeys(system.columns.get(key) for system in systems if _has_key(system, key)))


def _has_key(system: System, key: str) -> bool:
    """Every pipeline has `pca`, but it is a column only when it is set."""
    return key in system.columns or key == "pca"


def _format_value(value: Value) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
