"""100,000 mixed requests, one in ten with a fault or a cancellation. Run with `pytest -m heavy`.

SOAK_REQUESTS sets another number.
"""

import asyncio
import json
import os
import random
import socket
import struct
from collections import Counter

import aiohttp
import psutil
import pytest

from tests.integration.conftest import assert_clean
from tests.support import process, wire
from tests.support.ledgers import read_lines
from tests.support.reports import read_report
from tests.support.sockets import CHAT, ENDPOINTS, MESSAGES, chunk, head, response
from tests.support.wire import MARKER, MARKER_KEY

pytestmark = [pytest.mark.heavy, pytest.mark.anyio]

WARM_UP, REQUESTS, CALLERS = 20_000, int(os.environ.get("SOAK_REQUESTS", 100_000)), 32
FAULTS = ("reset", "truncate", "garbage", "overloaded", "leave_waiting", "leave_reading", "leave_sending")

# The real command, with a signal that makes it say how many tasks and exchanges are alive.
COUNTING_COMMAND = """
import asyncio, gc, os, signal, sys
from usage_gateway.cli.main import main
def count(*_):
    gc.collect()
    kinds = [type(one).__name__ for one in gc.get_objects()]
    alive = len(asyncio.all_tasks()), kinds.count("Exchange"), kinds.count("ClientConnection")
    os.write(2, f"usage-gateway: alive {alive}\\n".encode())
signal.signal(signal.SIGUSR1, count)
sys.exit(main())
"""


def plan(number):
    chance = random.Random(number)
    fault = chance.choice(FAULTS) if number % 10 == 0 else None
    truth = (number + 1, chance.randrange(9000), chance.randrange(9000), chance.randrange(900))
    return chance.choice([MESSAGES, *ENDPOINTS]), chance.choice(["json", "stream"]), fault, truth


def build_answer(number):
    path, mode, _, truth = plan(number)
    if path == MESSAGES:
        said, words = wire.fold(truth, "folded", "excluded"), f"for {number}."
        if mode == "json":
            return json.dumps(wire.message(said, words)).encode()
        return wire.stream(wire.usage("0/0/0"), said, words)
    prompt, output = (
        ("prompt_tokens", "completion_tokens") if path == CHAT else ("input_tokens", "output_tokens")
    )
    details = {"cache_write_tokens": truth[1], "cached_tokens": truth[2]}
    usage = {prompt: sum(truth[:3]), output: truth[3], f"{prompt}_details": details}
    document = json.dumps({"text": f"for {number}.", "usage": usage}).encode()
    return document if mode == "json" else b"data: %s\n\ndata: [DONE]\n\n" % document


