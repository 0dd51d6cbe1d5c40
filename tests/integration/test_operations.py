"""The real process as an operator meets it: start, reload, log and metrics."""

import json
import os
import re
import shlex
import signal
import subprocess
import threading
from datetime import datetime
from hashlib import sha256

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import wire
from tests.support.process import COMMAND, clean_environment, run_command, serve, wait_until
from tests.support.records import build_record
from tests.support.sockets import (
    CHAT,
    KEY,
    MESSAGES,
    Call,
    begin,
    build_request,
    chunk,
    connect,
    exchange,
    head,
    read_until,
    response,
)
from tests.support.wire import MARKER, MODEL
from usage_gateway.config.settings import Settings
from usage_gateway.server.notices import UnmarkedRoutes
from usage_gateway.shapes.model import Shape
from usage_gateway.usage.fingerprints import Fingerprints
from usage_gateway.usage.verdicts import Outcome

COLD = wire.usage("19357/19349/-")
MESSAGE = response(json.dumps(wire.message(COLD)).encode(), "json", "request-id: req_1")


def scrape(gateway):
    families = text_string_to_metric_families(httpx.get(gateway.metrics_url).text)
    return {
        (
            sample.name.removeprefix("usage_gateway_"),
            *(value for _, value in sorted(sample.labels.items())),
        ): sample.value
        for family in families
        for sample in family.samples
    }


@pytest.mark.slow
def test_the_start_says_what_to_do_when_no_shape_applies(upstream):
    with serve(env={"UGW_UPSTREAM": upstream.url}, shapes=[wire.shape("http://other.test")]) as gateway:
        wait_until(lambda: f"usage-gateway measure --upstream {upstream.url}" in gateway.stderr)
        assert httpx.get(f"{gateway.url}/healthz").json() == {"status": "ok"}


@pytest.mark.slow
def test_a_bad_start_is_one_line(upstream, tmp_path):
    (tmp_path / "bad.json").write_text("{")
    for flags, cause in [
        (["--shapes", tmp_path / "bad.json"], "not valid JSON"),
        (["--shapes", tmp_path / "missing.json"], "No such file"),
        (["--port", upstream.server_address[1]], "in use"),
    ]:
        result = run_command("serve", "--upstream", "http://llm.test", *flags)
        [line] = result.stderr.splitlines()
        assert (result.returncode, cause in line) == (2, True)


@pytest.mark.slow
def test_sighup_reloads_without_dropping_a_request(upstream):
    def reload(text, notice):
        gateway.shapes_path.write_bytes(text)
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(lambda: notice in gateway.stderr)
        upstream.answer(MESSAGE)
        return MARKER.encode() in exchange(gateway, build_request()).body

    may_finish = threading.Event()
    rest = chunk(wire.delta(COLD) + wire.STOP) + chunk(b"")
    with serve("--upstream", upstream.url, shapes=[wire.shape(upstream.url, "stream")]) as gateway:
        upstream.answer(
            head("stream") + chunk(wire.start(COLD)),
            then=lambda call: may_finish.wait(20) and call.send(rest),
        )
        open_stream = begin(connect(gateway, build_request()))
        assert reload(wire.shapes_file([wire.shape(upstream.url)]), "reloaded")
        assert reload(b"{", "old shapes stay in force: shapes file")
        may_finish.set()
        assert wire.counts(wire.merge(open_stream.read())) == (8, 19349, 0, 2)


@pytest.mark.slow
def test_a_changed_file_is_taken_up_through_a_config_maps_links(upstream, tmp_path):
    def publish(name, shapes):
        (tmp_path / name).mkdir()
        (tmp_path / name / "shapes.json").write_bytes(wire.shapes_file(shapes))
        (tmp_path / "..new").symlink_to(name)
        (tmp_path / "..new").replace(tmp_path / "..data")

    def ask(said=COLD):
        upstream.answer(response(json.dumps(wire.message(said)).encode()))
        return MARKER.encode() in exchange(gateway, build_request()).body

    shape = wire.shape(upstream.url)
    publish("..1", [])
    (tmp_path / "shapes.json").symlink_to("..data/shapes.json")
    with serve("--upstream", upstream.url, "--shapes", tmp_path / "shapes.json") as gateway:
        publish("..2", [shape])
        wait_until(ask)
        assert not ask(wire.usage("8/19349/-"))
        publish("..3", [shape | {"note": "edited"}, wire.shape(upstream.url, model="other")])
        wait_until(lambda: gateway.stderr.count("reloaded") == 2)
        assert not ask()
        publish("..4", [shape | {"measured_at": "2027-01-02T00:00:00Z"}])
        wait_until(ask)


