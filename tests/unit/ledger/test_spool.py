import pytest
from msgspec import structs

from tests.support.ledgers import fill_ledger, open_ledger, read_ledger
from tests.support.process import wait_until
from tests.support.records import build_record
from usage_gateway.cli.main import main
from usage_gateway.config.ledger import LedgerSettings
from usage_gateway.ledger import spool as spooling
from usage_gateway.ledger.serving import run_ledger
from usage_gateway.ledger.spool import Spool, locate_spool, read_shipped_records
from usage_gateway.records.clock import DAY_US

HOUR_US = DAY_US // 24


@pytest.fixture
def spool(tmp_path):
    fill_ledger(path := tmp_path / "spool.db", [])
    with Spool(path) as spool:
        yield spool


def ship(spool, records):
    fill_ledger(spool.path, records)
    spool.mark_shipped(spool.read_batch_numbers()[1] + 1, spool.read_waiting())


def age(spool, microseconds):
    spool.query("UPDATE shipped SET at_us = at_us - ?", [microseconds])


def test_shipped_rows_stay_for_a_day_and_their_numbers_for_good(spool):
    old = build_record()
    new = build_record(duration_ms=0.1 + 0.2, thinking=True, tenant="\0\xe9")
    ship(spool, [old])
    age(spool, 2 * HOUR_US)
    ship(spool, [new])
    age(spool, 23 * HOUR_US)
    spool.drop_old_batches()
    assert ([*read_shipped_records(spool)], spool.read_batch_numbers()) == ([new], (1, 2))
    age(spool, 2 * HOUR_US)
    spool.drop_old_batches()
    assert ([*read_shipped_records(spool)], spool.read_batch_numbers()) == ([], (2, 2))


def test_a_row_that_changes_while_it_is_shipped_keeps_waiting(spool):
    fill_ledger(spool.path, [changing := build_record(), build_record()])
    waiting = spool.read_waiting()
    fill_ledger(spool.path, [structs.replace(changing, duration_ms=5)])
    spool.mark_shipped(1, waiting)
    assert [(one["id"], one["duration_ms"]) for one in read_ledger(spool.path)] == [(changing.id, 5)]


def test_importing_a_spool_adds_its_shipped_and_its_waiting_rows(spool, tmp_path):
    shipped = build_record()
    waiting = build_record()
    ledger = tmp_path / "ledger.db"
    ship(spool, [shipped])
    fill_ledger(spool.path, [waiting])
    assert main(["ledger", "import", str(spool.path), "--ledger", str(ledger)]) == 0
    assert [record["id"] for record in read_ledger(ledger)] == [shipped.id, waiting.id]


@pytest.mark.slow
def test_a_database_that_is_put_back_gets_what_the_spool_still_has(postgres, monkeypatch, caplog):
    monkeypatch.setattr(spooling, "DROPPED_BATCHES", 1)
    url = postgres.create_database()
    records = [build_record() for _ in range(4)]
    location = LedgerSettings(ledger=url).locate_ledger()
    with run_ledger(location) as (_, shipper, *_), Spool(locate_spool(location)) as spool:
        for record in records:
            fill_ledger(spool.path, [record])
            wait_until(lambda: shipper.count_backlog() == 0)
            if record is records[1]:
                age(spool, DAY_US)
        wait_until(lambda: spool.read_batch_numbers() == (2, 4))
        assert "lost" not in caplog.text
        with open_ledger(url) as database, database.transaction():
            database.query("DELETE FROM records WHERE id > ?", [records[0].id])
            database.query("UPDATE shipments SET last_batch = 1")
        wait_until(lambda: len(read_ledger(url)) == 3)
    assert [one["id"] for one in read_ledger(url)] == [records[place].id for place in (0, 2, 3)]
    assert caplog.text.count("no longer has the oldest") == 1