async def play_upstream(reader, writer):
    try:
        while True:
            lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().splitlines()[1:-1]
            headers = dict(line.split(": ") for line in lines)
            await reader.readexactly(int(headers["content-length"]))
            number = int(headers["x-number"])
            _, mode, fault, _ = plan(number)
            body = build_answer(number)
            if fault in (None, "overloaded"):
                writer.write(response(body, mode, status="529 Busy" if fault else "200 OK"))
                continue
            if fault != "leave_waiting":
                writer.write(
                    b"garbage\r\n\r\n" if fault == "garbage" else head(mode) + chunk(body[: len(body) // 2])
                )
            if fault.startswith("leave"):
                await reader.read()
            elif fault == "reset":
                writer.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
            return
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    finally:
        writer.close()


async def call(session, number):
    path, mode, fault, truth = plan(number)
    body, headers = json.dumps(wire.request(mode == "stream")).encode(), {"x-number": str(number)}
    if fault == "leave_sending":
        headers["content-length"] = str(len(body) + 1)
    try:
        async with (
            asyncio.timeout(0.1 if fault and fault.startswith("leave") else 60),
            session.post(path, data=body, headers=headers) as answer,
        ):
            got = await answer.read()
    except (TimeoutError, aiohttp.ClientError):
        assert fault, number
        return
    assert answer.status == (529 if fault == "overloaded" else 502 if fault else 200), (number, got)
    if path == MESSAGES and not fault:
        usage = json.loads(got)["usage"] if mode == "json" else wire.merge(got)
        assert (wire.counts(usage), usage[MARKER_KEY], b"for %d." % number in got) == (truth, MARKER, True)
    elif answer.status != 502:
        assert got == build_answer(number)


async def load(gateway, numbers):
    async def work():
        for number in remaining:
            await call(session, number)

    remaining = iter(numbers)
    async with aiohttp.ClientSession(gateway.url) as session:
        await asyncio.gather(*(work() for _ in range(CALLERS)))


async def settle(gateway):
    """Memory in MB, open descriptors, and what is alive, once idle upstream connections have expired."""
    await asyncio.sleep(10)
    alive = gateway.ask_script("alive")
    watched = psutil.Process(gateway.process.pid)
    return watched.memory_info().rss / 2**20, watched.num_fds(), alive


async def back_up_soon(ledger, backup):
    await asyncio.sleep(2)
    done = await asyncio.to_thread(process.run_command, "ledger", "backup", backup, "--ledger", ledger)
    assert done.returncode == 0, done.stderr


def check_restoring(folder):
    """The backup restores to its own bill, and with the usage log to that of the whole soak."""

    def restore(name):
        done = process.run_command("ledger", "import", folder / name, "--ledger", folder / "restored")
        assert done.returncode == 0, done.stderr

    def read_bill(name):
        return read_report(folder / name, since="2020-01-01", by="certainty,model")["rows"]

    restore("backup")
    restored, original = read_lines(folder / "restored"), read_lines(folder / "ledger")
    assert WARM_UP < len(restored) < len(original)
    assert {line for line in original if int(json.loads(line)["tenant"]) < WARM_UP} <= set(restored)
    assert read_bill("restored") == read_bill("backup")
    restore("log")
    assert read_bill("restored") == read_bill("ledger") != []


async def test_soak(tmp_path):
    async with await asyncio.start_server(play_upstream, "127.0.0.1", 0) as upstream:
        url = f"http://127.0.0.1:{upstream.sockets[0].getsockname()[1]}"
        flags = [
            "--upstream",
            url,
            "--tenant-header",
            "x-number",
            "--metrics-port",
            0,
            "--ledger",
            tmp_path / "ledger",
        ]
        with process.serve(*flags, shapes=wire.both_modes(url), script=COUNTING_COMMAND) as gateway:
            await load(gateway, range(WARM_UP))
            memory_before, *before = await settle(gateway)
            backing_up = asyncio.create_task(back_up_soon(tmp_path / "ledger", tmp_path / "backup"))
            await load(gateway, range(WARM_UP, WARM_UP + REQUESTS))
            backing_up.result()  # it has ended under load
            memory_after, *after = await settle(gateway)
            print(f"memory {memory_before:.1f} -> {memory_after:.1f} MiB; {before} -> {after}")
            assert after == before
            assert memory_after < memory_before + 5
            assert_clean(gateway)
            rows = read_lines(tmp_path / "ledger")
            assert sorted(rows) == sorted(gateway.stdout.splitlines())
            (tmp_path / "log").write_text(gateway.stdout)

    check_restoring(tmp_path)
    seen = Counter(check_record(json.loads(line)) for line in rows)
    assert max(seen.values()) == 1
    # A caller that leaves may do so before its request was ever sent.
    assert all(seen[number] or plan(number)[2].startswith("leave") for number in range(WARM_UP + REQUESTS))


def check_record(record):
    """Returns the request's number."""
    number = int(record["tenant"])
    _, _, fault, truth = plan(number)
    assert record["complete"] == (fault in (None, "overloaded")), record
    assert (record["usage"] and wire.counts(record["usage"])) == (None if fault else truth), record
    assert [wire.counts(charge) for charge in record["charges"]] == ([] if fault else [truth]), record
    expected = {None: ["exact"], "overloaded": ["free"], "leave_sending": ["free"]}.get(fault, ["unknown"])
    assert record["certainty"] in expected or (record["status"], record["certainty"]) == (499, "free"), record
    return number
