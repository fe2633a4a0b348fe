"""Migrates objects of format 1 in memory, each time that they are read. The stored files do not change."""

from typing import Any

from paraph.shared.records.corpus import GENUINE, SKILLED
from paraph.shared.records.plan import PlanRecord, Step

Json = dict[str, Any]

_OTSU = {"role": "preprocessing", "name": "otsu", "parameters": {}, "code": {"version": "1"}}
"""The only preprocessing that format 1 had."""


def migrate_plan(old: Json) -> Json:
    """Return a plan whose `sources` have become computations, and whose labels have become kinds."""
    sources, skipped = old.pop("sources"), old.pop("skipped")
    computations = [
        {"step": Step.FEATURES, "component": _migrate_spec(source["features"]), "key": source["features_key"]}
        for source in sources
    ]
    computations += [
        {
            "step": Step.DISSIMILARITIES,
            "component": _migrate_spec(source["matcher"]),
            "inputs": [index],
            "key": source["dissimilarities_key"],
        }
        for index, source in enumerate(sources)
        if source["matcher"]
    ]
    for system in old["systems"]:
        source = system.pop("source")
        system["inputs"] = [len(computations) - len(sources) + source]
        system["sees_grey"] = sources[source]["supplied"]
        system["columns"] = {"system": None, "preprocessing": "otsu"} | system["columns"]
        system["pipeline"] = _migrate_pipeline(system.pop("recipe"))
    for corpus in filter(None, (old["corpus"], old["training"])):
        for sample in (sample for writer in corpus["writers"] for sample in writer["samples"]):
            sample["genuine"] = sample.pop("label") == GENUINE
            sample["kind"] = GENUINE if sample["genuine"] else SKILLED
    _fix_impostor_counts(old)
    return old | {"computations": computations, "compared": old["contents"], "notes": skipped}


def migrate_failure(plan: PlanRecord, old: Json) -> Json:
    """Return a failure whose job refers to a computation instead of a source."""
    source = old["job"].pop("source", None)
    if source is not None:
        step_indices = [
            index for index, computation in enumerate(plan.computations) if computation.step == old["step"]
        ]
        old["job"]["computation"] = step_indices[source]
    return old


def migrate_split_results(plan: PlanRecord, old: Json) -> Json:
    """Return a results header without its rates, which evaluation computes again from the scores."""

    def get_path(repeat: Json, field: str) -> str:
        return plan.writers[repeat["writer"]].samples[repeat[field]].path

    old["thresholds"] = {outcome["system"]: outcome["threshold"] for outcome in old.pop("outcomes")}
    repeats = [
        {"path": get_path(repeat, "sample"), "original": get_path(repeat, "original"), "same_bytes": False}
        for repeat in old["repeats"]
    ]
    return old | {"repeats": repeats}


def migrate_model_card(old: Json) -> Json:
    """Return a model card whose `recipe` has become a pipeline."""
    old["pipeline"] = _migrate_pipeline(old.pop("recipe"))
    return old | {"format": 1}


def _fix_impostor_counts(old: Json) -> None:
    """Write out the numbers of impostor writers where format 1's default exceeded today's limits."""
    other_count = (
        sum(any(sample["genuine"] for sample in writer["samples"]) for writer in old["corpus"]["writers"]) - 1
    )
    for setting in old["protocol"].get("setting", ()):
        train_count = setting["train_writers"] or min(
            round(other_count * 100 / 159), other_count - (setting["test_writers"] or 1)
        )
        counts = train_count, setting["test_writers"] or other_count - train_count
        if counts[0] > 100 or counts[1] > 59:
            setting["train_writers"], setting["test_writers"] = counts


def _migrate_pipeline(recipe: Json) -> Json:
    specs = {role: _migrate_spec(part) for role, part in recipe.items() if isinstance(part, dict)}
    return recipe | specs | {"preprocessing": _OTSU}


def _migrate_spec(part: Json) -> Json:
    return {"code" if field == "stamp" else field: value for field, value in part.items()}
