"""What a user does: measure an upstream, serve it, and call it with the official SDK."""

import json
import secrets
from contextlib import contextmanager

import anthropic

from tests.support.process import run_command, serve
from tests.support.wire import COUNTS, MARKER_KEY

CASES = [(mode, thinking) for thinking in (False, True) for mode in ("json", "stream")]
BUDGETED = {"type": "enabled", "budget_tokens": 1024}
ADAPTIVE = {"type": "adaptive"}


class Measurement:
    """One run of the real command."""

    def __init__(self, url, shapes_path, *flags):
        self.url, self.shapes_path = url, shapes_path
        result = run_command(
            "measure", "--upstream", url, "--shapes", shapes_path, "--json", *flags, timeout=600
        )
        assert result.returncode in (0, 1) and result.stdout, result.stderr
        self.exit_code = result.returncode
        report = json.loads(result.stdout)
        self.cases, self.changes = report["cases"], report["changes"]

    def __repr__(self):
        return "\n".join(map(json.dumps, [self.exit_code, *self.cases, *self.changes]))

    def verdicts(self, model):
        """For each case, one for each deployment: "creation/read" if measured, or else the status."""
        return {
            key: sorted(
                f"{case['cache_creation']}/{case['cache_read']}" if case["cache_read"] else case["status"]
                for case in self.cases
                if (case["model"], case["mode"], case["thinking"]) == (model, *key)
            )
            for key in CASES
        }

    def check(self):
        return Measurement(self.url, self.shapes_path, "--check")

    def serve(self):
        return serve("--upstream", self.url, "--shapes", self.shapes_path)


@contextmanager
def connect(url):
    # A retry would hide a fault, and turn a cold prompt warm.
    with anthropic.Anthropic(base_url=url, api_key="dummy", max_retries=0, timeout=120) as client:
        yield client


def build_prompts():
    """A prefix that no cache has seen, the same again, and a longer one. None is a prompt of `measure`."""
    first, second = (
        {"type": "text", "text": secrets.token_hex(8) + words, "cache_control": {"type": "ephemeral"}}
        for words in (" tokens are counted once" * 400, " and billed once" * 150)
    )
    question = [{"role": "user", "content": "How often are tokens counted?"}]
    systems = {"cold": [first], "warm": [first], "mixed": [first, second]}
    return {name: {"system": system, "messages": question} for name, system in systems.items()}


def ask(client, model, prompt, mode, thinking=None):
    """Returns the final message's usage."""
    options = {"max_tokens": 1025, "thinking": thinking} if thinking else {"max_tokens": 8}
    if mode == "json":
        return client.messages.create(model=model, **prompt, **options).usage
    with client.messages.stream(model=model, **prompt, **options) as stream:
        return stream.get_final_message().usage


def get_counts(usage):
    return tuple(getattr(usage, key) for key in COUNTS)


def get_marker(usage):
    return usage.model_extra.get(MARKER_KEY)
