"""The --prices file: TOML in which the operator says what a model, a deployment or a seller costs."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import partial
from pathlib import Path
from typing import Any

from genai_prices.types import ClauseEquals, ModelInfo, ModelPrice

from ..config.printable import is_hidden
from ..config.urls import clean_root_url
from ..config.user_files import read_user_file
from .names import find_common_name
from .price_list import BUNDLED, Listing, PriceList
from .rates import UNITS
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
_LOWEST_RATE, _HIGHEST_RATE = Decimal("0.001"), 1_000_000
_HIGHEST_MULTIPLIER = 10  # more is probably a percentage

Table = dict[str, Any]


@dataclass
class Entry:
    section: str
    name: str
    like: Listing | None = None
    rates: dict[str, Decimal] = field(default_factory=dict)  # as in `Rates`
    multiplier: Decimal | None = None
    seller: str | None = None
    named: Listing | None = None  # the listing that a model's entry is named after
    was_used: bool = False

    def __str__(self) -> str:
        return format_heading(self.section, self.name[:80])

    def as_listing(self) -> Listing:
        """For a model that the list lacks. With no rate for a cache, its whole prompt has one rate."""
        cache = ("write", "write_1h", "read")
        rates = (
            self.rates
            if self.rates.keys() & cache
            else dict.fromkeys(cache, self.rates["input"]) | self.rates
        )
        prices = {
            UNITS[unit][1] or "": rate.scaleb(3 if unit == "search" else 6) for unit, rate in rates.items()
        }
        return Listing("--prices", ModelInfo(self.name, ClauseEquals(self.name), prices=ModelPrice(**prices)))


class OwnPrices:
    def __init__(self, entries: Mapping[tuple[str, str], Entry] | None = None) -> None:
        self.entries = entries or {}

    def find_sellers(self, deployment: str | None, upstream: str) -> tuple[str | None, str | None]:
        first, second = self._use("deployments", deployment), self._use("upstreams", upstream)
        return first.seller if first else None, second.seller if second else None

    def find_entry(
        self, deployment: str | None, model: str, alias: str | None, listing: Listing | None
    ) -> Entry | None:
        """The entry that sets this call's price. `listing` is the one that it has without."""
        if (entry := self._use("deployments", deployment)) and (entry.like or entry.multiplier is not None):
            return entry
        if entry := self._use("models", model):
            return entry
        for name in (find_common_name(model), alias):
            entry = self.entries.get(("models", name or ""))
            # After a fallback, or in a balanced group, the caller's name may stand for another model.
            meant = entry and (entry.like or entry.named)
            is_same_model = meant and listing and meant.name == listing.name
            if entry and (is_same_model if listing else name == alias):
                return self._use("models", name)
        return None

    def find_multiplier(self, entry: Entry | None, seller: str) -> Decimal:
        """The most particular one. An entry's own rates already are what the operator pays."""
        if not entry or (entry.multiplier is None and not entry.rates):
            entry = self._use("sellers", seller)
        return entry.multiplier if entry and entry.multiplier is not None else Decimal(1)

    def _use(self, section: str, name: str | None) -> Entry | None:
        if entry := self.entries.get((section, name or "")):
            entry.was_used = True
        return entry


def read_prices(path: Path, price_list: PriceList = BUNDLED) -> OwnPrices:
    return read_user_file("--prices", path, partial(_parse, price_list=price_list))


def format_heading(section: str, name: str) -> str:
    return f"[{section}.{quote_toml(name)}]"


def quote_toml(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(f"\\U{ord(one):08x}" if is_hidden(one) else one for one in escaped) + '"'


def _parse(text: str, price_list: PriceList) -> OwnPrices:
    try:
        document = tomllib.loads(text, parse_float=Decimal)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}") from None
    entries, models = {}, document.get("models")
    models = dict(_list_tables(models)) if isinstance(models, dict) else {}
    for section, tables in document.items():
        if section not in _KEYS or not isinstance(tables, dict):
            raise ValueError(f"{section!r:.80} is not expected here; {_HOW_TO_BEGIN}")
        for name, table in _list_tables(tables):
            entry = Entry(section, name)
            try:
                _check_keys(section, table)
                _fill(entry, table, models, price_list)
            except ValueError as error:
                raise ValueError(f"{entry}: {error}") from None
            entries[section, entry.name] = entry
    if not entries:
        raise ValueError(f"it has no entry; {_HOW_TO_BEGIN}")
    return OwnPrices(entries)


