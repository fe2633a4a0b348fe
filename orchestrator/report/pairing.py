"""Parses and validates `--baseline` and `--along`, which select the pairs of systems to test."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from paraph.orchestrator.corpus.listing import format_names
from paraph.orchestrator.evaluation.cells import Row
from paraph.orchestrator.report.labels import (
    FALLBACK_COLUMNS,
    SYMBOLS,
    find_distinguishing_columns,
    format_parameter,
    format_parameters,
    format_value,
)
from paraph.shared.errors import InputError, suggest_choice
from paraph.shared.records.plan import System
from paraph.shared.store.reductions import get_condition
from paraph.workers.plan import Plan

CONDITION_COLUMNS = ("references", "setting")
_COLUMNS_BY_SYMBOL = {symbol: column for column, symbol in SYMBOLS.items()}
_MAX_LISTED_SYSTEMS = 12


@dataclass(frozen=True)
class Pairing:
    """Which systems to test against which. If both fields are None, each is tested against the best."""

    baseline: str | None = None
    along: str | None = None
    """The only column in which the two systems of a test differ."""

    @classmethod
    def from_options(cls, baseline: str | None, along: str | None) -> "Pairing":
        """Create a pairing from the options as typed, where `along` may be a symbol such as `K`."""
        return cls(baseline, along and _resolve_column(along))

    @property
    def is_requested(self) -> bool:
        return self.baseline is not None or self.along is not None

    def check_runs(self, plans: Mapping[str, Plan]) -> None:
        """Raise an InputError unless the plans, by the names of their runs, have this baseline and this axis."""
        self._check_rows(
            [
                system.columns | dict([condition]) | {"run": run_name}
                for run_name, plan in plans.items()
                for condition in dict.fromkeys(map(get_condition, plan.splits))
                for system in plan.systems
            ]
        )

    def check_systems(self, systems: Sequence[System]) -> None:
        """Do the same check before planning, unless an option names a K or a setting, which are not known yet."""
        baseline = self.baseline or ""
        columns = {self.along, *(_resolve_column(term.partition("=")[0]) for term in baseline.split(","))}
        if columns.isdisjoint(CONDITION_COLUMNS) and "setting " not in baseline:
            self._check_rows([system.columns | {"run": None} for system in systems])

    def is_baseline(self, columns: Row) -> bool:
        """Return whether a cell matches `baseline`: a system's or a run's name, parameter values, or both."""
        terms = (self.baseline or "").strip()
        for name in (str(columns["run"]), str(columns["system"])):
            if f"{terms},".startswith(f"{name},"):
                terms = terms.removeprefix(name).removeprefix(",").strip()
                if not terms:
                    return True
        return all(_matches_term(columns, term) for term in terms.split(","))

    def _check_rows(self, rows: list[Row]) -> None:
        if self.along is not None:
            _check_axis(self.along, rows)
        if self.baseline is not None:
            self._check_baseline(rows)

    def _check_baseline(self, rows: list[Row]) -> None:
        matches = list(filter(self.is_baseline, rows))
        if not matches:
            raise InputError(
                f"--baseline {self.baseline!r} names no system. Choose from: {_format_systems(rows)}."
            )
        if self.along is not None:
            if len({row.get(self.along) for row in matches}) > 1:
                example = f"{self.along}={format_value(matches[0].get(self.along))}"
                raise InputError(
                    f"With --along {self.along}, the baseline must have one value of it, and {self.baseline!r} has "
                    f'several. Write, for example, --baseline "{example}".'
                )
        elif len(_list_system_labels(matches)) > 1:
            raise InputError(
                f"--baseline {self.baseline!r} matches several systems. Name one: {_format_systems(matches)}."
            )
        elif all(
            row[column] == matches[0].get(column) for row in rows for column in row.keys() - CONDITION_COLUMNS
        ):
            raise InputError(f"--baseline {self.baseline!r} is the only system. Add another, or another run.")


def _check_axis(axis: str, rows: list[Row]) -> None:
    columns = dict.fromkeys(column for row in rows for column in row)
    varied_columns = [column for column in columns if len({row.get(column) for row in rows}) > 1]
    if axis in varied_columns:
        return
    problem = "has the same value in every system" if axis in columns else "is not a key of any system"
    if not varied_columns:
        raise InputError(f"--along {axis} {problem}. No key varies: list several values in the experiment.")
    raise InputError(f"--along {axis} {problem}. {suggest_choice(axis, varied_columns)}")


def _resolve_column(name: str) -> str:
    return _COLUMNS_BY_SYMBOL.get(name.strip(), name.strip())


def _matches_term(columns: Row, term: str) -> bool:
    """A term is `key = value`, or a text value alone."""
    key, equals_sign, expected = (part.strip() for part in term.partition("="))
    if not equals_sign:
        return any(
            key.casefold() in (format_parameter(column, value).casefold(), value.casefold())
            for column, value in columns.items()
            if isinstance(value, str)
        )
    column = _resolve_column(key)
    if column not in columns:
        return False
    with suppress(ValueError):
        return float(expected) == float(str(columns[column]))
    return expected.casefold() == format_value(columns[column]).casefold()


def _list_system_labels(rows: list[Row]) -> list[str]:
    ignored_columns = {*CONDITION_COLUMNS, *FALLBACK_COLUMNS}
    systems = [
        {column: value for column, value in row.items() if column not in ignored_columns} for row in rows
    ]
    labels = []
    for name in dict.fromkeys(system["system"] for system in systems):
        family = [system for system in systems if system["system"] == name]
        axes = ["system", *find_distinguishing_columns(family, [None] * len(family))]
        labels += [
            format_parameters({axis: system[axis] for axis in axes if axis in system}) for system in family
        ]
    return list(dict.fromkeys(labels))


def _format_systems(rows: list[Row]) -> str:
    return format_names([f'"{label}"' for label in _list_system_labels(rows)], _MAX_LISTED_SYSTEMS)
