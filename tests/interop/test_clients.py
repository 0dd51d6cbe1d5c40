"""Real clients, through the gateway, before a simulated upstream that folds cache writes."""

import json
from pathlib import Path

import pytest

from tests.support.installs import find_tool
from tests.support.wire import COUNTS, MARKER, MARKER_KEY, MODEL

from .offline import run_offline
from .peers import install_npm
from .user import build_prompts

pytestmark = [
    pytest.mark.interop,
    pytest.mark.parametrize("late_usage", [False, True], ids=["usage-in-start", "usage-in-delta"]),
]

SDK = "@anthropic-ai/sdk@1.25.0"
CLAUDE_CODE = "@anthropic-ai/claude-code@2.1.358"
CLAUDE_CODE_COUNTS = ("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens")


def list_cache_activity(truths):
    return [(written > 0, read > 0) for _, written, read, _ in truths]


def test_the_typescript_sdk_gets_the_true_counts(tmp_path, late_usage):
    requests = [
        {"model": MODEL, "max_tokens": 8, "stream": stream, **prompt}
        for stream in (False, True)
        for prompt in build_prompts().values()
    ]
    (tmp_path / "requests.json").write_text(json.dumps(requests))
    command = [find_tool("node"), Path(__file__).with_name("sdk_client.cjs"), tmp_path / "requests.json"]
    run = run_offline(command, {"NODE_PATH": str(install_npm(SDK))}, late_usage=late_usage)

    [usages] = run.outputs
    assert list_cache_activity(run.truths) == [(True, False), (False, True), (True, True)] * 2
    assert [[usage[key] for key in COUNTS] for usage in usages] == run.truths
    assert [usage.get(MARKER_KEY) for usage in usages] == [MARKER] * 6
    assert [usage.get("total_tokens") for usage in usages] == [*map(sum, run.truths[:3]), None, None, None]


def test_claude_code_reports_the_true_counts(late_usage):
    claude = install_npm(CLAUDE_CODE) / ".bin" / "claude"
    command = [claude, "-p", "Say hello", "--model", MODEL, "--output-format", "json"]
    env = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    run = run_offline(command, env, late_usage=late_usage, times=2)

    # The first run writes its system prompt to the cache, and the second reads it.
    cold, warm = list_cache_activity(run.truths)
    assert cold == (True, False) and warm[1]
    for output, truth in zip(run.outputs, run.truths, strict=True):
        assert (output["is_error"], output["result"]) == (False, "Simulated answer")
        assert [output["usage"][key] for key in COUNTS] == truth
        assert [output["modelUsage"][MODEL][key] for key in CLAUDE_CODE_COUNTS] == truth
    served = [(line["mode"], line["outcome"]) for line in run.log if line["path"] == "/v1/messages"]
    assert served == [("stream", "normalized")] * 2
