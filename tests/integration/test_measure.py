"""`measure`, then serving, against simulated upstreams whose truth is known."""

import itertools
import json
import random
import shlex
import signal
import subprocess
import sys
import uuid

import pytest
from starlette.responses import Response

from tests.support import wire
from tests.support.measuring import (
    ROUTES,
    Front,
    altered,
    build_block,
    connect,
    deployment,
    doubling,
    dropping,
    find_marked_routes,
    is_adaptive,
    is_stream,
    load,
    marks,
    when,
)
from tests.support.process import COMMAND
from tests.support.products import Ollama, Vllm
from tests.support.wire import COUNTS, CREATION, INPUT, MARKER_KEY, MODEL, OUTPUT, READ
from usage_gateway.cli.main import main
from usage_gateway.demo.cache import PrefixCache
from usage_gateway.demo.simulator import Simulator, fold, refuse
from usage_gateway.wire.background import run_app
from usage_gateway.wire.transport import UpstreamTransport

STREAMS = {route for route in ROUTES if route[0] == "stream"}
THINKING = {route for route in ROUTES if route[1]}
KEY = "sk-secret-key"


@pytest.fixture
def front(monkeypatch):
    front = Front()
    monkeypatch.setattr("usage_gateway.measuring.measurer.UpstreamTransport", lambda _: connect(front))
    return front


@pytest.fixture
def listening(front, monkeypatch):
    """The front, on a real socket."""
    monkeypatch.setattr("usage_gateway.measuring.measurer.UpstreamTransport", UpstreamTransport)
    with run_app(front) as front.url:
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shapes.json"


@pytest.fixture
def measure(front, path, capsys, waits):
    def measure(*flags, models=(MODEL,), text=False):
        """Most tests take the report as JSON, since drawing its tables takes longer than measuring."""
        named = [f"--model={model}" for model in models] + ["--json"] * (not text)
        status = main(["measure", "--upstream", front.url, "--shapes", str(path), *named, *flags])
        captured = capsys.readouterr()
        measure.output = " ".join((captured.out + captured.err).split())
        measure.report = json.loads(captured.out) if captured.out and not text else None
        return status

    return measure


def list_kinds(measure):
    return sorted(change["kind"] for change in measure.report["changes"])


def list_pins(path, name="x-litellm-model-id"):
    return sorted(shape["headers"][name] for shape in load(path))


@pytest.mark.parametrize("folded", [(), (CREATION,), (READ,), (CREATION, READ)], ids=str)
@pytest.mark.parametrize(
    ("late_usage", "cache"),
    [
        pytest.param(False, {"minimum": 4096}, marks=pytest.mark.slow),
        (True, {}),
        pytest.param(True, {"automatic_block": 128}, marks=pytest.mark.slow),
        (False, {"automatic_block": 64, "minimum": 0}),
    ],
    ids=str,
)
def test_each_treatment_is_found_and_repaired(front, measure, path, folded, late_usage, cache):
    front.put(Simulator(fold(*folded), PrefixCache(**cache), late_usage=late_usage))
    assert measure() == 0, measure.output
    assert find_marked_routes(front, path) == ROUTES


def test_json_and_streams_may_differ(front, measure, path):
    front.put(Simulator(when(is_stream, fold(READ))))
    assert measure() == 0
    assert find_marked_routes(front, path) == ROUTES


@pytest.mark.parametrize("folded", [(), (READ,)], ids=str)
def test_a_cache_with_no_writes_needs_the_operators_word(front, measure, path, folded):
    front.put(Simulator(fold(*folded), PrefixCache(minimum=0, automatic_block=1), has_writes=False))
    assert (measure(), load(path)) == (1, [])
    assert "--no-cache-writes" in measure.output
    assert measure("--no-cache-writes") == 0
    assert find_marked_routes(front, path) == ROUTES
    assert measure("--check", models=()) == 0


