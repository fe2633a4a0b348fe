import pytest

from paraph import Lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    """Its store is shared, so the tests compute the features once."""
    return Lab(tmp_path_factory.mktemp("store"), jobs=1, progress=False)
