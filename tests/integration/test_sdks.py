"""The official Python SDKs, through the real process, against the simulated upstream."""

import json
import re
import uuid
from pathlib import Path

import anthropic
import openai
import pytest

from tests.support import wire
from tests.support.process import serve
from tests.support.sockets import hang_up, response
from tests.support.wire import MARKER, MARKER_KEY, MODEL
from usage_gateway.demo.simulator import Simulator
from usage_gateway.wire.background import run_app

ROOT = Path(__file__).parents[2]
TURNS = [{"role": "user", "content": "What is this text about?"}]


@pytest.fixture(scope="module")
def simulator():
    return Simulator()


@pytest.fixture(scope="module")
def url(simulator):
    with (
        run_app(simulator) as upstream,
        serve("--upstream", upstream, shapes=wire.both_modes(upstream)) as gateway,
    ):
        yield gateway.url


def ask(url, mode, **request):
    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client:
        request |= {"model": MODEL, "max_tokens": 16, "messages": TURNS}
        if mode == "json":
            return client.messages.create(**request)
        with client.messages.stream(**request) as stream:
            return stream.get_final_message()


@pytest.mark.parametrize("late_usage", [False, True])
@pytest.mark.parametrize("mode", ["json", "stream"])
def test_anthropic_gets_the_reference_example(url, simulator, mode, late_usage):
    simulator.late_usage = late_usage
    system = [
        {"type": "text", "text": uuid.uuid4().hex + " word" * 19348, "cache_control": {"type": "ephemeral"}}
    ]
    for expected in [(8, 19349, 0, 2), (8, 0, 19349, 2)]:
        message = ask(url, mode, system=system)
        usage = message.usage.model_dump()
        assert (wire.counts(usage), usage[MARKER_KEY]) == (expected, MARKER)
        assert usage.get("total_tokens") == (19359 if mode == "json" else None)
        assert message.content[0].text == "Simulated answer"


def test_openai_works_on_both_endpoints(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        completion = client.chat.completions.create(model=MODEL, messages=TURNS)
        *_, last_chunk = client.chat.completions.create(
            model=MODEL, messages=TURNS, stream=True, stream_options={"include_usage": True}
        )
        plain = client.responses.create(model=MODEL, input=TURNS)
        with client.responses.stream(model=MODEL, input=TURNS) as stream:
            streamed = stream.get_final_response()
    assert completion.usage.prompt_tokens == last_chunk.usage.prompt_tokens == 8
    assert (plain.usage.input_tokens, plain.output_text) == (streamed.usage.input_tokens, "Simulated answer")
    assert MARKER_KEY not in completion.usage.model_dump() | plain.usage.model_dump()


def test_the_sdks_raise_their_usual_exceptions(gateway, upstream):
    upstream.answer(b"", then=hang_up)
    with pytest.raises(anthropic.InternalServerError, match="usage-gateway"):
        ask(gateway.url, "json")
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0)
    with client, pytest.raises(openai.InternalServerError, match="usage-gateway"):
        client.responses.create(model=MODEL, input="Hi")


@pytest.mark.slow
def test_a_retraction_raises_and_the_retry_is_unmarked(upstream):
    upstream.answer(response(wire.stream(wire.usage("0/0/0"), wire.usage("8/19349/-")), "stream"))
    with serve("--upstream", upstream.url, shapes=wire.both_modes(upstream.url)) as gateway:
        with pytest.raises(anthropic.APIStatusError, match="retracted"):
            ask(gateway.url, "stream")
        assert MARKER_KEY not in ask(gateway.url, "stream").usage.model_dump()


def run_snippets(page, url, count=None):
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[:count]:
        exec(snippet.replace("http://127.0.0.1:8080", url), names)
    return names


def test_the_snippets_in_the_docs(url, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    names = run_snippets("docs/usage-contract.md", url)
    assert names["json_total"] == names["stream_total"] == names["merged_total"] == 6
    assert (names["chat_fresh"], names["responses_fresh"]) == (4, 4)
    for page in ("README.md", "docs/clients.md"):
        names = run_snippets(page, url)
        message = names["claude"].messages.create(model=MODEL, max_tokens=1, messages=TURNS)
        assert message.usage.input_tokens == 8
        assert names["gpt"].responses.create(model=MODEL, input=TURNS).usage.input_tokens == 8


@pytest.mark.parametrize("last", [wire.usage("0/0/0", 0), wire.usage("-1/0/33")])
def test_a_finished_answer_arrives_and_the_snippets_honour_its_null_marker(
    gateway, upstream, last, monkeypatch
):
    def answer(call):
        is_stream = b'"stream":true' in call.read_body().replace(b" ", b"")
        body = (
            wire.stream(wire.usage("0/0/0"), last) if is_stream else json.dumps(wire.message(last)).encode()
        )
        call.send(response(body, "stream" if is_stream else "json"))

    upstream.play(answer)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
    names = run_snippets("docs/usage-contract.md", gateway.url, count=3)
    assert names["json_total"] is names["stream_total"] is names["merged_total"] is None
    assert ask(gateway.url, "stream").content[0].text == "Hello"