@pytest.mark.parametrize(
    ("report", "refused", "why"),
    [
        (dropping(CREATION, READ, base=(CREATION, READ)), ROUTES, "no cache activity reported"),
        (dropping(READ, base=(CREATION, READ)), ROUTES, "no cache read was seen"),
        (dropping(CREATION, base=()), ROUTES, "unrelated to the prompt"),
        (when(is_stream, dropping(CREATION, READ)), STREAMS, "reads lost"),
        (when(lambda request: "thinking" in request, dropping(READ)), THINKING, "reads lost"),
        (when(is_adaptive, dropping(CREATION, READ)), THINKING, "adaptive thinking"),
        (when(is_adaptive, dropping(CREATION)), THINKING, "adaptive thinking"),
        (altered(lambda usage: usage | {INPUT: usage[INPUT] - 9 * (len(usage) > 2)}), ROUTES, "unrelated"),
        (when(is_adaptive, fold()), THINKING, "adaptive thinking"),
        (when(lambda request: "tools" in request, dropping(CREATION)), ROUTES, "a request with tools"),
        (
            when(lambda one: "tools" in one and is_adaptive(one), dropping(CREATION)),
            THINKING,
            "adaptive thinking",
        ),
        (doubling(READ), ROUTES, "unrelated to the prompt"),
        (doubling(CREATION, READ), ROUTES, "unrelated to the prompt"),
        (when(is_stream, doubling(*COUNTS)), STREAMS, "doubled"),
        (when(is_stream, lambda *_: {INPUT: 10, OUTPUT: 2}), STREAMS, "unrelated to the prompt"),
        (altered(lambda usage: usage | {MARKER_KEY: None}), ROUTES, "already marked"),
        (altered(lambda usage: usage | {INPUT: 1.5}), ROUTES, "unreadable"),
    ],
)
def test_what_cannot_be_repaired_is_refused_with_its_reason(front, measure, path, report, refused, why):
    front.put(Simulator(report, late_usage=False))
    assert measure() == 1
    assert why in measure.output
    assert {(shape["mode"], shape["thinking"]) for shape in load(path)} == ROUTES - refused
    if refused != ROUTES:
        assert find_marked_routes(front, path) == ROUTES - refused


@pytest.mark.parametrize(("folded", "marked"), [((), ROUTES), ((READ,), ROUTES - THINKING)], ids=str)
def test_adaptive_requests_with_a_route_and_cache_of_their_own(front, measure, path, folded, marked):
    plain = Simulator(fold())
    adaptive = Simulator(fold(*folded))
    front.put(pick=lambda: adaptive if is_adaptive(front.requests[-1]) else plain)
    measure()
    assert find_marked_routes(front, path) == marked


@pytest.mark.parametrize("tokens_per_word", [0.75, 1.11, 1.3, 3])
def test_an_estimating_tokenizer_never_gets_a_wrong_shape(front, measure, path, tokens_per_word):
    def report(truth, request):
        size = round(truth.prompt_tokens * tokens_per_word)
        written, read = (int(count * tokens_per_word) for count in truth[1:3])
        return {INPUT: size, CREATION: written, READ: read, OUTPUT: 1}

    front.put(Simulator(report, PrefixCache(minimum=0, automatic_block=16)))
    measure()
    assert all((one["cache_creation"], one["cache_read"]) == ("folded", "folded") for one in load(path))
    assert load(path) or tokens_per_word == 1.11  # its short probes happen to look exact


def test_one_member_does_not_spoil_its_group(front, measure, path):
    class WithoutThinking(Simulator):
        def answer(self, path, request):
            return refuse(400, "no") if "thinking" in request else super().answer(path, request)

    pins = deployment("c").headers
    front.put(
        deployment("a"), deployment("b", dropping(INPUT), late_usage=False), WithoutThinking(headers=pins)
    )
    assert measure() == 1
    assert sorted(shape["headers"]["x-litellm-model-id"] for shape in load(path)) == list("aaaacc")


def test_a_400_that_is_not_about_thinking_removes_nothing(front, measure, path):
    front.put(Simulator())
    measure()
    front.put(Simulator(), intercept=lambda _: len(front.requests) > 10 and refuse(400, "budget spent"))
    assert (measure(), len(load(path))) == (1, 4)


