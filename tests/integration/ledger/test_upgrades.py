"""Ledgers, spools and databases that earlier releases wrote with their own code."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support import wire
from tests.support.ledgers import open_ledger, read_ledger
from tests.support.probed import WITH_KEY, ask, run_upstream
from tests.support.process import clean_environment, run_command, serve, wait_until
from tests.support.releases import COMMITS, make_script, run_release
from usage_gateway.demo.simulator import Simulator, fold

from .traffic import stop

pytestmark = pytest.mark.slow

for_each_release = pytest.mark.parametrize("release", COMMITS)
# A ledger of 0.5.0 has today's schema, so it is never migrated.
for_each_older_schema = pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])

REPORT = ("report", "--since", "2020-01-01", "--by", "certainty,tenant,model", "--format", "json")
TELL_OF_EACH_PAGE = """
import sys
from usage_gateway.cli.main import main
from usage_gateway.ledger.migrations import progress
progress.NOTICE_SECONDS = 0
sys.exit(main())
"""


def read_counts(report):
    """Later releases may know more of a price, and count the double counting of settled records too."""
    figures = ("certainty", "tenant", "model", "requests", *wire.COUNTS, "cost")
    return [[row[name] for name in figures] for row in report["rows"]], report["total"]["settled_requests"]


@for_each_release
def test_it_opens_with_its_shapes_its_withdrawals_and_the_same_bill(release, ledger_flag):
    with run_upstream() as upstream:
        flags = ("--upstream", upstream.url, "--ledger", ledger_flag)
        old = make_script(release)
        with serve(*flags, env=WITH_KEY, script=old) as gateway:
            wait_until(lambda: ask(gateway, upstream))
            stop(gateway)
        on_file = wire.shape(upstream.url, model="from a file")
        with serve(*flags, shapes=[on_file], script=old) as gateway:
            upstream.put(Simulator(fold()))
            assert not ask(gateway, upstream, "from a file")
            stop(gateway)
        upstream.put(Simulator())
        bill = read_counts(run_release(release, *REPORT, "--ledger", ledger_flag))
        lines = run_release(release, "ledger", "export", "--ledger", ledger_flag).splitlines()
        assert bill[1] > 9

        for is_upgraded in (False, True):
            assert read_counts(json.loads(run_command(*REPORT, "--ledger", ledger_flag).stdout)) == bill
            records = read_ledger(ledger_flag)
            assert [new | json.loads(line) for new, line in zip(records, lines, strict=True)] == records
            assert " yes " in run_command("shapes", "--ledger", ledger_flag).stdout
            if not is_upgraded:
                run_release(release, *REPORT, "--ledger", ledger_flag)  # reading has left it as it was
                open_ledger(ledger_flag).close()

        with serve(*flags, shapes=[json.loads(json.dumps(on_file, sort_keys=True))]) as gateway:
            assert ask(gateway, upstream)
            assert not ask(gateway, upstream, "from a file")


@for_each_older_schema
def test_a_killed_migration_loses_nothing_and_shows_its_progress(release, ledger_flag, traffic, tmp_path):
    with traffic.serve("off", script=make_script(release)) as gateway:
        traffic.send(gateway)
        [line] = gateway.log(1)
    ids = [f"{line['id'][:24]}{number:08x}" for number in range(30_000)]
    (log := tmp_path / "log").write_text("".join(json.dumps(line | {"id": one}) + "\n" for one in ids))
    run_release(release, "ledger", "import", log, "--ledger", ledger_flag)

    prune = ["ledger", "prune", "--before", "2020-01-01", "--ledger", ledger_flag]
    command = [sys.executable, "-c", TELL_OF_EACH_PAGE, *prune]
    for _ in range(2):
        with subprocess.Popen(command, env=clean_environment(), stderr=subprocess.PIPE, text=True) as process:
            assert "5,000 of" in process.stderr.readline()
            assert "10,000 of" in process.stderr.readline()
            process.kill()
    assert [record["id"] for record in read_ledger(ledger_flag)] == ids
    assert "upgraded" in run_command(*prune).stderr
    assert [record["id"] for record in read_ledger(ledger_flag)] == ids


@for_each_older_schema
def test_a_file_is_not_upgraded_under_an_older_gateway(release, traffic, tmp_path):
    ledger = tmp_path / "ledger.db"
    with traffic.serve(ledger, script=make_script(release)) as old, traffic.load(old):
        traffic.wait_for_answers(50)
        assert run_command(*REPORT, "--ledger", ledger).returncode == 0
        refused = run_command("serve", "--upstream", traffic.url, "--port", 0, "--ledger", ledger)
        assert (refused.returncode, "stop that one first" in refused.stderr) == (2, True)
        old.process.kill()
    with traffic.serve(ledger) as new:
        traffic.send(new)
    traffic.check(read_ledger(ledger))
    assert not traffic.refused


@for_each_release
def test_a_rolling_upgrade_loses_no_row(release, traffic, postgres, tmp_path):
    url = postgres.create_database()
    homes = [{"XDG_STATE_HOME": str(tmp_path / name)} for name in "ab"]
    with ExitStack() as stack:
        replicas = [
            stack.enter_context(traffic.serve(url, env=one, script=make_script(release))) for one in homes
        ]
        for place, home in enumerate(homes):
            with traffic.load(*replicas):
                traffic.wait_for_answers(300)
            with traffic.load(replicas[1 - place]):
                stop(replicas[place])
                replicas[place] = stack.enter_context(traffic.serve(url, env=home))
        for replica in replicas:
            traffic.send(replica)
            stop(replica)
    traffic.check(read_ledger(url))
    assert not traffic.refused
