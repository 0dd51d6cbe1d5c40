"""kept/usage-0.1.0.jsonl is the standard output of release 0.1.0. Each line's tenant names its case."""

import gzip
import json
import shutil
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest

from tests.support import wire
from tests.support.ledgers import fill_ledger, open_ledger, read_ledger
from tests.support.records import build_record
from tests.support.reports import read_report
from usage_gateway.cli.main import main
from usage_gateway.ledger.shapes import ShapesTable
from usage_gateway.records import log_reader

KEPT = Path(__file__).with_name("kept")
OLD_LOG, EXPORT = KEPT / "usage-0.1.0.jsonl", KEPT / "version-1.jsonl"


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setattr("usage_gateway.ledger.records.PAGE_ROWS", 4)
    monkeypatch.setattr("usage_gateway.cli.ledger.PAGE_ROWS", 4)

    def run(ledger, *words, status=0):
        assert main(["ledger", *map(str, words), "--ledger", str(ledger)]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.db"


def read_requests(ledger):
    with open_ledger(ledger) as database:
        return database.query("SELECT * FROM records ORDER BY started_at, id")


def test_an_export_imported_twice_comes_back_the_same(run, ledger_flag):
    assert "9 imported, 0 there already" in run(ledger_flag, "import", EXPORT).out
    assert "0 imported, 9 there already" in run(ledger_flag, "import", EXPORT).out
    exported = [json.loads(line) for line in run(ledger_flag, "export").out.splitlines()]
    expected = [json.loads(line) for line in EXPORT.read_text().splitlines()]
    assert [new | old for new, old in zip(exported, expected, strict=True)] == exported


def test_a_compressed_log_or_a_database_is_refused_in_one_line(run, path, tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(EXPORT.read_bytes()))
    for file, remedy in ((tmp_path / "log.gz", "zcat"), (EXPORT.with_suffix(".db"), "ledger export")):
        [line] = run(path, "import", file, status=2).err.splitlines()
        assert remedy in line
    assert not read_requests(path)


def test_a_log_completes_an_open_row_also_with_a_rounded_time(run, path, tmp_path):
    opened = json.loads(EXPORT.read_text().splitlines()[5])
    ended = opened | {"certainty": "free", "caveat": None, "started_at": "2027-01-15T05:00:00.001Z"}
    (tmp_path / "log").write_text(json.dumps(ended))
    run(path, "import", EXPORT, tmp_path / "log", EXPORT)
    assert read_ledger(path)[5]["certainty"] == "free" and len(read_requests(path)) == 9


def test_two_states_of_a_request_in_one_file_are_one_row(run, path, tmp_path):
    opened = json.loads(EXPORT.read_text().splitlines()[5])
    ended = opened | {"certainty": "free", "caveat": None, "started_at": "2027-01-15T05:00:00.001Z"}
    (tmp_path / "log").write_text(f"{json.dumps(opened)}\n{json.dumps(ended)}")
    run(path, "import", tmp_path / "log")
    assert len(read_requests(path)) == 1


def test_an_old_request_that_got_no_answer_is_not_free(run, path, tmp_path):
    line = json.loads(OLD_LOG.read_text().splitlines()[0])
    line |= {"status": 502, "complete": False, "outcome": "error", "usage": None, "upstream_usage": None}
    (tmp_path / "log").write_text(json.dumps(line))
    run(path, "import", tmp_path / "log")
    assert read_ledger(path)[0]["certainty"] == "unknown"


def test_an_old_log_gets_charges_and_is_never_exact(run, path):
    run(path, "import", OLD_LOG)
    records = {record["tenant"]: record for record in read_ledger(path)}
    assert {name: (one["certainty"], *map(wire.counts, one["charges"])) for name, one in records.items()} == {
        "json": ("unverified", (1, 200, 3000, 2)),
        "stream": ("unverified", (2, 200, 3000, 3)),
        "chat": ("unverified", (3, 200, 3000, 4)),
        "responses": ("unverified", (4, 200, 3000, 5)),
        "long-cache": ("unverified", (8, 1000, 0, 7)),
        "no-shape": ("unverified", (5, 200, 3000, 6)),
        "mistral": ("unverified", (100, 0, 900, 5)),
        "cut-short": ("unverified", (2, 200, 3000, 1)),
        "no-usage": ("unknown",),
        "images": ("unknown",),
        "count": ("free",),
        "not-found": ("free",),
    }
    [charge] = records["long-cache"]["charges"]
    assert (charge["model"], charge["cache_write_1h_tokens"], charge["web_search_requests"]) == (
        wire.MODEL,
        600,
        2,
    )
    assert records["long-cache"]["double_counted_tokens"] == 1000
    # If a later release gave another id, importing a log again would double its bill.
    assert records["json"]["id"] == "18f689c449104c2042fc16f533669aa9"


def test_identical_old_lines_are_two_requests_in_one_log_and_one_across_logs(run, path, tmp_path):
    first, second, *_ = OLD_LOG.read_text().splitlines(keepends=True)
    (tmp_path / "log").write_text(first + second + first)
    run(path, "import", tmp_path / "log", tmp_path / "log", OLD_LOG)
    assert len(read_ledger(path)) == 13


@pytest.mark.parametrize(
    ("encoding", "end", "start"),
    [("utf-8-sig", "\r\n", ""), ("utf-16", "\r\n", ""), ("utf-8", "\n\n", "\0" * 9)],
)
def test_a_log_saved_another_way_is_the_same_log(run, path, tmp_path, encoding, end, start):
    lines = [json.dumps(json.loads(line), sort_keys=True) for line in OLD_LOG.read_text().splitlines()]
    (tmp_path / "log").write_bytes((start + end.join(lines)).encode(encoding))
    assert "0 imported, 12 there already" in run(path, "import", OLD_LOG, tmp_path / "log").out


def test_an_old_log_in_another_time_zone_is_the_same_log(run, path, tmp_path):
    lines = [json.loads(line) for line in OLD_LOG.read_text().splitlines()]
    for line in lines:
        line["time"] = (
            datetime.fromisoformat(line["time"]).astimezone(timezone(timedelta(hours=-5))).isoformat()
        )
    (tmp_path / "log").write_text("\n".join(map(json.dumps, lines)))
    assert "0 imported, 12 there already" in run(path, "import", OLD_LOG, tmp_path / "log").out


def test_measurements_settle_in_another_ledger_and_put_no_shape_in_force(run, ledger_flag, tmp_path):
    source, log = shutil.copy(KEPT / "version-1.db", tmp_path), tmp_path / "log"
    log.write_text(run(source, "export", "--with-measurements").out)
    assert "settle records here: 1" in run(ledger_flag, "import", log, log).out
    report = read_report(ledger_flag)
    assert report == read_report(source) and report["total"]["settled_requests"] == 1
    run(source, "import", log)
    upstream = json.loads(log.read_text().splitlines()[-1])["shape"]["upstream"]
    for ledger, in_force in ((ledger_flag, 0), (source, 1)):
        with open_ledger(ledger) as database:
            assert len(ShapesTable(upstream).read(database).shapes) == in_force
        assert (
            run(ledger, "export", "--with-measurements").out.splitlines()[9:]
            == log.read_text().splitlines()[9:]
        )


def test_a_bad_line_is_named_and_loses_nothing_else(run, ledger_flag, tmp_path, monkeypatch):
    monkeypatch.setattr(log_reader, "LINE_LIMIT", 5000)
    old, new = OLD_LOG.read_bytes().splitlines(), EXPORT.read_bytes().splitlines()
    bad = [
        old[0][:90] + old[1],
        new[0][:90] + new[1],
        b"usage-gateway: listening",
        b'{"level": "info"}',
        b"[]",
        new[0].replace(b'"2027-01', b'"9999-12'),
        new[0].replace(b'"2027-01', b'"0001-01'),
        b'{"shape": {"model": "m"}, "confirmed_at": ["2027-01-01T00:00:00Z"]}',
        b"\xff\xfe",
        b"x" * 12_000,
        b'{"a":' * 900,
        new[0].replace(b'"input_tokens":8', b'"input_tokens":9' + b"0" * 18),
        new[0].replace(b'"id":"', b'"id":"\\u0000'),
        new[0].replace(b'Z"', b'"'),
        new[0].replace(b"search", b"\\ud83d"),
        old[0].replace(b'"usage":{"input_tokens"', b'"usage":{"other"'),
    ]
    (log := tmp_path / "log").write_bytes(b"\n".join([old[2], *bad, old[3] + old[4]]))
    out, err = run(ledger_flag, "import", log, status=1)
    assert [line.split(": ")[1] for line in err.splitlines()] == [
        f"{log}, line {n + 2}" for n in range(len(bad))
    ]
    assert f"5 imported, 0 there already, {len(bad)} skipped" in out


def test_a_missing_file_stops_the_import_before_it_begins(run, path):
    assert "can't read nowhere" in run(path, "import", OLD_LOG, "nowhere", status=2).err
    assert not path.exists()


def test_prune_deletes_what_export_prints_for_the_same_date(run, ledger_flag):
    midnight = datetime(2027, 2, 1, tzinfo=UTC)
    records = [build_record(started_at=midnight + timedelta(microseconds=n // 3)) for n in range(-9, 2)]
    fill_ledger(ledger_flag, records)
    assert run(ledger_flag, "export", "--before", "2027-02-01").out.count("\n") == 9
    assert "expected a date" in run(ledger_flag, "prune", "--before", "1/2/27", status=2).err
    assert ": 9, begun before" in run(ledger_flag, "prune", "--before", "2027-02-01").out
    left = [record.id for record in records[9:]]
    assert (
        [one["id"] for one in read_ledger(ledger_flag)]
        == left
        == [one[0] for one in read_requests(ledger_flag)]
    )


def test_prune_does_not_make_a_later_fetch_bear_the_charges_again(run, ledger_flag):
    december, january = datetime(2026, 12, 31, tzinfo=UTC), datetime(2027, 1, 1, tzinfo=UTC)
    steps = [("a", december, False), ("a", january, True), ("b", december, False), ("b", december, True)]
    fill_ledger(
        ledger_flag,
        [
            build_record(path="/v1/responses", response_id=name, started_at=moment, is_fetch=is_fetch)
            for name, moment, is_fetch in steps
        ],
    )
    deleted = run(ledger_flag, "prune", "--before", "2027-01-01").out
    assert read_report(ledger_flag)["total"]["input_tokens"] == 0
    assert ": 2, begun before" in deleted