def test_what_was_added_by_hand_stays(front, measure, path):
    path.write_bytes(wire.shapes_file([wire.shape(front.url, extra_keys=["cost"], note="mine")]))
    front.put(Simulator())
    assert (measure("--check", models=()), measure()) == (0, 0)
    assert (load(path)[0]["extra_keys"], load(path)[0]["note"]) == (["cost"], "mine")


def test_a_loosely_pinned_shape_gives_way_to_a_new_deployment(front, measure, path):
    version = {"x-litellm-version": "1.88.6"}
    path.write_bytes(wire.shapes_file([wire.shape(front.url, headers=version)]))
    front.put(Simulator(headers=version), deployment("b", fold()))
    assert (measure(), len(load(path))) == (0, 8)


def test_counts_that_fit_two_treatments_are_ambiguous(front, measure, path):
    front.put(Simulator(fold(CREATION, READ), PrefixCache(minimum=0, automatic_block=1)))
    assert (measure(), load(path)) == (1, [])
    assert "ambiguous" in measure.output


def test_a_cache_that_fills_late_is_waited_for(front, measure, monkeypatch, waits):
    ticks = itertools.count()  # almost no time passes but the waits
    monkeypatch.setattr("usage_gateway.demo.cache.monotonic", lambda: sum(waits) + next(ticks) / 1000)
    front.put(Simulator(cache=PrefixCache(fill_seconds=2.5)))
    assert (measure(), waits[:2]) == (0, [1, 2])


@pytest.mark.slow
@pytest.mark.parametrize("order", ["round robin", "random"])
@pytest.mark.parametrize("shares_cache", [False, True])
def test_a_balanced_group_gets_a_shape_for_each_deployment(front, measure, path, order, shares_cache):
    caches = [PrefixCache()] * 3 if shares_cache else [PrefixCache() for _ in range(3)]
    members = [
        deployment(*pair, cache=caches.pop())
        for pair in [("a", fold()), ("b", fold(CREATION)), ("c", fold(READ))]
    ]
    chance = random.Random(1)
    front.put(*members, pick=(lambda: chance.choice(members)) if order == "random" else None)
    assert (measure(), len(load(path))) == (0, 12)
    assert find_marked_routes(front, path) == ROUTES
    assert measure("--check", models=()) == 0

    front.put(*members[:2])
    assert (measure("--check", models=()), measure(), len(load(path))) == (0, 0, 12)
    assert {one["headers"]["x-litellm-model-id"] for one in measure.report["idle"]} == {"c"}


def test_pins_that_never_repeat_cost_a_bounded_number_of_small_requests(front, measure, path, monkeypatch):
    monkeypatch.setattr("usage_gateway.measuring.probes.plan.REQUEST_LIMIT", 20)
    front.put(pick=lambda: deployment(uuid.uuid4().hex))
    assert (measure(), load(path), len(front.requests)) == (1, [], 80)
    assert "cache_control" not in json.dumps(front.requests)


def test_pins_and_extra_keys_are_recorded(front, measure, path):
    pins = {"llm_provider-x-litellm-model-id": "inner", "x-litellm-version": "1.88.6"}
    front.put(
        Simulator(
            altered(lambda usage: usage | {"cost": 0.001, "speed": "x"}), headers=pins | {"x-other": "1"}
        )
    )
    assert measure() == 0
    assert [(shape["headers"], shape["extra_keys"]) for shape in load(path)] == [(pins, ["cost"])] * 4


def test_a_model_that_rejects_thinking_is_no_failure(front, measure, path):
    front.put(
        Simulator(), intercept=lambda request: "thinking" in request and refuse(400, "no thinking here")
    )
    assert (measure(), len(load(path))) == (0, 2)
    assert "rejects thinking" in measure.output
    assert measure("--check") == 0


@pytest.mark.parametrize(
    "is_rejected",
    [is_adaptive, lambda request: request["max_tokens"] != 16],
    ids=["adaptive", "all but adaptive"],
)
def test_a_model_that_takes_only_some_options(front, measure, path, is_rejected):
    front.put(Simulator(), intercept=lambda request: is_rejected(request) and refuse(400, "no"))
    assert (measure(), len(load(path))) == (0, 4)


