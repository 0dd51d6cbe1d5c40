"""An operator moves, copies and overwrites the file of a running gateway."""

import shutil

import pytest

from tests.support.ledgers import fill_ledger, open_ledger, read_ledger
from tests.support.process import run_command, wait_until
from tests.support.records import build_record

from .traffic import is_ready, stop

pytestmark = pytest.mark.slow


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.db"


def run_ledger_command(ledger, *words):
    done = run_command("ledger", *words, "--ledger", ledger)
    assert done.returncode == 0, done.stderr


def check_sound(ledger):
    with open_ledger(ledger) as database:
        assert database.query("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize(("is_replaced", "is_killed"), [(False, False), (False, True), (True, True)])
def test_moving_the_file_loses_no_open_request(traffic, ledger, tmp_path, is_replaced, is_killed):
    moved = tmp_path / "moved.db"
    other = tmp_path / "other.db"
    fill_ledger(other, [])
    with traffic.serve(ledger) as gateway:
        for _ in range(4):
            traffic.send(gateway)
        with traffic.hold_open(gateway, 20):
            ledger.rename(moved)
            if is_replaced:
                other.rename(ledger)
            wait_until(lambda: not is_ready(gateway) and "was moved" in gateway.stderr)
        traffic.send(gateway)
        if not is_killed:
            stop(gateway)
            assert "the next start on this ledger adds them" in gateway.stderr
    with traffic.serve(ledger) as restarted:
        traffic.send(restarted)
    assert [record["certainty"] for record in read_ledger(ledger)].count("exact") >= 21
    check_sound(ledger)
    run_ledger_command(ledger, "import", moved)
    traffic.check(read_ledger(ledger))
    assert (len(traffic.received), len(traffic.refused)) == (25, 1)


def test_a_backup_under_load_is_sound_and_has_every_answer_so_far(traffic, ledger, tmp_path):
    backup = tmp_path / "backup.db"
    with traffic.serve(ledger) as gateway, traffic.load(gateway):
        for _ in range(3):
            traffic.wait_for_answers(200)
            answered = set(traffic.received)
            run_ledger_command(ledger, "backup", backup)
            check_sound(backup)
            assert answered <= {
                int(one["tenant"]) for one in read_ledger(backup) if one["certainty"] == "exact"
            }
    assert not traffic.refused


@pytest.mark.parametrize("old_rows", [0, 10_000])
def test_a_backup_copied_over_the_file_stops_requests_and_import_mends_it(
    traffic, ledger, tmp_path, old_rows
):
    backup = tmp_path / "backup.db"
    log = tmp_path / "usage.log"
    fill_ledger(ledger, [build_record(tenant="-1") for _ in range(old_rows)])
    with traffic.serve(ledger) as gateway:
        run_ledger_command(ledger, "backup", backup)
        with traffic.load(gateway):
            traffic.wait_for_answers(500)
            shutil.copyfile(backup, ledger)
            wait_until(lambda: len(traffic.refused) > 50)
        answers = len(traffic.received)
        with traffic.load(gateway):
            wait_until(lambda: len(traffic.refused) > 1000)
        assert len(traffic.received) == answers and not is_ready(gateway)
        assert gateway.stderr.count("requests get a 503") == 1 and "ledger import BACKUP" in gateway.stderr
        stop(gateway)
        log.write_text(gateway.stdout)
    refused = run_command("serve", "--upstream", traffic.url, "--port", 0, "--ledger", ledger, timeout=30)
    assert (refused.returncode, "damaged" in refused.stderr) == (2, True)
    ledger.unlink()
    run_ledger_command(ledger, "import", backup, log)
    with traffic.serve(ledger) as restarted:
        assert is_ready(restarted)
    records = read_ledger(ledger)
    traffic.check(new := [record for record in records if record["tenant"] != "-1"])
    assert len(records) - len(new) == old_rows
