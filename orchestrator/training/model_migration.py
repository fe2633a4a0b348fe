"""Converts a model of format 1 or 2 to the current format, in memory.

Those formats hold one pipeline. Its arrays for K references have the prefixes `K/classifier/` and `K/prior/`.
Trainable features are under `K/features/`, unless they are the same as for K − 1.
"""

import io
import zipfile
from typing import Any

import numpy as np
from pydantic import ConfigDict

from paraph.shared.records.base import Arrays, Record, add_prefix, select_prefix
from paraph.shared.records.model import MODEL_FORMAT, Condition, ModelPart, ModelSystem, bound_rate
from paraph.shared.records.pipeline import Pipeline, Role
from paraph.workers.classifiers.estimator import CENTRED

Json = dict[str, Any]

_MAX_ALTERED_WRITERS = 60
"""Format 2 measured the rates for adjusted scans on at most so many writers."""
_PROBE_REFERENCES = 3


class RawHeader(Record):
    """The header of a model of any format."""

    model_config = ConfigDict(extra="allow")

    format: int


def migrate_model(header: Json, arrays: Arrays) -> tuple[Json, Arrays]:
    """Return the header and arrays in the current format. Scores and thresholds do not change."""
    if header["format"] == 1:
        arrays = _migrate_estimators(arrays)
    pipeline = Pipeline.model_validate(header.pop("pipeline"))
    max_references = len(header["calibrations"])
    migrated = _migrate_probe(select_prefix("probe", arrays), max_references)
    systems, fits = [], {}
    for count in range(1, max_references + 1):
        features = select_prefix(f"{count}/features", arrays)
        if features:
            fits = {Role.FEATURES: str(count)}
            migrated |= add_prefix(f"fits/{count}", features)
        classifiers = _split_classifier(select_prefix(f"{count}/classifier", arrays))
        parts = []
        for index, (columns, classifier) in enumerate(classifiers):
            parts.append(ModelPart(pipeline=pipeline, weight=1 / len(classifiers), fits=fits))
            part_arrays = columns | add_prefix("classifier", classifier)
            part_arrays |= add_prefix("prior", select_prefix(f"{count}/prior", arrays))
            migrated |= add_prefix(f"{count}/{index}", part_arrays)
        systems.append(ModelSystem(parts=tuple(parts)))
    for calibration in (*header["calibrations"], *header.get("adjusted", ())):
        calibration |= _bound_rates(calibration, header["writers"])
    return header | {"format": MODEL_FORMAT, "systems": systems}, migrated


def _split_classifier(arrays: Arrays) -> list[tuple[Arrays, Arrays]]:
    """Return the column selection and the model of each classifier.

    A `learned` model averages two classifiers. One reads the columns that come from the network, and one the others.
    """
    is_plain = arrays.get("halves/plain columns")
    if is_plain is None:
        return [({}, arrays)]
    return [
        ({"columns": is_plain}, select_prefix("first", arrays)),
        ({"columns": ~is_plain}, select_prefix("second", arrays)),
    ]


def _migrate_probe(outputs: Arrays, max_references: int) -> Arrays:
    """Format 2 recorded two scores, against one reference and against three. Only the second is still computed."""
    if not outputs:
        return {}
    prefix = f"probe/{min(_PROBE_REFERENCES, max_references)}"
    return add_prefix(prefix, outputs | {"scores": outputs["scores"][1:]})


def _bound_rates(calibration: Json, writer_count: int) -> Json:
    """Return confidence intervals that need only the number of writers, since the scores were not stored."""
    if calibration.get("condition", Condition.PLAIN) != Condition.PLAIN:
        writer_count = min(writer_count, _MAX_ALTERED_WRITERS)
    rates = ["frr", "farg"]
    if calibration["farr_pct"] is not None:
        rates.append("farr")
    if calibration.get("reject_below") is not None:
        rates.append("inconclusive")
    return {f"{rate}_interval_pct": bound_rate(calibration[f"{rate}_pct"], writer_count) for rate in rates}


def _migrate_estimators(old: Arrays) -> Arrays:
    """Return a format 1 model's arrays with `paraph.` prefixed to the modules that its stored estimators name."""
    arrays = dict(old)
    for name in (name for name in old if name.endswith("/skops")):
        renamed = io.BytesIO()
        with (
            zipfile.ZipFile(io.BytesIO(old[name].tobytes())) as source,
            zipfile.ZipFile(renamed, "w") as target,
        ):
            for member in source.namelist():
                content = source.read(member)
                if member == "schema.json":
                    content = content.replace(b'"workers.classifiers.', b'"paraph.workers.classifiers.')
                target.writestr(member, content)
        arrays[name] = np.frombuffer(renamed.getvalue(), np.uint8)
        arrays[name.removesuffix("skops") + CENTRED] = np.array(True)
    return arrays
