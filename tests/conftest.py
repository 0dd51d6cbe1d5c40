import os
import signal

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support.process import name_state_folder  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _children_heed_signals():
    """A run in the background ignores Ctrl-C, and one under nohup a hang-up. Children would inherit that.

    They don't inherit a handler, so one that does nothing takes its place.
    """
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _without_the_developers_settings(monkeypatch):
    for name in os.environ:
        if name.startswith(("UGW_", "ANTHROPIC_", "OPENAI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("XDG_STATE_HOME", name_state_folder())


@pytest.fixture(scope="session")
def _postgres_server():
    from tests.support.postgres import run_postgres  # psycopg is slow to import, and few tests need it

    with run_postgres() as server:
        yield server


@pytest.fixture
def postgres(_postgres_server):
    """A test may stop the server. It is started again for the next one."""
    if not _postgres_server.is_running:
        _postgres_server.start()
    return _postgres_server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def ledger_flag(request, tmp_path):
    """A value for --ledger, of each kind, where no ledger is yet."""
    if request.param == "sqlite":
        return str(tmp_path / "ledger.db")
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def waits(monkeypatch):
    """Each wait of `measure` is noted and not slept."""
    noted = []

    async def note(seconds):
        noted.append(seconds)

    monkeypatch.setattr("usage_gateway.measuring.probes.sender.sleep", note)
    return noted
