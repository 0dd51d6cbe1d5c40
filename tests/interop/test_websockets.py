"""Real Codex and the openai SDK on a WebSocket: straight to a mock, and through real LiteLLM."""

import json
from contextlib import suppress

import openai
import pytest
from websockets.exceptions import ConnectionClosed

from tests.integration.test_tls import AUTHORITY, build_server_context
from tests.support.process import serve
from tests.support.websockets import run_socket_server
from tests.support.wire import read_events
from usage_gateway.wire.background import run_app

from .backend import Backend
from .bills import RATES, compute_cost, read_bill, run_report, sum_counts
from .dialects import TEXT
from .documented import CODEX, read_example
from .offline import run_offline
from .peers import LITELLM_ENV, install_litellm, install_npm
from .servers import run_peer
from .user import KEY, write_words

pytestmark = pytest.mark.interop

# LiteLLM opens a socket to the first one's backend, and makes HTTP calls for the second.
ON_SOCKET, ON_HTTP = "gpt-5", "gpt-5-on-http"
routes = pytest.mark.parametrize(
    ("is_direct", "model"),
    [(True, ON_SOCKET), (False, ON_SOCKET), (False, ON_HTTP)],
    ids=["direct", "litellm-socket", "litellm-http"],
)


@pytest.fixture(scope="module")
def vendor():
    return Backend(has_writes=False)


@pytest.fixture(scope="module")
def vendor_url(vendor):
    """The vendor's sockets. LiteLLM opens one only over TLS."""

    def handle(connection):
        with suppress(ConnectionClosed):
            for request in map(json.loads, connection):
                _, events = vendor.work(request["model"], "socket", "/responses", request)
                for event in read_events(b"".join(events)):
                    if request.get("generate") is not False or "response" in event:
                        connection.send(json.dumps(event))

    with run_socket_server(handle, ssl=build_server_context("127.0.0.1")) as url:
        yield url


@pytest.fixture(scope="module")
def trust():
    with AUTHORITY.cert_pem.tempfile() as path:
        yield {"SSL_CERT_FILE": path}


@pytest.fixture(scope="module")
def litellm_url(vendor, vendor_url, trust):
    def deploy(provider, name, url):
        parameters = {"model": f"{provider}/gpt-5", "api_base": f"{url}/v1", "api_key": "dummy"}
        return {"model_name": name, "litellm_params": parameters}

    with run_app(vendor) as http_url:
        models = [deploy("openai", ON_SOCKET, vendor_url), deploy("hosted_vllm", ON_HTTP, http_url)]
        with run_peer(
            [install_litellm("1.108.22"), "--config", "config.yaml", "--telemetry", "False"],
            "/health/liveliness",
            env=LITELLM_ENV | trust | {"LITELLM_MASTER_KEY": KEY},
            files={"config.yaml": json.dumps({"model_list": models})},
        ) as url:
            yield url


@pytest.fixture
def gateway(request, is_direct, vendor, trust, tmp_path):
    url = request.getfixturevalue("vendor_url" if is_direct else "litellm_url")
    vendor.calls.clear()
    with serve("--upstream", url, f"--ledger={tmp_path / 'ledger.db'}", env=trust) as process:
        yield process


def assert_true_bill(gateway, calls, folder):
    """Every call came over a socket and is priced. Only the warm-ups are not exact."""
    gateway.log_charged(len(calls))
    assert {record["method"] for record in gateway.log()} == {"GET"}
    (prices := folder / "prices.toml").write_text(
        "".join(f'[models."{name}"]\nlike = "{name}"\n' for name in RATES)
    )
    report = run_report(f"--ledger={folder / 'ledger.db'}", f"--prices={prices}")
    answered = [call for call in calls if call.request.get("generate") is not False]
    _, *bill = read_bill(report["total"])
    assert bill == [sum_counts(calls), compute_cost(calls), compute_cost(answered)], report["not_exact"]


def ask(connection, **request):
    connection.response.create(**request)
    return next(event for event in connection if event.type in ("response.completed", "error")).response


@routes
def test_the_openai_sdk(gateway, vendor, model, tmp_path):
    prompt = write_words(1600)
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=KEY).responses.connect() as connection:
        first = ask(connection, model=model, input=prompt)
        second = ask(connection, model=model, input=prompt, previous_response_id=first.id)
    assert (first.output_text, second.output_text, len(vendor.calls)) == (TEXT, TEXT, 2)
    assert vendor.last_truth.read
    assert_true_bill(gateway, vendor.calls, tmp_path)


@routes
def test_codex_on_its_built_in_provider(gateway, vendor, model, tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex" / "config.toml").write_text(read_example("Codex's built-in provider"))
    codex = install_npm(CODEX) / ".bin" / "codex"
    command = [codex, "exec", "--json", "--skip-git-repo-check", "--model", model, write_words(300)]
    lines = run_offline(command, gateway.url, tmp_path, {"CODEX_API_KEY": KEY}, read=str.splitlines)
    events = {event["type"]: event for event in map(json.loads, lines)}
    assert events["item.completed"]["item"]["text"] == TEXT, lines
    assert_true_bill(gateway, vendor.calls, tmp_path)
    assert {record["session"] for record in gateway.log() if record["charges"]} == {
        events["thread.started"]["thread_id"]
    }


@pytest.mark.parametrize("is_direct", [False])
def test_litellms_estimate_is_not_exact(gateway, vendor):
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=KEY)
    with vendor.failing("gpt-5", "no_usage"), client.responses.connect() as connection:
        ask(connection, model=ON_HTTP, input=write_words(1600))
    record = gateway.log(2)[1]
    assert (record["certainty"], bool(record["deployment"])) == ("unverified", True)