def test_an_unmarked_route_is_announced_once_with_the_command_that_mends_it(caplog):
    settings = Settings(upstream="http://llm.test", shapes="my shapes.json")
    notices = UnmarkedRoutes(settings)
    for model in ["it's\x1b new", "it's\x1b new", *map(str, range(500))]:
        notices.take(build_record(model, mode="json", outcome=Outcome.NO_SHAPE, reason="why"))
    notices.take(build_record(mode="json"))
    notices.take(build_record(mode="json", outcome=Outcome.UPSTREAM_CHANGED, reason="why"))
    first, *_, last = caplog.messages
    assert (len(caplog.messages), first.isprintable()) == (102, True)
    assert shlex.split(last.partition("To measure it, run: ")[2]) == [
        *("usage-gateway", "measure", "--upstream", "http://llm.test"),
        *(f"--model={MODEL}", "--shapes", "my shapes.json"),
    ]


def test_the_log_and_the_metrics_tell_one_story(upstream):
    flags = ["--upstream", upstream.url, "--tenant-header", "X-Team", "--metrics-port", 0]
    with serve(*flags, shapes=wire.both_modes(upstream.url)) as gateway:
        upstream.answer(MESSAGE)
        exchange(gateway, build_request(f"{MESSAGES}?secret=query", None, "x-team: search"))
        upstream.answer(response(b'data: {"choices":[]}\n\ndata: [DONE]\n\n', "stream"))
        exchange(gateway, build_request(CHAT))
        upstream.answer(head("stream") + chunk(wire.start(COLD)), then=Call.wait_for_close)
        with connect(gateway, build_request()) as connection, begin(connection) as answer:
            read_until(answer, b"\n\n")
            assert scrape(gateway)[("open_streams",)] == 1
        gateway.log(3)
        upstream.answer(response(json.dumps(wire.message(wire.usage("8/19349/-"))).encode()))
        exchange(gateway, build_request())
        exchange(gateway, build_request(MESSAGES, None, "x-pad: " + "x" * 70_000))

        marked, no_usage, left, contradicted, refused = gateway.log(5)
        assert 0 <= marked.pop("ttfb_ms") <= marked.pop("duration_ms")
        started_at, time = marked.pop("started_at"), marked.pop("time")
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", time)
        assert datetime.fromisoformat(started_at) <= datetime.fromisoformat(time)
        assert re.fullmatch(r"[0-9a-f]{32}", marked.pop("id"))
        assert Fingerprints.parse(marked.pop("fingerprints")).length == 1
        assert marked == {
            "method": "POST",
            "path": MESSAGES,
            "endpoint": MESSAGES,
            "model": MODEL,
            "mode": "json",
            "status": 200,
            "request_id": "req_1",
            "tenant": "search",
            "outcome": "normalized",
            "reason": f"{MODEL} (json)",
            "complete": True,
            "usage": wire.usage("8/19349/0"),
            "upstream_usage": COLD,
            "key_hash": sha256(KEY.encode()).hexdigest()[:12],
            "upstream": upstream.url,
            "served_model": MODEL,
            "thinking": False,
            "response_id": "msg_1",
            "deployment": None,
            "session": None,
            "stop_reason": None,
            "certainty": "exact",
            "caveat": None,
            "litellm_version": None,
            "stated_cost": None,
            "shape_id": Shape.model_validate(wire.shape(upstream.url)).id,
            "charges": [{"model": MODEL} | wire.usage("8/19349/0")],
            "is_fetch": False,
            "double_counted_tokens": 19349,
            "sighting": None,
            "asked": None,
            "request_bytes": 112,
            "api_host": None,
            "routed_model": None,
            "subscription": None,
            "unpriced_parts": [],
            "batch_files": None,
            "cache_diagnosis": None,
            "provider": None,
            "other_response_id": None,
            "tags": None,
        }
        assert (no_usage["outcome"], no_usage["usage"], no_usage["complete"]) == ("passthrough", None, True)
        assert (left["outcome"], left["usage"], left["complete"], left["upstream_usage"]) == (
            "incomplete",
            None,
            False,
            COLD,
        )
        assert (contradicted["outcome"], contradicted["usage"], refused["status"]) == (
            "contradicted",
            None,
            431,
        )
        assert not re.search("secret|Hello", gateway.stdout)
        assert wait_until(lambda: "withdrew a shape" in gateway.stderr)

        expected = {
            ("requests_total", MESSAGES, "normalized", "200"): 1,
            ("requests_total", CHAT, "passthrough", "200"): 1,
            # The marked answer, the one that the client left, and the contradiction's smallest reading.
            ("tokens_total", "input", MODEL): 3 * 8,
            ("tokens_total", "cache_creation", MODEL): 3 * 19349,
            ("records_total", "exact"): 1,
            ("records_total", "partial"): 1,
            ("double_counted_tokens_removed_total", MODEL): 19349,
            ("request_duration_seconds_count", MESSAGES): 4,
            ("time_to_first_byte_seconds_count", MESSAGES): 3,
            ("withdrawn_shapes",): 1,
            ("open_streams",): 0,
            ("log_lines_dropped_total",): 0,
        }
        assert expected.items() <= scrape(gateway).items()
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(lambda: scrape(gateway)[("withdrawn_shapes",)] == 0)


