import pytest

from tests.support.reconciling import Books


@pytest.fixture
def books(tmp_path):
    return Books(tmp_path)
