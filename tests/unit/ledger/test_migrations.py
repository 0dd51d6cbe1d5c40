"""The files in kept/ were written by released code, and never change."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from tests.support.clock import stop_clock
from tests.support.ledgers import open_ledger, read_ledger
from tests.support.reports import read_report
from usage_gateway.cli.main import main
from usage_gateway.ledger.migrations import VERSION
from usage_gateway.ledger.shapes import ShapesTable, list_upstreams
from usage_gateway.ledger.spending import Amount, sum_spending

KEPT = Path(__file__).with_name("kept")
RELEASED = sorted(KEPT.glob("version-*.db"))


@pytest.fixture(params=RELEASED, ids=lambda path: path.stem)
def kept(request):
    return request.param


def check_whole(ledger, kept):
    lines = kept.with_suffix(".jsonl").read_text().splitlines()
    records = read_ledger(ledger)
    assert [new | json.loads(line) for new, line in zip(records, lines, strict=True)] == records
    total = read_report(ledger)["total"]
    assert (total["requests"], total["output_tokens"], total["settled_requests"]) == (9, 930, 1)


def test_todays_schema_has_its_sample():
    assert KEPT / f"version-{VERSION}.db" in RELEASED


def test_it_opens_whole_with_its_shapes_and_routes(kept, tmp_path, capsys, monkeypatch):
    stop_clock(monkeypatch, "2027-01-16T00:00Z")  # `shapes` lists only the last week's routes
    check_whole(ledger := shutil.copy(kept, tmp_path), kept)
    with open_ledger(ledger) as database:
        assert database.read_version() == VERSION
        [upstream] = list_upstreams(database)
        [(stored_id, shape)] = ShapesTable(upstream).read(database).shapes.items()
        assert stored_id == shape.id == "78f3bb1846e0"  # withdrawals are stored under it
        assert ShapesTable(upstream).read_declared(database, "gpt-5") == {"no_cache"}
        [(spent_us,)] = database.query("SELECT max(at_us) FROM spending")
        assert sum_spending(database, spent_us).total == Amount(5000, 25_000)
    check_whole(ledger, kept)
    assert main(["shapes", "--ledger", ledger, "--json"]) == 0
    [route] = json.loads(capsys.readouterr().out)["routes"]
    assert (route["model"], route["requests"], route["marked"]) == ("claude-opus-4-6", 3, True)


def test_a_read_only_copy_is_read_and_left_as_it_is(kept, tmp_path, monkeypatch):
    ledger = shutil.copy(kept, tmp_path)
    access = os.access
    monkeypatch.setattr("os.access", lambda path, mode: tmp_path not in path.parents and access(path, mode))
    check_whole(ledger, kept)  # root may write to any file, hence the patch
    assert (Path(ledger).read_bytes(), len([*tmp_path.iterdir()])) == (kept.read_bytes(), 1)


def test_a_damaged_line_is_set_aside_and_its_request_is_unknown(tmp_path, caplog):
    ledger = shutil.copy(KEPT / "version-2.db", tmp_path)
    with closing(apsw.Connection(ledger)) as connection:
        connection.execute("UPDATE records SET line = CAST(x'ff' AS TEXT) WHERE line LIKE '%\"search\"%'")
        connection.execute("UPDATE inbox SET lines = substr(lines, 1, 60) WHERE serial = 2")
    with open_ledger(ledger) as database:
        assert database.query("SELECT count(*) FROM unreadable") == [(2,)]
    total = read_report(ledger)["total"]
    assert (total["requests"], total["unknown_requests"], "a damaged record" in caplog.text) == (9, 3, True)
