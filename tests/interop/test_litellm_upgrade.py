"""LiteLLM stops folding under a running gateway. The old shape would now subtract writes twice."""

import signal
from contextlib import ExitStack

import pytest

from tests.support.process import find_free_port, wait_until

from .expect import assert_true_counts, assert_untouched
from .litellm_proxy import deploy, run_litellm
from .user import Measurement, ask, build_prompts, connect, get_marker

pytestmark = pytest.mark.interop

MODEL = "m"
MODES = ("json", "stream")


def test_an_upgrade_turns_responses_unmarked_until_it_is_measured(backend, backend_url, tmp_path):
    port, deployments = find_free_port(), [deploy(MODEL, "openai/m", backend_url)]
    with ExitStack() as running:
        with run_litellm("1.88.6", deployments, port=port) as url:
            measured = Measurement(url, tmp_path / "shapes.json", "--model", MODEL)
            # This route answers 400 to thinking, which is no failure.
            assert measured.exit_code == 0, measured
            assert measured.verdicts(MODEL)["json", True] == ["rejects_thinking"]
            gateway = running.enter_context(measured.serve())
            client = running.enter_context(connect(gateway.url))
            for mode in MODES:
                assert_true_counts(client, backend, MODEL, mode)

        running.enter_context(run_litellm("1.91.0", deployments, port=port))
        direct = running.enter_context(connect(url))
        for mode in MODES:
            assert_untouched(client, direct, MODEL, mode)
        assert [line["outcome"] for line in gateway.log(12)] == ["normalized"] * 6 + ["upstream_changed"] * 6

        on_file = measured.shapes_path.read_bytes()
        checked = measured.check()
        assert checked.exit_code == 1
        assert sorted(change["kind"] for change in checked.changes) == ["added"] * 2 + ["removed"] * 2
        assert measured.shapes_path.read_bytes() == on_file

        assert Measurement(url, measured.shapes_path, "--model", MODEL).exit_code == 0
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(lambda: get_marker(ask(client, MODEL, build_prompts()["cold"], "json")))
        for mode in MODES:
            assert_true_counts(client, backend, MODEL, mode)
