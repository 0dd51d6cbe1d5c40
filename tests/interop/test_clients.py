"""Real clients, through the gateway, before a release of LiteLLM that folds cache writes."""

import json
from pathlib import Path

import pytest

from tests.support.installs import find_tool
from tests.support.wire import COUNTS, MARKER, MARKER_KEY

from .dialects import TEXT
from .documented import read_example
from .litellm_proxy import ANTHROPIC, BEDROCK, FOLDING, VLLM
from .offline import DOCUMENTED_PORT, run_offline
from .peers import CLAUDE_CODE, LANGCHAIN, install_npm, install_python
from .user import KEY, build_prompts

pytestmark = pytest.mark.interop

# Two have their counts only on a stream's delta, and two have them on its start as well.
MODELS = (VLLM, BEDROCK, ANTHROPIC, FOLDING)
SCRIPTS = Path(__file__).with_name("clients")
CLAUDE_CODE_COUNTS = ("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens")
PACKAGES = {
    "anthropic_sdk.cjs": ["@anthropic-ai/sdk@1.25.0"],
    "vercel_ai.cjs": ["ai@7.1.5", "@ai-sdk/anthropic@4.0.119"],
    "with_langchain.py": LANGCHAIN,
    "with_pydantic_ai.py": ["pydantic-ai-slim[anthropic]==2.78.0"],
}
# These scripts import their client from the manual's example: its heading, and the file that they expect.
EXAMPLES = {
    "vercel_ai.cjs": ("Vercel AI SDK", "example.mjs"),
    "with_pydantic_ai.py": ("pydantic-ai", "example.py"),
}


@pytest.fixture
def site(measure_once):
    with measure_once("1.88.6", *MODELS).serve() as site:
        yield site


@pytest.fixture
def run_script(site, backend, tmp_path):
    """Sends a cold, a warm and a mixed prompt to each model. Returns the script's output and the truth."""

    def run(script, stream):
        requests = [
            {"model": model, "max_tokens": 8, "stream": stream, **prompt}
            for model in MODELS
            for prompt in build_prompts().values()
        ]
        (tmp_path / "requests.json").write_text(json.dumps(requests))
        specs, env = PACKAGES[script], {"ANTHROPIC_API_KEY": KEY}
        if script in EXAMPLES:
            heading, name = EXAMPLES[script]
            (tmp_path / name).write_text(read_example(heading))
            # Only the example's own address may work.
            env["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{DOCUMENTED_PORT}/nowhere"
        if script.endswith(".py"):
            program, env["PYTHONPATH"] = install_python(*specs) / "python", str(tmp_path)
        else:
            program, env["NODE_PATH"] = find_tool("node"), str(install_npm(*specs))
            (tmp_path / "node_modules").symlink_to(env["NODE_PATH"])  # `import` ignores NODE_PATH

        before = len(backend.calls)
        output = run_offline(
            [program, SCRIPTS / script, tmp_path / "requests.json"], site.gateway.url, tmp_path, env
        )
        truths = [call.truth for call in backend.calls[before:]]
        activity = [(truth.written > 0, truth.read > 0) for truth in truths]
        assert activity == [(True, False), (False, True), (True, True)] * len(MODELS)
        return output, truths

    return run


@pytest.mark.parametrize(
    ("stream", "repeats_input"),
    [(False, True), (True, True), (True, False)],
    ids=["json", "stream", "brief-deltas"],
)
def test_the_typescript_sdk_gets_the_true_counts(run_script, backend, monkeypatch, stream, repeats_input):
    monkeypatch.setattr(backend, "repeats_input", repeats_input)
    usages, truths = run_script("anthropic_sdk.cjs", stream)
    for usage, truth in zip(usages, truths, strict=True):
        assert (tuple(usage[key] for key in COUNTS), usage.get(MARKER_KEY)) == (truth, MARKER)
        assert usage.get("total_tokens") == (None if stream else sum(truth))


@pytest.mark.parametrize("stream", [False, True], ids=["json", "stream"])
@pytest.mark.parametrize("script", ["with_langchain.py", "with_pydantic_ai.py", "vercel_ai.cjs"])
def test_a_framework_shows_the_true_counts(run_script, script, stream):
    """In each of these, the input count is the whole prompt."""
    shown, truths = run_script(script, stream)
    assert shown == [
        [fresh + written + read, written, read, output] for fresh, written, read, output in truths
    ]


@pytest.mark.parametrize(("model", "repeats_input"), [*((model, True) for model in MODELS), (FOLDING, False)])
def test_claude_code_reports_the_true_counts(site, backend, monkeypatch, tmp_path, model, repeats_input):
    """It reads a file, so its first request writes to the cache, and its second has a tool's result."""
    monkeypatch.setattr(backend, "repeats_input", repeats_input)
    (tmp_path / "note.txt").write_text("Tokens are counted once.")
    task = "CALL Read " + json.dumps({"file_path": str(tmp_path / "note.txt")})
    claude = install_npm(CLAUDE_CODE) / ".bin" / "claude"
    command = [claude, "-p", task, "--model", model, "--output-format", "json"]
    env = {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    before = len(backend.calls)
    output = run_offline(command, site.gateway.url, tmp_path, env)

    assert (output["is_error"], output["result"]) == (False, TEXT)
    calls = backend.calls[before:]
    assert len(calls) == 2, "\n".join(
        [*(f"{call.model} {call.path} {call.truth}" for call in calls), site.gateway.stdout]
    )
    first, second = calls
    assert first.truth.written and second.truth.read
    assert "Tokens are counted once." in json.dumps(second.request)
    totals = [sum(pair) for pair in zip(first.truth, second.truth, strict=True)]
    assert [output["usage"][key] for key in COUNTS] == totals
    assert [output["modelUsage"][model][key] for key in CLAUDE_CODE_COUNTS] == totals
    records = site.list_records(2)
    assert [(record["mode"], record["outcome"]) for record in records] == [("stream", "normalized")] * 2
