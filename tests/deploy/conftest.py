from pathlib import Path

import pytest

from tests.support import wire
from usage_gateway.demo.simulator import Simulator
from usage_gateway.wire.background import run_app

from .chart import UPSTREAM


@pytest.fixture
def simulator():
    return Simulator()


@pytest.fixture
def upstream(simulator):
    with run_app(simulator) as url:
        yield url


@pytest.fixture
def shapes(tmp_path):
    path = tmp_path / "shapes.json"
    path.write_bytes(wire.shapes_file(wire.both_modes(UPSTREAM)))
    return path


@pytest.fixture
def everything(shapes):
    return ["-f", Path(__file__).with_name("everything.yaml"), "--set-file", f"shapes={shapes}"]
