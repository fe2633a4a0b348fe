"""Paraph as users get it: built, installed outside the checkout, and unable to write beside its source."""

import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path
from statistics import median

import pytest

from tests.cluster.harness import kill_process_group

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
PIP_INSTALL = "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-compile"


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("source")
    for package in ("paraph", "orchestrator", "workers", "shared"):
        ignore_caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / package, directory / package, symlinks=True, ignore=ignore_caches)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, directory)
    return directory


@pytest.fixture(scope="module")
def wheel_path(source_directory, tmp_path_factory):
    """It is built from the source distribution, so that is tested too."""
    output_directory = tmp_path_factory.mktemp("dist")
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", output_directory]
    subprocess.run(command, cwd=source_directory, check=True)
    return next(output_directory.glob("*.whl"))


def test_a_git_url_installs_the_same_files_as_the_wheel(source_directory, wheel_path, tmp_path):
    settings = ["-c", "user.name=Paraph", "-c", "user.email=paraph@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*settings, "commit", "--message", "All"]):
        subprocess.run(["git", *arguments], cwd=source_directory, check=True)
    subprocess.run(
        [sys.executable, *PIP_INSTALL, "--target", tmp_path, f"git+{source_directory.as_uri()}"], check=True
    )
    installed_paths = [path for path in (tmp_path / "paraph").rglob("*") if path.is_file()]
    installed_files = {str(path.relative_to(tmp_path)): path.read_bytes() for path in installed_paths}
    with zipfile.ZipFile(wheel_path) as wheel:
        assert installed_files == {
            name: wheel.read(name) for name in wheel.namelist() if name.startswith("paraph/")
        }


def test_an_installed_wheel_runs_a_worker_the_demo_and_a_report(cluster, wheel_path, tmp_path):
    env = {name: value for name, value in (os.environ | cluster.shell.env).items() if name != "PYTHONPATH"}
    env |= {"XDG_CACHE_HOME": str(tmp_path / "cache")}

    def run_program(program, *arguments):
        subprocess.run(
            [tmp_path / "env/bin" / program, *arguments], cwd=tmp_path, env=env, timeout=300, check=True
        )

    # The libraries come from this environment. Its editable Paraph is a .pth file, which is not followed.
    venv.create(tmp_path / "env")
    (site_packages,) = tmp_path.glob("env/lib/*/site-packages")
    (site_packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    run_program("python", *PIP_INSTALL, "--ignore-installed", wheel_path)
    assert {path.name for path in site_packages.iterdir() if "." not in path.name} == {"paraph"}
    # Permissions do not stop root, but a file with the name of each cache directory stops everyone.
    for module in (site_packages / "paraph").rglob("__init__.py"):
        module.with_name("__pycache__").touch()

    with (tmp_path / "log").open("w") as log_file:
        command = [tmp_path / "env/bin/paraph", "worker", "--concurrency", "1"]
        worker = subprocess.Popen(command, cwd=tmp_path, env=env, stderr=log_file, start_new_session=True)
    try:
        run_program("paraph", "demo", "--no-html")
    finally:
        kill_process_group(worker)
    (status_row,) = cluster.shell.invoke("status").stdout.splitlines()[1:]
    run_program("paraph", "report", status_row.split()[0], "--out", "report")
    assert "synthetic" in (tmp_path / "report/report.html").read_text()
    eers = [float(row["eer_pct"]) for row in cluster.shell.read_rows("report/summary.csv")]
    assert [min(eers), median(eers), max(eers)] == pytest.approx([6.6, 13.0, 29.4], abs=2)
    assert "Compiling kernels" in (tmp_path / "log").read_text()
    assert list((tmp_path / "cache").rglob("*dtw_kernel*"))
