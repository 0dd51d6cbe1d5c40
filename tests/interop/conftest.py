import pytest

from usage_gateway.demo.background import run_app
from usage_gateway.demo.cache import PrefixCache
from usage_gateway.demo.simulator import Simulator

pytest.register_assert_rewrite("tests.interop.expect", "tests.interop.user")


@pytest.fixture(scope="session")
def backend():
    """Its cache needs no `cache_control`, which LiteLLM drops on the way to Chat Completions."""
    return Simulator(cache=PrefixCache(automatic_block=128))


@pytest.fixture(scope="session")
def backend_url(backend):
    with run_app(backend) as url:
        yield url
