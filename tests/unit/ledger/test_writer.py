import asyncio
import threading
import time
from contextlib import closing, suppress
from unittest import mock

import pytest
from msgspec import structs

from tests.support.ledgers import fill_ledger, open_ledger, read_ledger
from tests.support.process import wait_until
from tests.support.records import build_record
from usage_gateway.config.ledger import LedgerSettings
from usage_gateway.ledger import checkpoints, storing
from usage_gateway.ledger import shipper as shipping
from usage_gateway.ledger import writer as writing
from usage_gateway.ledger.database import Busy, LedgerError
from usage_gateway.ledger.rescue import locate_rescue_file
from usage_gateway.ledger.serving import run_ledger
from usage_gateway.usage.charges import Caveat, Certainty

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(writing, "RECOVERY_SECONDS", 0.005)
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0.01)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.db"


@pytest.fixture
def writer(path):
    with open_ledger(path, create=True) as database, closing(writing.Writer(database)) as writer:
        yield writer


@pytest.fixture
def commits():
    with mock.patch.object(storing, "store_records", wraps=storing.store_records) as spy:
        yield spy.mock_calls


def build_opening():
    return build_record(certainty=Certainty.UNKNOWN, caveat=Caveat.STILL_OPEN, charges=())


def read_ids(path):
    return [record["id"] for record in read_ledger(path)]


async def wait_for(condition):
    await asyncio.to_thread(wait_until, condition)


async def test_one_commit_serves_all_and_a_cancelled_waiter_harms_none(writer, path, commits):
    records = [build_opening(), build_record(), build_record()]
    waiters = [writer.begin(records[0]), writer.update(records[1]), writer.update(records[2])]
    waiters[1].cancel()
    assert await waiters[0] and await waiters[2]
    assert len(commits) == 1 and read_ids(path) == [record.id for record in records]


async def test_a_quiet_gateway_commits_at_once_and_a_busy_one_together(writer, path, commits):
    async def begin_together(count):
        waiters = [writer.begin(build_opening()) for _ in range(count)]
        at_once = [waiter.done() for waiter in waiters]
        assert all(await asyncio.gather(*waiters))
        await asyncio.sleep(0)
        return at_once

    assert [await begin_together(count) for count in (1, 1, 3, 3)] == [
        [False],
        [True],
        [True, False, False],
        [False] * 3,
    ]
    assert (len(commits), len(read_ids(path))) == (5, 8)


async def test_rows_that_keep_coming_share_a_commit_and_cannot_put_it_off_for_ever(writer, commits):
    waiters = [writer.begin(build_opening())]
    while not waiters[0].done() and len(waiters) < 100:
        waiters.append(writer.begin(build_opening()))
        await asyncio.sleep(0)
    assert (len(waiters), len(commits)) == (writing.GATHERING_TURNS + 2, 1)


async def test_another_writers_lock_delays_the_row_and_not_the_loop(writer, path):
    with open_ledger(path) as other, other.transaction():
        waiter = writer.begin(build_opening())
        await asyncio.sleep(0.02)
        assert not waiter.done()
    assert await waiter


