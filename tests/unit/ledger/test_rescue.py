import fcntl
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.ledgers import open_ledger, read_ledger
from tests.support.records import build_record
from usage_gateway.ledger import rescue
from usage_gateway.ledger.rescue import locate_rescue_file, rescue_records, restore_rescued_records


@pytest.fixture
def database(tmp_path):
    with open_ledger(tmp_path / "ledger.db", create=True) as database:
        yield database


def test_a_row_that_is_rescued_while_another_process_restores_is_kept(database, monkeypatch):
    early = build_record()
    late = build_record()
    store = rescue.store_what_fits
    rescue_records(database.path, [early])
    with monkeypatch.context() as patch:
        patch.setattr(
            rescue, "store_what_fits", lambda *a: (store(*a), rescue_records(database.path, [late]))
        )
        restore_rescued_records(database)
    restore_rescued_records(database)
    assert {record["id"] for record in read_ledger(database.path)} == {early.id, late.id}
    assert not locate_rescue_file(database.path).exists()


def test_a_row_does_not_go_into_a_file_that_is_being_deleted(database):
    path = locate_rescue_file(database.path)
    record = build_record()
    with ThreadPoolExecutor() as pool, path.open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        rescuing = pool.submit(rescue_records, database.path, [record])
        with pytest.raises(TimeoutError):
            rescuing.result(0.05)
        path.unlink()
    assert rescuing.result()
    restore_rescued_records(database)
    assert [one["id"] for one in read_ledger(database.path)] == [record.id]
