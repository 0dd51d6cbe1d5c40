"""A team's month through LiteLLM: its configuration, and each kind of request that it sends."""

import json
import random
from contextlib import suppress

import httpx

from .litellm_proxy import USE_CHAT
from .peers import LITELLM_ENV, install_litellm
from .servers import run_peer
from .user import KEY

MESSAGES, CHAT, RESPONSES = "/v1/messages", "/v1/chat/completions", "/v1/responses"
ROUTES = {
    "sonnet": "anthropic/claude-sonnet-4-6",
    "claude-opus-4-8": "anthropic/claude-opus-4-8",
    "claude-haiku-4-5": "anthropic/claude-haiku-4-5",
    "gpt-5.4": "openai/gpt-5.4",
    "small": "openai/gpt-5-mini",
    "embeddings": "openai/text-embedding-3-large",
    "claude-opus-4-7": "anthropic/claude-opus-4-7",  # it is down
    "gpt-5.2": "openai/gpt-5.2",  # it breaks in mid-stream
}
FAULTS = {"claude-opus-4-7": "outage", "gpt-5.2": "overloaded"}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
COMPACT = {"context_management": {"edits": [{"type": "compact_20260112"}]}}

# Each kind's path, model and further fields, and how many turns it has as JSON and as many as a stream.
ORDINARY = {
    "sonnet": (MESSAGES, "sonnet", {}, 40),
    "opus": (MESSAGES, "claude-opus-4-8", {"thinking": {"type": "adaptive"}}, 30),
    "haiku-chat": (CHAT, "claude-haiku-4-5", {}, 15),
    "gpt-chat": (CHAT, "gpt-5.4", {}, 20),
    "gpt-responses": (RESPONSES, "gpt-5.4", {}, 20),
    "gpt-messages": (MESSAGES, "gpt-5.4", {}, 10),
    "small": (CHAT, "small", {}, 10),
}
HARD = {
    "flex": (CHAT, "gpt-5.4", {"service_tier": "flex"}, 2),
    "priority": (RESPONSES, "gpt-5.4", {"service_tier": "priority"}, 2),
    "priority-chat": (CHAT, "gpt-5.4", {"service_tier": "priority"}, 2),
    "fast": (MESSAGES, "claude-opus-4-8", {"speed": "fast"}, 2),
    "hour-messages": (MESSAGES, "sonnet", {"ttl": "1h"}, 2),
    "hour-chat": (CHAT, "sonnet", {"ttl": "1h"}, 2),
    "hour-responses": (RESPONSES, "sonnet", {"ttl": "1h"}, 2),
    "search-messages": (MESSAGES, "sonnet", {"tools": [SEARCH]}, 2),
    "search-chat": (CHAT, "sonnet", {"web_search_options": {}}, 2),
    "search-responses": (RESPONSES, "gpt-5.4", {"tools": [{"type": "web_search"}]}, 2),
    "compaction": (MESSAGES, "claude-opus-4-8", COMPACT, 2),
    "fallback": (MESSAGES, "claude-opus-4-7", {}, 2),
    "fallback-chat": (CHAT, "claude-opus-4-7", {}, 1),
}


def run_litellm(version, vendor_url, *, is_counter_off=True):
    def deploy(name, route):
        base = vendor_url if route.startswith("anthropic/") else f"{vendor_url}/v1"
        return {"model_name": name, "litellm_params": {"model": route, "api_base": base, "api_key": "dummy"}}

    fallbacks = [{"claude-opus-4-7": ["sonnet"]}, {"gpt-5.2": ["gpt-5.4"]}]
    config = {
        "model_list": [deploy(*item) for item in ROUTES.items()],
        "router_settings": {"num_retries": 0, "disable_cooldowns": True, "fallbacks": fallbacks},
        "litellm_settings": {"disable_token_counter": is_counter_off},  # as the README says
        "files_settings": [
            {"custom_llm_provider": "openai", "api_base": f"{vendor_url}/v1", "api_key": "dummy"}
        ],
    }
    # Its pass-through and its batches take their addresses from these.
    env = {"ANTHROPIC_API_BASE": vendor_url, "OPENAI_BASE_URL": f"{vendor_url}/v1", "LITELLM_MASTER_KEY": KEY}
    env[USE_CHAT] = "true"  # as docs/upstreams.md says
    return run_peer(
        [install_litellm(version), "--config", "config.yaml", "--telemetry", "False"],
        "/health/liveliness",
        env=LITELLM_ENV | env | {"ANTHROPIC_API_KEY": "dummy", "OPENAI_API_KEY": "dummy"},
        files={"config.yaml": json.dumps(config)},
    )


