"""The price list, which is the data that comes with genai-prices.

The library's own search takes any name that begins like a model's, and guesses the provider from the name.
So a local `deepseek-r1:8b` would get DeepSeek's price. Here the provider must be given, and a name may differ
from a listed one only by a date, a version or a region.
"""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import genai_prices
from genai_prices import data, types

from ..config.errors import SetupError
from .names import VERSION, clean_name, find_maker

_REGION = re.compile(r"(arn:.*/)?([a-z-]+\.)*|arn:.*")


class Listing(NamedTuple):
    provider: str
    model: types.ModelInfo

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model.id}"


class PriceList:
    def __init__(self, providers: Sequence[types.Provider], source: str, obtained_on: date) -> None:
        self.providers = {provider.id: provider for provider in providers}
        self.source = source
        self._obtained_on = obtained_on

    @cached_property
    def as_of(self) -> date:
        """The list's date. It states none, so this is the last past date that its notes mention."""
        notes = " ".join(
            model.price_comments or "" for one in self.providers.values() for model in one.models
        )
        past = (day for day in re.findall(r"20\d\d-\d\d-\d\d", notes) if day <= str(self._obtained_on))
        try:
            return date.fromisoformat(max(past))
        except ValueError:
            return self._obtained_on

    def find_provider(self, url: str) -> str | None:
        """Return the provider whose own API is at this URL."""
        for provider in self.providers.values():
            found = re.match(provider.api_pattern, url)
            # Some patterns would also take api.openai.com.example.org.
            if found and (found[0].endswith((".", "/", ":")) or url[found.end() :][:1] in ("", "/", ":")):
                return provider.id
        return None

    def search(self, provider_id: str | None, name: str) -> Listing | None:
        """Return a provider's listing for a model, or None.

        The name may add a date, a version or a region.
        """
        if not (provider := self.providers.get(provider_id or "")):
            return None
        name = re.sub(r"^(models|responses|converse|invoke)/", "", clean_name(name))
        if name.startswith("ft:"):
            name = "ft:" + name.split(":")[1]  # the rest names the owner of a fine-tuned model
        stem_length = len(VERSION.sub("", name, count=1))
        # Routers write OpenAI's dates without their hyphens.
        for spelling in dict.fromkeys((name, re.sub(r"-(20\d\d)(\d\d)(\d\d)$", r"-\1-\2-\3", name))):
            for model in provider.models:
                if model.id.lower() == spelling or _is_named(model.match, spelling, stem_length):
                    return Listing(provider.id, model)
        return None

    def search_maker(self, name: str) -> Listing | None:
        """Return the listing of a model that nobody but its maker can run."""
        return self.search(find_maker(clean_name(name)), name)

    def search_any_maker(self, name: str) -> Listing | None:
        """Return the maker's listing for a name that the operator has chosen, even for an open model."""
        makers = (
            one.id for one in self.providers.values() if one.model_match and one.model_match.is_match(name)
        )
        return self.search_maker(name) or next(
            filter(None, (self.search(maker, name) for maker in makers)), None
        )

    def guess(self, name: str) -> Listing | None:
        """Return what the library would take the name for. That will do for a suggestion, not a price."""
        try:
            found = genai_prices.calc_price(genai_prices.Usage(), name.rpartition("/")[2])
        except LookupError:
            return None
        return self.search(found.provider.id, found.model.id)


BUNDLED = PriceList(
    data.providers,
    f"genai-prices {genai_prices.__version__}",
    datetime.fromtimestamp(Path(data.__file__).stat().st_mtime, UTC).date(),
)


def fetch_price_list() -> PriceList:
    """Download the current price list. Nothing else in this package uses the network."""
    try:
        snapshot = genai_prices.UpdatePrices().fetch()
    except Exception as error:  # the library passes on whatever its HTTP client or its parser raises
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise SetupError(f"--update-prices: the price list could not be fetched ({cause})") from None
    assert snapshot
    today = datetime.now(UTC).date()
    fetched = PriceList(snapshot.providers, f"genai-prices as fetched on {today}", today)
    fetched.as_of = today
    return fetched


def _is_named(clause: types.MatchLogic, name: str, stem_length: int) -> bool:
    """True if the clause matches all of the name but a region before it and a version after its stem."""
    if not clause.is_match(name):
        return False
    match clause:
        case types.ClauseOr(parts) | types.ClauseAnd(parts):
            return any(_is_named(part, name, stem_length) for part in parts)
        case types.ClauseRegex(pattern):
            found = re.search(pattern, name)
        case types.ClauseStartsWith(text) | types.ClauseContains(text) | types.ClauseEndsWith(text):
            found = re.search(re.escape(text.lower()), name)
        case _:
            return True
    return bool(found and found.end() >= stem_length and _REGION.fullmatch(name[: found.start()]))
