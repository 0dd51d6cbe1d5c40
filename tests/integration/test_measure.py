"""`measure`, then serving, against simulated upstreams whose truth is known."""

import itertools
import json
import random
import signal
import subprocess
import uuid

import httpx
import pytest
from starlette.responses import Response

from tests.support import wire
from tests.support.core import load_registry
from tests.support.process import COMMAND
from tests.support.wire import COUNTS, CREATION, INPUT, MARKER_KEY, MODEL, OUTPUT, READ
from usage_gateway.cli.main import main
from usage_gateway.config.settings import Settings
from usage_gateway.demo.background import run_app
from usage_gateway.demo.cache import PrefixCache
from usage_gateway.demo.simulator import Simulator, fold, refuse
from usage_gateway.measure.upstream import Upstream
from usage_gateway.server.app import create_app, create_gateway

pytestmark = pytest.mark.anyio

CASES = set(itertools.product(["json", "stream"], [False, True]))
STREAMS = {case for case in CASES if case[0] == "stream"}
THINKING = {case for case in CASES if case[1]}
KEY = "sk-secret-key"


class Front(Simulator):
    """Hands each request to `pick()`, unless `intercept` answers it first."""

    def answer(self, path, request):
        self.requests.append(request)
        if response := self.intercept(request):
            return response
        self.member = self.pick()
        return self.member.answer(path, request)

    async def __call__(self, scope, receive, send):
        self.request_headers = dict(scope["headers"])
        await super().__call__(scope, receive, send)

    def put(self, *members, intercept=lambda request: None, pick=None):
        self.requests, self.intercept = [], intercept
        self.pick = pick or itertools.cycle(members).__next__


@pytest.fixture(scope="module")
def front():
    front = Front()
    with run_app(front) as front.url:
        yield front


@pytest.fixture
def waits(monkeypatch):
    """Each wait is noted and not slept."""
    noted = []
    monkeypatch.setattr(Upstream, "wait", lambda self, seconds, why: noted.append(seconds))
    return noted


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shapes.json"


@pytest.fixture
def measure(front, path, capsys, waits):
    def measure(*flags, models=(MODEL,)):
        named = [f"--model={model}" for model in models]
        status = main(["measure", "--upstream", front.url, "--shapes", str(path), *named, *flags])
        captured = capsys.readouterr()
        measure.stdout, measure.output = captured.out, " ".join((captured.out + captured.err).split())
        return status

    return measure


def load(path):
    return json.loads(path.read_text())["shapes"] if path.exists() else []


async def find_marked_cases(front, path):
    """Serves cold, warm, mixed and uncached prompts. Fails on any marked count that is not the truth."""
    gateway = create_gateway(Settings(upstream=front.url), load_registry(front.url, load(path)))
    marked = {case: set() for case in CASES}
    transport = httpx.ASGITransport(create_app(gateway))
    async with (
        gateway.upstreams["anthropic"].transport,
        httpx.AsyncClient(transport=transport, base_url="http://gateway") as client,
    ):
        for mode, thinking in sorted(CASES):
            first, second = (
                {
                    "type": "text",
                    "text": uuid.uuid4().hex + " word" * size,
                    "cache_control": {"type": "ephemeral"},
                }
                for size in (4500, 700)
            )
            for system in ([first], [first], [first], [first, second], []):
                extra = {"thinking": {"type": "adaptive"}} if thinking else {}
                answer = await client.post(
                    "/v1/messages", json=wire.request(mode == "stream", system=system, **extra)
                )
                usage = wire.merge(answer.content) if mode == "stream" else answer.json()["usage"]
                marked[mode, thinking].add(MARKER_KEY in usage)
                assert MARKER_KEY not in usage or wire.counts(usage) == front.member.last_truth
    assert all(len(answers) == 1 for answers in marked.values())
    return {case for case, answers in marked.items() if True in answers}


def when(condition, then, otherwise=None):
    return lambda truth, request: (then if condition(request) else otherwise or fold(CREATION))(
        truth, request
    )


def altered(change, base=(CREATION,)):
    return lambda truth, request: change(fold(*base)(truth, request))


def dropping(*keys, base=(CREATION,)):
    return altered(lambda usage: {key: n for key, n in usage.items() if key not in keys}, base)


def doubling(*keys):
    return altered(lambda usage: {key: n * (2 if key in keys else 1) for key, n in usage.items()})


def is_stream(request):
    return request["stream"]


def is_adaptive(request):
    return request.get("thinking", {}).get("type") == "adaptive"


