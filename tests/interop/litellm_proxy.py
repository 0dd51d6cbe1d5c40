"""Real LiteLLM proxies before mock backends. Each is slow to start, so one process serves every route."""

import json
from contextlib import ExitStack

from .peers import LITELLM_ENV, install_litellm
from .servers import run_peer
from .user import KEY

# Without it, later versions send `openai/` routes to the Responses API.
USE_CHAT = "LITELLM_USE_CHAT_COMPLETIONS_URL_FOR_ANTHROPIC_MESSAGES"

# Claude Code chooses its features by the model's name, so these have a real name inside.
VLLM, ANTHROPIC, BEDROCK, FOLDING = (
    f"claude-sonnet-4-6-{route}" for route in ("vllm", "anthropic", "bedrock", "folding")
)
ROUTES = {
    VLLM: "hosted_vllm/m",
    ANTHROPIC: "anthropic/claude-sonnet-4-6",
    BEDROCK: "bedrock/converse/us.anthropic.claude-sonnet-4-6",
    FOLDING: "anthropic/claude-opus-4-6",  # Its backend folds writes, and has counts on a stream's start.
    "openai": "openai/m",
    "gpt-5": "openai/gpt-5",
    "gpt-5.4": "openai/gpt-5.4",
    "primary": "hosted_vllm/primary",  # It falls back to ANTHROPIC.
    "wild/*": "hosted_vllm/*",
    "gpt-*": "openai/gpt-*",
}


class Proxies:
    """Starts each proxy when it is first needed, and keeps it until `close`."""

    def __init__(self, backend_url, free_writes_url):
        self._backend_url, self._free_writes_url = backend_url, free_writes_url
        self._urls = {}
        self._running = ExitStack()

    def get_url(self, version, *, is_reconfigured=False, is_counter_off=False):
        """A reconfigured proxy has no USE_CHAT, "moved" on Bedrock, and a new key for "free-writes"."""
        key = version, is_reconfigured, is_counter_off
        if key not in self._urls:
            self._urls[key] = self._running.enter_context(self._run(*key))
        return self._urls[key]

    def close(self):
        self._running.close()

    def _run(self, version, is_reconfigured, is_counter_off):
        url = self._backend_url
        moved = _deploy("moved", ROUTES[BEDROCK if is_reconfigured else ANTHROPIC], url)
        # Going from the plain 1.88.6 to any other proxy rotates this key.
        claude_key = "old" if (version, is_reconfigured) == ("1.88.6", False) else "new"
        config = {
            "model_list": [
                *(_deploy(name, route, url) for name, route in ROUTES.items()),
                *(_deploy("balanced", ROUTES[name], url) for name in (VLLM, ANTHROPIC)),
                _deploy(
                    "free-writes",
                    ROUTES[ANTHROPIC],
                    self._free_writes_url,
                    "new" if is_reconfigured else "old",
                ),
                _deploy("claude-*", "hosted_vllm/claude-*", url, claude_key),
                moved | {"model_info": {"id": "fixed"}},
            ],
            # Retries and cooldowns would carry one test's fault into the next.
            "router_settings": {
                "num_retries": 0,
                "disable_cooldowns": True,
                "fallbacks": [{"primary": [ANTHROPIC]}],
            },
            "litellm_settings": {
                "disable_token_counter": is_counter_off,
                "callbacks": ["websearch_interception"],
                "websearch_interception_params": {"enabled_providers": ["hosted_vllm"]},
            },
            "search_tools": [
                {
                    "search_tool_name": "mock",
                    "litellm_params": {"search_provider": "searxng", "api_base": url},
                }
            ],
        }
        # The calls that LiteLLM makes by itself, to an advisor or a search engine, go to the mock too.
        env = {"LITELLM_MASTER_KEY": KEY, "HOSTED_VLLM_API_BASE": f"{url}/v1", "SEARXNG_API_BASE": url}
        return run_peer(
            [install_litellm(version), "--config", "config.yaml", "--telemetry", "False"],
            "/health/liveliness",
            env=LITELLM_ENV | env | ({} if is_reconfigured else {USE_CHAT: "true"}),
            files={"config.yaml": json.dumps(config)},
        )


def _deploy(name, route, backend_url, key="dummy"):
    """One entry of `model_list`. Entries of one name are a balanced group."""
    if route.startswith("bedrock/"):
        reach = {"aws_bedrock_runtime_endpoint": backend_url, "aws_region_name": "us-east-1"}
        reach |= {"aws_access_key_id": "dummy", "aws_secret_access_key": key}
    else:
        base = backend_url if route.startswith("anthropic/") else f"{backend_url}/v1"
        reach = {"api_base": base, "api_key": key}
    return {"model_name": name, "litellm_params": {"model": route, **reach}}
