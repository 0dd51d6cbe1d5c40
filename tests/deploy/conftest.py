import pytest

from usage_gateway.demo.background import run_app
from usage_gateway.demo.simulator import Simulator


@pytest.fixture
def simulator():
    return Simulator()


@pytest.fixture
def upstream(simulator):
    with run_app(simulator) as url:
        yield url