def deployment(name, report=None, **fields):
    headers = {"x-litellm-version": "1.88.6", "x-litellm-model-id": name}
    return Simulator(report or fold(CREATION), headers=headers, **fields)


@pytest.mark.parametrize("folded", [(), (CREATION,), (READ,), (CREATION, READ)], ids=str)
@pytest.mark.parametrize(
    ("late_usage", "cache"),
    [
        (False, {"minimum": 4096}),
        (True, {}),
        (True, {"automatic_block": 128}),
        (False, {"automatic_block": 64, "minimum": 0}),
    ],
    ids=str,
)
async def test_each_treatment_is_found_and_repaired(front, measure, path, folded, late_usage, cache):
    front.put(Simulator(fold(*folded), PrefixCache(**cache), late_usage=late_usage))
    assert measure() == 0, measure.output
    assert await find_marked_cases(front, path) == CASES


async def test_json_and_streams_may_differ(front, measure, path):
    front.put(Simulator(when(is_stream, fold(READ))))
    assert measure() == 0
    assert await find_marked_cases(front, path) == CASES


@pytest.mark.parametrize("folded", [(), (READ,)], ids=str)
async def test_a_cache_with_no_writes_needs_the_operators_word(front, measure, path, folded):
    front.put(Simulator(fold(*folded), PrefixCache(minimum=0, automatic_block=1), has_writes=False))
    assert (measure(), load(path)) == (1, [])
    assert "--no-cache-writes" in measure.output
    assert measure("--no-cache-writes") == 0
    assert await find_marked_cases(front, path) == CASES
    assert measure("--check", models=()) == 0


@pytest.mark.parametrize(
    ("report", "refused", "why"),
    [
        (dropping(CREATION, READ, base=(CREATION, READ)), CASES, "no cache activity reported"),
        (dropping(READ, base=(CREATION, READ)), CASES, "no cache read was seen"),
        (dropping(CREATION, base=()), CASES, "unrelated to the prompt"),
        (when(is_stream, dropping(CREATION, READ)), STREAMS, "reads lost"),
        (when(lambda request: "thinking" in request, dropping(READ)), THINKING, "reads lost"),
        (when(is_adaptive, dropping(CREATION, READ)), THINKING, "adaptive thinking"),
        (when(is_adaptive, dropping(CREATION)), THINKING, "adaptive thinking"),
        (altered(lambda usage: usage | {INPUT: usage[INPUT] - 9 * (len(usage) > 2)}), CASES, "unrelated"),
        (when(is_adaptive, fold()), THINKING, "adaptive thinking"),
        (doubling(READ), CASES, "unrelated to the prompt"),
        (doubling(CREATION, READ), CASES, "unrelated to the prompt"),
        (when(is_stream, doubling(*COUNTS)), STREAMS, "doubled"),
        (when(is_stream, lambda *_: {INPUT: 10, OUTPUT: 2}), STREAMS, "unrelated to the prompt"),
        (altered(lambda usage: usage | {MARKER_KEY: None}), CASES, "already marked"),
        (altered(lambda usage: usage | {INPUT: 1.5}), CASES, "unreadable"),
    ],
)
async def test_what_cannot_be_repaired_is_refused_with_its_reason(front, measure, path, report, refused, why):
    front.put(Simulator(report, late_usage=False))
    assert measure() == 1
    assert why in measure.output
    assert {(shape["mode"], shape["thinking"]) for shape in load(path)} == CASES - refused
    if refused != CASES:
        assert await find_marked_cases(front, path) == CASES - refused


@pytest.mark.parametrize(("folded", "marked"), [((), CASES), ((READ,), CASES - THINKING)], ids=str)
async def test_adaptive_requests_with_a_route_and_cache_of_their_own(front, measure, path, folded, marked):
    plain, adaptive = Simulator(fold()), Simulator(fold(*folded))
    front.put(pick=lambda: adaptive if is_adaptive(front.requests[-1]) else plain)
    measure()
    assert await find_marked_cases(front, path) == marked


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


def test_a_cache_that_fills_late_is_waited_for(front, measure, monkeypatch):
    clock = itertools.count()  # a second passes with each request
    monkeypatch.setattr("usage_gateway.demo.cache.monotonic", clock.__next__)
    front.put(Simulator(cache=PrefixCache(fill_seconds=2.5)))
    assert measure() == 0


