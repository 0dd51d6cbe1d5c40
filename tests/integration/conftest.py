import pytest

from tests.support import wire
from tests.support.process import serve
from tests.support.sockets import KEY, scripted_upstream


@pytest.fixture(scope="session")
def upstream():
    with scripted_upstream() as server:
        yield server


@pytest.fixture(scope="session")
def _shared_gateway(upstream):
    with serve("--upstream", upstream.url, shapes=wire.both_modes(upstream.url)) as process:
        yield process


@pytest.fixture
def gateway(_shared_gateway):
    """The real process, with shapes that fold writes. No test may make it leak or print a traceback."""
    yield _shared_gateway
    assert_clean(_shared_gateway)


def assert_clean(gateway):
    assert KEY not in gateway.stdout + gateway.stderr
    assert all(line.startswith("usage-gateway: ") for line in gateway.stderr.splitlines())
    assert "internal error" not in gateway.stderr
