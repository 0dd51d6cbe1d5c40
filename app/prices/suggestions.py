"""The lines for --prices that would make a price known. They say nothing until the operator fills them in."""

from collections.abc import Collection

from .price_file import format_heading, quote_toml
from .price_list import BUNDLED
from .tariffs import Tariff


def suggest_model(model: str) -> str:
    if not model:
        return "# These name no model, so no entry can price them."
    guess = BUNDLED.guess(model)
    return (
        f"{format_heading('models', model)}\n"
        f"# like = {quote_toml(guess.name if guess else 'provider/model')}\n"
        "# or, in dollars for a million tokens:\n"
        "# input =\n"
        "# output ="
    )


def suggest_rates(tariffs: Collection[Tariff]) -> set[str]:
    return {suggest_model(tariff.source.model) for tariff in tariffs}


def suggest_sources(tariffs: Collection[Tariff]) -> set[str]:
    """For models that have a listing, which may not be what their seller charges."""
    return {_suggest_source(tariff) for tariff in tariffs}


def _suggest_source(tariff: Tariff) -> str:
    """An upstream's seller speaks for all its models, also those that a report leaves out."""
    source, (maker, *other_makers) = tariff.source, tariff.upstreams_makers or ["openai"]
    if source.upstream and not (source.deployment or tariff.seller or other_makers):
        return f"{format_heading('upstreams', source.upstream)}\n# seller = {quote_toml(maker)}"
    return f"{format_heading('models', source.model)}\n# multiplier = 1"