def test_the_plan_is_what_is_spent_and_a_dry_run_spends_nothing(front, measure, path):
    simulator = Simulator()
    tokens = []
    simulator.report = lambda truth, request: (
        tokens.append(truth.prompt_tokens) or fold(CREATION)(truth, request)
    )
    front.put(simulator)
    assert (measure("--dry-run"), front.requests, path.exists()) == (0, [], False)
    plan = measure.report["plan"]
    measure(text=True)
    assert (len(tokens), sum(tokens)) == (plan["requests"], pytest.approx(plan["input_tokens"], rel=0.05))
    assert "(97%)" in measure.output
    assert f"usage-gateway serve --upstream {front.url} --shapes {path}" in measure.output


def test_retry_after_is_honoured(front, measure, waits):
    refusals = [Response(status_code=529), Response(status_code=429, headers={"retry-after": "7"})]
    front.put(Simulator(), intercept=lambda _: refusals and refusals.pop())
    assert (measure(), waits) == (0, [7, 2])


@pytest.mark.parametrize(("answer", "status"), [(None, 0), (400, 1), (401, 2), (500, 1)])
def test_credentials_are_sent_and_never_shown(front, measure, path, monkeypatch, answer, status):
    monkeypatch.setenv("ANTHROPIC_API_KEY", f"{KEY}-1\n")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", f"{KEY}-2")
    front.put(Simulator(), intercept=lambda _: answer and refuse(answer, f"{KEY}-1 {KEY}-2 {KEY}-3\x1b[2J"))
    assert measure("--header", f"X-Own: {KEY}-3", text=bool(answer)) == status
    sent = [front.request_headers[name].decode() for name in (b"x-api-key", b"authorization", b"x-own")]
    assert sent == [f"{KEY}-1", f"Bearer {KEY}-2", f"{KEY}-3"]
    assert KEY not in measure.output + json.dumps(load(path))
    assert "\x1b" not in measure.output


def test_the_files_life(front, measure, path):
    others = [wire.shape(front.url, model="other", note="mine"), wire.shape("http://other.test")]
    path.write_bytes(wire.shapes_file(others))
    front.put(deployment("a"))
    assert measure() == 0
    first = path.read_bytes()
    assert (measure(), measure("--check"), path.read_bytes()) == (0, 0, first)

    front.put(deployment("a"), intercept=lambda _: refuse(503, "down"))
    assert (measure(), measure("--check"), path.read_bytes()) == (1, 1, first)

    front.put(deployment("a", when(is_stream, dropping(READ), fold())))
    assert (measure("--check"), path.read_bytes()) == (1, first)
    assert list_kinds(measure) == ["changed"] * 2 + ["removed"] * 2
    measure("--check", models=(), text=True)
    assert f"usage-gateway measure --upstream {front.url} --shapes {path} --model={MODEL}" in measure.output
    assert measure() == 1
    assert [shape for shape in load(path) if shape in others] == others
    assert [(one["mode"], one["cache_creation"]) for one in load(path) if one not in others] == [
        ("json", "excluded")
    ] * 2
    assert list(path.parent.iterdir()) == [path]


def test_a_corrupt_file_is_never_overwritten_and_nothing_is_spent(front, measure, path):
    front.put(Simulator())
    path.write_text("{ broken")
    assert (measure(), path.read_text(), front.requests) == (2, "{ broken", [])


