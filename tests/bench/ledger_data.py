"""Two made-up months for `ledger_report`, and what is true of them.

The first is traffic through LiteLLM, with every field filled. The second is two-turn conversations with
Anthropic's own API, of which every tenth has a clock in its system prompt.
"""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from itertools import accumulate, islice, product

import psycopg
from msgspec import structs

from tests.support import wire
from tests.support.ledgers import open_ledger
from tests.support.records import build_record
from usage_gateway.demo.vendor_report import TrueCall, simulate_reports
from usage_gateway.ledger.migrations import migrate
from usage_gateway.ledger.postgres import SCHEMA
from usage_gateway.ledger.records import store_records
from usage_gateway.ledger.rows import COLUMNS, compute_revision, make_row
from usage_gateway.ledger.shapes import ShapesTable
from usage_gateway.ledger.sqlite import SqliteDatabase
from usage_gateway.prices.book import PriceBook
from usage_gateway.records.clock import from_microseconds, to_microseconds
from usage_gateway.records.log import format_line
from usage_gateway.records.record import SettlingFacts
from usage_gateway.shapes.model import Shape
from usage_gateway.usage.buckets import INPUT
from usage_gateway.usage.charges import Caveat, Certainty, Charge
from usage_gateway.usage.fingerprints import Fingerprints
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
    "litellm_version": "1.108.22",
    "shape_id": "0" * 12,
    "stop_reason": "end_turn",
    "request_bytes": 50_000,
}
HOSTS = {
    "claude": "api.anthropic.com",
    "gemini": "generativelanguage.googleapis.com",
    "deepseek": "api.deepseek.com",
    "local": "vllm.internal",
    "": "api.openai.com",
}
STATING_SHARE = 0.25  # of the requests are not streams, so LiteLLM states their cost
OPUS, OPUS_RATES, PREFIX_TOKENS = "claude-opus-4-8", ("5", "25"), 20_000
CONVERSATIONS_FOR_A_CLOCK = 10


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


def invent_request(chance, settled, book):
    """The records of one request, or of a background response and its two fetches."""
    model, luck = chance.choices(list(MODELS), list(MODELS.values()))[0], chance.random()
    call = invent_call(chance, model)
    fields = LITELLM | {"served_model": model, "charges": (call,), "usage": call.buckets.as_usage()}
    fields |= {"upstream_usage": fields["usage"], "reason": f"{model} (stream) [0123456789ab] [1.108.22]"}
    fields["deployment"] = sha256(model.encode()).hexdigest()
    fields["api_host"] = next(host for start, host in HOSTS.items() if model.startswith(start))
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
    elif chance.random() < STATING_SHARE:
        (cost,) = book.price(build_record(model, START, **fields))
        states[0] |= {"mode": "json", "stated_cost": float(cost.amount) or None}
    return [build_record(model, **fields | state) for state in states]


def invent_records(count, settled):
    return islice(_invent_endless_records(count, settled), count)


def _invent_endless_records(count, settled):
    """A tenant's share of the requests falls with its rank, and each tenant uses every model."""
    chance, book = random.Random(1), PriceBook()
    requests = [invent_request(chance, settled, book) for _ in range(min(count, 30_000))]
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


def split_into_batches(records):
    while batch := list(islice(records, 20_000)):
        yield batch


def generate_ledger(flag, count, settled=0):
    """Returns each tenant's requests and output tokens. `settled` is the share of Messages to settle."""
    requests, output_tokens, fetched = Counter(), Counter(), None
    with open_ledger(flag, create=True) as database:
        for batch in split_into_batches(invent_records(count, settled)):
            store_records(database, batch)
            for record in batch:
                requests[record.tenant] += 1
                if record.response_id != fetched:  # a second fetch is free
                    output_tokens[record.tenant] += sum(one.output_tokens for one in record.charges)
                fetched = record.response_id if record.is_fetch else None
        for model, mode, thinking in product(MODELS if settled else (), MODES, (False, True)):
            shape = Shape.model_validate(wire.shape(UPSTREAM, mode, model=model, thinking=thinking))
            for day in range(1, LENGTH.days + 1):
                at_us = to_microseconds(START + timedelta(days=day))
                ShapesTable(UPSTREAM).confirm(database, shape, at_us, is_new=True)
    return requests, output_tokens


def generate_old_ledger(path, count, settled=0):
    """The same month in the tables of release 0.3.0, which kept log lines."""
    with SqliteDatabase(path, create=True) as database:
        migrate(database, 2)
        for batch in split_into_batches(invent_records(count, settled)):
            rows = [(one.id, compute_revision(one), format_line(one).decode()) for one in batch]
            with database.transaction():
                database.execute_many("INSERT INTO records VALUES (?, ?, ?)", rows)


def generate_postgres_ledger(url, count, settled=0):
    open_ledger(url, create=True).close()
    with psycopg.connect(url, autocommit=True) as connection:
        with connection.cursor().copy(f"COPY {SCHEMA}.records ({', '.join(COLUMNS)}) FROM STDIN") as copy:
            for record in invent_records(count, settled):
                copy.write_row(make_row(record))
        connection.execute("VACUUM ANALYZE")  # as the server would have done in the course of a month


def invent_conversations(count):
    for number in range(count):
        start = START + (LENGTH - timedelta(minutes=2)) * number / count
        first = Fingerprints("tools", "rules", f"{number:08x}", "first1", "", 1, "b", "")
        second = structs.replace(first, last="second", answered=first.last, length=3)
        warm = (second, 500, PREFIX_TOKENS)
        missed = (structs.replace(second, system="clock"), 500 + PREFIX_TOKENS, 0)
        turns = [(first, PREFIX_TOKENS, 0), warm if number % CONVERSATIONS_FOR_A_CLOCK else missed]
        for turn, (prints, written, read) in enumerate(turns):
            yield build_record(
                OPUS,
                start + timedelta(minutes=turn),
                tenant=f"team-{number % TENANTS}",
                key_hash=f"{number % TENANTS:012x}",
                fingerprints=str(prints),
                charges=(Charge(OPUS, 3, written, read, 100),),
            )


def generate_conversations(ledger, bill, count):
    """The file `bill` gets Anthropic's own usage and cost reports."""
    with open_ledger(ledger, create=True) as database:

        def store_and_list_calls():
            for batch in split_into_batches(invent_conversations(count)):
                store_records(database, batch)
                yield from (TrueCall(one.started_at.date(), *one.charges) for one in batch)

        bill.write_text(json.dumps(simulate_reports(store_and_list_calls(), {OPUS: OPUS_RATES})))
