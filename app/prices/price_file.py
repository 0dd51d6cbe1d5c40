"""Reads the --prices file: TOML in which the operator says what a model, a deployment or a seller costs."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal, InvalidOperation
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from ..config.urls import clean_root_url
from ..config.user_files import read_user_file
from ..records.clock import EPOCH
from .own_prices import Heading, OwnPrices, PriceEntry, format_heading
from .price_list import BUNDLED, Listing, PriceList
from .sellers import split_prefix

# The file's name for each rate.
_RATE_KEYS = {
    "input": "input",
    "output": "output",
    "cache_write": "write",
    "cache_write_1h": "write_1h",
    "cache_read": "read",
    "web_search": "search",
}
_KEYS = {
    "models": ("like", "multiplier", *_RATE_KEYS),
    "deployments": ("seller", "like", "multiplier"),
    "upstreams": ("seller",),
    "sellers": ("multiplier",),
}
_HOW_TO_BEGIN = (
    'begin each entry with [models."NAME"], or with deployments, upstreams or sellers in place of models'
)
# No price for a million tokens is this low, and every price for one token is.
_LOWEST_RATE = Decimal("0.001")
_HIGHEST_RATE = 1_000_000
_HIGHEST_MULTIPLIER = 10  # more is probably a percentage

TomlTable: TypeAlias = dict[str, Any]
Schedule: TypeAlias = dict[datetime, TomlTable]  # one heading's tables, by when each takes over


def read_prices(path: Path, price_list: PriceList = BUNDLED) -> OwnPrices:
    return read_user_file("--prices", path, partial(_parse, price_list=price_list), limit_mb=10)


def _parse(text: str, price_list: PriceList) -> OwnPrices:
    """Return the prices that a --prices file states. Raise ValueError, naming the heading, for a bad one."""
    schedules = _read_schedules(text, price_list)
    models = {name: schedule for (section, name), schedule in schedules.items() if section == "models"}
    model_changes = {since for schedule in models.values() for since in schedule}
    entries: dict[Heading, list[PriceEntry]] = {}
    for (section, name), schedule in schedules.items():
        changes = set(schedule)
        # An entry that is `like` another one also changes when that one does.
        if any(table.get("like", "").strip() in models for table in schedule.values()):
            changes |= model_changes
        heading_entries = [PriceEntry(section, name, since) for since in sorted(changes)]
        try:
            for entry in heading_entries:
                _fill(entry, _find_table(schedule, entry.since), models, price_list)
        except ValueError as error:
            raise ValueError(f"{format_heading(section, name[:80])}: {error}") from None
        entries[section, name] = heading_entries
    return OwnPrices(entries)


def _read_schedules(text: str, price_list: PriceList) -> dict[Heading, Schedule]:
    """Return each heading's TOML tables by their `since`, with their names and keys checked."""
    schedules: dict[Heading, Schedule] = {}
    for section, tables in _list_sections(text):
        if section not in _KEYS or not isinstance(tables, dict):
            raise ValueError(f"{section!r:.80} is not expected here; {_HOW_TO_BEGIN}")
        for name, table in _list_tables(tables):
            try:
                schedule = schedules.setdefault((section, _read_name(section, name, price_list)), {})
                since = _read_since(table.pop("since")) if "since" in table else EPOCH
                earlier = schedule.get(since)
                if earlier and table and earlier != table:
                    raise ValueError("two of its entries begin at the same time; give each its own `since`")
                _check_keys(section, table)
            except ValueError as error:
                raise ValueError(f"{format_heading(section, name[:80])}: {error}") from None
            schedule[since] = earlier or table
    if not schedules:
        raise ValueError(f"it has no entry; {_HOW_TO_BEGIN}")
    return schedules


def _list_sections(text: str) -> Iterator[tuple[str, Any]]:
    """Yield the file's top-level names with their values, one heading at a time.

    TOML refuses a heading that comes twice. But a report may suggest the same one for two reasons, and people
    add a new contract below the old one.
    """
    lines_before = 0
    for part in re.split(r"(?m)^(?=[ \t]*\[)", text):
        try:
            yield from tomllib.loads(part, parse_float=Decimal).items()
        except tomllib.TOMLDecodeError:
            try:  # again, so that the error counts the file's lines
                tomllib.loads("\n" * lines_before + part)
            except tomllib.TOMLDecodeError as error:
                raise ValueError(f"it is not valid TOML: {error}") from None
        lines_before += part.count("\n")


def _read_name(section: str, name: str, price_list: PriceList) -> str:
    """Return the name as records spell it, so that [sellers.bedrock] and [sellers.aws] are one heading."""
    if section == "upstreams":
        return clean_root_url(name)
    if section == "sellers":
        return _read_seller(name, price_list)
    return name


def _list_tables(tables: TomlTable, prefix: str = "") -> Iterator[tuple[str, TomlTable]]:
    """Yield each entry with its name. TOML reads [models.gpt-4.1] as nested tables, so those are joined."""
    for name, value in tables.items():
        if not _is_entry(value):
            raise ValueError(f"{name!r:.80} is not a table; {_HOW_TO_BEGIN}")
        for table in value if isinstance(value, list) else [value]:
            inner = {key: one for key, one in table.items() if _is_entry(one)}
            if not inner or len(inner) < len(table):
                yield prefix + name.strip(), {key: one for key, one in table.items() if key not in inner}
            yield from _list_tables(inner, f"{prefix}{name}.")


