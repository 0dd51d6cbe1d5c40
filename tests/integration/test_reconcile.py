"""`usage-gateway reconcile` as a process: its exit status, and what it prints where."""

import json
import socket

import pytest

from tests.support.process import run_command
from tests.support.reconciling import (
    ANTHROPIC_COST,
    ANTHROPIC_USAGE,
    KEY,
    MONTH,
    PRICES,
    Books,
    call,
    list_causes,
    run_admin_api,
)
from usage_gateway.cli.main import main
from usage_gateway.demo.vendor_report import simulate_reports


@pytest.fixture
def books(tmp_path):
    return Books(tmp_path)


def list_arguments(books, *flags):
    return ["reconcile", "--seller", "Anthropic", "--ledger", str(books.ledger), "--month", MONTH, *flags]


def test_the_exit_status_says_whether_they_agree(books):
    usage, cost = simulate_reports([call(1), call(2)], PRICES)
    books.record(call(1))
    with run_admin_api({ANTHROPIC_USAGE: usage, ANTHROPIC_COST: cost}) as (url, _):
        arguments = list_arguments(books, "--admin-url", url)
        differing = run_command(*arguments, "--format", "json", env={"UGW_ADMIN_KEY": KEY})
        refused = run_command(*arguments, env={"UGW_ADMIN_KEY": "sk-wrong"})
    assert (differing.returncode, differing.stderr) == (1, "")
    assert list_causes(json.loads(differing.stdout)["total"]) == {"unrecorded": "0.615"}
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)
    assert "401" in refused.stderr and "sk-wrong" not in refused.stderr

    books.record(call(2))
    agreeing = run_command(*list_arguments(books, "--admin-url", url, books.save(usage), books.save(cost)))
    assert agreeing.returncode == 0 and agreeing.stdout.startswith("They agree. Anthropic billed $1.23")
    assert "Left out" in agreeing.stderr


@pytest.mark.parametrize(
    ("key", "flags", "message"),
    [
        ("", [], "set UGW_ADMIN_KEY"),
        (f"{KEY}\nmore", [], "holds a character"),
        (KEY, [], "ConnectError"),
        (KEY, ["--admin-key", KEY], "so set UGW_ADMIN_KEY"),
        (KEY, [KEY], "FILE: expected a file"),
        (KEY, ["--workspace", KEY], "never a key"),
        (KEY, ["--project", "proj_a"], "Anthropic has --workspace"),
        (KEY, ["--api-key-id", "apikey_1"], "no costs by key"),
        (KEY, ["--tolerance", "$5"], "--tolerance: expected a percentage"),
        (KEY, ["--tolerance", "nan"], "--tolerance"),
        (KEY, ["absent.csv"], "absent.csv: No such file"),
    ],
)
def test_a_bad_call_gets_one_line_without_the_key(books, capfd, monkeypatch, key, flags, message):
    monkeypatch.setenv("UGW_ADMIN_KEY", key)
    with socket.socket() as closed:  # bound and not listening, so that it refuses
        closed.bind(("127.0.0.1", 0))
        assert (
            main(list_arguments(books, "--admin-url", f"http://127.0.0.1:{closed.getsockname()[1]}", *flags))
            == 2
        )
    out, err = capfd.readouterr()
    assert not out and err.count("\n") == 1 and message in err and KEY not in err
