"""claude-code-router, which sends a long prompt to another provider, and says so in no header."""

import json

import pytest

from tests.support.installs import find_tool
from tests.support.process import find_free_port
from tests.support.wire import MODEL
from usage_gateway.wire.background import run_app

from .backend import Backend
from .expect import assert_marked, assert_unmarked
from .peers import install_npm
from .servers import run_peer
from .user import CASES, MODES, Measurement, build_block, build_prompt, build_prompts

pytestmark = pytest.mark.interop

PACKAGE = "@musistudio/claude-code-router"
LONG_WORDS = 67_000  # Its `longContext` rule starts at 60,000 tokens.


@pytest.fixture(scope="module")
def backend():
    """The router loses a stream's counts if they arrive together with the chunk before them."""
    return Backend(has_writes=False, usage_delay_seconds=0.2)


@pytest.fixture(scope="module")
def measured(backend, tmp_path_factory):
    with run_app(backend) as backend_url:
        providers = [
            {
                "name": name,
                "api_base_url": f"{backend_url}/v1/{path}",
                "api_key": "dummy",
                "models": [name],
                "transformer": {"use": [transformer]},
            }
            for name, path, transformer in [
                ("usual", "chat/completions", "streamoptions"),
                ("long", "responses", "openai-responses"),
            ]
        ]
        port = find_free_port()
        config = {"HOST": "127.0.0.1", "PORT": port, "NON_INTERACTIVE_MODE": True, "LOG": False}
        config |= {"Providers": providers, "Router": {"default": "usual,usual", "longContext": "long,long"}}
        command = [find_tool("node"), install_npm(f"{PACKAGE}@2.0.0") / PACKAGE / "dist" / "cli.js", "start"]
        files = {".claude-code-router/config.json": json.dumps(config)}
        with run_peer(command, "/health", port=port, files=files) as url:
            shapes_path = tmp_path_factory.mktemp("router") / "shapes.json"
            yield Measurement(url, shapes_path, "--model", MODEL, "--no-cache-writes")


def test_measure_finds_how_the_usual_provider_counts(measured):
    assert measured.verdicts(MODEL) == {case: ["unseen/excluded"] for case in CASES}, measured


@pytest.mark.parametrize("mode", MODES)
def test_a_long_prompt_is_unmarked_and_the_next_short_one_is_marked(measured, backend, mode):
    long_prompt = build_prompt([build_block(LONG_WORDS)])
    with measured.serve() as site:
        for _ in range(2):
            reply = site.ask(MODEL, long_prompt, mode)
            assert_unmarked(reply, "upstream_changed")
        assert backend.calls[-1].model == "long"
        assert backend.last_truth.read and not reply.usage.cache_read_input_tokens

        for prompt in build_prompts().values():
            assert_marked(site.ask(MODEL, prompt, mode), backend.last_truth, mode)
        assert backend.last_truth.read
