import pytest

from paraph import Lab
from tests.commands import Shell


@pytest.fixture
def shell(tmp_path, fault):
    return Shell(tmp_path, fault.env)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / ".paraph", jobs=1, progress=False)