@pytest.mark.parametrize("path", [MESSAGES, CHAT])
@pytest.mark.slow
def test_a_client_that_hangs_up_on_the_last_event_was_served_whole(upstream, path):
    events = wire.stream(COLD, COLD) if path == MESSAGES else b"data: [DONE]\n\n"
    upstream.answer(head("stream") + chunk(events), then=Call.wait_for_close)
    with serve("--upstream", upstream.url) as gateway:
        with connect(gateway, build_request(path)) as connection, begin(connection) as answer:
            read_until(answer, events[-10:])
        assert gateway.log(1)[0]["complete"]


@pytest.mark.slow
def test_an_unread_log_stalls_nothing_and_is_flushed_at_exit(upstream):
    source, destination = os.pipe()
    upstream.answer(MESSAGE)
    with serve("--upstream", upstream.url, "--tenant-header", "x-team", stdout=destination) as gateway:
        os.close(destination)
        for _ in range(50):
            assert exchange(gateway, build_request(MESSAGES, None, "x-team: " + "x" * 10_000)).status == 200
        gateway.process.send_signal(signal.SIGTERM)
        with open(source) as pipe:
            assert [json.loads(line)["status"] for line in pipe] == [200] * 50


@pytest.mark.slow
def test_the_demo_and_the_lines_that_it_prints():
    command = [*COMMAND, "demo", "--keep"]
    with subprocess.Popen(command, env=clean_environment(), stdout=subprocess.PIPE, text=True) as demo:
        try:
            output = ""
            while "Ctrl-C" not in output:
                output += next(demo.stdout)
            for snippet in re.findall(r"^import .*?\.usage\)", output, re.MULTILINE | re.DOTALL):
                exec(snippet, {})
            url, body = re.search(r"curl (\S+) .*?-d '(.*?)'", output, re.DOTALL).groups()
            assert MARKER in httpx.post(url, content=body).text
            assert [json.loads(next(demo.stdout))["status"] for _ in range(3)] == [200] * 3
        finally:
            demo.terminate()
    table = " ".join(output.split())
    for mode in ("JSON", "stream"):
        assert f"{mode}, cold 19357/19349/- 38708 8/19349/0 19359 {MARKER}" in table
        assert f"{mode}, warm 8/-/19349 19359 8/0/19349 19359 {MARKER}" in table
    # Of the measured model: 68 fresh, 77,396 written, 77,396 read and 16 output tokens.
    assert "Exact: $0.52" in table
    assert "Double counting would have added $0.39" in table
    assert "system_changed: $0.11 in 1 request" in table
    assert "billed $0.62, recorded $0.52; unrecorded $0.10" in table
    assert (table.count("none: passed as it came"), demo.returncode) == (3, 0)
