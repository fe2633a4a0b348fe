"""Reasons to distrust a system's figures: a corpus that leaks the label, and an EER at or beyond chance."""

from paraph.orchestrator.evaluation.cells import Cell
from paraph.shared.records.measures import Measure
from paraph.workers.plan import Plan

CHANCE_EER_PCT = 45
"""An EER from this value upwards is treated as no better than chance."""
REVERSED_EER_PCT = 60
"""An EER from this value upwards is treated as worse than chance, if it has no confidence interval."""

_REVERSED = "Forgeries score higher than genuine signatures."
_AT_CHANCE = "The EER is near 50%, which is chance."


def may_exploit_leak(plan: Plan, system: int) -> bool:
    """Return whether a system's rates on skilled forgeries may come from the scans, and not the signatures."""
    is_leak_possible = not plan.shortcuts or any(leak.leaks for leak in plan.shortcuts)
    return plan.systems[system].sees_grey and is_leak_possible


def describe_leak_audit(plan: Plan) -> str:
    """Return the result of the corpus's leak audit, for a system that sees more than the binary mask."""
    if not plan.shortcuts:
        return "The corpus was not audited for leaks. `paraph check` does that."
    eers = {leak.cue: min(leak.eer_pct, leak.eer_relative_pct) for leak in plan.shortcuts}
    leaks = [
        f"{leak.cue} alone gives an EER of {eers[leak.cue]:.1f}%" for leak in plan.shortcuts if leak.leaks
    ]
    if leaks:
        return f"The corpus leaks the label: {', and '.join(leaks)}. Trust the rates on random forgeries."
    cue = min(eers, key=eers.__getitem__)
    return (
        f"No leak was found in the corpus: the strongest shortcut, {cue}, gives an EER of {eers[cue]:.1f}%."
    )


def diagnose_cell(plan: Plan, cell: Cell) -> str | None:
    """Return the likely cause of an EER that is at or beyond chance, or None for any other cell."""
    measure = Measure.EER if Measure.EER in cell.rates else Measure.RANDOM_EER
    eer_pct = cell.rates.get(measure, 0)
    if eer_pct < CHANCE_EER_PCT:
        return None
    components = plan.systems[cell.system].method.components
    interval = cell.intervals.get(measure)
    is_reversed = interval.low > 50 if interval else eer_pct >= REVERSED_EER_PCT
    if is_reversed and "scores" in cell.columns:
        change = "remove" if cell.columns.get("lower_is_genuine") else "if they are distances, set"
        return (
            f"{_REVERSED} The imported scores probably run the other way: {change} lower_is_genuine = true."
        )
    if is_reversed:
        return f"{_REVERSED} The labels may be swapped, or a classifier may score the wrong class."
    if "scores" in cell.columns:
        return f"{_AT_CHANCE} The imported scores may be constant, or belong to other files."
    if any(component.torch for component in components):
        return (
            f"{_AT_CHANCE} The network has probably collapsed to a constant output: "
            "check its loss curve, and decrease its learning rate."
        )
    return f"{_AT_CHANCE} The features may be constant or uninformative, or the labels may be wrong."
