"""`shapes`, `measure --missing` and `report`, on the ledger of a gateway that has no key."""

import json

import pytest

from tests.support.ledgers import open_ledger
from tests.support.probed import KEY, ask, read_metric, run_upstream
from tests.support.process import serve, wait_until
from tests.support.reports import pick, read_report
from tests.support.wire import MODEL
from usage_gateway.cli.main import main
from usage_gateway.demo.simulator import Simulator
from usage_gateway.shapes.file import load_shapes

ODD_NAME = "\x1b[2J\0 [b]odd"


@pytest.fixture
def run(capsys, ledger_flag, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)

    def run(*words, status=0):
        assert main([*map(str, words), "--ledger", ledger_flag]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return run


def test_without_the_key_nothing_is_probed_until_the_operator_asks(run, ledger_flag, tmp_path, waits):
    with (
        run_upstream(Simulator(has_writes=False)) as upstream,
        serve("--upstream", upstream.url, "--ledger", ledger_flag, "--metrics-port", 0) as gateway,
    ):
        assert "no routes yet" in run("shapes")
        for model in (MODEL, MODEL, MODEL, ODD_NAME):
            assert not ask(gateway, upstream, model)
        wait_until(lambda: sum(one["requests"] for one in run("shapes", "--json")["routes"]) == 4)
        routes = run("shapes", "--json")["routes"]
        assert [(one["model"], one["share"], one["marked"]) for one in routes] == [
            (MODEL, 0.75, False),
            (ODD_NAME, 0.25, False),
        ]
        table = run("shapes")
        assert "nothing is measured for" in table
        assert table.replace("\n", "").isprintable()
        assert r"\x1b[2J\x00 [b]odd" in table
        assert f"Its upstreams are: {upstream.url}" in run("shapes", "--model", "mistyped")
        assert read_metric(gateway, "unmarked_routes") == 2
        assert read_metric(gateway, "measure_budget_tokens") == 0

        missing = ("measure", "--missing", "--upstream", upstream.url)
        assert "need probes: 1, for about" in run(*missing, "--dry-run")
        assert "left out" in run(*missing, "--measure-budget", 20_000, status=1)
        assert len(upstream.requests) == 4

        advice = f"usage-gateway shapes --model={MODEL} --no-cache-writes"
        assert advice in run(*missing, status=1)
        assert advice in run("shapes")
        run(*advice.split()[1:])
        assert [one["status"] for one in run(*missing, "--json")["cases"]] == ["measured"]
        wait_until(lambda: read_metric(gateway, "shapes") == 1)
        assert ask(gateway, upstream)
        assert run("shapes", "--json")["routes"][0]["marked"]
        assert "need probes: none" in run(*missing)

        run("shapes", "--export", tmp_path / "learnt.json")
        assert [str(one.treatment) for one in load_shapes(tmp_path / "learnt.json")] == [
            "writes unseen, reads excluded"
        ]

        def count_rows():
            with open_ledger(ledger_flag) as database:
                return database.query("SELECT count(*) FROM records WHERE output_tokens > 0")[0][0]

        wait_until(lambda: count_rows() == len(upstream.truths))
        report = read_report(ledger_flag, by="certainty,tenant", since="2020-01-01")
        assert pick(report, "requests") == {
            "exact None": 4,
            "exact usage-gateway": len(upstream.probes) - 1,
            "unverified usage-gateway": 1,  # on Chat, this Claude shows no count of writes
            "unverified None": 1,
        }
        assert report["total"]["input_tokens"] == sum(truth.input_tokens for truth in upstream.truths)

        assert run("shapes", "--model", MODEL, "--take-back").startswith("Taken back")
        wait_until(lambda: read_metric(gateway, "shapes") == 0)
        assert advice in run(*missing, status=1)


@pytest.mark.parametrize(
    ("words", "key", "cause"),
    [
        ("serve --upstream http://127.0.0.1:9 --ledger off", KEY, "remove `--ledger off`"),
        ("serve --openai-upstream http://127.0.0.1:9/v1", KEY, "--anthropic-upstream"),
        ("serve --upstream http://127.0.0.1:9", f"{KEY}\nmore", "can't go in a header"),
        (f"serve --upstream http://127.0.0.1:9 --measure-key {KEY}", "", "so set UGW_MEASURE_KEY"),
        (
            "serve --upstream http://127.0.0.1:9 --measure-budget lots",
            KEY,
            "--measure-budget: expected a whole",
        ),
        ("shapes --no-cache", "", "--model is required"),
        ("shapes", "", "no such file"),
        ("measure --upstream http://127.0.0.1:9 --missing", "", "no such file"),
        ("measure --upstream http://127.0.0.1:9 --missing --no-cache", "", "--model is required"),
    ],
)
def test_a_bad_call_gets_one_line_without_the_key(words, key, cause, capsys, monkeypatch):
    monkeypatch.setenv("UGW_MEASURE_KEY", key)
    assert main(words.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert KEY not in line
