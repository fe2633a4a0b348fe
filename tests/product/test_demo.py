import sys

import pytest

from paraph.demo.warm_up import fill_caches
from paraph.workers.runtime.process import ChildProcess


@pytest.mark.slow
def test_warm_up_loads_the_kernels_and_matplotlib():
    """The demo never reads the warm-up's result, so an error in it would only make the first start slower."""

    def list_modules():
        fill_caches()
        return {name.rpartition(".")[2] for name in sys.modules}

    process = ChildProcess()
    try:
        assert process.submit(list_modules).result() >= {
            "radon_kernel",
            "dtw_kernel",
            "discriminant_kernel",
            "matplotlib",
        }
    finally:
        process.kill()
