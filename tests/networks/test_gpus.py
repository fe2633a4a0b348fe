"""How GPUs are found and shared. A stand-in for the probe plays the driver, so no GPU is needed."""

import os
import subprocess
import sys

import pytest

from paraph.workers.networks import gpus
from paraph.workers.runtime import worker


@pytest.fixture
def use_probe(monkeypatch):
    """Return a function that replaces the probe's script, and sets the device."""

    def replace_probe(script, device="auto"):
        monkeypatch.setattr(gpus, "_PROBE", script)
        monkeypatch.setattr(gpus, "version", lambda name: "2.13.0")
        monkeypatch.setenv("PARAPH_DEVICE", device)
        monkeypatch.setenv("PARAPH_USABLE_GPUS", "")
        monkeypatch.delenv("PARAPH_USABLE_GPUS")

    return replace_probe


@pytest.mark.parametrize(
    ("device", "expected"), [("auto", [0, 2]), ("cuda", [0, 2]), ("cuda:2", [2]), ("cpu", [])]
)
def test_the_setting_selects_among_the_gpus_that_can_compute(use_probe, device, expected):
    use_probe("print(0); print('a warning'); print(2)", device)
    assert gpus.list_gpus() == expected
    assert gpus.count_gpu_processes() == (4 * len(expected) or None)


def test_a_driver_that_hangs_counts_as_no_gpu(use_probe, monkeypatch, caplog):
    use_probe("import time; time.sleep(60)")
    monkeypatch.setattr(gpus, "PROBE_TIMEOUT_SECONDS", 0.1)
    assert gpus.list_gpus() == []
    assert "did not answer" in caplog.text


@pytest.mark.parametrize(
    ("device", "message"), [("cuda:1", "Choose one of auto, cpu, cuda:0"), ("gpu", "must be auto, cpu, cuda")]
)
def test_a_device_that_is_not_there_is_refused(use_probe, shell, device, message):
    use_probe("print(0)")
    assert message in shell.invoke("worker", "--device", device, status=2).stderr


@pytest.mark.parametrize(
    ("script", "queues", "expected"),
    [
        ("print(0)", [], (("cpu", "gpu"), 4)),
        ("print(0); print(1)", ["gpu"], (("gpu",), 8)),
        ("print(0)", ["cpu"], (("cpu",), 64)),
        ("", [], (("cpu",), 64)),
    ],
)
def test_a_worker_has_a_few_processes_for_each_gpu(use_probe, monkeypatch, script, queues, expected):
    use_probe(script)
    monkeypatch.setattr(worker.loky, "cpu_count", lambda: 64)
    assert worker._choose_queues(queues, None) == expected
    assert (os.environ["PARAPH_DEVICE"] == "cpu") == (expected[0] == ("cpu",))


@pytest.mark.slow
def test_processes_take_the_gpus_in_turn(tmp_path):
    script = "from paraph.workers.networks.gpus import claim_gpu; print(claim_gpu(), flush=True); input()"
    environment = os.environ | {"PARAPH_USABLE_GPUS": "1 3", "TMPDIR": str(tmp_path)}
    options = {"env": environment, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(3)]
    claimed = sorted(int(process.stdout.readline()) for process in processes)
    for process in processes:
        process.communicate("\n")
    assert claimed == [1, 1, 3]


@pytest.mark.slow
def test_a_local_run_keeps_gpu_work_in_the_allowed_processes(use_probe, monkeypatch, shell, corpus):
    use_probe("print(0)")
    monkeypatch.setenv("PARAPH_PROCESSES_PER_GPU", "1")
    plugin = shell.directory / "pid.py"
    plugin.write_text(
        "import os, paraph\n"
        "class Pid(paraph.Features):\n"
        "    queue = 'gpu'\n"
        "    def extract(self, mask):\n"
        f"        os.makedirs(f'{shell.directory}/pids/{{os.getpid()}}', exist_ok=True)\n"
        "        return mask.shape\n"
    )
    (shell.directory / "pid.toml").write_text(
        '[protocol]\nkind = "writer-independent"\nrepetitions = 1\nreferences = 3\n'
        '[[system]]\nfeatures = "pid"\nclassifier = "ldf"\n'
    )
    shell.invoke("run", "pid.toml", "--plug-in", plugin, "--corpus", corpus, "--jobs", "2")
    assert len(list((shell.directory / "pids").iterdir())) == 1
