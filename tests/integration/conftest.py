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


@pytest.fixture
def fresh_gateway(upstream):
    """A process of its own, so that its peak memory is this test's."""
    with serve("--upstream", upstream.url, shapes=wire.both_modes(upstream.url)) as gateway:
        gateway.rest = read_memory(gateway, "VmRSS")
        yield gateway
        assert_clean(gateway)


def read_memory(gateway, field):
    with open(f"/proc/{gateway.process.pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))