async def test_a_failure_drops_openings_holds_the_rest_and_ends_by_itself(writer, path, monkeypatch):
    monkeypatch.setattr(writing, "LOCK_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(writing, "HELD_ROWS_LIMIT", 2)
    monkeypatch.setattr(writing, "RECOVERY_ROWS", 2)
    first, free, dropped, costly = (
        build_record(certainty=Certainty(one)) for one in ("exact", "free", "free", "exact")
    )
    with open_ledger(path) as other, other.transaction():
        assert await asyncio.gather(writer.begin(build_opening()), writer.update(first)) == [False, False]
        assert not writer.is_writable and not await writer.begin(build_opening())
        assert not any([await writer.update(record) for record in (free, dropped, costly)])
        assert (writer.count_held(), writer.dropped) == (3, 1)
    await wait_for(lambda: writer.is_writable)
    assert read_ids(path) == [first.id, free.id, costly.id]


async def test_held_rows_are_written_at_exit(writer, path):
    writer.set_obstacle(LedgerError(path, "the disk is full"))
    assert not await writer.update(record := build_record())
    writer.close()
    assert read_ids(path) == [record.id]


@pytest.mark.parametrize("is_replaced", [False, True])
async def test_rows_never_go_to_a_file_that_was_moved_away(path, is_replaced):
    with run_ledger(path) as (writer, *_):
        moved = path.rename(path.with_name("moved"))
        if is_replaced:
            path.touch()
        await wait_for(lambda: writer.obstacle)
        assert not await writer.begin(build_opening())
        moved.rename(path)
        await wait_for(lambda: writer.is_writable)


async def test_a_row_that_is_committed_before_a_loss_is_noticed_is_in_the_next_ledger(path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 60)
    with run_ledger(path) as (writer, *_):
        path.unlink()
        assert await writer.update(record := build_record())
    with run_ledger(path):
        assert read_ids(path) == [record.id]
    assert list(path.parent.iterdir()) == [path]


async def test_a_file_that_is_put_back_gets_its_rows_and_leaves_none_for_another(path):
    with run_ledger(path) as (writer, *_):
        moved = path.rename(path.with_name("moved"))
        await wait_for(lambda: not writer.is_writable)
        assert not await writer.update(record := build_record())
        moved.rename(path)
        await wait_for(lambda: writer.is_writable)
    assert read_ids(path) == [record.id] and list(path.parent.iterdir()) == [path]


async def test_held_rows_outlive_a_move_of_the_whole_folder(tmp_path):
    path = tmp_path / "state" / "ledger.db"
    with run_ledger(path) as (writer, *_):
        path.parent.rename(tmp_path / "moved")
        await wait_for(lambda: not writer.is_writable)
        assert not await writer.update(record := build_record())
    with run_ledger(path):
        assert read_ids(path) == [record.id]


async def test_nothing_writes_through_the_log_of_a_file_that_was_moved(path):
    def is_locked():
        with suppress(Busy), other.transaction():
            return False
        return True

    with run_ledger(path) as (writer, *_), open_ledger(path) as other, other.limit_lock_wait(0):
        assert await writer.update(record := build_record())
        moved = path.rename(path.with_name("moved"))
        await wait_for(lambda: path.with_name("ledger.db-wal").stat().st_size == 0)
        await wait_for(is_locked)
        assert read_ids(moved) == [record.id]


async def test_a_vacuum_is_not_taken_for_damage(path):
    fill_ledger(path, [build_record(reason="x" * 2**21)])
    with run_ledger(path) as (writer, *_), open_ledger(path) as other:
        other.query("DELETE FROM records; VACUUM")
        while path.stat().st_size > 2**20:
            assert await writer.update(build_record())
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        assert writer.is_writable


async def test_damage_that_a_commit_meets_is_for_good(path):
    fill_ledger(path, [build_record(reason="x" * 2**21)])
    with open_ledger(path) as database:
        [(page,)] = database.query("SELECT rootpage FROM sqlite_master WHERE name = 'records'")
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    with run_ledger(path) as (writer, *_):
        assert not await writer.begin(build_opening())
        await asyncio.sleep(0.05)
        assert not writer.is_writable


@pytest.mark.slow
async def test_the_write_ahead_log_stays_small_under_steady_writes_and_after_a_long_read(path, monkeypatch):
    async def write(commits):
        for _ in range(commits):
            assert await writer.update(build_record(reason="x" * 30_000))

    log = path.with_name("ledger.db-wal")
    monkeypatch.setattr(checkpoints, "LOG_LIMIT_PAGES", 500)
    with run_ledger(path) as (writer, *_), open_ledger(path) as reader:
        reader.query("BEGIN")
        reader.query("SELECT count(*) FROM records")
        await write(2500)
        assert log.stat().st_size > 100 * 2**20
        reader.query("COMMIT")
        deadline = time.monotonic() + 60
        while log.stat().st_size > 64 * 2**20:
            await write(1)
            assert time.monotonic() < deadline


@pytest.mark.slow
async def test_an_open_row_is_shipped_and_completed_later_whatever_its_text(postgres):
    url = postgres.create_database()
    text = "\0\\u0000\"'%s\u2028\U0001f600"
    opening = structs.replace(build_opening(), tenant=text, upstream="http://a/" + "ab" * 9000, is_fetch=True)
    with run_ledger(LedgerSettings(ledger=url).locate_ledger()) as (writer, shipper, *_):
        await writer.begin(opening)
        await wait_for(lambda: shipper.count_backlog() == 0)
        assert [(one["tenant"], one["certainty"]) for one in read_ledger(url)] == [(text, "unknown")]
        await writer.update(structs.replace(opening, certainty=Certainty.EXACT, caveat=None))
        await wait_for(lambda: shipper.count_backlog() == 0)
        await writer.begin(opening)
    assert [one["certainty"] for one in read_ledger(url)] == ["exact"]


@pytest.mark.slow
async def test_a_row_that_ends_while_it_is_shipped_is_shipped_again(postgres, monkeypatch):
    url = postgres.create_database()
    opening = build_opening()
    ended = structs.replace(opening, certainty=Certainty.EXACT, caveat=None)
    store_batch = shipping._store_batch
    batches = []

    def end_and_store(remote, spool, batch, previous):
        batches.append(batch.rows)
        if len(batches) == 1:  # the open row has been read, and is not yet deleted
            fill_ledger(spool.path, [ended])
        return store_batch(remote, spool, batch, previous)

    monkeypatch.setattr(shipping, "_store_batch", end_and_store)
    with run_ledger(LedgerSettings(ledger=url).locate_ledger()) as (writer, shipper, *_):
        await writer.begin(opening)
        await wait_for(lambda: shipper.count_backlog() == 0)
    assert [one["certainty"] for one in read_ledger(url)] == ["exact"]
    assert ['"certainty":"exact"' in rows for rows in batches] == [False, True]


@pytest.mark.slow
async def test_shipping_outlasts_an_unexpected_exception(postgres, monkeypatch, caplog):
    url = postgres.create_database()
    faulty = mock.Mock(wraps=shipping._store_batch, side_effect=[TypeError("planted"), mock.DEFAULT])
    monkeypatch.setattr(shipping, "_store_batch", faulty)
    with run_ledger(LedgerSettings(ledger=url).locate_ledger()) as (writer, shipper, *_):
        await writer.update(record := build_record())
        await wait_for(lambda: shipper.count_backlog() == 0)
    assert (read_ids(url), shipper.failures, "planted" in caplog.text) == ([record.id], 1, True)


@pytest.mark.parametrize(
    "fault", [{"status": 2**70}, {"tenant": "\ud83d"}, {"method": None}, {"upstream_usage": {"a": object()}}]
)
@pytest.mark.parametrize("is_held", [False, True])
async def test_a_record_that_cannot_be_stored_stops_no_other_and_shows_as_unknown(
    writer, path, caplog, fault, is_held
):
    records = [build_record(), build_record(**fault), build_record()]
    writer.set_obstacle(LedgerError(path, "the disk is full") if is_held else None)
    stored = await asyncio.wait_for(asyncio.gather(*map(writer.update, records)), 20)
    assert stored == [not is_held, False, not is_held]
    writer.set_obstacle(None)
    await wait_for(lambda: writer.is_writable)
    assert [one["certainty"] for one in read_ledger(path)] == ["exact", "unknown", "exact"]
    assert f"record {records[1].id} can't be stored" in caplog.text and writer.failures
    assert not locate_rescue_file(path).exists() and await writer.begin(build_opening())


@pytest.mark.parametrize("place", [(storing, "store_records"), (writing, "store_what_fits")])
async def test_an_exception_in_every_commit_refuses_requests_until_it_ends(writer, path, place):
    with mock.patch.object(*place, side_effect=TypeError("planted")):
        assert not await asyncio.wait_for(writer.update(record := build_record()), 20)
        await wait_for(lambda: writer.failures > 2)
        assert not writer.is_writable and not await writer.begin(build_opening())
    await wait_for(lambda: writer.is_writable)
    assert [(one["id"], one["certainty"]) for one in read_ledger(path)] == [(record.id, "exact")]


async def test_the_file_is_still_watched_after_an_unexpected_exception(path, caplog):
    with run_ledger(path) as (writer, *_):
        with mock.patch.object(checkpoints, "check_not_lost", side_effect=TypeError("planted")) as faulty:
            await wait_for(lambda: faulty.call_count > 2)
        path.unlink()
        await wait_for(lambda: not writer.is_writable)
    assert caplog.text.count("internal error") == 1


async def test_a_worker_rescues_its_latest_rows_when_word_of_damage_comes_late(writer, path):
    damage = threading.Event()
    record = build_record()
    with open_ledger(path) as watched:
        watch = checkpoints.FileWatch(watched, writer, damage)
        assert await writer.update(record)
        for _ in range(3):
            watch._do_round()
        damage.set()
        watch._do_round()
    assert record.id in locate_rescue_file(path).read_text()