def _list_tables(tables: Table, prefix: str = "") -> Iterator[tuple[str, Table]]:
    """TOML reads an unquoted [models.gpt-4.1] as a table within a table, so such names are joined again."""
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise ValueError(f"{name!r:.80} is not a table; {_HOW_TO_BEGIN}")
        inner = {key: value for key, value in table.items() if isinstance(value, dict)}
        if not inner or len(inner) < len(table):
            yield prefix + name.strip(), {key: value for key, value in table.items() if key not in inner}
        yield from _list_tables(inner, f"{prefix}{name}.")


def _check_keys(section: str, table: Table) -> None:
    if unknown := [key for key in table if key not in _KEYS[section]]:
        raise ValueError(f"{unknown[0]!r:.80} is not one of {', '.join(_KEYS[section])}")
    has_rates = not table.keys().isdisjoint(_RATE_KEYS)
    if section == "models" and (not table or (has_rates and "input" not in table)):
        raise ValueError("give either `like`, or the rates `input` and `output`, or a `multiplier`")
    if not table:
        raise ValueError(f"give {' or '.join(f'`{key}`' for key in _KEYS[section])}")
    if has_rates and ("like" in table or "multiplier" in table):
        raise ValueError("give either rates, or `like` and `multiplier`, not both")
    if not all(isinstance(table.get(key, ""), str) for key in ("like", "seller")):
        raise ValueError("`like` and `seller` must be names, in quotes")


def _fill(entry: Entry, table: Table, models: dict[str, Table], price_list: PriceList) -> None:
    if entry.section == "upstreams":
        entry.name = clean_root_url(entry.name)
    elif entry.section == "sellers":
        entry.name = _read_seller(entry.name, price_list)
    elif entry.section == "models":
        entry.named = _find_chosen(entry.name, price_list)
    entry.seller = _read_seller(table["seller"], price_list) if "seller" in table else None
    multiplier, followed = table.get("multiplier"), {entry.name} if entry.section == "models" else set()
    # `like` may name another entry, which then stands for this one.
    while (like := table.get("like", "").strip()) in models and like not in followed:
        _check_keys("models", table := models[like])
        followed.add(like)
        multiplier = table.get("multiplier") if multiplier is None else multiplier
        if table.keys() == {"multiplier"}:
            break
    if "input" in table:
        entry.rates = {_RATE_KEYS[key]: _read_rate(key, value) for key, value in table.items()}
    elif "like" in table or like:
        entry.like = _find_chosen(like, price_list, entry.seller)
        if not entry.like:
            hint = f"; did you mean {guess.name}?" if (guess := price_list.guess(like)) else ""
            raise ValueError(f"neither this file nor {price_list.source} has rates for {like!r:.80}{hint}")
    entry.multiplier = None if multiplier is None else _read_multiplier(multiplier)


def _find_chosen(name: str, price_list: PriceList, seller_id: str | None = None) -> Listing | None:
    """The listing that the operator means by this name. Without a seller, it is that of the model's maker."""
    prefix, _, rest = name.lower().partition("/")
    seller, _ = split_prefix(f"{prefix}/-", price_list)
    by_prefix = price_list.search(seller.id if seller else prefix, rest) if rest else None
    return by_prefix or price_list.search(seller_id, name) or price_list.search_any_maker(name.lower())


def _read_seller(name: str, price_list: PriceList) -> str:
    """LiteLLM's names, such as bedrock, work too."""
    seller, _ = split_prefix(f"{(name := name.strip().lower())}/-", price_list)
    if not seller and name not in price_list.providers:
        raise ValueError(f"{name!r:.80} is not a seller; they are {', '.join(price_list.providers)}")
    return seller.id if seller else name


def _read_rate(key: str, value: object) -> Decimal:
    with suppress(InvalidOperation):
        rate = Decimal(str(value).removeprefix("$"))
        if 0 < rate < _LOWEST_RATE:
            raise ValueError(f"{key} = {rate} looks like the price of one token; give that of a million")
        if 0 <= rate <= _HIGHEST_RATE:
            return abs(rate).scaleb(-3 if key == "web_search" else -6)
    raise ValueError(f"{key} must be a number of dollars from 0 to {_HIGHEST_RATE}, such as 0.25")


def _read_multiplier(value: object) -> Decimal:
    with suppress(InvalidOperation):
        if 0 <= (multiplier := Decimal(str(value))) <= _HIGHEST_MULTIPLIER:
            return abs(multiplier)
    raise ValueError(f"multiplier must be a number from 0 to {_HIGHEST_MULTIPLIER}, such as 0.85 for 15% off")
