"""A team's month through real LiteLLM, set up as the README says, against the bill that the vendor kept."""

from decimal import Decimal

import pytest

from tests.support.process import serve, wait_until
from usage_gateway.wire.background import run_app

from .bills import run_report
from .month import CHAT, FAULTS, HARD, MESSAGES, ORDINARY, RESPONSES, Team, run_litellm
from .user import MODES, PATIENT_COMMAND, WITH_MEASURE_KEY
from .vendor import Vendor

pytestmark = pytest.mark.interop

# Those of the model that is down can't always be measured.
ROUTES = [f"{model} ({mode})" for model in ("sonnet", "claude-opus-4-8", "gpt-5.4") for mode in MODES]
ROUTES += [f"claude-opus-4-8 ({mode}, thinking)" for mode in MODES]


def send_month(team, vendor):
    for kind, traffic in (ORDINARY | HARD).items():
        team.converse(kind, *traffic)
    team.send("broken-stream", CHAT, team.build("broken-stream", CHAT, "gpt-5.2", {}, is_stream=True))
    for number in range(4):
        team.embed(f"embeddings-{number}")
    team.run_anthropic_batch("batch-anthropic", 40)
    team.run_openai_batch("batch-openai", 40)
    vendor.usage_delay_seconds = 1
    for path, model in ((MESSAGES, "sonnet"), (CHAT, "gpt-5.4"), (RESPONSES, "gpt-5.4")):
        for number in range(3):
            team.cancel(f"cancelled{path.replace('/', '-')}{number}-0", path, model)
    vendor.usage_delay_seconds = 0


def has_verdict(gateway, route):
    """1.88.6 loses the cache reads of GPT's streams, so that route can't be measured."""
    return any(f"{route}{verdict}" in gateway.stderr for verdict in (": shape added", " can't be measured"))


@pytest.mark.parametrize("version", ["1.88.6", "1.108.22"])
def test_a_month_is_mostly_exact_and_never_wrongly_so(version, tmp_path):
    vendor, ledger = Vendor(), f"--ledger={tmp_path / 'ledger.db'}"
    vendor.faults |= FAULTS
    with (
        run_app(vendor) as vendor_url,
        run_litellm(version, vendor_url) as url,
        serve("--upstream", url, ledger, env=WITH_MEASURE_KEY, script=PATIENT_COMMAND) as gateway,
    ):
        send_month(Team(gateway.url), vendor)
        # The report settles what came before its route was measured.
        wait_until(lambda: all(has_verdict(gateway, route) for route in ROUTES), 90)
    report = run_report(ledger, "--by=session")
    rows = {row["session"] or "probes": row for row in report["rows"]}

    def add_up(figure, kinds=""):
        return sum(Decimal(row[figure]) for label, row in rows.items() if label.startswith(kinds))

    ordinary, truth = tuple(f"{kind}-" for kind in ORDINARY), vendor.bill.total()
    shares = {
        "priced": add_up("cost") / truth,
        "exact": add_up("exact_cost") / truth,
        "with unreported": (add_up("cost") + add_up("unreported_cost")) / truth,
        "ordinary": add_up("exact_cost", ordinary)
        / sum(vendor.bill[one] for one in rows if one.startswith(ordinary)),
    }
    print(version, len(rows), truth, {name: f"{share:.1%}" for name, share in shares.items()})
    called_exact = {label: Decimal(row["cost"]) for label, row in rows.items() if not row["not_exact"]}
    assert called_exact == {label: vendor.bill[label] for label in called_exact}
    assert vendor.bill.keys() <= rows.keys()
    assert shares["priced"] >= 0.93 and shares["exact"] >= 0.8 and shares["ordinary"] >= 0.96
    assert abs(shares["with unreported"] - 1) <= 0.03
