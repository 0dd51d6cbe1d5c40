"""The --prices file: TOML that gives a model its own rates, or those of a model that it is like."""

import tomllib
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

from genai_prices.types import ClauseEquals, ModelInfo, ModelPrice

from ..config.printable import is_hidden
from ..config.user_files import read_user_file
from .list_prices import SOURCE, Listing, find_chosen_listing, guess_listing

OWN_PROVIDER = "--prices"
_RATE_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "cache_read": "cache_read_mtok",
    "web_search": "web_searches_kcount",
}
# No price for a million tokens is this low, and every price for one token is.
_LOWEST_RATE = Decimal("0.001")
_HIGHEST_RATE = 1_000_000

Entry = dict[str, Any]


def read_prices(path: Path) -> dict[str, Listing]:
    return read_user_file("--prices", path, _parse)


def suggest_entry(model: str) -> str:
    """The lines that would price this model. They hold no figure, so none is billed by mistake."""
    guess = guess_listing(model)
    return (
        f"[models.{_quote_toml(model)}]\n"
        f"# like = {_quote_toml(guess.name if guess else 'provider/model')}\n"
        "# or, in dollars for a million tokens:\n"
        "# input =\n"
        "# output ="
    )


def _parse(text: str) -> dict[str, Listing]:
    try:
        # Text that was copied from a web page has no-break spaces.
        document = tomllib.loads(text.replace("\xa0", " "), parse_float=Decimal)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}") from None
    models = document.pop("models", {})
    if document or not isinstance(models, dict):
        stray = next(iter(document), "models")
        raise ValueError(f'{stray!r:.80} is not expected here; begin each entry with [models."NAME"]')
    entries = dict(_list_entries(models))
    if not entries:
        raise ValueError('it has no entry; begin each with [models."NAME"]')
    for name, entry in entries.items():
        _check_keys(name, entry)
    return {name: _resolve(name, entries) for name in entries}


def _list_entries(tables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Entry]]:
    """TOML reads an unquoted [models.gpt-4.1] as a table within a table, so such names are joined again."""
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise ValueError(f'{name!r:.80} is not a table; begin each entry with [models."NAME"]')
        inner = {key: value for key, value in table.items() if isinstance(value, dict)}
        if not inner or len(inner) < len(table):
            yield prefix + name.strip(), {key: value for key, value in table.items() if key not in inner}
        yield from _list_entries(inner, f"{prefix}{name}.")


def _check_keys(name: str, entry: Entry) -> None:
    if unknown := [key for key in entry if key != "like" and key not in _RATE_KEYS]:
        raise _fault(name, f"{unknown[0]!r:.80} is not one of like, {', '.join(_RATE_KEYS)}")
    if "like" not in entry and "input" not in entry:
        raise _fault(name, "give either `like`, or the rates `input` and `output`")
    if "like" in entry and len(entry) > 1:
        raise _fault(name, "give either `like` or rates, not both")
    if not isinstance(entry.get("like", ""), str):
        raise _fault(name, "`like` must be a model's name, in quotes")


def _resolve(name: str, entries: dict[str, Entry]) -> Listing:
    followed = {name}
    while "like" in entries[name]:
        like = entries[name]["like"].strip()
        if like not in entries or like in followed:
            if listing := find_chosen_listing(like):
                return listing
            hint = f"; did you mean {guess.name}?" if (guess := guess_listing(like)) else ""
            raise _fault(name, f"neither this file nor {SOURCE} has rates for {like!r:.80}{hint}")
        followed.add(name := like)

    rates = {key: _read_rate(name, key, value) for key, value in entries[name].items()}
    # A model whose entry says nothing of a cache has one rate for its whole prompt.
    if not any(key.startswith("cache_") for key in rates):
        rates |= dict.fromkeys(("cache_write", "cache_write_1h", "cache_read"), rates["input"])
    prices = ModelPrice(**{_RATE_KEYS[key]: rate for key, rate in rates.items()})
    return Listing(OWN_PROVIDER, ModelInfo(name, ClauseEquals(name), prices=prices))


def _read_rate(name: str, key: str, value: object) -> Decimal:
    with suppress(InvalidOperation):
        rate = Decimal(str(value).removeprefix("$"))
        if 0 < rate < _LOWEST_RATE:
            raise _fault(name, f"{key} = {rate} looks like the price of one token; give that of a million")
        if 0 <= rate <= _HIGHEST_RATE:
            return abs(rate)
    raise _fault(name, f"{key} must be a number of dollars from 0 to {_HIGHEST_RATE}, such as 0.25")


def _fault(name: str, cause: str) -> ValueError:
    return ValueError(f"[models.{_quote_toml(name[:80])}]: {cause}")


def _quote_toml(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(f"\\U{ord(one):08x}" if is_hidden(one) else one for one in escaped) + '"'
