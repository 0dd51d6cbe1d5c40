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
from usage_gateway.ledger.shapes import ShapesTable, list_confirmations, list_upstreams
from usage_gateway.records import log_reader
from usage_gateway.records.clock import DAY_US, SECOND_US, to_microseconds
from usage_gateway.shapes.known import KnownShapes
from usage_gateway.shapes.model import Shape

from .test_opening import run_sql

KEPT = Path(__file__).with_name("kept")
OLD_LOG = KEPT / "usage-0.1.0.jsonl"
EXPORT = KEPT / "version-1.jsonl"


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


def test_a_file_that_cannot_be_imported_is_refused_in_one_line(run, path, tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(EXPORT.read_bytes()))
    (tmp_path / "cut.db").write_bytes(EXPORT.with_suffix(".db").read_bytes()[:5000])
    run_sql(tmp_path / "other.db", "CREATE TABLE records (id)")
    causes = {"log.gz": "zcat", "cut.db": "damaged", "other.db": "not a ledger", path.name: "itself"}
    for name, cause in causes.items():
        [line] = run(path, "import", tmp_path / name, status=2).err.splitlines()
        assert f"can't import {tmp_path / name}: " in line and cause in line
    assert not read_requests(path)


@pytest.mark.parametrize("kept", sorted(KEPT.glob("*.db")), ids=lambda path: path.stem)
def test_a_backup_of_any_version_restores_to_the_same_bill(run, ledger_flag, tmp_path, kept):
    source = shutil.copy(kept, tmp_path)
    backup = tmp_path / "backups" / "backup.db"
    backup.parent.mkdir()
    for _ in range(2):
        run(source, "backup", backup)
    assert "9 imported" in run(ledger_flag, "import", backup).out
    assert "0 imported" in run(ledger_flag, "import", source).out
    report = read_report(ledger_flag)
    assert report == read_report(source) and report["total"]["settled_requests"] == 1
    assert Path(source).read_bytes() == kept.read_bytes()
    assert [(one, one.stat().st_mode & 0o777) for one in backup.parent.iterdir()] == [(backup, 0o600)]


def test_a_restore_keeps_statements_and_revives_none_that_was_taken_back(run, ledger_flag, tmp_path):
    source = shutil.copy(KEPT / "version-5.db", tmp_path)
    with open_ledger(source) as database:
        table = ShapesTable(list_upstreams(database)[0])
        table.add_declared(database, "house", ["no_cache"])
    for expected in ({"no_cache"}, set()):
        run(ledger_flag, "import", source)
        with open_ledger(ledger_flag) as database:
            assert table.read_declared(database, "house") == expected
            table.drop_declared(database, "house")


def test_a_backup_replaces_nothing_but_a_backup(run, path, tmp_path):
    for ledger in (path, tmp_path / "other.db"):
        fill_ledger(ledger, [build_record()])
    (tmp_path / "link").symlink_to(path)
    (tmp_path / "notes").write_text("some notes")
    before = {one: one.read_bytes() for one in tmp_path.iterdir()}
    for names, cause in {
        "ledger.db": "the ledger itself",
        "link": "the ledger itself",
        "ledger.db-wal": "the ledger itself",
        "other.db": "not an earlier backup",
        "notes": "not an earlier backup",
        ".": "not an earlier backup",
        "nowhere/backup.db": "No such file",
        "one two": "expected one file",
    }.items():
        [line] = run(path, "backup", *(tmp_path / one for one in names.split()), status=2).err.splitlines()
        assert cause in line
    assert "pg_dump" in run("postgresql://127.0.0.1:9/d", "backup", tmp_path / "new", status=2).err
    assert {one: one.read_bytes() for one in tmp_path.iterdir()} == before


def test_a_damaged_ledger_does_not_replace_a_sound_backup(run, path, tmp_path):
    fill_ledger(path, [record := build_record()])
    run(path, "backup", backup := tmp_path / "backup.db")
    sound = backup.read_bytes()
    path.write_bytes(path.read_bytes().replace(record.id.encode(), b"0" * 32, 1))  # the index now differs
    assert f"--ledger {path}: the file is damaged" in run(path, "backup", backup, status=2).err
    assert backup.read_bytes() == sound and set(tmp_path.iterdir()) == {path, backup}


