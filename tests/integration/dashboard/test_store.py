"""Which days an answer needs, and how long their files last."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from usage_gateway.dashboard import store as store_module
from usage_gateway.dashboard.store import Edition, LedgerDays, PricedDay, Store
from usage_gateway.ledger.days import Checksum
from usage_gateway.reports.period import DAY, Period

NOON = datetime(2027, 1, 15, 12, tzinfo=UTC)
TODAY = NOON.date()
JANUARY = Period.of_month(TODAY, UTC)


def price(at=NOON, folder=None):
    return PricedDay([], folder, Checksum(), at, at)


def set_today(monkeypatch, today):
    monkeypatch.setattr(store_module, "list_recent_days", lambda: [today + DAY, today, today - DAY])


@pytest.fixture
def store(monkeypatch):
    set_today(monkeypatch, TODAY)
    store = Store(Edition(None, None))
    store.ledger = LedgerDays(frozenset([TODAY]), [TODAY], NOON, NOON)
    store.add(store.edition, {day: price() for day in store_module.list_recent_days()})
    return store


def test_the_month_still_has_its_figures_just_after_midnight(store, monkeypatch):
    set_today(monkeypatch, TODAY + DAY)
    assert len(store.take_snapshot([JANUARY]).days) == 2


def test_figures_are_as_old_as_todays_and_not_as_new_as_an_empty_tomorrows(store):
    store.add(store.edition, {TODAY + DAY: price(NOON + timedelta(hours=1))})
    assert store.take_snapshot([JANUARY]).read_at == NOON


def test_the_earlier_edition_still_answers_if_the_files_change_just_as_one_is_whole(store):
    whole = store.edition
    store.begin_edition(Edition(None, None))
    store.finish_edition(whole)
    assert store.take_snapshot([JANUARY]).edition is whole


def test_a_slow_thread_does_not_replace_a_later_reading(store):
    store.add(store.edition, {TODAY: price(NOON - timedelta(seconds=1))})
    assert store.edition.days[TODAY].priced_at == NOON


@pytest.mark.filterwarnings("ignore:Implicitly cleaning up")
def test_a_days_files_last_until_the_last_page_that_reads_them_is_done(store, tmp_path):
    store.add(store.edition, {TODAY: price(folder=TemporaryDirectory(dir=tmp_path))})
    folder = Path(store.edition.days[TODAY].folder.name)
    snapshot = store.take_snapshot([JANUARY])
    store.add(store.edition, {TODAY: price()})
    assert folder.exists()
    del snapshot
    assert not folder.exists()
