import importlib.util
import shutil
import sys

import numba
import pytest

from paraph.workers import jit

SOURCE = """
from paraph.workers.jit import compile_kernel

@compile_kernel
def triple(number):
    return 3 * number
"""


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """Return a function that imports the kernel again, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "sums.py").write_text(SOURCE)

    def import_module():
        spec = importlib.util.spec_from_file_location("sums", tmp_path / "sums.py")
        monkeypatch.setitem(sys.modules, "sums", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module.triple

    return import_module


def call_and_count_hits(triple):
    return triple(2), triple.stats.cache_hits.total()


def flip_bit(data):
    middle = len(data) // 4
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-100], flip_bit])
def test_a_damaged_cache_is_never_run_and_is_replaced(import_kernel, tmp_path, damage):
    import_kernel()(2)
    (file,) = tmp_path.glob("cache/*/*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert call_and_count_hits(import_kernel()) == (6, 0)
    assert call_and_count_hits(import_kernel()) == (6, 1)


def test_changed_source_is_compiled_again(import_kernel, tmp_path):
    import_kernel()(2)
    (tmp_path / "sums.py").write_text(SOURCE.replace("3", "30"))
    assert call_and_count_hits(import_kernel()) == (60, 0)


def test_a_cache_that_cannot_be_written_costs_only_time(import_kernel, tmp_path):
    import_kernel()(2)
    (file,) = tmp_path.glob("cache/*/*.nbc")
    file.unlink()
    file.mkdir()
    triple = import_kernel()
    assert call_and_count_hits(triple) == (6, 0)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert triple(0.5) == 1.5


def test_a_change_to_the_simd_helpers_invalidates_the_cache(import_kernel, monkeypatch):
    import_kernel()(2)
    monkeypatch.setattr(jit, "_SIMD_DIGEST", "edited")
    assert call_and_count_hits(import_kernel()) == (6, 0)


def test_processes_that_compile_the_same_kernel_log_one_line(import_kernel, monkeypatch, caplog):
    # Both calls miss the cache, as those of two new processes would, because their argument types differ.
    for argument in (2, 0.5):
        monkeypatch.setattr(jit._KernelCache, "is_first_miss", True)
        import_kernel()(argument)
    assert caplog.text.count("Compiling kernels") == 1
