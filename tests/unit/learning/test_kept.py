"""What gateways have learnt in a released ledger must stay usable."""

import json
import shutil
from pathlib import Path

from tests.support.reports import read_report
from usage_gateway.cli.main import main

KEPT = Path(__file__).parents[1] / "ledger" / "kept" / "version-1.db"


def test_a_kept_ledger_gives_its_routes_and_settles_its_records(tmp_path, capsys):
    ledger = shutil.copy(KEPT, tmp_path)
    assert main(["shapes", "--ledger", ledger, "--json"]) == 0
    [route] = json.loads(capsys.readouterr().out)["routes"]
    assert (route["model"], route["requests"], route["marked"]) == ("claude-opus-4-6", 3, True)
    assert read_report(ledger)["total"]["settled_requests"] == 1
