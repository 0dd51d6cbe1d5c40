import contextlib
import functools

import pytest

from usage_gateway.wire.background import run_app

pytest.register_assert_rewrite("tests.interop.documented", "tests.interop.expect", "tests.interop.user")

from .backend import Backend  # noqa: E402
from .litellm_proxy import FOLDING, ROUTES, Proxies  # noqa: E402
from .user import Measurement  # noqa: E402


@pytest.fixture(scope="session")
def backend():
    return Backend()


@pytest.fixture(scope="session")
def proxies(backend):
    """Both backends note their calls in one list, so `backend.last_truth` holds for every route."""
    free_writes = Backend(has_writes=False, calls=backend.calls)
    with (
        run_app(backend) as url,
        run_app(free_writes) as free_writes_url,
        backend.failing(ROUTES[FOLDING], "folds_writes"),
        contextlib.closing(Proxies(url, free_writes_url)) as proxies,
    ):
        yield proxies


@pytest.fixture(scope="session")
def measure_once(proxies, tmp_path_factory):
    """Measures models on a release of LiteLLM, for the tests that leave the shapes file as it is."""

    @functools.cache
    def measure(version, *models):
        shapes_path = tmp_path_factory.mktemp("litellm") / "shapes.json"
        return Measurement(proxies.get_url(version), shapes_path, *(f"--model={model}" for model in models))

    return measure
