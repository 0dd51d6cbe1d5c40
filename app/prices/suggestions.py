"""The lines for --prices that would make a price known. They say nothing until the operator uncomments them.

None of them states a multiplier, so the seller's stays in force, and none changes another model's price.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from .names import find_common_name
from .own_prices import Heading, OwnPrices, format_heading, quote_toml
from .price_list import BUNDLED
from .tariffs import Tariff

_OR_RATES = ("or, in dollars for a million tokens:", "input =", "output =")


class Suggestions:
    def __init__(self, own_prices: OwnPrices, tariffs: Iterable[Tariff]) -> None:
        """Note which names price what. Give every tariff with usage in the period, also if filtered out."""
        self._own_prices = own_prices
        self._sellers: dict[str, set[str]] = defaultdict(set)  # and makers, by upstream
        self._reached: dict[Heading, list[Tariff]] = defaultdict(list)  # by each of their names
        self._meanings: dict[Heading, set[str]] = defaultdict(set)  # the listings that a `like` stands for
        for entry in chain.from_iterable(own_prices.entries.values()):
            if entry.like:
                self._meanings["models", entry.like_name].add(entry.like.name)
        for tariff in tariffs:
            source = tariff.source
            if tariff.listing:
                provider = tariff.listing.provider
                self._sellers[source.upstream] |= {provider, tariff.seller or provider}
            elif tariff.priced_as:  # a seller's listing would change the rates that its entry leaves out
                self._sellers[source.upstream].add("--prices")
            self._reached["deployments", source.deployment or ""].append(tariff)
            for name in {source.model, find_common_name(source.model), source.alias or ""}:
                self._reached["models", name].append(tariff)

    def confirm_list_price(self, tariff: Tariff) -> str:
        """Suggest saying that a model's listing is what its seller charges."""
        source = tariff.source
        if not tariff.listing:
            return self.give_rates(tariff)
        has_one_seller = len(self._sellers[source.upstream]) == 1
        if source.upstream and has_one_seller and not source.deployment and not tariff.seller:
            seller = f"seller = {quote_toml(tariff.listing.provider)}"
            return self._format(("upstreams", source.upstream), seller)
        return self._suggest_listing(tariff, tariff.listing.name)

    def give_rates(self, tariff: Tariff) -> str:
        """Suggest pricing a model as a listed one, or at rates of its own."""
        model = tariff.source.model
        if not model:
            return "# These requests name no model, so no entry can price them."
        heading = tariff.entry.heading if tariff.entry else ("models", model)
        if heading in self._own_prices.entries:
            return f"# Add the missing rates to your entry {format_heading(*heading)}."
        listing = tariff.listing or BUNDLED.guess(model)
        listing_name = listing.name if listing else "provider/model"
        return self._suggest_listing(tariff, listing_name, *_OR_RATES)

    def _suggest_listing(self, tariff: Tariff, listing: str, *other_settings: str) -> str:
        """Suggest an entry for the model, or else for its deployment, if it would reprice nothing else."""
        source = tariff.source
        like = f"like = {quote_toml(listing)}"
        if not self._would_reprice(("models", source.model), listing, tariff):
            return self._format(("models", source.model), like, *other_settings)
        of_deployment = ("deployments", source.deployment or "")
        if source.deployment and not self._would_reprice(of_deployment, listing, tariff):
            return self._format(of_deployment, like)
        return f"# {quote_toml(source.model)} has several prices here, and an entry would replace them all."

    def _would_reprice(self, heading: Heading, listing: str, tariff: Tariff) -> bool:
        """True if an entry for `tariff` that is `like` this listing would give others a new price too."""
        if self._meanings[heading] - {listing}:
            return True
        section, name = heading
        is_renamed = ("models", listing) in self._own_prices.entries  # then `like` means that entry
        for other in self._reached[heading]:
            if other.entry and other.entry.section == "deployments":  # it wins over a model's entry
                continue
            # Unpriced requests with one name are taken for one model, but never for a listed one.
            is_namesake = section == "models" or other.source.model == tariff.source.model
            if is_namesake and not other.priced_as and not tariff.priced_as:
                continue
            has_listing = other.listing and other.listing.name == listing
            # Under its common name or its alias, an entry leaves another listed model alone.
            is_reached = section == "deployments" or other.source.model == name or has_listing
            is_reached = is_reached or (not other.priced_as and other.source.alias == name)
            if is_reached and (other.entry or is_renamed or not has_listing):
                return True
        return False

    def _format(self, heading: Heading, *settings: str) -> str:
        """Return a heading with its settings commented out, or a pointer to the entry if the file has it."""
        first_line = format_heading(*heading)
        if in_file := self._own_prices.list_headings(*heading):
            first_line = f"# In your entry {format_heading(*in_file[0])}:"
        return "\n# ".join([first_line, *settings])
