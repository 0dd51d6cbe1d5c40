"""LiteLLM comes back at the same address under a running gateway, upgraded or reconfigured."""

import shlex

import pytest

from tests.support.process import wait_until

from .expect import assert_marked, assert_true_counts, assert_unmarked, assert_untouched
from .relay import run_relay
from .user import MODES, Measurement, build_prompts, get_marker, run_with_key

pytestmark = pytest.mark.interop

VERSION, NEXT_VERSION = "1.88.6", "1.91.0"


@pytest.fixture
def upstream(proxies):
    with run_relay(proxies.get_url(VERSION)) as relay:
        yield relay


@pytest.fixture
def measure(upstream, tmp_path):
    def measure(*flags):
        measured = Measurement(upstream.url, tmp_path / "shapes.json", *flags)
        assert measured.exit_code == 0, measured
        return measured

    return measure


def wait_for_marks(site, model):
    """The gateway takes up a changed shapes file by itself."""
    wait_until(lambda: get_marker(site.ask(model, build_prompts()["cold"], "json").usage))


def test_an_upgrade_is_unmarked_until_it_is_measured_and_a_rollback_is_marked(
    proxies, backend, upstream, measure
):
    """The next release stops folding, so the old shape would subtract writes twice."""
    measured = measure("--model=openai")
    with measured.serve() as site:
        upstream.switch(proxies.get_url(NEXT_VERSION))
        for mode in MODES:
            assert_untouched(site, "openai", mode, outcome="upstream_changed")

        on_file = measured.shapes_path.read_bytes()
        checked = measured.check()
        assert checked.exit_code == 1
        assert [change["kind"] for change in checked.changes].count("added") == len(MODES), checked
        assert measured.shapes_path.read_bytes() == on_file

        measure("--model=openai")
        wait_for_marks(site, "openai")
        for version in (NEXT_VERSION, VERSION):
            upstream.switch(proxies.get_url(version))
            for mode in MODES:
                assert_true_counts(site, backend, "openai", mode)
            checked = measured.check()
            assert checked.exit_code == 0, checked


def test_prune_drops_the_release_that_no_longer_answers(proxies, backend, upstream, measure):
    measure("--model=openai")
    upstream.switch(proxies.get_url(NEXT_VERSION))
    with measure("--model=openai", "--prune").serve() as site:
        assert_true_counts(site, backend, "openai", "json")
        upstream.switch(proxies.get_url(VERSION))
        assert_untouched(site, "openai", "json", outcome="upstream_changed")


def test_the_command_that_check_prints_mends_a_key_rotation(proxies, backend, upstream, measure):
    """A new key gives the deployment a new id. The operator's word has to reach its shapes too."""
    measured = measure("--model=free-writes", "--no-cache-writes")
    upstream.switch(proxies.get_url(VERSION, is_reconfigured=True))
    checked = measured.run("--check")
    assert checked.returncode == 1
    [command] = [
        line for line in checked.stdout.splitlines() if line.strip().startswith("usage-gateway measure")
    ]
    mended = run_with_key(*shlex.split(command)[1:])
    assert mended.returncode == 0, mended.stdout

    with measured.serve() as site:
        for is_reconfigured in (True, False):
            upstream.switch(proxies.get_url(VERSION, is_reconfigured=is_reconfigured))
            for mode in MODES:
                for prompt in build_prompts().values():
                    assert_marked(site.ask("free-writes", prompt, mode), backend.last_truth, mode)
                assert backend.last_truth.read


def test_a_restart_without_one_variable_is_unmarked(proxies, backend, upstream, measure):
    """The route moves to the Responses API, and loses its cache counts. A stream keeps every trait."""
    with measure("--model=openai").serve() as site:
        upstream.switch(proxies.get_url(VERSION, is_reconfigured=True))
        assert_untouched(site, "openai", "json", outcome="upstream_changed")
        for prompt in build_prompts().values():
            assert_unmarked(site.ask("openai", prompt, "stream"), "retracted")
        assert backend.calls[-1].path == "/v1/responses"

        upstream.switch(proxies.get_url(VERSION))
        for mode in MODES:
            assert_true_counts(site, backend, "openai", mode)


def test_a_fixed_id_that_moves_from_anthropic_to_bedrock_is_unmarked(proxies, backend, upstream, measure):
    with measure("--model=moved").serve() as site:
        for mode in MODES:
            assert_true_counts(site, backend, "moved", mode)
        upstream.switch(proxies.get_url(VERSION, is_reconfigured=True))
        for mode in MODES:
            assert_untouched(site, "moved", mode, outcome="upstream_changed")
