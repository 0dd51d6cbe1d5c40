"""The lines for --prices that would make a price known. They say nothing until the operator fills them in."""

from .price_file import format_heading, quote_toml
from .price_list import BUNDLED
from .tariffs import Tariff


def suggest_model(model: str) -> str:
    guess = BUNDLED.guess(model)
    return (
        f"{format_heading('models', model)}\n"
        f"# like = {quote_toml(guess.name if guess else 'provider/model')}\n"
        "# or, in dollars for a million tokens:\n"
        "# input =\n"
        "# output ="
    )


def suggest_source(tariff: Tariff) -> str:
    """For a model that has a listing, which may not be what its seller charges."""
    source, listing = tariff.source, tariff.listing
    if not source.deployment and not tariff.seller and source.upstream:
        seller = quote_toml(listing.provider if listing else "openai")
        return f"{format_heading('upstreams', source.upstream)}\n# seller = {seller}"
    like = quote_toml(listing.name if listing else "provider/model")
    return f"{format_heading('models', source.model)}\n# like = {like}\n# multiplier = 1"
