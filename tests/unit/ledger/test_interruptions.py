import signal
import subprocess

import pytest

from tests.support.ledgers import fill_ledger, open_ledger
from tests.support.process import COMMAND, clean_environment, wait_until
from tests.support.records import build_record
from usage_gateway.ledger.backup import back_up
from usage_gateway.ledger.scratch import PREFIX, make_scratch_folder
from usage_gateway.ledger.sqlite import SqliteDatabase

FILL = """
    CREATE TABLE filler AS
    WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT {})
    SELECT n, hex(randomblob(50)) FROM numbers
"""


def make_ledger(path, rows):
    fill_ledger(path, [build_record()])
    with open_ledger(path) as database:
        database.query(FILL.format(rows))
    return path


def test_a_signal_is_handled_in_the_middle_of_a_copy_and_of_a_check(tmp_path):
    def count_signals(work):
        """Signals that come while Python can't handle them count as one."""
        handled = []
        usual = signal.signal(signal.SIGALRM, lambda *_: handled.append(None))
        # A timer of processor time fires only at the kernel's ticks, which may be 10 ms apart.
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        try:
            work()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, usual)
        return len(handled)

    with SqliteDatabase(make_ledger(tmp_path / "ledger.db", 300_000)) as database:
        database.query("CREATE INDEX makes_the_check_long ON filler (n)")
        assert count_signals(lambda: database.copy_to(tmp_path / "copy.db")) > 5
        assert count_signals(database.check_integrity) > 5


def test_a_backup_deletes_an_abandoned_copy_and_none_that_is_in_use(tmp_path):
    ledger = make_ledger(tmp_path / "ledger.db", 1)
    folder = tmp_path / "backups"
    folder.mkdir()
    with make_scratch_folder(folder) as in_use:
        (abandoned := folder / f"{PREFIX}killed").mkdir()
        for one in (in_use, abandoned):
            (one / "monday.db").touch()
        back_up(ledger, folder / "tuesday.db")
        assert set(folder.iterdir()) == {in_use, folder / "tuesday.db"}


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_backup_that_is_stopped_leaves_nothing_for_good(tmp_path, number):
    ledger = make_ledger(tmp_path / "ledger.db", 2_000_000)
    folder = tmp_path / "backups"
    folder.mkdir()
    command = [*COMMAND, "ledger", "backup", folder / "monday.db", "--ledger", ledger]
    with subprocess.Popen(command, env=clean_environment()) as process:
        wait_until(lambda: any(copy.stat().st_size for copy in folder.glob(".*/monday.db")))
        process.send_signal(number)
    assert process.returncode and len([*folder.iterdir()]) == (number == signal.SIGKILL)
    back_up(ledger, folder / "tuesday.db")
    assert [*folder.iterdir()] == [folder / "tuesday.db"]