def test_finished_models_are_saved_when_a_later_one_is_refused(front, measure, path):
    front.put(Simulator(), intercept=lambda request: request["model"] == "second" and refuse(403, "no"))
    assert (measure(models=(MODEL, "second")), len(load(path))) == (2, 4)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_saves_what_it_finished_and_says_so(listening, front, path, number):
    def interrupt(request):
        if request["model"] == "second" and front.requests[-2]["model"] == MODEL:
            run.send_signal(number)

    front.put(Simulator(), intercept=interrupt)
    flags = ["--upstream", front.url, "--shapes", path, "--model", MODEL, "--model", "second", "--json"]
    with subprocess.Popen(
        [*COMMAND, "measure", *flags, "--parallel=1"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as run:
        run.stderr.close()  # as `head` would
        report = json.load(run.stdout)
    assert (run.returncode, report["unfinished_models"], len(load(path))) == (130, ["second"], 4)


@pytest.mark.slow
def test_an_upstream_that_cannot_be_reached(path, capsys):
    with run_app(Simulator()) as url:
        pass
    assert main(["measure", "--upstream", url, "--model", MODEL, "--shapes", str(path)]) == 2
    assert "can't be reached" in capsys.readouterr().err


def test_an_upgrade_keeps_the_old_shapes_for_a_rollback_until_they_are_pruned(front, measure, path):
    old = deployment("a")
    new = deployment("a", fold(), "1.91.0")
    for release in (old, new):
        front.put(release)
        assert measure() == 0
    assert "disable_token_counter: true" in measure.output
    assert (measure("--check", models=()), list_kinds(measure), len(measure.report["idle"])) == (0, [], 4)
    assert find_marked_routes(front.put(old), path) == ROUTES
    front.put(new, intercept=lambda _: refuse(503, "down"))
    assert (measure("--prune"), len(load(path))) == (1, 8)
    front.put(new)
    assert (measure("--prune"), list_pins(path, "x-litellm-version")) == (0, ["1.91.0"] * 4)


def test_the_word_survives_a_key_rotation_and_is_in_the_repair_command(front, measure, path):
    front.put(deployment("a", has_writes=False))
    assert measure("--no-cache-writes") == 0
    front.put(deployment("b", has_writes=False))
    assert (measure("--check", models=()), list_kinds(measure)) == (1, ["added"] * 4)
    [command] = measure.report["repair_commands"]
    assert shlex.split(command)[-2:] == [f"--model={MODEL}", "--no-cache-writes"]
    assert (measure(), list_pins(path)) == (0, list("aaaabbbb"))


@pytest.mark.parametrize("says_so_on", ["/v1/messages", "/v1/chat/completions"])
def test_a_fallback_never_replaces_the_models_shapes(front, measure, path, says_so_on):
    class Fallback(Simulator):
        def answer(self, path, request):
            response = super().answer(path, request)
            if path == says_so_on:
                response.headers["x-litellm-attempted-fallbacks"] = "1"
            return response

    front.put(deployment("a"))
    measure()
    before = path.read_bytes()
    front.put(Fallback(fold(), headers=deployment("b").headers))
    assert (measure("--prune"), path.read_bytes(), list_kinds(measure)) == (1, before, ["unconfirmed"] * 4)
    assert "a fallback answered" in measure.output
    assert "cache_control" not in json.dumps(front.requests)


def test_a_file_with_no_traits_checks_clean_and_gains_them(front, measure, path):
    path.write_bytes(wire.shapes_file(wire.both_modes(front.url)))
    front.put(Simulator())
    assert (measure("--check", models=()), list_kinds(measure)) == (0, [])
    assert "measuring again gains traits" in measure.output
    assert (measure(), json.loads(path.read_text())["version"]) == (0, 2)
    assert [(one["traits"]["model"], one["traits"]["id_form"]) for one in load(path)] == [(MODEL, "msg_")] * 4


@pytest.mark.parametrize(("report", "shapes"), [(fold(), 8), (dropping(CREATION, READ), 4)])
def test_shapes_that_traits_tell_apart_are_both_kept(front, measure, path, report, shapes):
    class Renamed(Simulator):
        def answer(self, path, request):
            return super().answer(path, request | {"model": "another"})

    front.put(Simulator())
    measure()
    front.put(Renamed(report))
    measure()
    assert len(load(path)) == shapes
    assert find_marked_routes(front.put(Simulator()), path) == ROUTES


def test_a_wildcard_is_refused_before_anything_is_sent(front, measure):
    front.put(Simulator())
    assert (measure(models=["claude-*"]), front.requests) == (2, [])
    assert "a wildcard would never match" in measure.output


def test_ollama_needs_the_word_and_the_probes_fit_its_context(front, measure, path):
    front.put(Ollama())
    assert (measure(text=True), load(path)) == (1, [])
    assert "Ollama reports no cache counts, so add --no-cache" in measure.output
    assert "its context cut the probes to 2,700 tokens" in measure.output
    assert measure("--no-cache") == 0
    assert find_marked_routes(front, path) == ROUTES
    assert measure("--check", models=()) == 0


def test_vllm_is_told_its_flag_and_its_refusal_in_a_stream_leads_to_adaptive_thinking(front, measure, path):
    front.put(Vllm(has_details=False))
    assert measure() == 1
    assert {one["remedy"] for one in measure.report["cases"]} == {
        "start vLLM with --enable-prompt-tokens-details"
    }
    front.put(Vllm(context=4096))
    assert measure("--no-cache-writes") == 0
    assert find_marked_routes(front.put(Vllm()), path) == ROUTES


@pytest.mark.parametrize(
    ("product", "remedy"), [(Vllm, "--max-model-len"), (Ollama, "OLLAMA_CONTEXT_LENGTH")]
)
def test_a_context_too_short_for_any_probe_is_named(front, measure, product, remedy):
    front.put(product(context=512))
    assert measure("--no-cache") == 1
    assert all(
        "context is too short" in one["reason"] and remedy in one["remedy"] for one in measure.report["cases"]
    )


@pytest.mark.parametrize(("minimum", "cached"), [(1024, 1800), (2048, 3100), (4096, 5600)])
def test_an_estimate_is_doubted_and_a_prefix_too_short_to_cache_is_not(front, measure, path, minimum, cached):
    front.put(Simulator(cache=PrefixCache(minimum)))
    measure()
    long_words = build_block(0) | {"text": " words" * (minimum - 1)}
    assert marks(front, path, [long_words])
    assert marks(front, path, [build_block(9000, is_cacheable=False)])
    front.put(Simulator(lambda *_: {INPUT: 9, OUTPUT: 2}))
    assert not marks(front, path, [build_block(cached)])


def test_an_automatic_cache_gets_doubt_without_cache_control(front, measure, path):
    front.put(Simulator(cache=PrefixCache(automatic_block=128)))
    measure()
    front.put(Simulator(lambda *_: {INPUT: 9, OUTPUT: 2}))
    assert not marks(front, path, [build_block(1800, is_cacheable=False)])


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_the_upstreams_words_as_text(front, measure, monkeypatch, is_terminal):
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.setenv(name, str(int(is_terminal)))
    front.put(Simulator(), intercept=lambda _: refuse(500, "[/red] [bold]down"))
    assert measure(models=["[/m]"], text=True) == 1
    assert "[/red] [bold]down" in measure.output
    assert ("━" in measure.output, "[/m] (json): short" in measure.output) == (is_terminal, not is_terminal)


@pytest.mark.slow
def test_over_a_real_socket(listening, front, measure, path):
    front.put(Simulator())
    assert (measure(), len(load(path))) == (0, 4)


@pytest.mark.slow
def test_serve_does_not_load_rich():
    code = "import sys, usage_gateway.cli.main, usage_gateway.cli.serve; sys.exit('rich' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("flag", ["--measure-budget=0", "--measure-dollars=0", "--measure-dollars=$0.10"])
def test_a_budget_with_no_room_sends_no_probe(front, measure, path, flag):
    front.put(Simulator())
    assert measure(flag) == 1
    assert (front.requests, path.exists(), measure.report["unfinished_models"]) == ([], False, [MODEL])
    assert "has no room for" in measure.output


def test_the_models_that_the_budget_pays_for_are_saved(front, measure, path):
    front.put(Simulator())
    assert measure("--measure-budget=150000", models=["a", "b"]) == 1
    assert ({shape["model"] for shape in load(path)}, measure.report["unfinished_models"]) == ({"a"}, ["b"])
