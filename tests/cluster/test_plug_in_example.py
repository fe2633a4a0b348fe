import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import Shell, write_listed_files

PAGE = Path(__file__).parents[2] / "docs/plug-ins.md"


@pytest.mark.slow
def test_the_documented_plugin_gives_the_same_tables_as_a_file_and_installed_on_a_worker(cluster, tmp_path):
    write_listed_files(PAGE.read_text(), tmp_path)
    arguments = ["run", "zones.toml", "--corpus", cluster.corpus, "--no-html"]
    Shell(tmp_path).invoke(*arguments, "--plug-in", "ink-zones/ink_zones.py", "--out", "local")
    pip_options = ["--quiet", "--no-index", "--no-build-isolation", "--target", "site"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *pip_options, "./ink-zones"], cwd=tmp_path, check=True
    )
    cluster.shell.env["PYTHONPATH"] = str(tmp_path / "site")
    cluster.start_worker()
    cluster.shell.invoke(*arguments, "--out", "cluster")
    assert cluster.shell.read_tables("cluster") == cluster.shell.read_tables("local")
    rows = cluster.shell.read_rows("cluster/summary.csv")
    expected_grid = [(classifier, cells) for classifier in ("ldf", "forest") for cells in "36"]
    assert [(row["classifier"], row["cells"]) for row in rows] == expected_grid
    assert [float(row["eer_pct"]) for row in rows] == pytest.approx([15, 18, 18, 14], abs=4)
