import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import pytest

from tests.support.ledgers import fill_ledger, open_ledger
from tests.support.records import build_record
from usage_gateway.cli.main import main
from usage_gateway.config.ledger import LedgerSettings
from usage_gateway.ledger.database import LedgerError


def run_sql(path, statement):
    with closing(apsw.Connection(str(path))) as connection:
        connection.execute(statement)


def make_newer(path):
    fill_ledger(path, [])
    run_sql(path, "PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (make_newer, "version 99"),
        (lambda path: run_sql(path, "CREATE TABLE records (id)"), "not a ledger"),
        (lambda path: path.write_text('{"time": "a usage log"}\n' * 20), "not a database"),
        (lambda path: path.write_text("\n"), "not a"),
    ],
)
def test_another_file_is_refused_untouched(tmp_path, make, cause):
    path = tmp_path / "file"
    make(path)
    path.chmod(0o644)
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(LedgerError, match=f"--ledger .*{cause}"):
        open_ledger(path, create=True)
    assert (path.read_bytes(), path.stat().st_mode) == before and list(tmp_path.iterdir()) == [path]


def test_damaged_text_in_a_row_is_an_error_that_names_the_ledger(tmp_path, capsys):
    path = tmp_path / "file"
    fill_ledger(path, [build_record()])
    run_sql(path, "UPDATE records SET details = CAST(x'ff' AS TEXT)")
    assert main(["ledger", "export", "--ledger", str(path)]) == 2
    assert f"--ledger {path}: a row is damaged" in capsys.readouterr().err


@pytest.mark.slow
def test_a_newer_schema_in_postgres_is_refused(postgres):
    url = postgres.create_database()
    with open_ledger(url, create=True) as database:
        database.query("UPDATE schema_version SET version = 99")
    with pytest.raises(LedgerError, match="version 99"):
        open_ledger(url, create=True)


def test_reading_makes_no_ledger(ledger_flag, tmp_path, capsys):
    for command in (["export"], ["prune", "--before", "2020-01-01"]):
        assert main(["ledger", *command, "--ledger", ledger_flag]) == 2
        assert "give the same --ledger as `serve`" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_many_can_make_one_ledger_at_once(ledger_flag):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: fill_ledger(ledger_flag, []), range(6)))
    with open_ledger(ledger_flag) as database:
        assert database.query("SELECT count(*) FROM records") == [(0,)]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("postgres://u:p@h/d", "postgresql://u:p@h/d"),
        ('"postgresql+psycopg://u:p@h:1/d?sslmode=require"', "postgresql://u:p@h:1/d?sslmode=require"),
        ("postgresql://u@x:p@s s#%@[::1]:1,h/d", "postgresql://u%40x:p%40s%20s%23%25@[::1]:1,h/d"),
        ("postgresql://u:p%2F@h", "postgresql://u:p%2F@h"),
        ("postgresql:///d?host=/run/pg&password=p==", "postgresql:///d?host=/run/pg&password=p=="),
    ],
)
def test_urls_work_as_people_type_them(typed, meant):
    settings = LedgerSettings(ledger=typed)
    url = settings.locate_ledger()
    assert url.secret == meant
    assert not any(secret in f"{url} {url!r} {settings!r}" for secret in (":p", "p=", "@"))


@pytest.mark.parametrize(
    "typed",
    [
        "postgresql://u:hunter2/x@h/d",
        "postgresql://u:1/hunter2@h/d",
        "postgresql://u:1?a=hunter2@h/d",
        "postgresql://u:hunter2/d",
        "postgresql://u:hunter2",
        "postgresql://h/d?password=a@hunter2",
        "postgresql://h?password=a@hunter2",
        "postgresql://h/d&password=hunter2",
        "postgresql://h/d?sslmode=require?password=hunter2",
        "postgresql://h/d password=hunter2",
        "postgresql:/u:hunter2@h/d",
        "postgresql//u:hunter2@h/d",
        "mysql://u:hunter2@h/d",
        "jdbc:postgresql://h/d?password=hunter2",
        "u:hunter2@h/d",
        "host=h password=hunter2",
    ],
)
def test_a_malformed_url_is_refused_without_its_password(typed, capsys):
    assert main(["ledger", "export", "--ledger", typed]) == 2
    error = capsys.readouterr().err
    assert "--ledger: expected" in error and "hunter2" not in error


@pytest.mark.parametrize(
    "words", ["", "ledger", "ledger export", "ledger import", "ledger backup", "ledger prune --before"]
)
def test_a_url_in_the_wrong_place_is_not_repeated(words, capsys):
    assert main([*words.split(), "postgresql://u:hunter2@h/d"]) == 2
    assert "hunter2" not in capsys.readouterr().err


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "usage_gateway.ledger.postgres", raising=False)
    with pytest.raises(LedgerError, match=r"uv tool install '\.\[postgres\]'"):
        open_ledger("postgresql://127.0.0.1:9/d")


def test_an_empty_file_becomes_a_ledger_for_its_owner_alone(tmp_path):
    (path := tmp_path / "ledger.db").touch()
    path.chmod(0o644)
    fill_ledger(path, [])
    assert path.stat().st_mode & 0o777 == 0o600
