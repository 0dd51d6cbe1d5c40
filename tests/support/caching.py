"""Runs the search for cache misses without a ledger."""

from usage_gateway.prices.book import PriceBook
from usage_gateway.reports.cache.misses import MissFinder


def examine(records):
    finder, book = MissFinder(), PriceBook()
    return [finder.examine(record, book.price(record)) for record in records]
