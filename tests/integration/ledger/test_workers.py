"""Workers on one file or one spool."""

import shutil
import time
from http.client import HTTPConnection

import pytest

from tests.support.ledgers import fill_ledger, read_ledger
from tests.support.process import run_command, wait_until
from tests.support.workers import connect_to_each, has_ended, is_refusing

from .test_file_handling import check_sound, run_ledger_command
from .traffic import read_metric, stop

pytestmark = pytest.mark.slow

# Python runs a sitecustomize.py on its path in every process, so also in the workers.
TELL_OF_CHECKS = """
import sys
from usage_gateway.ledger.sqlite import SqliteDatabase
check = SqliteDatabase.check_integrity
SqliteDatabase.check_integrity = lambda self: print("integrity check", file=sys.stderr) or check(self)
"""


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.db"


def ask_readiness(connections):
    def ask(connection):
        connection.request("GET", "/readyz")
        with connection.getresponse() as response:
            response.read()
        return response.status

    return [ask(connection) for connection in connections]


def test_each_request_has_one_row_also_when_a_worker_is_killed(traffic, ledger_flag):
    with traffic.serve(ledger_flag, "--workers", 2) as gateway:
        with traffic.load(gateway):
            traffic.wait_for_answers(300)
            gateway.list_workers()[0].kill()
            traffic.wait_for_answers(300)
        if ledger_flag.startswith("postgres"):
            wait_until(lambda: read_metric(gateway, "unshipped_rows") == 0)
        with traffic.load(gateway):
            traffic.wait_for_answers(100)
        stop(gateway)
        assert gateway.log(400)  # every line is whole
    assert not traffic.refused
    traffic.check(read_ledger(ledger_flag))


def test_no_answer_is_lost_when_the_parent_is_killed(traffic, ledger):
    with traffic.serve(ledger, "--workers", 2) as gateway, traffic.load(gateway):
        workers = gateway.list_workers()
        traffic.wait_for_answers(300)
        gateway.process.kill()
        wait_until(lambda: all(map(has_ended, workers)))
    traffic.refused.clear()  # a request that is ended before its response gets a 503
    records = read_ledger(ledger)
    traffic.check(records)
    assert all(record["duration_ms"] is not None for record in records)


def test_the_log_is_checkpointed_and_nobody_takes_that_for_damage(traffic, ledger, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(TELL_OF_CHECKS)
    with traffic.serve(ledger, "--workers", 2, env={"PYTHONPATH": str(tmp_path)}) as gateway:
        with traffic.load(gateway):
            for _ in range(8):
                size = ledger.stat().st_size
                wait_until(lambda size=size: ledger.stat().st_size > size)
        time.sleep(1)
        assert "integrity check" not in gateway.stderr
        ledger.touch()
        wait_until(lambda: "integrity check" in gateway.stderr)


def test_a_moved_file_stops_every_worker_and_loses_no_open_request(traffic, ledger, tmp_path):
    moved = tmp_path / "moved.db"
    with traffic.serve(ledger, "--workers", 2) as gateway:
        connections = connect_to_each(gateway)
        with traffic.hold_open(gateway, 30):
            ledger.rename(moved)
            wait_until(lambda: ask_readiness(connections) == [503, 503])
        wait_until(lambda: read_metric(gateway, "held_rows") == 30)
        assert read_metric(gateway, "writable") == 0
    with traffic.serve(ledger, "--workers", 2):
        assert [record["certainty"] for record in read_ledger(ledger)] == ["exact"] * 30
    check_sound(ledger)
    run_ledger_command(ledger, "import", moved)
    traffic.check(read_ledger(ledger))


def test_a_dead_worker_is_replaced_once_its_file_is_back_and_its_rows_are_added(traffic, ledger, tmp_path):
    moved = tmp_path / "moved.db"
    other = tmp_path / "other.db"
    fill_ledger(other, [])
    with traffic.serve(ledger, "--workers", 2) as gateway:
        workers = gateway.list_workers()
        with traffic.hold_open(gateway, 30):
            ledger.rename(moved)
            other.rename(ledger)
            wait_until(lambda: gateway.stderr.count("was moved") >= 3)
        for worker in workers:
            worker.kill()
        wait_until(lambda: gateway.stderr.count("could not start") == 2)
        assert is_refusing(gateway) and read_metric(gateway, "writable") == 0
        moved.rename(ledger)
        wait_until(lambda: not is_refusing(gateway))
        for _ in range(10):
            traffic.send(gateway)
        stop(gateway)
    assert len(traffic.received) == 40
    traffic.check(read_ledger(ledger))


def test_damage_that_one_process_finds_stops_every_worker(traffic, ledger, tmp_path):
    backup = tmp_path / "backup.db"
    with traffic.serve(ledger, "--workers", 2) as gateway:
        run_ledger_command(ledger, "backup", backup)
        with traffic.load(gateway):
            traffic.wait_for_answers(500)
        time.sleep(1.5)  # idle workers meet no damage themselves
        connections = connect_to_each(gateway)
        shutil.copyfile(backup, ledger)
        wait_until(lambda: ask_readiness(connections) == [503, 503])
        # A worker that can't be replaced leaves its share of the connections to the other.
        gateway.list_workers()[0].kill()
        wait_until(lambda: "could not start" in gateway.stderr)
        fresh = [HTTPConnection(*gateway.address, timeout=2) for _ in range(20)]
        assert set(ask_readiness(fresh)) == {503}
        stop(gateway)
    refused = run_command("serve", "--upstream", traffic.url, "--port", 0, "--ledger", ledger, "--workers", 2)
    assert (refused.returncode, "damaged" in refused.stderr) == (2, True)


def test_a_full_disk_stops_every_worker_until_there_is_room(traffic, disk):
    ledger = disk.folder / "ledger.db"
    with traffic.serve(ledger, "--workers", 2) as gateway:
        connections = connect_to_each(gateway)
        with traffic.load(gateway):
            traffic.wait_for_answers(100)
            disk.fill()
            wait_until(lambda: ask_readiness(connections) == [503, 503])
            disk.free()
            wait_until(lambda: ask_readiness(connections) == [200, 200])
            traffic.wait_for_answers(100)
        stop(gateway)
    traffic.check(read_ledger(ledger))
