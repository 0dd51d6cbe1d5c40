"""What a user does: measure an upstream, serve it, and call it with the official SDK."""

import json
import secrets
from contextlib import contextmanager
from typing import NamedTuple

import anthropic

from tests.support.process import run_command, serve, wait_until
from tests.support.wire import COUNTS, MARKER_KEY

KEY = f"sk-{secrets.token_hex(32)}"  # Later releases of LiteLLM don't start without a strong one.
WITH_MEASURE_KEY = {"UGW_MEASURE_KEY": KEY}
# A gateway whose LiteLLM is slow to list its deployments starts without them, and has fewer exact records.
PATIENT_COMMAND = """
import sys
from usage_gateway.cli.main import main
from usage_gateway.server import litellm
litellm.START_TIMEOUT_SECONDS = 15
sys.exit(main())
"""
MODES = ("json", "stream")
CASES = [(mode, thinking) for thinking in (False, True) for mode in MODES]
BUDGETED = {"type": "enabled", "budget_tokens": 1024}
ADAPTIVE = {"type": "adaptive"}
QUESTION = "How often are tokens counted?"
TOOL = {
    "name": "look_up",
    "description": "Finds a word.",
    "input_schema": {"type": "object", "properties": {}},
}


def run_with_key(*arguments):
    return run_command(*arguments, env={"ANTHROPIC_API_KEY": KEY}, timeout=600)


class Measurement:
    """One run of the real command."""

    def __init__(self, url, shapes_path, *flags):
        self.url, self.shapes_path = url, shapes_path
        result = self.run("--json", *flags)
        assert result.returncode in (0, 1) and result.stdout, result.stderr
        self.exit_code = result.returncode
        report = json.loads(result.stdout)
        self.cases, self.changes = report["cases"], report["changes"]

    def __repr__(self):
        cases = [{key: value for key, value in case.items() if key != "probes"} for case in self.cases]
        return "\n".join(map(json.dumps, [self.exit_code, *cases, *self.changes]))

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

    def run(self, *flags):
        """Returns the finished process of `measure` on the same upstream and file."""
        return run_with_key("measure", "--upstream", self.url, "--shapes", self.shapes_path, *flags)

    def again(self, *flags):
        return Measurement(self.url, self.shapes_path, *flags)

    def check(self):
        return self.again("--check")

    def serve(self):
        return open_site(self.url, "--shapes", self.shapes_path)


class Reply(NamedTuple):
    usage: anthropic.types.Usage
    record: dict  # The gateway's log line.


class Site:
    """A running gateway, with a client that calls it and one that skips it."""

    def __init__(self, gateway, client, direct):
        self.gateway, self.client, self.direct = gateway, client, direct
        self._asked = 0

    def ask(self, *arguments, **options):
        self._asked += 1
        usage = ask(self.client, *arguments, **options)
        return Reply(usage, self.list_records(self._asked)[-1])

    def list_records(self, at_least):
        """The log's lines for the Messages endpoint."""

        def find():
            records = [line for line in self.gateway.log() if line["path"] == "/v1/messages"]
            return records if len(records) >= at_least else None

        return wait_until(find)


@contextmanager
def open_site(upstream, *flags, env=None):
    with (
        serve("--upstream", upstream, *flags, env=env, script=PATIENT_COMMAND) as gateway,
        _connect(gateway.url) as client,
        _connect(upstream) as direct,
    ):
        yield Site(gateway, client, direct)


def _connect(url):
    # A retry would hide a fault, and turn a cold prompt warm.
    return anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0, timeout=120)


def write_words(count):
    """Text that no cache has seen."""
    return secrets.token_hex(8) + " tokens are counted once" * (count // 4)


def build_block(words, **cache_control):
    return {
        "type": "text",
        "text": write_words(words),
        "cache_control": {"type": "ephemeral", **cache_control},
    }


def build_prompt(system, content=QUESTION):
    return {"system": system, "messages": [{"role": "user", "content": content}]}


def build_prompts():
    """A prefix that no cache has seen, the same again, and a longer one. None is a prompt of `measure`."""
    first, second = build_block(1600), build_block(450)
    systems = {"cold": [first], "warm": [first], "mixed": [first, second]}
    return {name: build_prompt(system) for name, system in systems.items()}


def ask(client, model, prompt, mode, thinking=None, **options):
    """Returns the final message's usage."""
    options |= {"max_tokens": 1025, "thinking": thinking} if thinking else {"max_tokens": 8}
    if mode == "json":
        return client.messages.create(model=model, **prompt, **options).usage
    with client.messages.stream(model=model, **prompt, **options) as stream:
        deltas = [event.usage for event in stream if event.type == "message_delta"]
        usage = stream.get_final_message().usage
    # The SDK takes only the counts from a delta, so a marker that is taken back has to be applied by hand.
    if deltas and deltas[-1] and MARKER_KEY in deltas[-1].model_extra:
        usage.model_extra[MARKER_KEY] = get_marker(deltas[-1])
    return usage


def get_counts(usage):
    return tuple(getattr(usage, key) for key in COUNTS)


def get_marker(usage):
    return usage.model_extra.get(MARKER_KEY)
