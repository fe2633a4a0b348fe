import pytest

from paraph import draw_corpus
from paraph.workers.runtime import local_plugins
from tests.commands import Shell


@pytest.fixture(autouse=True)
def unload_local_components():
    yield
    local_plugins.unload_components()


@pytest.fixture(scope="session")
def small_corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpora") / "six"
    draw_corpus(directory, writers=6, genuine=4, forgeries=3)
    return directory


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "project").mkdir()
    return Shell(tmp_path / "project")
