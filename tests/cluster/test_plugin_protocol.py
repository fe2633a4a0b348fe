from pathlib import Path

import pytest

from tests.commands import Shell, write_listed_files

MANUAL = Path(__file__).parents[2] / "docs/protocols.md"


@pytest.mark.slow
def test_a_plug_in_protocol_runs_on_workers_that_run_no_user_code(running_cluster, tmp_path):
    write_listed_files(MANUAL.read_text(encoding="utf-8"), tmp_path)
    command = [
        *("run", "radon-dtw", "--corpus", running_cluster.corpus, "--set", "system.angles=6", "--no-html"),
        *("--plug-in", tmp_path / "leave_one_out.py", "--protocol", "leave-one-writer-out"),
    ]
    running_cluster.shell.invoke(*command, "--out", "cluster")
    local_shell = Shell(tmp_path)
    local_shell.invoke(*command, "--out", "local")
    assert running_cluster.shell.read_tables("cluster") == local_shell.read_tables("local")
    assert len(local_shell.read_rows("local/trials.csv")) == 9 * 2
