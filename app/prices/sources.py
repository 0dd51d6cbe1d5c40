"""Works out who sold a call, and which listing is theirs."""

from datetime import datetime
from typing import NamedTuple

from ..records.clock import EPOCH
from .doubts import Doubt
from .names import find_common_name
from .own_prices import OwnPrices, PriceEntry
from .price_list import Listing, PriceList
from .sellers import LOCAL_PREFIXES, RESELLERS, Seller, find_seller_at, get_seller, split_prefix


class Source(NamedTuple):
    """All that a record says of where one call was bought."""

    upstream: str
    model: str
    alias: str | None = None  # the caller's name for it, if a layer named the real model
    deployment: str | None = None
    api_host: str | None = None  # where a layer sent it
    has_real_name: bool = False  # a layer's answer may also give an alias that only looks like a model's name
    prices_since: datetime = EPOCH  # when the entries of --prices had last changed


class Offer(NamedTuple):
    seller: Seller | None
    listing: Listing | None
    unconfirmed: Doubt | None  # why the listing may not be the seller's price


def find_offer(source: Source, own_prices: OwnPrices, price_list: PriceList) -> Offer:
    """Return who sold a call, the listing that prices it, and any doubt that the seller charges that."""
    seller, name, is_evident = _find_seller(source, own_prices, price_list)
    unconfirmed = Doubt.PRICE_VARIES if is_evident else Doubt.SELLER_UNKNOWN
    listing = price_list.search(seller.id, name) if seller else None
    if seller and listing:
        if is_evident and seller.has_one_price:
            return Offer(seller, listing, None)
        return Offer(seller, listing, unconfirmed)
    if seller and seller.id in RESELLERS:
        return Offer(seller, price_list.search_maker(find_common_name(name)), unconfirmed)
    if name.lower().startswith(LOCAL_PREFIXES):
        return Offer(seller, None, unconfirmed)
    # Only its maker runs a closed model, whatever prefix a router gives it.
    listing = price_list.search_maker(name.rpartition("/")[2])
    if seller and listing and listing.provider != seller.id:  # it is another maker's
        listing = None
    return Offer(seller, listing, unconfirmed)


def _find_seller(
    source: Source, own_prices: OwnPrices, price_list: PriceList
) -> tuple[Seller | None, str, bool]:
    """Return the seller, the model's name at that seller, and whether the seller is evident."""
    seller = find_seller_at(source.upstream, price_list)
    name = source.model
    is_evident = True
    of_deployment = _get_named_seller(own_prices.get("deployments", source.deployment, source.prices_since))
    of_upstream = _get_named_seller(own_prices.get("upstreams", source.upstream, source.prices_since))
    if not seller and (source.deployment or not of_upstream):  # elsewhere, a slash is a part of the name
        seller, name = split_prefix(name, price_list)
        at_host = find_seller_at(f"https://{source.api_host}", price_list) if source.api_host else None
        is_evident = source.has_real_name and bool(at_host or (seller and not source.api_host))
        seller = at_host or seller
    if of_deployment:
        name = name.split("/", 1)[-1] if not seller and source.alias else name
    elif not of_upstream or (seller and seller.id != of_upstream):
        return seller, name, is_evident
    named = get_seller(of_deployment or of_upstream or "")
    if not seller or seller.id != named.id:
        seller = named
    return seller._replace(has_one_price=True), name, True


def _get_named_seller(entry: PriceEntry | None) -> str | None:
    return entry.seller if entry else None
