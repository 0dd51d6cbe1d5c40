import pytest

from usage_gateway.prices.book import PriceBook
from usage_gateway.prices.price_file import read_prices


@pytest.fixture
def open_book(tmp_path):
    """Gives a function that makes a price book from the text of a --prices file."""

    def open_book(text=""):
        (path := tmp_path / "prices.toml").write_text(text)
        return PriceBook(read_prices(path) if text else None)

    return open_book
