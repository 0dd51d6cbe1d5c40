"""From what a record says of a call to who sold it, and which listing is theirs."""

from typing import NamedTuple

from .doubts import Doubt
from .names import find_common_name
from .price_file import OwnPrices
from .price_list import Listing, PriceList
from .sellers import RESELLERS, Seller, find_seller_at, get_seller, split_prefix


class Source(NamedTuple):
    """All that a record says of where one call was bought."""

    upstream: str
    model: str
    alias: str | None = None  # the caller's name for it, if a layer named the real model
    deployment: str | None = None
    api_host: str | None = None  # where a layer sent it
    has_real_name: bool = False  # a layer's answer may also give an alias that only looks like a model's name


class Offer(NamedTuple):
    seller: Seller | None
    listing: Listing | None
    unconfirmed: Doubt | None  # why the listing may not be the seller's price


def find_offer(source: Source, own: OwnPrices, price_list: PriceList) -> Offer:
    seller, name, is_evident = _find_seller(source, own, price_list)
    unconfirmed = Doubt.PRICE_VARIES if is_evident else Doubt.SELLER_UNKNOWN
    if seller and (listing := price_list.search(seller.id, name)):
        return Offer(seller, listing, None if is_evident and seller.has_one_price else unconfirmed)
    if not seller:  # a prefix that names no seller is a local server's
        return Offer(None, None if "/" in name else price_list.search_maker(name), unconfirmed)
    resells = seller.id in RESELLERS
    return Offer(seller, price_list.search_maker(find_common_name(name)) if resells else None, unconfirmed)


def _find_seller(source: Source, own: OwnPrices, price_list: PriceList) -> tuple[Seller | None, str, bool]:
    """With the model's name at that seller, and whether the seller is evident."""
    seller, name, is_evident = find_seller_at(source.upstream, price_list), source.model, True
    of_deployment, of_upstream = own.find_sellers(source.deployment, source.upstream)
    if not seller and (source.deployment or not of_upstream):  # elsewhere, a slash is a part of the name
        seller, name = split_prefix(name, price_list)
        at_host = find_seller_at(f"https://{source.api_host}", price_list) if source.api_host else None
        is_evident = source.has_real_name and bool(at_host or (seller and not source.api_host))
        seller = at_host or seller
    if of_deployment:
        name = name.partition("/")[2] if not seller and source.alias else name
    elif not of_upstream or (seller and seller.id != of_upstream):
        return seller, name, is_evident
    named = get_seller(of_deployment or of_upstream or "")
    return (seller if seller and seller.id == named.id else named)._replace(has_one_price=True), name, True
