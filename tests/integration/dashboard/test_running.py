"""The real command: ledgers that are empty, away or old, and what it leaves behind."""

import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.support.ledgers import fill_ledger
from tests.support.process import COMMAND, clean_environment
from tests.support.releases import run_release
from usage_gateway.records.log import format_line

from .company import CALLER_KEY
from .served import OPERATOR_KEY, ROUTES, Dashboard, connect, run_process, serve_here, wait_long_until
from .test_figures import PERIOD, spend, wait_for_cost

pytestmark = pytest.mark.slow

AWAY = "figures can't be"


def read_notices(dashboard, key=None):
    return " ".join(dashboard.read_report(key, **PERIOD)["notices"])


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_ledger_that_is_missing_then_empty_then_used_then_away(tmp_path, caplog):
    flags = {"ledger": (ledger := tmp_path / "folder" / "ledger.db")}
    with serve_here(**flags) as dashboard:
        wait_long_until(lambda: AWAY in dashboard.get("api/report", OPERATOR_KEY).text)
        for route in ROUTES:
            response = dashboard.get(route, OPERATOR_KEY)
            assert (response.status_code, "no such file" in response.text) == (503, True)
        stranger = dashboard.get("api/report", CALLER_KEY)
        assert (stranger.status_code, str(tmp_path) in stranger.text) == (503, False)
        assert not ledger.parent.exists()

        fill_ledger(ledger, [])
        assert "The ledger is empty" in dashboard.get_when_priced("").text
        assert {dashboard.get_when_priced(route).status_code for route in ROUTES} == {200}
        assert dashboard.get("", CALLER_KEY).status_code == 401

        fill_ledger(ledger, [spend(0), spend(5)])
        assert wait_for_cost(dashboard, flags) == 6
        assert dashboard.get_when_priced("", CALLER_KEY).status_code == 200

        ledger.parent.rename(tmp_path / "away")
        wait_long_until(lambda: str(ledger) in read_notices(dashboard))
        assert AWAY in read_notices(dashboard, CALLER_KEY)
        assert str(tmp_path) not in read_notices(dashboard, CALLER_KEY)
        assert dashboard.read_report(**PERIOD)["total"]["cost"] == "6"

        (tmp_path / "away").rename(ledger.parent)
        fill_ledger(ledger, [spend(0), spend(5)])
        assert wait_for_cost(dashboard, flags) == 12
        wait_long_until(lambda: AWAY not in read_notices(dashboard))
    assert "was killed" not in caplog.text  # one thread's failure leaves the other's process alone


def test_postgres_needs_only_select_and_may_go_away(postgres):
    import psycopg

    url = postgres.create_database()
    fill_ledger(url, [spend(0), spend(5)])
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE ROLE reader LOGIN PASSWORD 'only-reads'")
        connection.execute("GRANT USAGE ON SCHEMA usage_gateway TO reader")
        connection.execute("GRANT SELECT ON ALL TABLES IN SCHEMA usage_gateway TO reader")
    with serve_here(re.sub("//.*@", "//reader:only-reads@", url)) as dashboard:
        assert wait_for_cost(dashboard, {"ledger": url}) == 6
        assert {dashboard.get_when_priced(route, **PERIOD).status_code for route in ROUTES} == {200}
        assert dashboard.read_report(CALLER_KEY, **PERIOD)["total"]["cost"] == "6"
        postgres.stop()
        wait_long_until(lambda: AWAY in read_notices(dashboard))
        assert "only-reads" not in read_notices(dashboard)
        postgres.start()
        fill_ledger(url, [spend(0)])
        assert wait_for_cost(dashboard, {"ledger": url}) == 9
        wait_long_until(lambda: AWAY not in read_notices(dashboard))


def test_a_ledger_of_an_earlier_release_is_read_and_stays_as_it_is(tmp_path):
    ledger, log = tmp_path / "ledger.db", tmp_path / "usage.log"
    log.write_bytes(format_line(spend(0)) + format_line(spend(5)))
    run_release("0.2.0", "ledger", "import", log, "--ledger", ledger)
    before = ledger.read_bytes()
    with serve_here(ledger) as dashboard:
        assert wait_for_cost(dashboard, {"ledger": ledger}) == 6
        assert dashboard.read_report(CALLER_KEY, **PERIOD)["total"]["cost"] == "6"
        assert dashboard.get("routes", OPERATOR_KEY).status_code == 200
    assert ledger.read_bytes() == before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda one: one.name)
