"""LiteLLM 1.88.6 as it comes, where the route decides how tokens are counted."""

import pytest

from tests.support.process import serve
from usage_gateway.demo.background import run_app
from usage_gateway.demo.simulator import Simulator, fold

from .expect import assert_marked, assert_untouched
from .litellm_proxy import deploy, run_litellm
from .user import CASES, Measurement, ask, build_prompts, connect

pytestmark = pytest.mark.interop

ROUNDS = 24  # the balancer picks at random, and each deployment has to get a cold prompt


@pytest.fixture(scope="module")
def native_backend():
    """Counts as Anthropic does."""
    return Simulator(report=fold(), late_usage=False)


@pytest.fixture(scope="module")
def url(backend_url, native_backend):
    with run_app(native_backend) as native_url:
        deployments = [
            deploy("balanced", "hosted_vllm/m", backend_url),
            deploy("balanced", "anthropic/claude-opus-4-8", native_url),
            deploy("lossy", "openai/m", backend_url),
        ]
        with run_litellm("1.88.6", deployments, use_chat=False) as url:
            yield url


def test_each_deployment_of_a_balanced_group_gets_its_own_shape(url, backend, native_backend, tmp_path):
    measured = Measurement(url, tmp_path / "shapes.json", "--model", "balanced")
    expected = {case: ["excluded/excluded", "folded/excluded"] for case in CASES}
    assert (measured.verdicts("balanced"), measured.exit_code) == (expected, 0), measured

    with measured.serve() as gateway, connect(gateway.url) as client:
        for mode in ("json", "stream"):
            writers = set()
            for prompt in (prompt for _ in range(ROUNDS) for prompt in build_prompts().values()):
                backend.last_truth = native_backend.last_truth = None
                usage = ask(client, "balanced", prompt, mode)
                assert_marked(usage, backend.last_truth or native_backend.last_truth, mode)
                if usage.cache_creation_input_tokens:
                    writers.add("folding" if backend.last_truth else "native")
            assert writers == {"folding", "native"}

    checked = measured.check()
    assert (checked.exit_code, checked.changes) == (0, []), checked


def test_a_route_that_drops_cache_counts_gets_no_shape(url, tmp_path):
    """Unless told otherwise, LiteLLM sends `openai/` routes to the Responses API."""
    measured = Measurement(url, tmp_path / "shapes.json", "--model", "lossy")
    assert measured.verdicts("lossy") == {case: ["refused"] for case in CASES}, measured
    assert all("no cache activity" in case["reason"] for case in measured.cases), measured
    assert measured.exit_code == 1
    assert not measured.shapes_path.exists()

    with serve("--upstream", url) as gateway, connect(gateway.url) as client, connect(url) as direct:
        for mode in ("json", "stream"):
            assert_untouched(client, direct, "lossy", mode)
