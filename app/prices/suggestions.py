"""The lines for --prices that would make a price known. They say nothing until the operator uncomments them.

None of them states a multiplier, so the seller's stays in force, and none changes another model's listing.
"""

from collections import defaultdict
from collections.abc import Iterable

from .own_prices import OwnPrices, format_heading, quote_toml
from .price_list import BUNDLED
from .tariffs import Tariff


class Suggestions:
    def __init__(self, own: OwnPrices, tariffs: Iterable[Tariff]) -> None:
        """`tariffs` are all of the period's, since an entry also reaches those that a report leaves out."""
        self._own = own
        self._makers: dict[str, set[str]] = defaultdict(set)  # by upstream
        self._prices: dict[str, set[object]] = defaultdict(set)  # by the model's name
        for tariff in tariffs:
            if tariff.listing:
                self._makers[tariff.source.upstream].add(tariff.listing.provider)
                self._prices[tariff.source.model].add((tariff.listing.name, str(tariff.entry)))

    def confirm_list_price(self, tariff: Tariff) -> str:
        """Suggests saying that a model's listing is what its seller charges."""
        source = tariff.source
        if not tariff.listing:
            return self.give_rates(tariff)
        has_one_maker = len(self._makers[source.upstream]) == 1
        if source.upstream and has_one_maker and not source.deployment and not tariff.seller:
            return self._format(
                "upstreams", source.upstream, f"seller = {quote_toml(tariff.listing.provider)}"
            )
        like = f"like = {quote_toml(tariff.listing.name)}"
        if len(self._prices[source.model]) == 1:
            return self._format("models", source.model, like)
        if source.deployment:
            return self._format("deployments", source.deployment, like)
        return f"# {quote_toml(source.model)} has several prices here, and an entry would replace them all."

    def give_rates(self, tariff: Tariff) -> str:
        """Suggests pricing a model as a listed one, or at rates of its own."""
        model = tariff.source.model
        if not model:
            return "# These name no model, so no entry can price them."
        section, name = tariff.entry.heading if tariff.entry else ("models", model)
        listing = tariff.listing or BUNDLED.guess(model)
        like = f"like = {quote_toml(listing.name if listing else 'provider/model')}"
        if (section, name) in self._own.entries:
            return f"# Add the missing rates to your entry {format_heading(section, name)}."
        return self._format(
            section, name, like, "or, in dollars for a million tokens:", "input =", "output ="
        )

    def _format(self, section: str, name: str, *settings: str) -> str:
        heading = format_heading(section, name)
        if (section, name) in self._own.entries:  # TOML refuses a second one
            heading = f"# In your entry {heading}:"
        return "\n# ".join([heading, *settings])
