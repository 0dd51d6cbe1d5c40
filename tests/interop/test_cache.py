"""Real clients before a vendor with a real prefix cache: each planted cause is named, with its cost."""

import json
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from msgspec import structs

from tests.support.ledgers import fill_ledger
from tests.support.process import run_command, serve
from tests.support.wire import both_modes
from usage_gateway.records.log import parse_line
from usage_gateway.wire.background import run_app

from .bills import RATES, compute_cost
from .caching_vendor import CLAUDE_SECONDS, GPT_SECONDS, CachingVendor
from .dialects import TEXT
from .documented import run_codex
from .offline import run_offline
from .peers import CLAUDE_CODE, LANGCHAIN, install_npm, install_python
from .user import KEY

pytestmark = pytest.mark.interop

APIS = ("messages", "chat", "responses")


class Site:
    def __init__(self, vendor, gateway, home):
        self.vendor, self.gateway, self.home = vendor, gateway, home

    def run_claude_code(self, *arguments, **env):
        command = [install_npm(CLAUDE_CODE) / ".bin" / "claude", "-p", *arguments, "--output-format=json"]
        env |= {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        assert not run_offline(command, self.gateway.url, self.home, env)["is_error"]

    def run_codex(self, *arguments):
        run_codex(self.gateway.url, self.home, *arguments, tenant="codex")

    def run_langchain(self, *tenants, job="conversations"):
        script = Path(__file__).with_name("clients") / f"langchain_{job}.py"
        command = [install_python(*LANGCHAIN) / "python", script, *tenants]
        env = {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}
        assert run_offline(command, self.gateway.url, self.home, env) == [TEXT] * len(tenants)

    def report(self):
        """No test waits out a lifetime, so each record moves by the time that the vendor had skipped."""
        self.gateway.log_charged(len(self.vendor.calls))
        records = []
        for record in map(parse_line, self.gateway.stdout.splitlines()):
            skipped = timedelta(seconds=self.vendor.skipped_by_response.get(record.response_id, 0))
            records.append(structs.replace(record, started_at=record.started_at + skipped))
        fill_ledger(ledger := self.home / "moved.db", records)
        flags = ("--since=2020-01-01", "--until=2999-01-01", "--by=tenant", "--format=json")
        result = run_command("cache", f"--ledger={ledger}", *flags)
        assert result.returncode == 0, result.stderr
        report = json.loads(result.stdout)
        assert not any(report["total"]["left_out"].values())
        assert Decimal(report["total"]["cost"]) == compute_cost(self.vendor.calls)
        return report

    def check(self, row, cause, calls):
        named = {name: Decimal(loss["cost"]) for name, loss in row["causes"].items() if loss["requests"]}
        truth = self.vendor.compute_loss(calls)
        assert named == {cause: pytest.approx(truth, rel=Decimal("0.05"))}
        assert truth > Decimal(row["cost"]) / 5


@pytest.fixture
def site(tmp_path):
    with run_app(vendor := CachingVendor()) as url:
        shapes = [
            shape
            for model in RATES
            for thinking in (False, True)
            for shape in both_modes(url, model=model, thinking=thinking, creation="excluded")
        ]
        with serve("--upstream", url, "--tenant-header=x-tenant", shapes=shapes) as gateway:
            yield Site(vendor, gateway, tmp_path)


def check_is_healthy(row):
    assert row["hit_rate"] > 0.4 and Decimal(row["lost_cost"]) < Decimal(row["cost"]) / 100


@pytest.mark.parametrize("has_threads", [False, True])
def test_claude_code_loses_nothing_to_a_sub_agent_to_compaction_or_to_a_new_session(site, has_threads):
    env = {"CLAUDE_CODE_TETHER_LIVE": str(int(has_threads))}
    task = {"description": "look", "prompt": "Count the words.", "subagent_type": "general-purpose"}
    site.run_claude_code(f"CALL Agent {json.dumps(task)}", **env)
    for prompt in ("Go on.", "/compact", "And then?", "Go on."):
        site.run_claude_code(prompt, "--continue", **env)
    sent = json.dumps([call.request for call in site.vendor.calls])
    assert "cc_is_subagent=true" in sent and "This session is being continued" in sent
    assert ("previous_message_id" in sent) is has_threads
    site.gateway.log_charged(len(site.vendor.calls))
    assert len({record["session"] for record in site.gateway.log()}) == 1
    site.run_claude_code("Start anew.", **env)
    check_is_healthy(site.report()["total"])


@pytest.mark.parametrize(
    ("cause", "flags"),
    [
        ("model_changed", ["--model=claude-sonnet-5-6"]),
        ("model_changed", ["--model=claude-sonnet-4-6"]),  # for which it rewrites the first message
        ("deployment_changed", []),
        ("tools_changed", ["--system-prompt-snapshot=off", "--tools=Read,Edit,Bash,Write"]),
        ("system_changed", ["--system-prompt-snapshot=off", "--append-system-prompt=It is 09:41."]),
        ("expired", []),
        ("not_requested", []),
    ],
)
def test_a_cause_is_named_for_claude_code(site, cause, flags):
    env = {"DISABLE_PROMPT_CACHING": "1"} if cause == "not_requested" else {}
    site.vendor.balance(*(["east", "west"] if cause == "deployment_changed" else [None]))
    site.run_claude_code("Count the words. " * 2000, **env)
    site.vendor.skipped_seconds += CLAUDE_SECONDS * (cause == "expired")
    site.run_claude_code("Go on.", "--continue", *flags, **env)
    site.check(site.report()["total"], cause, site.vendor.calls)


@pytest.mark.parametrize("cause", [None, "deployment_changed", "expired"])
def test_a_cause_is_named_for_codex(site, cause):
    site.vendor.balance(*(["east", "west"] if cause == "deployment_changed" else [None]))
    site.run_codex()
    # Twenty minutes are within OpenAI's lifetime.
    site.vendor.skipped_seconds += GPT_SECONDS if cause == "expired" else 1200
    site.run_codex("resume", "--last")
    if cause:
        site.check(site.report()["total"], cause, site.vendor.calls)
    else:
        site.run_codex()  # a new session
        site.run_codex("resume", "--last")
        check_is_healthy(site.report()["total"])


def test_each_cause_is_named_for_langchain_on_each_api_with_no_session(site):
    habits = {"healthy": None, "clock": "system_changed", "reordered": "tools_changed"}
    causes = {f"{api}-{habit}": cause for api in APIS for habit, cause in habits.items()}
    site.run_langchain(*causes, "messages-unmarked")
    site.vendor.balance("east", "west")
    site.run_langchain(*(balanced := [f"{api}-balanced" for api in APIS]))
    causes |= {"messages-unmarked": "not_requested"} | dict.fromkeys(balanced, "deployment_changed")
    check_each_tenant(site, causes)


def test_twelve_langchain_questions_miss_their_system_prompt_only_with_a_clock_or_no_breakpoint(site):
    habits = {"healthy": None, "clock": "system_changed"}
    causes = {f"{api}-{habit}": cause for api in APIS for habit, cause in habits.items()}
    causes["messages-unmarked"] = "not_requested"
    site.run_langchain(*causes, job="questions")
    check_each_tenant(site, causes)


def check_each_tenant(site, causes):
    rows = {row["tenant"]: row for row in site.report()["rows"]}
    assert rows.keys() == causes.keys()
    for tenant, cause in causes.items():
        if cause:
            calls = [call for call in site.vendor.calls if f"TENANT {tenant} " in str(call.request)]
            site.check(rows[tenant], cause, calls)
        else:
            check_is_healthy(rows[tenant])