def _is_entry(value: object) -> bool:
    """True for a table, and for a list of tables."""
    if isinstance(value, list):
        return bool(value) and all(isinstance(one, dict) for one in value)
    return isinstance(value, dict)


def _find_table(schedule: Schedule, moment: datetime) -> TomlTable:
    """Return the table that is in force at `moment`, or an empty one."""
    begun = [since for since in schedule if since <= moment]
    return schedule[max(begun)] if begun else {}


def _read_since(value: object) -> datetime:
    """Return a `since` as a moment in UTC. It must be a day, or a time with an offset."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, str):  # people put quotes around it
            value = datetime.fromisoformat(value) if ":" in value else date.fromisoformat(value)
        if isinstance(value, datetime):
            if value.tzinfo:
                return max(value.astimezone(UTC), EPOCH)
        elif isinstance(value, date):
            return max(datetime.combine(value, time(), UTC), EPOCH)
    raise ValueError(
        "since must be a day in UTC, such as 2026-12-16, or a time with its offset,"
        " such as 2026-12-16T09:00:00+01:00"
    )


def _check_keys(section: str, table: TomlTable) -> None:
    """Raise ValueError if a table has an unknown key, keys that don't go together, or an unquoted name."""
    if unknown := [key for key in table if key not in _KEYS[section]]:
        raise ValueError(f"{unknown[0]!r:.80} is not one of {', '.join(_KEYS[section])}, since")
    has_rates = not table.keys().isdisjoint(_RATE_KEYS)
    if has_rates and "input" not in table:
        raise ValueError("give either `like`, or the rates `input` and `output`, or a `multiplier`")
    if has_rates and ("like" in table or "multiplier" in table):
        raise ValueError("give either rates, or `like` and `multiplier`, not both")
    if not all(isinstance(table.get(key, ""), str) for key in ("like", "seller")):
        raise ValueError("`like` and `seller` must be names, in quotes")


def _fill(entry: PriceEntry, table: TomlTable, models: dict[str, Schedule], price_list: PriceList) -> None:
    """Set an entry's fields from its table. `models` are the entries that its `like` may name."""
    if entry.section == "models":
        entry.named = _find_chosen(entry.name, price_list)
    entry.seller = _read_seller(table["seller"], price_list) if "seller" in table else None
    multiplier = table.get("multiplier")
    followed = {entry.name} if entry.section == "models" else set()
    # `like` may name another entry, which then stands for this one.
    while (like := table.get("like", "").strip()) in models and like not in followed:
        table = _find_table(models[like], entry.since)
        followed.add(like)
        if multiplier is None:
            multiplier = table.get("multiplier")
        if table.keys() <= {"multiplier"}:
            break
    if "input" in table:
        entry.rates = {_RATE_KEYS[key]: _read_rate(key, value) for key, value in table.items()}
    elif "like" in table or like:
        entry.like_name = like
        entry.like = _find_chosen(like, price_list, entry.seller)
        if not entry.like and not table and any(models[like].values()):
            return  # the other entry has not begun, or has ended
        if not entry.like:
            hint = f"; did you mean {guess.name}?" if (guess := price_list.guess(like)) else ""
            raise ValueError(f"neither this file nor {price_list.source} has rates for {like!r:.80}{hint}")
    entry.multiplier = None if multiplier is None else _read_multiplier(multiplier)


def _find_chosen(name: str, price_list: PriceList, seller_id: str | None = None) -> Listing | None:
    """Return the listing that the operator means by a name. Without a seller, it is the maker's."""
    prefix, _, rest = name.lower().partition("/")
    seller, _ = split_prefix(f"{prefix}/-", price_list)
    provider = seller.id if seller else prefix
    by_prefix = price_list.search(provider, rest) if rest else None
    return by_prefix or price_list.search(seller_id, name) or price_list.search_any_maker(name.lower())


def _read_seller(name: str, price_list: PriceList) -> str:
    """Return the price list's id for a seller. LiteLLM's names, such as bedrock, work too."""
    name = name.strip().lower()
    seller, _ = split_prefix(f"{name}/-", price_list)
    if not seller and name not in price_list.providers:
        raise ValueError(f"{name!r:.80} is not a seller; they are {', '.join(price_list.providers)}")
    return seller.id if seller else name


def _read_rate(key: str, value: object) -> Decimal:
    """Convert the file's dollars for a million tokens, or a thousand searches, to dollars for one.

    Raise ValueError if it is no number, is too high, or looks like the price of one token.
    """
    with suppress(InvalidOperation):
        rate = Decimal(str(value).removeprefix("$"))
        if 0 < rate < _LOWEST_RATE:
            raise ValueError(f"{key} = {rate} looks like the price of one token; give that of a million")
        if 0 <= rate <= _HIGHEST_RATE:
            digits = 3 if key == "web_search" else 6
            return abs(rate).scaleb(-digits)
    raise ValueError(f"{key} must be a number of dollars from 0 to {_HIGHEST_RATE}, such as 0.25")


def _read_multiplier(value: object) -> Decimal:
    """Return a multiplier as a Decimal. Raise ValueError unless it is a number from 0 to 10."""
    with suppress(InvalidOperation):
        if 0 <= (multiplier := Decimal(str(value))) <= _HIGHEST_MULTIPLIER:
            return abs(multiplier)
    raise ValueError(f"multiplier must be a number from 0 to {_HIGHEST_MULTIPLIER}, such as 0.85 for 15% off")