def test_it_leaves_no_key_no_process_and_no_file_behind(tmp_path, ending):
    ledger = tmp_path / "ledger.db"
    fill_ledger(ledger, [spend(0), spend(5)])
    before = ledger.read_bytes()
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a run in the background ignores it
    with run_process(tmp_path, "--ledger", ledger) as (dashboard, process):
        signal.signal(signal.SIGINT, usual)
        assert dashboard.read_report(CALLER_KEY, **PERIOD)["total"]["cost"] == "6"
        dashboard.sign_in(CALLER_KEY)
        assert dashboard.get(f"sign-in?key={CALLER_KEY}").status_code == 401
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        assert any(path.suffix == ".parquet" for path in files)
        for path in files:
            with suppress(FileNotFoundError):
                assert CALLER_KEY.encode() not in path.read_bytes()
        assert {path.stat().st_mode & 0o077 for path in (tmp_path / "tmp").iterdir()} == {0}

        children = psutil.Process(process.pid).children()
        if ending == signal.SIGINT:
            os.killpg(process.pid, ending)  # Ctrl-C reaches the children too
        else:  # any thread may be the one that gets a signal
            os.kill(psutil.Process(process.pid).threads()[1].id, ending)
        assert process.wait(60) == (-ending if ending == signal.SIGKILL else 0)
        wait_long_until(lambda: not any(map(is_running, children)))
    if ending == signal.SIGKILL:  # the next start deletes its files
        with run_process(tmp_path, "--ledger", ledger) as (restarted, process):
            assert restarted.get("routes", dashboard.operator_key).status_code == 401  # it has a new key
            process.terminate()
            assert process.wait(60) == 0
    assert not [*(tmp_path / "tmp").iterdir()]
    assert all(line.startswith("usage-gateway: ") for line in (tmp_path / "log").read_text().splitlines())
    assert ledger.read_bytes() == before


def test_it_goes_on_after_its_pricing_processes_were_killed(tmp_path):
    flags = {"ledger": tmp_path / "ledger.db"}
    fill_ledger(flags["ledger"], [spend(0)])
    env = {"UGW_DASHBOARD_KEY": OPERATOR_KEY}
    with run_process(tmp_path, "--ledger", flags["ledger"], env=env) as (dashboard, process):
        assert wait_for_cost(dashboard, flags) == 3
        for child in psutil.Process(process.pid).children():
            if "--multiprocessing-fork" in child.cmdline():
                child.kill()
        fill_ledger(flags["ledger"], [spend(0)])
        assert wait_for_cost(dashboard, flags) == 6
        wait_long_until(lambda: "was killed" in (tmp_path / "log").read_text())
    log = (tmp_path / "log").read_text()
    assert "--processes" not in log  # the dashboard has no such flag
    assert OPERATOR_KEY not in log


def test_the_demo_serves_it_with_no_key(tmp_path, tmp_path_factory):
    env = clean_environment({"TMPDIR": str(tmp_path)})
    command = [*COMMAND, "demo", "--keep"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as demo, connect() as client:
        try:
            output = ""
            while "Ctrl-C" not in output:
                output += next(demo.stdout)
            url, key = re.search(r"(\S+)/sign-in\?key=(\S+)", output).groups()
            dashboard = Dashboard(url, client, key)
            assert "ugw_session" in dashboard.get(f"sign-in?key={key}").cookies
            assert "payments" in dashboard.get_when_priced("", month="last").text
            engineers_key = re.search(r"sign in with the key (\S+)", output)[1]
            own = dashboard.read_report(engineers_key, month="last", by="user")
            assert [row["user"] for row in own["rows"]] == ["payments-dev-1"]

            commands = re.search(r"^D=.*\n(usage-gateway .*\n){3}", output, re.MULTILINE)[0]
            script = commands.replace("usage-gateway ", f"{shlex.join(COMMAND)} ")
            here = tmp_path_factory.mktemp("terminal")
            subprocess.run(["sh", "-ec", script], env=env, cwd=here, check=True)
            assert "payments" in (here / "demo-papers/chargeback.csv").read_text()

            url, body = re.search(r"curl (\S+) .*?-d '(.*?)'", output, re.DOTALL).groups()
            client.post(url, content=body).raise_for_status()
            wait_long_until(lambda: dashboard.read_report(since="yesterday", where="tenant=")["rows"])
        finally:
            demo.terminate()
    assert (demo.returncode, [*tmp_path.iterdir()]) == (0, [])
