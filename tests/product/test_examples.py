"""The tutorial and the notebook run as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.commands import Shell, write_listed_files

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


def test_the_tutorial_ends_in_a_table_of_three_systems_on_two_corpora(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text("utf-8")
    write_listed_files(page, tmp_path)
    env = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    for commands in re.findall(r"```sh\n(.*?)```", page, re.DOTALL):
        subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=env, check=True)
    table = (tmp_path / "out/tables/corpora-eer.tex").read_text()
    rows = Shell(tmp_path).read_rows("out/summary.csv")
    assert [(row["corpus"], row["system"]) for row in rows] == [
        (corpus, system) for corpus in ("first", "second") for system in ("zones", "recommended", "fusion")
    ]
    assert all(f"{float(row['eer_pct']):.2f}" in table for row in rows)
    script = re.search(r"## In Python.*?```python\n(.*?)```", page, re.DOTALL)[1]
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "det.pdf").exists() and (tmp_path / "radon/report.html").exists()
    if shutil.which("pdflatex"):
        result = subprocess.run(
            ["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, check=True
        )
        assert b"Overfull" not in result.stdout


def test_the_notebook_runs_and_shows_its_tables_and_its_figure(tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    outputs = [
        output["data"] for cell in notebook.cells for output in cell.get("outputs", []) if "data" in output
    ]
    assert sum("<table" in data.get("text/html", "") for data in outputs) == 4
    assert sum("image/png" in data for data in outputs) == 1
    assert "zones" in (tmp_path / "out/report.html").read_text("utf-8")
