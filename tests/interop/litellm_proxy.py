"""Runs a real LiteLLM proxy."""

import json

from .peers import LITELLM_ENV, install_litellm
from .servers import run_peer

# Without it, later versions send `openai/` routes to the Responses API.
USE_CHAT = {"LITELLM_USE_CHAT_COMPLETIONS_URL_FOR_ANTHROPIC_MESSAGES": "true"}


def deploy(name, route, backend_url):
    """One entry of `model_list`. Entries of one name are a balanced group."""
    base = backend_url if route.startswith("anthropic/") else f"{backend_url}/v1"
    return {"model_name": name, "litellm_params": {"model": route, "api_base": base, "api_key": "dummy"}}


def run_litellm(version, deployments, *, port=None, use_chat=True):
    return run_peer(
        [install_litellm(version), "--config", "config.yaml", "--telemetry", "False"],
        "/health/liveliness",
        port=port,
        env=LITELLM_ENV | (USE_CHAT if use_chat else {}),
        files={"config.yaml": json.dumps({"model_list": deployments})},
    )
