import asyncio
import shutil
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec import structs

from tests.support.ledgers import fill_ledger, leave_in_inbox, open_ledger, read_ledger
from tests.support.process import wait_until
from tests.support.records import build_record
from tests.support.reports import read_report
from usage_gateway.cli.main import main
from usage_gateway.ledger import inbox, upkeep
from usage_gateway.ledger.serving import run_ledger
from usage_gateway.ledger.sqlite import SqliteDatabase
from usage_gateway.ledger.writer import Writer
from usage_gateway.telemetry.log import format_line
from usage_gateway.usage.charges import Caveat, Certainty

KEPT = Path(__file__).with_name("kept")


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(inbox, "FILING_SECONDS", 0.005)
    monkeypatch.setattr(inbox, "FILING_LINES", 2)
    monkeypatch.setattr(upkeep, "INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(inbox, "READERS_PATIENCE_SECONDS", 0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.db"


def as_opening(record):
    return structs.replace(record, certainty=Certainty.UNKNOWN, caveat=Caveat.STILL_OPEN, charges=())


def count_rows(path):
    """In the inbox and in `requests`, without filing any."""
    with SqliteDatabase(path) as database:
        return database.query("SELECT (SELECT count(*) FROM inbox), count(*) FROM requests")[0]


@pytest.fixture
def left_by_a_kill(path):
    """Of six requests, two are filed whole, one is filed open and has ended, and one is still open."""
    records = [build_record(tenant=name) for name in "abcdef"]
    fill_ledger(path, [*records[:2], as_opening(records[2])])
    openings = [[as_opening(record)] for record in records[3:]]
    leave_in_inbox(path, *openings, records[2:4], [], records[4:5])
    return path


def check_all_is_read(path):
    assert [one["certainty"] for one in read_ledger(path)] == [*["exact"] * 5, "unknown"]
    total = read_report(path)["total"]
    assert (total["requests"], total["output_tokens"], total["unknown_requests"]) == (6, 10, 1)


def test_a_reader_files_what_a_killed_gateway_left(left_by_a_kill):
    check_all_is_read(left_by_a_kill)
    assert count_rows(left_by_a_kill) == (0, 6)


def test_a_reader_that_cannot_get_the_lock_sees_it_too(left_by_a_kill):
    with SqliteDatabase(left_by_a_kill) as other, other.transaction():
        check_all_is_read(left_by_a_kill)
    assert count_rows(left_by_a_kill) == (6, 3)


@pytest.mark.parametrize("version", [1, 2])
def test_a_read_only_copy_gives_the_same_export_and_report(version, path, tmp_path, monkeypatch, capsys):
    lines, imported = KEPT / f"version-{version}.jsonl", tmp_path / "imported.db"
    shutil.copy(lines.with_suffix(".db"), path)
    shutil.copy(path, imported)
    expected = read_report(imported)
    monkeypatch.setattr("os.access", lambda *_: False)  # root may write to any file
    assert main(["ledger", "export", "--ledger", str(path)]) == 0
    assert capsys.readouterr().out == lines.read_text()
    assert read_report(path) == expected
    assert path.read_bytes() == lines.with_suffix(".db").read_bytes()


def test_pruning_reaches_what_was_left(path):
    leave_in_inbox(path, [build_record(started_at=datetime(2020, 1, 1, tzinfo=UTC))])
    assert main(["ledger", "prune", "--before", "2021-01-01", "--ledger", str(path)]) == 0
    assert count_rows(path) == (0, 0)


def test_a_damaged_line_is_set_aside_and_blocks_nothing(path, caplog):
    first, second = build_record(), build_record()
    damaged = format_line(first).replace(b"exact", b"\xff")
    with open_ledger(path, create=True) as database:
        inbox.commit_lines(database, [format_line(as_opening(first)), damaged, format_line(second)])
    assert [one["certainty"] for one in read_ledger(path)] == ["unknown", "exact"]
    assert "a damaged record" in caplog.text
    with open_ledger(path) as database:
        assert database.query("SELECT line FROM unreadable") == [(damaged.rstrip(),)]


def test_a_gateway_starts_though_it_cannot_file_and_files_what_others_left_while_idle(left_by_a_kill):
    with SqliteDatabase(left_by_a_kill) as other, ExitStack() as lock:
        lock.enter_context(other.transaction())
        with run_ledger(left_by_a_kill):
            assert count_rows(left_by_a_kill) == (6, 3)
            lock.close()
            wait_until(lambda: count_rows(left_by_a_kill) == (0, 6))


@pytest.mark.anyio
async def test_a_gateway_files_after_a_commit_and_at_its_end(path):
    with SqliteDatabase(path, create=True) as database, closing(Writer(database)) as writer:
        assert await writer.update(build_record())
        await asyncio.to_thread(wait_until, lambda: count_rows(path) == (0, 1))
        assert await writer.update(build_record())
    assert count_rows(path) == (0, 2)


@pytest.mark.anyio
async def test_filing_is_tried_again_with_no_further_request(path):
    with run_ledger(path) as (writer, *_), SqliteDatabase(path) as other:
        assert await writer.update(build_record())
        with other.transaction():
            await asyncio.sleep(0.02)
            assert count_rows(path) == (1, 0)
        await asyncio.to_thread(wait_until, lambda: count_rows(path) == (0, 1))
