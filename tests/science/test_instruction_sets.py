"""Vector instructions add and round in another order, so processors differ in the last bits of a score."""

import platform
import re

import numpy as np
import pytest

from tests.commands import Shell

TOLERANCE_LOG_ODDS = 1e-3
EXTENSIONS = np.show_config("dicts")["SIMD Extensions"].get("found", [])
BASELINE_X86 = {
    "NUMBA_CPU_NAME": "x86-64",
    "NUMBA_CPU_FEATURES": "",
    "OPENBLAS_CORETYPE": "Nehalem",
    "NPY_DISABLE_CPU_FEATURES": " ".join(EXTENSIONS),
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX,-AVX2,-FMA,-AVX512F",
}
EXPERIMENT = """
[protocol]
kind = "writer-independent"
repetitions = 2
references = [1, 3]

[[system]]
name = "radon"
features = "radon"
angles = 6
matcher = "dtw"
normalisation = "writer"
classifier = "qdf"

[[system]]
name = "strokes"
features = "strokes"
matcher = "keypoints"
normalisation = "reference-set"
classifier = "logistic"
"""


@pytest.mark.slow
@pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64") or not EXTENSIONS,
    reason="this processor has no x86 vector extensions to turn off",
)
def test_baseline_x86_gives_the_same_rates_and_nearly_the_same_thresholds(corpus, tmp_path):
    (tmp_path / "both.toml").write_text(EXPERIMENT)
    command = ("run", "both.toml", "--corpus", corpus, "--jobs", 1, "--no-html")
    shell = Shell(tmp_path)
    shell.invoke(*command, "--store", "native-store", "--out", "native")
    Shell(tmp_path, BASELINE_X86)(*command, "--store", "baseline-store", "--out", "baseline")

    for table, row_count in (("summary.csv", 4), ("trials.csv", 24)):
        native, baseline = shell.read_rows(f"native/{table}"), shell.read_rows(f"baseline/{table}")
        assert len(native) == row_count
        for native_row, baseline_row in zip(native, baseline, strict=True):
            for column in [
                column for column in native_row if native_row[column] and re.search("threshold|cllr", column)
            ]:
                assert float(native_row.pop(column)) == pytest.approx(
                    float(baseline_row.pop(column)), abs=TOLERANCE_LOG_ODDS
                )
            assert native_row == baseline_row
