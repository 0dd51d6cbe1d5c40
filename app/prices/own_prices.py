"""The operator's own prices, and which entry applies to a call. `price_file.py` reads them."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import TypeAlias

from genai_prices.types import ClauseEquals, ModelInfo, ModelPrice

from ..config.fields import shorten_deployment
from ..config.printable import is_hidden
from ..records.clock import EPOCH
from .names import find_common_name
from .price_list import Listing
from .rates import UNITS

Heading: TypeAlias = tuple[str, str]  # a section, and a name in it


@dataclass
class PriceEntry:
    """What one heading of the file says from `since` on."""

    section: str
    name: str
    since: datetime = EPOCH
    like: Listing | None = None
    like_name: str = ""  # as the file spells it. An entry of that name would take the listing's place.
    rates: dict[str, Decimal] = field(default_factory=dict)  # as in `Rates`
    multiplier: Decimal | None = None
    seller: str | None = None
    named: Listing | None = None  # the listing that a model's entry is named after

    def __str__(self) -> str:
        return format_heading(self.section, self.name[:80])

    @property
    def heading(self) -> Heading:
        return self.section, self.name

    @property
    def is_empty(self) -> bool:
        return not (self.like or self.rates or self.seller) and self.multiplier is None

    def as_listing(self) -> Listing:
        """List a model that the price list lacks. With no cache rate, its whole prompt has one rate."""
        cache = ("write", "write_1h", "read")
        rates = self.rates
        if rates.keys().isdisjoint(cache):
            rates = dict.fromkeys(cache, rates["input"]) | rates
        prices = {}
        for unit, rate in rates.items():
            _, listed_name = UNITS[unit]
            digits = 3 if unit == "search" else 6  # a thousand searches, or a million tokens
            prices[listed_name or ""] = rate.scaleb(digits)
        return Listing("--prices", ModelInfo(self.name, ClauseEquals(self.name), prices=ModelPrice(**prices)))


class OwnPrices:
    def __init__(self, entries: Mapping[Heading, Sequence[PriceEntry]] | None = None) -> None:
        """Keep the entries. Those of one heading must be in the order in which they take over."""
        self.entries = entries or {}
        self._changes = sorted(
            {EPOCH, *(one.since for schedule in self.entries.values() for one in schedule)}
        )

    def find_last_change(self, moment: datetime) -> datetime:
        """Return when the entries that are in force at `moment` last changed."""
        return self._changes[bisect_right(self._changes, moment, 1) - 1]

    def get(self, section: str, name: str | None, moment: datetime) -> PriceEntry | None:
        """Return a heading's entry that is in force at `moment`, or None if there is none or it is empty."""
        for heading in self.list_headings(section, name or ""):
            entry = next((one for one in reversed(self.entries[heading]) if one.since <= moment), None)
            if entry and not entry.is_empty:
                return entry
        return None

    def list_headings(self, section: str, name: str) -> list[Heading]:
        """Return the file's headings for a name. A deployment's whole id comes before its short one."""
        names = [name, shorten_deployment(name)] if section == "deployments" else [name]
        return [(section, one) for one in names if (section, one) in self.entries]

    def keep_only_sellers(self) -> "OwnPrices":
        """Return who the sellers are and their multipliers, without any model's or deployment's own price."""
        entries = {}
        for (section, name), schedule in self.entries.items():
            if section == "deployments":
                entries[section, name] = [replace(one, like=None, multiplier=None) for one in schedule]
            elif section != "models":
                entries[section, name] = [*schedule]
        return OwnPrices(entries)

    def find_model_entry(
        self, model: str, alias: str | None, listing: Listing | None, moment: datetime
    ) -> PriceEntry | None:
        """Find a model's entry under any of its names. `listing` is the one that it has without an entry."""
        if entry := self.get("models", model, moment):
            return entry
        for name in (find_common_name(model), alias):
            if not (entry := self.get("models", name, moment)):
                continue
            # After a fallback, or in a balanced group, the caller's name may stand for another model.
            meant = entry.like or entry.named
            if listing and meant and meant.name == listing.name:
                return entry
            if not listing and name == alias:
                return entry
        return None


def format_heading(section: str, name: str) -> str:
    return f"[{section}.{quote_toml(name)}]"


def quote_toml(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(f"\\U{ord(one):08x}" if is_hidden(one) else one for one in escaped) + '"'
