"""Which deployments an entry of --prices, or a value of --where, stands for."""

import pytest

from tests.support.ledgers import fill_ledger
from tests.support.reports import read_report
from usage_gateway.prices.doubts import Doubt

from .requests import DAY, SONNET, START, price, through_litellm

SHORT = "ab12" * 3
LONG = "ab12" * 16


@pytest.mark.parametrize(
    ("name", "deployment", "matches"),
    [(SHORT, LONG, True), (LONG, LONG, True), ("azure-gpt-4o", "azure-gpt-4o-mini", False)],
)
def test_only_an_id_that_litellm_made_up_has_a_short_form(tmp_path, open_book, name, deployment, matches):
    record = through_litellm(deployment=deployment)
    book = open_book(f"[deployments.{name}]\nmultiplier = 0.5")
    assert price(book, record) == ("0.15" if matches else "0.3", None)
    fill_ledger(tmp_path / "ledger", [record])
    report = read_report(tmp_path / "ledger", month="2026-12", where=[f"deployment={name}"])
    assert report["total"]["requests"] == int(matches)


def test_the_entry_of_a_short_id_holds_while_the_whole_id_has_none(open_book):
    book = open_book(f"""
        [deployments.{SHORT}]
        multiplier = 0.5
        [deployments.{LONG}]
        since = 2026-12-16
        multiplier = 0.4
    """)
    records = [through_litellm(at=at, deployment=LONG) for at in (START, START + DAY)]
    assert [price(book, record) for record in records] == [("0.15", None), ("0.12", None)]


@pytest.mark.parametrize("prefix", ["", "anthropic/", "custom/"])
def test_a_deployments_seller_prices_its_model_with_or_without_a_prefix(open_book, prefix):
    record = through_litellm(model=prefix + SONNET, api_host="relay.internal")
    assert price(open_book("[deployments.d]\nseller = 'anthropic'"), record) == ("0.3", None)


def test_a_row_of_an_early_release_does_not_show_its_seller(open_book):
    """Before 0.4.0 no row said where LiteLLM sent it, so "openai/" may have been any compatible server."""
    book = open_book()
    assert price(book, through_litellm(model="openai/gpt-4.1")) == ("0.18", None)
    early = through_litellm(model="openai/gpt-4.1", litellm_version=None)
    assert price(book, early) == ("0.18", Doubt.SELLER_UNKNOWN)
