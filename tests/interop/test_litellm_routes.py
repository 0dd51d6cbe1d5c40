"""LiteLLM's router: balanced groups, wildcards, fallbacks, and routes that lose cache counts."""

import pytest

from .expect import assert_marked, assert_true_counts, assert_untouched
from .litellm_proxy import ANTHROPIC, ROUTES, VLLM
from .user import CASES, MODES, Measurement, build_prompts, open_site, run_with_key

pytestmark = pytest.mark.interop

VERSION = "1.88.6"
ROUNDS = 24  # The balancer picks at random, and each deployment has to get a cold prompt.

# Only the later release says in a header that a fallback answered.
with_and_without_fallback_headers = pytest.mark.parametrize("version", [VERSION, "1.108.22"])


def test_each_deployment_of_a_balanced_group_gets_its_own_shape(measure_once, backend):
    measured = measure_once(VERSION, "balanced")
    expected = {case: ["excluded/excluded", "folded/excluded"] for case in CASES}
    assert (measured.verdicts("balanced"), measured.exit_code) == (expected, 0), measured

    with measured.serve() as site:
        for mode in MODES:
            writers = set()
            for prompt in (prompt for _ in range(ROUNDS) for prompt in build_prompts().values()):
                assert_marked(site.ask("balanced", prompt, mode), backend.last_truth, mode)
                if backend.last_truth.written:
                    writers.add(backend.calls[-1].path)
            assert writers == {"/v1/chat/completions", "/v1/messages"}

    checked = measured.check()
    assert (checked.exit_code, checked.changes) == (0, []), checked


def test_a_wildcard_is_refused_before_any_probe(proxies, backend, tmp_path):
    url, calls = proxies.get_url(VERSION), len(backend.calls)
    result = run_with_key(
        "measure", "--upstream", url, "--model=wild/*", "--shapes", tmp_path / "shapes.json"
    )
    assert (result.returncode, len(backend.calls)) == (2, calls)
    assert "wildcard" in result.stderr


def test_a_model_of_a_wildcard_route_is_measured_alone(measure_once, backend):
    """All its models share one deployment id, and each may count in its own way."""
    with measure_once(VERSION, "wild/one").serve() as site:
        for mode in MODES:
            assert_true_counts(site, backend, "wild/one", mode)
            assert_untouched(site, "wild/two", mode)


@with_and_without_fallback_headers
@pytest.mark.parametrize("mode", MODES)
def test_a_fallback_is_marked_under_the_shape_of_the_deployment_that_served(
    measure_once, backend, version, mode
):
    with measure_once(version, "primary", ANTHROPIC).serve() as site:
        with backend.failing(ROUTES["primary"], "outage"):
            assert_true_counts(site, backend, "primary", mode)
        assert backend.calls[-1].path == "/v1/messages"
        assert_true_counts(site, backend, "primary", mode)
        assert backend.calls[-1].model == "primary"


@with_and_without_fallback_headers
def test_measuring_during_an_outage_keeps_the_models_own_shapes(proxies, backend, tmp_path, version):
    measured = Measurement(proxies.get_url(version), tmp_path / "shapes.json", "--model=primary")
    with backend.failing(ROUTES["primary"], "outage"):
        during = measured.again("--model=primary")
    assert not [change for change in during.changes if change["kind"] in ("changed", "removed")], during
    with measured.serve() as site:
        for mode in MODES:
            assert_true_counts(site, backend, "primary", mode)


@pytest.mark.parametrize("word", [[], ["--no-cache"]], ids=["by-itself", "despite-the-operator"])
def test_a_route_that_drops_cache_counts_gets_no_shape(proxies, tmp_path, word):
    """Unless told otherwise, LiteLLM sends `openai/` routes to the Responses API."""
    url = proxies.get_url(VERSION, is_reconfigured=True)
    measured = Measurement(url, tmp_path / "shapes.json", "--model=openai", *word)
    assert measured.verdicts("openai") == {case: ["refused"] for case in CASES}, measured
    assert measured.exit_code == 1
    assert not measured.shapes_path.exists()


def test_chat_completions_shows_the_writes_that_the_operator_denies(proxies, backend, tmp_path):
    """From this backend, LiteLLM's Messages API reports reads and hides writes. Streams lose reads too."""
    with backend.failing(ROUTES[VLLM], "details_only"):
        url = proxies.get_url(VERSION)
        measured = Measurement(url, tmp_path / "shapes.json", "--model", VLLM, "--no-cache-writes")
    assert measured.verdicts(VLLM) == {case: ["refused"] for case in CASES}, measured
    assert all("Chat Completions" in case["reason"] for case in measured.cases if case["mode"] == "json")
    assert not measured.shapes_path.exists()


def test_measure_advises_against_litellms_estimates(proxies, tmp_path):
    url = proxies.get_url(VERSION)
    result = run_with_key("measure", "--upstream", url, "--model", VLLM, "--shapes", tmp_path / "shapes.json")
    assert result.returncode == 0
    assert "disable_token_counter: true" in result.stdout


def test_serve_says_once_how_to_mend_an_unmarked_route(proxies):
    with open_site(proxies.get_url(VERSION)) as site:
        assert_untouched(site, ANTHROPIC, "json")
        [advice] = [line for line in site.gateway.stderr.splitlines() if ANTHROPIC in line]
    assert "usage-gateway measure" in advice
