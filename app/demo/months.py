"""A small company's made-up traffic, for the demo. Each team's cost changes for its own reason."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ..config.fields import hash_key
from ..records.clock import to_microseconds
from ..records.record import Record
from ..usage.charges import Caveat, Certainty, Charge
from ..usage.fingerprints import Fingerprints
from ..usage.verdicts import Outcome

HAIKU = "claude-haiku-4-5"
SONNET = "claude-sonnet-4-6"
OPUS = "claude-opus-4-8"
PEOPLE_IN_A_TEAM = 3
_TURNS = 6
_CANCELLED_SHARE = 0.01


class Habits(NamedTuple):
    """How a team uses its model."""

    model: str
    sessions: int  # on a working day
    prompt_tokens: int  # at a session's start
    has_clock: bool = False  # in its system prompt, which loses the cache


class Team(NamedTuple):
    name: str
    budget: int
    before: Habits
    now: Habits


TEAMS = (
    Team("payments", 700, Habits(SONNET, 18, 90_000), Habits(OPUS, 18, 90_000)),
    Team("support", 300, Habits(SONNET, 14, 30_000), Habits(SONNET, 14, 30_000, has_clock=True)),
    Team("search", 150, Habits(HAIKU, 12, 50_000), Habits(HAIKU, 24, 50_000)),
    Team("platform", 600, Habits(OPUS, 8, 110_000), Habits(OPUS, 8, 110_000)),
    Team("research", 250, Habits(SONNET, 6, 140_000), Habits(SONNET, 6, 70_000)),
)


def make_key(team: Team, person: int) -> str:
    return f"demo-key-of-{team.name}-{person}"


def invent_records(now: datetime) -> Iterator[Record]:
    """Yield the requests of last month and of this one until now. The habits change on the 1st."""
    chance = random.Random(1)
    this_month = now.astimezone(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    day = (this_month - timedelta(days=1)).replace(day=1)
    while day < now:
        for team in TEAMS:
            habits = team.now if day >= this_month else team.before
            for _ in range(round(habits.sessions * chance.uniform(0.85, 1.15))):
                start = day + timedelta(hours=chance.triangular(0, 23, 14))
                yield from (one for one in _invent_session(chance, team, habits, start) if one.time < now)
        day += timedelta(days=1)


def write_files(tenants: Path, budgets: Path, prices: Path) -> None:
    """Write the company's files for --tenants, --budgets and --prices."""
    people = [
        f"{_hash_key(team, person)},{team.name},{team.name}-dev-{person}\n"
        for team in TEAMS
        for person in range(1, PEOPLE_IN_A_TEAM + 1)
    ]
    tenants.write_text("".join(["key_hash,tenant,user\n", *people]))
    budgets.write_text("".join(["tenant,budget\n", *(f"{team.name},{team.budget}\n" for team in TEAMS)]))
    prices.write_text("[sellers.anthropic]\nmultiplier = 0.9\n")


def _hash_key(team: Team, person: int) -> str:
    return hash_key(make_key(team, person).encode())


def _invent_session(chance: random.Random, team: Team, habits: Habits, start: datetime) -> Iterator[Record]:
    """Yield the records of one conversation, a minute apart. Now and then its last answer is cut short."""
    session = f"{chance.getrandbits(64):016x}"
    person = round(chance.triangular(0.6, PEOPLE_IN_A_TEAM + 0.4, 1))
    tags = {"x-feature": chance.choice(("chat", "review", "tests"))}
    prints = Fingerprints(
        tools="tools", system=session, first=session, last="", answered="", length=1, flags="b", settings=""
    )
    prompt = 0
    for turn in range(_TURNS):
        added = (
            chance.randrange(1000, 4000) if turn else round(habits.prompt_tokens * chance.uniform(0.8, 1.2))
        )
        read = 0 if habits.has_clock else prompt
        prompt += added
        system = f"{session}{turn}" if habits.has_clock else session
        prints = structs.replace(
            prints, system=system, last=f"{session}{turn}", answered=prints.last, length=2 * turn + 1
        )
        moment = start + timedelta(minutes=turn)
        record = Record(
            id=f"{to_microseconds(moment) * 1000:016x}{chance.getrandbits(64):016x}",
            started_at=moment,
            time=moment + timedelta(seconds=9),
            method="POST",
            path="/v1/messages",
            endpoint="/v1/messages",
            outcome=Outcome.NORMALIZED,
            certainty=Certainty.EXACT,
            upstream="https://api.anthropic.com",
            model=habits.model,
            status=200,
            request_id=f"req_{chance.getrandbits(48):012x}",
            key_hash=_hash_key(team, person),
            session=session,
            complete=True,
            charges=(
                Charge(
                    model=habits.model,
                    input_tokens=4,
                    cache_creation_input_tokens=prompt - read,
                    cache_read_input_tokens=read,
                    output_tokens=chance.randrange(200, 1500),
                ),
            ),
            tags=tags,
            fingerprints=str(prints),
        )
        if turn == _TURNS - 1 and chance.random() < _CANCELLED_SHARE * _TURNS:
            record = structs.replace(
                record, certainty=Certainty.PARTIAL, caveat=Caveat.CUT_SHORT, complete=False
            )
        yield record
