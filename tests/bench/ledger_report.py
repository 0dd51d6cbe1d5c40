"""Times `report` on a made-up month, while another connection writes to the same ledger.

    python -m tests.bench.ledger_report --rows 1000000 10000000

The records are those of traffic through LiteLLM, with every field filled. With `--settled 1`, every
Messages request with one call is stored as unverified, and a measurement on each day settles it.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import accumulate, islice, product
from pathlib import Path

import psutil
from msgspec import structs

from tests.support import wire
from tests.support.ledgers import open_ledger
from tests.support.process import COMMAND, clean_environment
from tests.support.records import build_record
from usage_gateway.ledger.records import store_records
from usage_gateway.ledger.shapes import ShapesTable
from usage_gateway.records.clock import from_microseconds, to_microseconds
from usage_gateway.records.record import SettlingFacts
from usage_gateway.shapes.model import Shape
from usage_gateway.usage.buckets import INPUT
from usage_gateway.usage.charges import Caveat, Certainty, Charge
from usage_gateway.usage.verdicts import Outcome

MONTH, START, LENGTH = "2026-12", datetime(2026, 12, 1, tzinfo=UTC), timedelta(days=31)
UPSTREAM, MODES = "http://litellm.internal:4000", ("json", "stream")
TENANTS, KEYS_OF_A_TENANT, REQUESTS_OF_A_SESSION = 500, 4, 10
# Each model's share of the requests. Among them are long-prompt rates, rates by the hour, and no rates.
MODELS = {
    "claude-sonnet-4-6": 30,
    "claude-opus-4-8": 20,
    "claude-haiku-5-5": 15,
    "gpt-5.4": 12,
    "gpt-5.6-sol": 8,
    "text-embedding-3-small": 6,
    "gemini/gemini-2.5-pro": 4,
    "deepseek/deepseek-v4-pro": 3,
    "local-llama": 2,
}
LITELLM = {
    "upstream": UPSTREAM,
    "mode": "stream",
    "thinking": False,
    "duration_ms": 4321.5,
    "ttfb_ms": 987.6,
    "request_id": "0" * 36,
    "deployment": "0" * 64,
    "litellm_version": "1.108.22",
    "shape_id": "0" * 12,
    "stop_reason": "end_turn",
    "request_bytes": 50_000,
    "api_host": "api.anthropic.com",
}
CASES = {
    "table": [],
    "html": ["--format", "html"],
    "json by day and key": ["--by", "day,key", "--format", "json"],
    "csv by session": ["--by", "session", "--format", "csv"],
}


def invent_call(chance, model):
    prompt = min(int(chance.lognormvariate(10, 1.2)), 900_000) + 1
    if "embedding" in model:
        return Charge(model, prompt // 20, 0, 0, 0)
    is_claude = model.startswith("claude")
    read = int(prompt * chance.random()) if chance.random() < 0.8 else 0
    written = int((prompt - read) * 0.9) if is_claude else 0
    return Charge(
        model,
        prompt - read - written,
        written,
        read,
        chance.randrange(1, 3000),
        cache_write_1h_tokens=written if chance.random() < 0.2 else 0,
        web_search_requests=2 if is_claude and chance.random() < 0.02 else 0,
        service_tier="flex" if model.startswith("gpt") and chance.random() < 0.1 else "standard",
        speed="fast" if "opus" in model and chance.random() < 0.1 else None,
        inference_geo=chance.choices(["global", "us"], [19, 1])[0] if is_claude else None,
    )


def invent_unmeasured(chance, call):
    """The fields of a record from a layer that folds writes, before it was measured."""
    usage = {key: count for key, count in call.buckets._asdict().items() if count}
    usage[INPUT] = call.input_tokens + call.cache_creation_input_tokens
    size = 4 * call.buckets.prompt_tokens
    return {
        "certainty": Certainty.UNVERIFIED,
        "caveat": Caveat.NOT_MEASURED,
        "outcome": Outcome.NO_SHAPE,
        "mode": chance.choice(MODES),
        "thinking": chance.random() < 0.5,
        "upstream_usage": usage,
        "settling_facts": SettlingFacts({}, None, size, size),
    }


def invent_request(chance, settled):
    """The records of one request, or of a background response and its two fetches."""
    model, luck = chance.choices(list(MODELS), list(MODELS.values()))[0], chance.random()
    call = invent_call(chance, model)
    fields = LITELLM | {"served_model": model, "charges": (call,), "usage": call.buckets.as_usage()}
    fields |= {"upstream_usage": fields["usage"], "reason": f"{model} (stream) [0123456789ab] [1.108.22]"}
    if model.startswith("gpt"):
        fields |= {"path": "/v1/responses", "reason": None}
    states = [{"double_counted_tokens": fields["charges"][0].cache_creation_input_tokens}]
    if luck < 0.02:
        states = [{"certainty": Certainty.FREE, "charges": ()}]
    elif luck < 0.025:
        states = [{"certainty": Certainty.UNKNOWN, "caveat": Caveat.NO_ANSWER, "charges": ()}]
    elif luck < 0.045:
        states = [{"certainty": Certainty.PARTIAL, "caveat": Caveat.CUT_SHORT}]
    elif luck < 0.055:
        states = [{"certainty": Certainty.UNVERIFIED, "caveat": Caveat.NOT_MEASURED}]
    elif luck < 0.07 and model.startswith("claude"):
        states = [{"charges": (*fields["charges"], invent_call(chance, "claude-fable-5"))}]
    elif luck < 0.07 and model.startswith("gpt"):
        creation = {"certainty": Certainty.UNKNOWN, "caveat": Caveat.IN_BACKGROUND, "charges": ()}
        states = [creation, {"is_fetch": True}, {"is_fetch": True}]
    elif model.startswith("claude") and luck > 1 - settled:
        states = [invent_unmeasured(chance, fields["charges"][0])]
    return [build_record(model, **fields | state) for state in states]


def invent_records(count, settled):
    """A tenant's share of the requests falls with its rank, and each tenant uses every model."""
    chance = random.Random(1)
    requests = [invent_request(chance, settled) for _ in range(min(count, 30_000))]
    shares = list(accumulate(1 / rank for rank in range(1, TENANTS + 1)))
    start, step, serial = to_microseconds(START), LENGTH / timedelta(microseconds=count), 0
    while True:
        tenant = chance.choices(range(TENANTS), cum_weights=shares)[0]
        key = (tenant * KEYS_OF_A_TENANT + chance.randrange(KEYS_OF_A_TENANT) + 1) * 0x1F3A5C7E91
        names = {"tenant": f"team-{tenant:03}", "key_hash": f"{key:012x}"}
        names["session"] = f"{chance.getrandbits(144):036x}"
        for request in chance.choices(requests, k=REQUESTS_OF_A_SESSION):
            response_id = f"resp_{chance.getrandbits(128):032x}"
            for record in request:
                started_us, serial = start + int(serial * step), serial + 1
                moment = from_microseconds(started_us)
                own = {"id": f"{started_us * 1000:016x}{serial:016x}", "started_at": moment, "time": moment}
                yield structs.replace(record, response_id=response_id, **names, **own)


