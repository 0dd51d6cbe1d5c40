"""PostgreSQL as it is hosted: behind a pooler, with a standby, and now and then stuck."""

import os
import signal
import time

import psycopg
import pytest

from tests.support.ledgers import fill_ledger, open_ledger, read_ledger
from tests.support.postgres import run_pgbouncer, run_postgres
from tests.support.process import run_command, wait_until
from usage_gateway.config.ledger import LedgerSettings
from usage_gateway.ledger import migrations
from usage_gateway.ledger.database import LedgerError
from usage_gateway.ledger.postgres import PostgresDatabase
from usage_gateway.ledger.spool import locate_spool

from .traffic import is_ready, read_metric, stop

pytestmark = pytest.mark.slow

IMPATIENT_COMMAND = """
import sys
from usage_gateway.cli.main import main
from usage_gateway.ledger import postgres
postgres.CALL_SECONDS = 2
sys.exit(main())
"""
SESSION_STATE = """
    SELECT pg_backend_pid(), (SELECT count(*) FROM pg_cursors WHERE name <> ''),
        (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'),
        (SELECT array_agg(name || setting ORDER BY name) FROM pg_settings WHERE name <> 'application_name')
"""


@pytest.fixture
def home():
    """The state folder of this test, for each gateway that it starts."""
    return {"XDG_STATE_HOME": os.environ["XDG_STATE_HOME"]}


def ask(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()


def join_hosts(url, *servers):
    hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
    return f"{url.partition('@')[0]}@{hosts}/{url.rpartition('/')[2]}"


def send_and_ship(traffic, gateway, requests):
    for _ in range(requests):
        traffic.send(gateway)
    gateway.log(len(traffic.seen))
    wait_until(lambda: read_metric(gateway, "unshipped_rows") == 0)


def test_a_pooled_connection_is_left_as_it_was(traffic, postgres):
    direct = postgres.create_database()
    ask(direct, f"ALTER DATABASE {direct.rpartition('/')[2]} SET synchronous_commit = off")
    ask(direct, "CREATE TABLE records (of_another_application TEXT)")
    with run_pgbouncer(postgres, direct) as url:
        before = ask(url, SESSION_STATE)
        with PostgresDatabase(LedgerSettings(ledger=url).locate_ledger(), must_write=True) as database:
            migrations.migrate(database, 2)
            assert database.query("SHOW synchronous_commit") == [("on",)]
        assert read_ledger(url) == []  # through an upgraded copy
        with traffic.serve(url) as gateway:
            with traffic.load(gateway):
                for _ in range(10):
                    traffic.wait_for_answers(30)
                    assert ask(url, "SELECT of_another_application FROM records") == []
            stop(gateway)
            assert "rows wait" not in gateway.stderr and "measuring is paused" not in gateway.stderr
        for words in (["report"], ["shapes"], ["ledger", "prune", "--before", "2020-01-01"]):
            assert run_command(*words, "--ledger", url).returncode == 0
        traffic.check(read_ledger(url))
        assert ask(url, SESSION_STATE) == before


@pytest.mark.parametrize("is_pooler_new", [False, True])
def test_it_starts_soon_while_postgres_is_down_behind_a_pooler(traffic, postgres, home, is_pooler_new):
    direct = postgres.create_database()
    with run_pgbouncer(postgres, direct) as url:
        if is_pooler_new:  # it has never reached the database, and so keeps us waiting at the login
            fill_ledger(locate_spool(LedgerSettings(ledger=url).locate_ledger()), [])
        else:
            with traffic.serve(url, env=home):
                pass
        postgres.stop()
        began = time.monotonic()
        with traffic.serve(url, env=home) as gateway:
            assert time.monotonic() - began < 15 and "starting without PostgreSQL" in gateway.stderr
            print(f"listening after {time.monotonic() - began:.1f} s")
            postgres.start()
            send_and_ship(traffic, gateway, 4)
    traffic.check(read_ledger(direct))


def test_connections_that_hang_are_replaced(traffic, postgres):
    url = postgres.create_database()
    ours = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
    ours += " AND application_name = 'usage-gateway'"
    with traffic.serve(url, script=IMPATIENT_COMMAND) as gateway:
        send_and_ship(traffic, gateway, 1)
        wait_until(lambda: ask(url, "SELECT 1 FROM usage_gateway.traffic"))
        stuck = ask(url, ours)
        assert len(stuck) == 2  # the shipper's, and the one for shapes
        try:
            for (pid,) in stuck:
                os.kill(pid, signal.SIGSTOP)
            send_and_ship(traffic, gateway, 4)
            wait_until(lambda: ask(url, "SELECT sum(requests) FROM usage_gateway.traffic") == [(3,)])
        finally:
            for (pid,) in stuck:
                os.kill(pid, signal.SIGCONT)
        assert gateway.stderr.count("no answer in 2 seconds") == 2
    traffic.check(read_ledger(url))


def test_a_slow_call_is_ended_on_the_server_too_but_a_migration_has_time(postgres, monkeypatch):
    def migrate_slowly(database, _):
        return bool(database.query("SELECT pg_sleep(3)"))

    url = postgres.create_database()
    running = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    monkeypatch.setattr("usage_gateway.ledger.postgres.CALL_SECONDS", 2)
    monkeypatch.setitem(migrations.MIGRATIONS, migrations.VERSION, migrate_slowly)
    with open_ledger(url, create=True) as database, pytest.raises(LedgerError, match=r"no answer|timeout"):
        database.query("SELECT pg_sleep(30)")
    wait_until(lambda: not ask(url, running), seconds=5)


@pytest.mark.parametrize("has_new_traffic", [False, True])
def test_the_writable_host_is_used_and_a_failover_is_repaired(traffic, postgres, home, has_new_traffic):
    direct = postgres.create_database()
    open_ledger(direct, create=True).close()
    with run_postgres(postgres) as standby:
        url = join_hosts(direct, standby, postgres)
        with traffic.serve(url, env=home) as gateway:
            send_and_ship(traffic, gateway, 30)
            assert (len(read_ledger(url)), len(read_ledger(join_hosts(direct, standby)))) == (30, 0)
            postgres.stop("immediate")
        with traffic.serve(url, env=home) as gateway:  # no host is writable
            assert is_ready(gateway)
            for _ in range(10 * has_new_traffic):
                traffic.send(gateway)
            standby.promote()
            wait_until(lambda: "has caught up" in gateway.stderr)
            stop(gateway)
            assert gateway.stderr.count("has lost rows") == 1 and "hunter2" not in gateway.stderr
        traffic.check(read_ledger(url))
