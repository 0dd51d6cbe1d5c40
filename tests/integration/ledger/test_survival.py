"""The real process is killed, starved of disk and cut off from PostgreSQL, under load."""

import json
import random
import time

import pytest

from tests.support.ledgers import fill_ledger, open_ledger, read_ledger
from tests.support.process import run_command, wait_until
from tests.support.records import build_record

from .traffic import is_ready, read_metric, stop

pytestmark = pytest.mark.slow


def test_fifty_kills_lose_nothing(traffic, tmp_path):
    ledger = tmp_path / "ledger.db"
    chance = random.Random(1)
    for _ in range(50):
        with traffic.serve(ledger) as gateway, traffic.load(gateway):
            traffic.wait_for_answers(20)
            time.sleep(chance.uniform(0, 0.3))
            gateway.process.kill()
    records = [
        json.loads(line) for line in run_command("ledger", "export", "--ledger", ledger).stdout.splitlines()
    ]
    traffic.check(records)
    left_open = [record for record in records if record["status"] is None]
    assert {record["certainty"] for record in left_open} == {"unknown"}
    with open_ledger(ledger) as database:
        assert database.query("PRAGMA integrity_check") == [("ok",)]
    print(len(traffic.seen), "seen,", len(traffic.received), "received,", len(left_open), "left open")


def test_two_processes_share_a_file_while_one_is_killed(traffic, tmp_path):
    ledger = tmp_path / "ledger.db"
    with traffic.serve(ledger) as survivor:
        for _ in range(5):
            with traffic.serve(ledger) as victim, traffic.load(survivor, victim):
                traffic.wait_for_answers(300)
                victim.process.kill()
                traffic.wait_for_answers(20)
    traffic.check(read_ledger(ledger))
    assert not traffic.refused


def test_a_disk_fills_and_frees(traffic, disk):
    ledger = disk.folder / "ledger.db"
    with traffic.serve(ledger) as gateway:
        for _ in range(3):
            with traffic.load(gateway):
                traffic.wait_for_answers(100)
                disk.fill()
                refused = len(traffic.refused)
                wait_until(lambda refused=refused: len(traffic.refused) > refused + 50)
            wait_until(lambda: read_metric(gateway, "writable") == 0 and not is_ready(gateway))
            assert read_metric(gateway, "write_failures_total") > 0
            disk.free()
            wait_until(lambda: is_ready(gateway))  # with no traffic
        stop(gateway)
        assert "disk is full" in gateway.stderr and "can be written again" in gateway.stderr
        assert read_ledger(ledger) == sorted(gateway.log(), key=lambda record: record["id"])
    traffic.check(read_ledger(ledger))


def test_a_ledger_that_fills_its_disk_can_be_pruned(traffic, disk):
    ledger = disk.folder / "ledger.db"
    with traffic.serve(ledger) as gateway:
        while is_ready(gateway):
            fill_ledger(ledger, [build_record(tenant="0", reason="x" * 3000) for _ in range(50)])
            time.sleep(0.03)
            traffic.send(gateway)
        assert (
            run_command("ledger", "prune", "--before", "2100-01-01", "--yes", "--ledger", ledger).returncode
            == 0
        )
        wait_until(lambda: is_ready(gateway))


def test_shipped_rows_do_not_fill_the_disk(traffic, postgres, disk):
    url = postgres.create_database()
    with traffic.serve(url, env={"XDG_STATE_HOME": str(disk.folder)}) as gateway:
        [spool] = disk.folder.glob("*/spool-*.db")
        for _ in range(40):  # 40 MB that can't be compressed
            fill_ledger(spool, [build_record(reason=random.randbytes(2000).hex()) for _ in range(500)])
            wait_until(lambda: read_metric(gateway, "unshipped_rows") == 0)
        assert is_ready(gateway) and "disk is full" not in gateway.stderr
    with open_ledger(url) as database:
        assert database.query("SELECT count(*) FROM records") == [(20_000,)]


def test_import_and_prune_fail_no_request(traffic, tmp_path):
    ledger = tmp_path / "ledger.db"
    source = tmp_path / "source.db"
    lines = tmp_path / "lines"
    old = build_record().started_at.replace(year=2020)
    fill_ledger(source, [build_record(started_at=old) for _ in range(50_000)])
    lines.write_text(run_command("ledger", "export", "--ledger", source).stdout)
    with traffic.serve(ledger) as gateway, traffic.load(gateway):
        assert "50,000 imported" in run_command("ledger", "import", lines, "--ledger", ledger).stdout
        assert "50,000" in run_command("ledger", "prune", "--before", "2021-01-01", "--ledger", ledger).stdout
    traffic.check(read_ledger(ledger))
    assert traffic.received and not traffic.refused


@pytest.mark.parametrize("shares_spool", [False, True])
def test_two_replicas_outlive_postgres(traffic, postgres, tmp_path, shares_spool):
    url = postgres.create_database()
    first, second = ({"XDG_STATE_HOME": str(tmp_path / name)} for name in ("a", "a" if shares_spool else "b"))
    with traffic.serve(url, env=first) as survivor:
        for mode in ("fast", "immediate"):
            with traffic.serve(url, env=second) as victim, traffic.load(survivor, victim):
                traffic.wait_for_answers(400)
                postgres.stop(mode)
                traffic.wait_for_answers(200)
                wait_until(lambda: "rows wait in" in victim.stderr)
                assert is_ready(victim) and read_metric(victim, "unshipped_rows") > 0
                victim.process.kill()
            with traffic.serve(url, env=second) as restarted, traffic.load(survivor, restarted):
                assert "starting without PostgreSQL" in restarted.stderr
                traffic.wait_for_answers(100)
                postgres.start()
                wait_until(lambda: "shipped to" in restarted.stderr)
                restarted.process.kill()
        # With no traffic, a start ships what the killed process left.
        with traffic.serve(url, env=second) as last:
            wait_until(lambda: read_metric(last, "unshipped_rows") == 0)
        traffic.send(survivor)
        stop(survivor)
        assert "hunter2" not in survivor.stderr and "not shipped" not in survivor.stderr
        assert "has lost rows" not in survivor.stderr
        records = read_ledger(url)
        by_id = {record["id"]: record for record in records}
        assert [line for line in survivor.log() if by_id[line["id"]] != line] == []
    traffic.check(records)
    assert not traffic.refused
    with open_ledger(url) as database:
        summary = database.query("SELECT id, certainty FROM records ORDER BY id")
    assert summary == [(record["id"], record["certainty"]) for record in records]
