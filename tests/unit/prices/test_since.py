"""Entries of --prices that take over from one another."""

from datetime import datetime

import pytest

from usage_gateway.config.errors import SetupError

from .requests import SONNET, build_request, price

CONTRACT = "[[sellers.anthropic]]\nmultiplier = 0.85\n[[sellers.anthropic]]\nsince = {}\nmultiplier = 0.78\n"


def list_costs(book, *moments, model=SONNET):
    records = [build_request(model, datetime.fromisoformat(f"2026-12-{one}Z")) for one in moments]
    return [price(book, record)[0] for record in records]


@pytest.mark.parametrize(
    "since",
    [
        "2026-12-16",
        '"2026-12-16"',
        "2026-12-16T01:00:00+01:00",
        "2026-12-16 00:00:00Z",
        "'2026-12-15 19:00-05:00'",
    ],
)
def test_a_contract_changes_at_its_moment(open_book, since):
    book = open_book(CONTRACT.format(since))
    assert list_costs(book, "15T23:59:59.999999", "16T00:00") == ["0.255", "0.234"]  # 0.30 * 0.85, and * 0.78


@pytest.mark.parametrize("singles", [1, 2])
def test_a_heading_may_come_again_in_single_brackets(open_book, singles):
    text = CONTRACT.format("2026-12-16").replace("[[sellers.anthropic]]", "[sellers.anthropic]", singles)
    assert list_costs(open_book(text), "15T12:00", "16T12:00") == ["0.255", "0.234"]


def test_entries_may_come_in_any_order_and_one_with_only_since_ends_the_last(open_book):
    book = open_book("""
        [[sellers.anthropic]]
        since = 2026-12-20
        [[sellers.Anthropic]]
        since = 2026-12-10
        multiplier = 0.5
    """)
    assert list_costs(book, "09T12:00", "10T12:00", "20T12:00") == ["0.3", "0.15", "0.3"]


def test_an_entry_that_is_like_another_changes_with_it(open_book):
    book = open_book("""
        [models.house]
        like = "llama-3.1"
        [[models.llama-3.1]]
        input = 2
        output = 10
        [[models.llama-3.1]]
        since = 2026-12-16
        input = 1
        output = 5
    """)
    assert list_costs(book, "15T12:00", "16T12:00", model="house") == ["0.2", "0.1"]


def test_an_entry_that_is_like_another_has_no_price_before_that_begins_or_after_it_ends(open_book):
    book = open_book("""
        [models.house]
        like = "base"
        [[models.base]]
        since = 2026-12-10
        input = 1
        output = 5
        [[models.base]]
        since = 2026-12-20
    """)
    assert list_costs(book, "09T12:00", "10T12:00", "20T12:00", model="house") == ["0", "0.1", "0"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (CONTRACT.format(since), "since must be a day in UTC")
            for since in ("2026-12-16T09:00:00", "'16/12/2026'", "20261216", "09:00:00", "true", "[]")
        ),
        (CONTRACT.replace("since = {}", ""), "give each its own `since`"),
        (CONTRACT.format("16.12.2026"), "not valid TOML.*line 4"),
        ("[sellers.aws]\nmultiplier = 0.9\n[sellers.bedrock]\nmultiplier = 0.8", "begin at the same time"),
    ],
)
def test_an_unclear_change_is_refused(open_book, text, cause):
    with pytest.raises(SetupError, match=cause):
        open_book(text)