class Team:
    """Each request's label is its session, and stands in its prompt, where the vendor finds it."""

    def __init__(self, url):
        self.client = httpx.Client(
            base_url=url, headers={"authorization": f"Bearer {KEY}"}, trust_env=False, timeout=60
        )
        self._chance = random.Random(1)

    def build(self, label, path, model, fields, is_stream=False, turn=0):
        """A conversation's prefix is new on every fifth turn."""
        fields, conversation = dict(fields), f"{label.rpartition('-')[0]}-{turn // 5}"
        cache = {"type": "ephemeral"} | ({"ttl": fields.pop("ttl")} if "ttl" in fields else {})
        prefix = {"type": "text", "text": conversation + " word" * 9000}
        prefix |= {"cache_control": cache} if "gpt" not in ROUTES.get(model, model) else {}
        question = f"LABEL {label}" + " more" * self._chance.randrange(100, 1500)
        request = {"model": model, "stream": is_stream} | fields
        if path == MESSAGES:
            return request | {
                "max_tokens": 99,
                "system": [prefix],
                "messages": [{"role": "user", "content": question}],
            }
        kind = "text" if path == CHAT else "input_text"
        turns = [{"role": "user", "content": [prefix | {"type": kind}, {"type": kind, "text": question}]}]
        if path == RESPONSES:
            return request | {"input": turns}
        return (
            request | {"messages": turns} | ({"stream_options": {"include_usage": True}} if is_stream else {})
        )

    def send(self, label, path, body=None, method="POST", **options):
        return self.client.request(method, path, json=body, headers={"session-id": label}, **options)

    def converse(self, kind, path, model, fields, turns):
        for mode in ("json", "stream"):
            for turn in range(turns):
                label = f"{kind}-{mode}-{turn}"
                self.send(
                    label, path, self.build(label, path, model, fields, mode == "stream", turn)
                ).raise_for_status()

    def cancel(self, label, path, model):
        body = self.build(label, path, model, {}, is_stream=True)
        with (
            suppress(StopIteration),
            self.client.stream("POST", path, json=body, headers={"session-id": label}) as answer,
        ):
            next(answer.iter_raw())

    def embed(self, label):
        texts = [f"LABEL {label} {number}" + " word" * 2000 for number in range(8)]
        self.send(label, "/v1/embeddings", {"model": "embeddings", "input": texts}).raise_for_status()

    def run_anthropic_batch(self, label, size):
        bodies = [self.build(label, MESSAGES, "claude-sonnet-4-6", {}, turn=n) for n in range(size)]
        requests = [{"custom_id": str(n), "params": body} for n, body in enumerate(bodies)]
        batch = self.send(label, path := "/anthropic/v1/messages/batches", {"requests": requests}).json()
        for _ in range(2):
            self.send("fetches", f"{path}/{batch['id']}/results", method="GET").raise_for_status()

    def run_openai_batch(self, label, size):
        bodies = [self.build(label, CHAT, "gpt-5.4", {}, turn=n) for n in range(size)]
        lines = [
            json.dumps({"custom_id": str(n), "method": "POST", "url": CHAT, "body": one})
            for n, one in enumerate(bodies)
        ]
        upload = {"files": {"file": ("in.jsonl", "\n".join(lines))}, "data": {"purpose": "batch"}}
        file = self.send("fetches", "/v1/files", **upload).raise_for_status().json()
        asked = {"input_file_id": file["id"], "endpoint": CHAT, "completion_window": "24h"}
        batch = self.send(label, "/v1/batches", asked).raise_for_status().json()
        batch = self.send("fetches", f"/v1/batches/{batch['id']}", method="GET").raise_for_status().json()
        for _ in range(2):
            self.send(
                "fetches", f"/v1/files/{batch['output_file_id']}/content", method="GET"
            ).raise_for_status()
