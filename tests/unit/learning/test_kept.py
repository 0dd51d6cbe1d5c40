"""What gateways have learnt in a released ledger must stay usable."""

import json
import shutil
from pathlib import Path

from tests.support.ledgers import open_ledger
from tests.support.reports import read_report
from usage_gateway.cli.main import main
from usage_gateway.ledger.learnt import ShapeStore, list_upstreams

KEPT = Path(__file__).parents[1] / "ledger" / "kept" / "version-1.db"


def test_a_kept_ledger_gives_its_routes_and_settles_its_records(tmp_path, capsys):
    ledger = shutil.copy(KEPT, tmp_path)
    assert main(["shapes", "--ledger", ledger, "--json"]) == 0
    [route] = json.loads(capsys.readouterr().out)["routes"]
    assert (route["model"], route["requests"], route["marked"]) == ("claude-opus-4-6", 3, True)
    assert read_report(ledger)["total"]["settled_requests"] == 1


def test_a_kept_shape_still_has_the_id_that_its_withdrawals_are_stored_under(tmp_path):
    with open_ledger(shutil.copy(KEPT, tmp_path)) as database:
        [upstream] = list_upstreams(database)
        [(stored_id, shape)] = ShapeStore(upstream).read(database).shapes.items()
    assert shape.id == stored_id
