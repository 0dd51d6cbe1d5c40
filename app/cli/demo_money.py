"""The end of the demo: its requests as `report`, `cache` and `reconcile` see them."""

import io
import json
import tempfile
from collections.abc import Collection
from datetime import timedelta
from pathlib import Path
from textwrap import indent

from msgspec import structs

from ..config.cache import CacheSettings
from ..config.reconcile import ReconcileSettings
from ..config.report import ReportSettings
from ..demo.vendor_report import TrueCall, simulate_reports
from ..ledger.opening import open_database
from ..ledger.records import store_records
from ..records.record import Record
from ..reports.bill import open_report
from ..reports.cache.sheet import open_sheet
from ..reports.formats.bill import BillSheet
from ..reports.formats.text import format_money
from ..reports.reconcile.build import reconcile
from ..usage.buckets import Buckets
from ..usage.charges import list_calls, make_charge
from .terminal import say

BYPASSING_TOKENS = 20_000


def show_money(records: Collection[Record], model: str) -> None:
    """Print what `report`, `cache` and `reconcile` say about these records, in a temporary ledger.

    The settings are built with `model_construct`, so they take nothing from the user's variables.
    """
    # A seller reports only the days that have ended.
    records = [structs.replace(one, started_at=one.started_at - timedelta(days=2)) for one in records]
    days = [one.started_at.date() for one in records]
    with tempfile.TemporaryDirectory() as folder:
        ledger, prices, bill = (Path(folder, name) for name in ("ledger.db", "prices.toml", "bill.json"))
        with open_database(ledger, "create") as database:
            store_records(database, records)
        entries = (f'[models.{name}]\nlike = "{model}"\n' for name in {one.model for one in records})
        prices.write_text("".join(entries))
        settings = ReportSettings.model_construct(
            ledger=str(ledger), prices=prices, by=["model"], since=min(days), until=max(days)
        )

        say(f"4. `report` prices those requests, dated two days back. Both models cost what {model} does.\n")
        with open_report(settings) as report:
            BillSheet(report).write_text(table := io.StringIO())
        say(indent(table.getvalue(), "   "))

        say(
            "5. The last two were a conversation with a clock in its system prompt. `cache` finds the miss:\n"
        )
        with open_sheet(CacheSettings.model_construct(**dict(settings))) as sheet:
            say(f"   {sheet.notes[0]}\n")

        model_records = [one for one in records if one.model == model]
        calls = [
            TrueCall(one.started_at.date(), call) for one in model_records for call in list_calls(one.charges)
        ]
        calls.append(TrueCall(max(days), make_charge(model, Buckets(BYPASSING_TOKENS, 0, 0, 0))))
        bill.write_text(json.dumps(simulate_reports(calls, {model: ("5", "25")})))
        result = reconcile(
            ReconcileSettings.model_construct(**dict(settings), seller="anthropic", files=[bill])
        )
    say("6. One more request went around the gateway. `reconcile` finds it on the seller's bill:\n")
    for row in result.rows:
        causes = ", ".join(
            f"{cause} {format_money(amount)}" for cause, amount in row.causes.items() if amount
        )
        billed = format_money(row.billed)
        recorded = format_money(row.recorded)
        say(f"   {row.model}: billed {billed}, recorded {recorded}; {causes or 'no difference'}")
    say("")
