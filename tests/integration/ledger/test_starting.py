import stat
from pathlib import Path

import pytest

from tests.support.ledgers import read_ledger
from tests.support.process import find_free_port, run_command


def test_the_default_ledger_is_named_private_and_equal_to_the_log(traffic, tmp_path):
    folder = tmp_path / "state" / "usage-gateway"
    with traffic.serve("", env={"XDG_STATE_HOME": str(folder.parent)}) as gateway:
        for _ in range(4):
            traffic.send(gateway)
        assert f"ledger: {folder}/ledger.db" in gateway.stderr
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}
        records = read_ledger(folder / "ledger.db")
        assert records == gateway.log(4)
    assert modes == {folder.name: 0o700, "ledger.db": 0o600, "ledger.db-wal": 0o600, "ledger.db-shm": 0o600}
    assert len(traffic.received) == 4
    traffic.check(records)


def start_in_vain(*flags, env=None):
    done = run_command("serve", "--upstream", "http://127.0.0.1:9", "--port", 0, *flags, env=env, timeout=30)
    assert done.returncode == 2 and done.stderr.count("\n") == 1
    assert "--ledger" in done.stderr and "hunter2" not in done.stderr
    return done.stderr


@pytest.mark.slow
def test_a_home_that_cannot_be_written_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    assert "can't make its folder" in start_in_vain(env={"XDG_STATE_HOME": "", "HOME": f"{tmp_path}/file"})


@pytest.mark.slow
def test_off_writes_nothing(traffic, tmp_path):
    with traffic.serve("off", env={"XDG_STATE_HOME": str(tmp_path)}) as gateway:
        traffic.send(gateway)
    assert traffic.received and not list(tmp_path.iterdir()) and not Path("off").exists()


@pytest.mark.slow
def test_a_refusal_or_a_database_that_never_answered_stops_the_start(traffic, postgres, tmp_path):
    url = postgres.create_database()
    env = {"XDG_STATE_HOME": str(tmp_path)}
    with traffic.serve(url, env=env):
        pass
    latin = postgres.create_database("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    for wrong, cause in {
        url.replace("secret", "wrong"): "password authentication failed",
        f"{url}x": "does not exist",
        f"{url}?colour=hunter2": "unknown parameter",
        url.replace(str(postgres.port), str(find_free_port())): "refused",
        latin: "UTF8",
    }.items():
        assert cause in start_in_vain("--ledger", wrong, env=env)