def test_importing_a_damaged_ledger_says_what_it_saved_and_goes_on_to_the_log(run, path, tmp_path):
    moved = tmp_path / "moved.db"
    log = tmp_path / "usage.log"
    fill_ledger(moved, [build_record(reason=f"row {number}.") for number in range(100)])
    log.write_text(run(moved, "export").out)
    content = moved.read_bytes()
    start = content.rindex(b"row 99.") // 4096 * 4096
    moved.write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
    message = run(path, "import", moved, status=2).err
    assert 50 < (saved := len(read_requests(path))) < 100
    assert f"only {saved} new rows were saved" in message and "The usage log has the rest" in message
    run(path, "import", moved, log, status=2)
    assert len(read_requests(path)) == 100


def test_damage_that_hides_rows_without_an_error_is_told_too(run, path, tmp_path):
    fill_ledger(moved := tmp_path / "moved.db", [build_record() for _ in range(100)])
    earlier = moved.read_bytes()
    fill_ledger(moved, [build_record() for _ in range(100)])
    # As in a copy that was made during writes, the first pages don't know of the last.
    moved.write_bytes((later := moved.read_bytes())[:4096] + earlier[4096:] + later[len(earlier) :])
    assert "only 100 new rows were saved" in run(path, "import", moved, status=2).err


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
    source = shutil.copy(KEPT / "version-1.db", tmp_path)
    log = tmp_path / "log"
    log.write_text(run(source, "export", "--with-measurements").out)
    assert "recount older records: 1" in run(ledger_flag, "import", log, log).out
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
    old = OLD_LOG.read_bytes().splitlines()
    new = EXPORT.read_bytes().splitlines()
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
    assert ": 9, begun before" in run(ledger_flag, "prune", "--before", "2027-02-01", "--yes").out
    left = [record.id for record in records[9:]]
    assert (
        [one["id"] for one in read_ledger(ledger_flag)]
        == left
        == [one[0] for one in read_requests(ledger_flag)]
    )


def test_prune_does_not_make_a_later_fetch_bear_the_charges_again(run, ledger_flag):
    december = datetime(2026, 12, 31, tzinfo=UTC)
    january = datetime(2027, 1, 1, tzinfo=UTC)
    steps = [("a", december, False), ("a", january, True), ("b", december, False), ("b", december, True)]
    fill_ledger(
        ledger_flag,
        [
            build_record(path="/v1/responses", response_id=name, started_at=moment, is_fetch=is_fetch)
            for name, moment, is_fetch in steps
        ],
    )
    deleted = run(ledger_flag, "prune", "--before", "2027-01-01", "--yes").out
    assert read_report(ledger_flag)["total"]["input_tokens"] == 0
    assert ": 2, begun before" in deleted


def test_prune_refuses_a_date_in_the_future(run, path):
    fill_ledger(path, [build_record()])
    [line] = run(path, "prune", "--before", "2207-01-01", status=2).err.splitlines()
    assert "--yes" in line and len(read_requests(path)) == 1
    run(path, "prune", "--before", "2207-01-01", "--yes")
    assert not read_requests(path)


def test_prune_drops_spent_shapes_and_puts_none_back_in_force(run, ledger_flag):
    url = "http://127.0.0.1:9"
    cut_us = to_microseconds(datetime(2020, 1, 1, tzinfo=UTC))
    table = ShapesTable(url)
    old_us = cut_us - DAY_US
    names = ("in force", "withdrawn", "replaced", "settling", "imported", "on file", "withdrawn on file")
    shapes = {name: Shape.model_validate(wire.shape(url, model=name)) for name in names}
    on_file = [shapes[name] for name in ("replaced", "on file", "withdrawn on file")]
    with open_ledger(ledger_flag, create=True) as database:
        for name in ("in force", "withdrawn", "replaced", "on file"):
            table.confirm(database, shapes[name], old_us, is_new=name != "on file")
        table.confirm(database, shapes["settling"], cut_us - 5 * SECOND_US, is_new=True)
        table.add_confirmations(database, shapes["imported"], [old_us])
        for name in ("replaced", "settling"):
            table.retire(database, shapes[name].id)
        for name in ("withdrawn", "withdrawn on file"):
            table.withdraw(database, shapes[name].id, old_us)
        statuses = dict(table.read(database).statuses)

        assert "no record needs any more: 3" in run(ledger_flag, "prune", "--before", "2020-01-01").out
        stored = table.read(database)
        del statuses[shapes["imported"].id]
        assert stored.statuses == statuses
        in_force = KnownShapes(url, on_file, stored).list_in_force()
        assert {shape.model for shape in in_force} == {"in force", "on file"}
        assert [shape.model for shape, _ in list_confirmations(database)] == ["settling"]
        whole = {shape_id for (shape_id,) in database.query("SELECT id FROM shapes WHERE body <> ''")}
        assert whole == {shapes[name].id for name in ("in force", "withdrawn", "settling")}