def generate_ledger(flag, count, settled=0):
    records = islice(invent_records(count, settled), count)
    with open_ledger(flag, create=True) as database:
        while batch := list(islice(records, 20_000)):
            store_records(database, batch)
        for model, mode, thinking in product(MODELS if settled else (), MODES, (False, True)):
            shape = Shape.model_validate(wire.shape(UPSTREAM, mode, model=model, thinking=thinking))
            for day in range(1, LENGTH.days + 1):
                at_us = to_microseconds(START + timedelta(days=day))
                ShapesTable(UPSTREAM).confirm(database, shape, at_us, is_new=True)


@contextmanager
def keep_writing(flag):
    """Commits a record every 5 ms, as a gateway would. Gives the seconds that each commit took."""
    waits, stop = [], threading.Event()

    def write():
        with open_ledger(flag, create=True) as database:
            while not stop.wait(0.005):
                record, began = build_record(started_at=START + 2 * LENGTH), time.perf_counter()
                store_records(database, [record])
                waits.append(time.perf_counter() - began)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield waits
    finally:
        stop.set()
        writer.join()


# Linux gives a new process its parent's peak memory, so a small parent starts the command and reports on it.
LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print([time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss])
"""


def count_busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def time_report(flag, flags):
    """The whole command, with its start-up."""
    command = [sys.executable, "-c", LAUNCHER, *COMMAND, "report", "--ledger", str(flag), "--month", MONTH]
    busy_before = count_busy_seconds()
    with keep_writing(flag) as waits:
        output = subprocess.check_output([*command, *flags], env=clean_environment())
    seconds, cpu_seconds, peak_kib = json.loads(output)
    return {
        "seconds": round(seconds, 2),
        "cpu_seconds": round(cpu_seconds, 2),
        # The time means little if other programs took much.
        "other_cpu_seconds": round(count_busy_seconds() - busy_before - cpu_seconds, 2),
        "peak_mb": round(peak_kib * 1024 / 1e6),
        "slowest_write_ms": round(max(waits) * 1000, 1),
    }


def measure(count, folder=None, rounds=3, settled=0):
    """The round with the median time, for each case."""
    with tempfile.TemporaryDirectory(dir=folder) as name:
        path = Path(name) / "ledger.db"
        generate_ledger(path, count, settled)
        os.sync()  # or the writer's first checkpoint would wait for all of this
        for case, flags in CASES.items():
            timings = sorted((time_report(path, flags) for _ in range(rounds)), key=lambda t: t["seconds"])
            yield {"rows": count, "case": case, "row_bytes": path.stat().st_size // count} | timings[
                rounds // 2
            ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", help="where to make the ledger, which is deleted afterwards")
    parser.add_argument("--settled", type=float, default=0, help="the share of Messages to settle")
    arguments = parser.parse_args()
    for count in arguments.rows:
        for result in measure(count, arguments.folder, arguments.rounds, arguments.settled):
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