@pytest.mark.parametrize("order", ["round robin", "random"])
@pytest.mark.parametrize("shares_cache", [False, True])
async def test_a_balanced_group_gets_a_shape_for_each_deployment(front, measure, path, order, shares_cache):
    caches = [PrefixCache()] * 3 if shares_cache else [PrefixCache() for _ in range(3)]
    members = [
        deployment(*pair, cache=caches.pop())
        for pair in [("a", fold()), ("b", fold(CREATION)), ("c", fold(READ))]
    ]
    chance = random.Random(1)
    front.put(*members, pick=(lambda: chance.choice(members)) if order == "random" else None)
    assert (measure(), len(load(path))) == (0, 12)
    assert await find_marked_cases(front, path) == CASES
    assert measure("--check", models=()) == 0

    front.put(*members[:2])
    assert (measure("--check", models=()), measure(), len(load(path))) == (1, 0, 12)
    assert "unconfirmed" in measure.output


def test_pins_that_never_repeat_cost_a_bounded_number_of_small_requests(front, measure, path, monkeypatch):
    monkeypatch.setattr("usage_gateway.measure.experiment.REQUEST_LIMIT", 20)
    front.put(pick=lambda: deployment(uuid.uuid4().hex))
    assert (measure(), load(path), len(front.requests)) == (1, [], 80)
    assert "cache_control" not in json.dumps(front.requests)


def test_pins_and_extra_keys_are_recorded(front, measure, path):
    pins = {"llm_provider-x-litellm-model-id": "inner", "x-litellm-version": "1.88.6"}
    front.put(
        Simulator(altered(lambda usage: usage | {"cost": 1, "speed": "x"}), headers=pins | {"x-other": "1"})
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
    simulator, tokens = Simulator(), []
    simulator.report = lambda truth, request: (
        tokens.append(truth.prompt_tokens) or fold(CREATION)(truth, request)
    )
    front.put(simulator)
    assert (measure("--dry-run", "--json"), front.requests, path.exists()) == (0, [], False)
    plan = json.loads(measure.stdout)["plan"]
    measure()
    assert (len(tokens), sum(tokens)) == (plan["requests"], pytest.approx(plan["input_tokens"], rel=0.05))
    assert "(99%)" in measure.output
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
    assert measure("--header", f"X-Own: {KEY}-3") == status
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
    assert (measure("--check", "--json"), path.read_bytes()) == (1, first)
    assert (
        sorted(change["kind"] for change in json.loads(measure.stdout)["changes"])
        == ["changed"] * 2 + ["removed"] * 2
    )
    measure("--check", models=())
    assert f"usage-gateway measure --upstream {front.url} --shapes {path} --model={MODEL}" in measure.output
    assert measure() == 1
    assert [shape for shape in load(path) if shape in others] == others
    assert [(one["mode"], one["cache_creation"]) for one in load(path) if one not in others] == [
        ("json", "excluded")
    ] * 2
    assert list(path.parent.iterdir()) == [path]


def test_an_upgrade_replaces_the_old_pins(front, measure, path):
    for version in ("1.88.6", "1.91.0"):
        front.put(Simulator(headers={"x-litellm-version": version}))
        assert measure() == 0
    assert [shape["headers"] for shape in load(path)] == [{"x-litellm-version": "1.91.0"}] * 4


def test_a_corrupt_file_is_never_overwritten_and_nothing_is_spent(front, measure, path):
    front.put(Simulator())
    path.write_text("{ broken")
    assert (measure(), path.read_text(), front.requests) == (2, "{ broken", [])


def test_finished_models_are_saved_when_a_later_one_is_refused(front, measure, path):
    front.put(Simulator(), intercept=lambda request: request["model"] == "second" and refuse(403, "no"))
    assert (measure(models=(MODEL, "second")), len(load(path))) == (2, 4)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_saves_what_it_finished_and_says_so(front, path, number):
    def interrupt(request):
        if request["model"] == "second" and len(front.requests) == 23:
            run.send_signal(number)

    front.put(Simulator(), intercept=interrupt)
    flags = ["--upstream", front.url, "--shapes", path, "--model", MODEL, "--model", "second", "--json"]
    with subprocess.Popen(
        [*COMMAND, "measure", *flags], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        run.stderr.close()  # as `head` would
        report = json.load(run.stdout)
    assert (run.returncode, report["unfinished_models"], len(load(path))) == (130, ["second"], 4)


def test_an_upstream_that_cannot_be_reached(path, capsys):
    with run_app(Simulator()) as url:
        pass
    assert main(["measure", "--upstream", url, "--model", MODEL, "--shapes", str(path)]) == 2
    assert "can't be reached" in capsys.readouterr().err
