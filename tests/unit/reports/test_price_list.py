from datetime import UTC, date, datetime
from functools import partial

import genai_prices
import pytest
from starlette.responses import JSONResponse

from tests.support.clock import stop_clock
from tests.support.ledgers import fill_ledger
from tests.support.records import build_record
from tests.support.reports import read_report
from usage_gateway.config.errors import SetupError
from usage_gateway.config.report import ReportSettings
from usage_gateway.prices.price_list import BUNDLED
from usage_gateway.usage.charges import Charge
from usage_gateway.wire.background import run_app

NEW_MODEL = {"id": "claude-new", "match": {"equals": "claude-new"}, "prices": {"input_mtok": 7}}
NEW_LIST = [
    {"id": "anthropic", "name": "A", "api_pattern": r"https://api\.anthropic\.com", "models": [NEW_MODEL]}
]


@pytest.fixture
def ledger(tmp_path):
    charges = (Charge("claude-new", 10**6, 0, 0, 0),)
    fill_ledger(
        tmp_path / "ledger", [build_record(started_at=datetime(2026, 6, 5, tzinfo=UTC), charges=charges)]
    )
    return tmp_path / "ledger"


@pytest.fixture
def publisher(monkeypatch):
    async def publish(scope, receive, send):
        publish.requests += 1
        await JSONResponse(NEW_LIST, publish.status)(scope, receive, send)

    publish.requests, publish.status = 0, 200
    with run_app(publish) as url:
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(genai_prices, "UpdatePrices", partial(genai_prices.UpdatePrices, url=url))
        yield publish


def test_prices_are_fetched_only_with_the_flag(ledger, publisher):
    assert (read_report(ledger, month="2026-06")["total"]["cost"], publisher.requests) == ("0", 0)
    report = read_report(ledger, month="2026-06", update_prices=True)
    assert (report["total"]["exact_cost"], publisher.requests) == ("7", 1)
    assert "as fetched on" in report["prices"][0]
    publisher.status = 503
    with pytest.raises(SetupError, match=r"^--update-prices: .*503"):
        read_report(ledger, month="2026-06", update_prices=True)


@pytest.mark.parametrize(("as_of", "is_old"), [(date(2026, 5, 30), True), (date(2026, 5, 31), False)])
def test_a_list_from_over_30_days_before_the_periods_end_is_noticed(ledger, monkeypatch, as_of, is_old):
    monkeypatch.setattr(BUNDLED, "as_of", as_of)
    assert ("--update-prices" in str(read_report(ledger, month="2026-06")["notices"])) == is_old


def test_dates_are_read_as_people_write_them(ledger, monkeypatch):
    months = {ReportSettings(month=text).month for text in ("2026-12", "202612", "12/2026", "2026/12")}
    assert months == {ReportSettings(since="20261201").since} == {date(2026, 12, 1)}
    stop_clock(monkeypatch, "2027-03-01T00:05Z")
    assert read_report(ledger, month="last")["period"]["until"] == "2027-02-28"
