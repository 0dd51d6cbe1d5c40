"""Claude Code, Codex and LangChain, set up as the docs say: the report is what the vendors would bill."""

import pytest

from tests.support.process import serve, wait_until

from .bills import RATES, read_bill, run_report, work_out_bill
from .documented import run_claude_code, run_codex, run_langchain
from .user import PATIENT_COMMAND, WITH_MEASURE_KEY

pytestmark = pytest.mark.interop

MESSAGES_ROUTES = 3  # Claude Code's streams, and LangChain's JSON and streams


@pytest.mark.parametrize("version", ["1.88.6", "1.108.22"])
def test_the_report_equals_the_backends_bill(proxies, backend, tmp_path, version):
    ledger, start = f"--ledger={tmp_path / 'ledger.db'}", len(backend.calls)
    calls = {}

    def run(client, tenant, *arguments):
        before = len(backend.calls)
        output = client(gateway.url, tmp_path, *arguments, tenant=tenant)
        calls.setdefault(tenant, []).extend(call for call in backend.calls[before:] if not call.is_probe)
        return output

    flags = ("--upstream", proxies.get_url(version, is_counter_off=True), "--tenant-header=x-tenant", ledger)
    with serve(*flags, env=WITH_MEASURE_KEY, script=PATIENT_COMMAND) as gateway:
        claude_session = run(run_claude_code, "agents")["session_id"]
        run(run_langchain, "search")
        codex_session = run(run_codex, "tools")["thread.started"]["thread_id"]
        run(run_codex, "tools", "resume", codex_session)
        wait_until(lambda: gateway.stderr.count("shape added") == MESSAGES_ROUTES, 60)
    calls["usage-gateway"] = [call for call in backend.calls[start:] if call.is_probe]
    for own in calls.values():
        assert any(call.truth.written for call in own) and any(call.truth.read for call in own)

    # The backend is a mock on loopback, and nothing shows whose prices it has.
    (prices := tmp_path / "prices.toml").write_text(
        "".join(f'[models."{name}"]\nlike = "{name}"\n' for name in RATES)
    )
    report = run_report(ledger, "--by=tenant,session", f"--prices={prices}")
    sessions = {"agents": claude_session, "tools": codex_session}
    assert {(row["tenant"], row["session"]): read_bill(row) for row in report["rows"]} == {
        (tenant, sessions.get(tenant)): work_out_bill(own) for tenant, own in calls.items()
    }
    assert read_bill(report["total"]) == work_out_bill(backend.calls[start:])
    assert report["not_exact"] == []
