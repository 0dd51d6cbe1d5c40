"""Both sides of a reconciliation: records, sellers' reports, and an admin API on loopback."""

import io
import json
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from usage_gateway.config.reconcile import ReconcileSettings
from usage_gateway.demo.vendor_report import TrueCall, simulate_reports
from usage_gateway.reports.reconcile.build import reconcile
from usage_gateway.reports.reconcile.sheet import make_sheet
from usage_gateway.usage.charges import Charge
from usage_gateway.wire.background import run_app

from .ledgers import fill_ledger
from .records import build_record

SONNET, HAIKU, GPT = "claude-sonnet-4-6", "claude-haiku-4-5-20251001", "gpt-4.1-2025-04-14"
PRICES = {SONNET: ("3", "15"), HAIKU: ("1", "5")}
MONTH, KEY = "2026-11", "sk-only-for-tests"
ANTHROPIC_USAGE, ANTHROPIC_COST = "/v1/organizations/usage_report/messages", "/v1/organizations/cost_report"
OPENAI_USAGE, OPENAI_COST = "/v1/organization/usage/completions", "/v1/organization/costs"


def call(day=1, model=SONNET, counts=(100_000, 40_000, 50_000, 10_000), workspace=None, **terms):
    """As it is, it costs $0.615."""
    return TrueCall(date(2026, 11, day), Charge(model, *counts, **terms), workspace)


def record(true_call, **fields):
    moment = datetime.combine(true_call.day, datetime.min.time(), UTC) + timedelta(hours=12)
    if true_call.charge.model.startswith("gpt"):
        fields = {"upstream": "https://api.openai.com", "path": "/v1/responses"} | fields
    return build_record(true_call.charge.model, moment, **{"charges": (true_call.charge,)} | fields)


def openai_page(*days):
    """Each of `days` is a list of results, from the month's first day on."""
    first = int(datetime(2026, 11, 1, tzinfo=UTC).timestamp())
    buckets = [
        {"object": "bucket", "start_time": start, "end_time": start + 86400, "results": results}
        for start, results in zip(range(first, 2**31, 86400), days, strict=False)
    ]
    return {"object": "page", "data": buckets, "has_more": False, "next_page": None}


def openai_usage(model=GPT, **counts):
    return {
        "object": "organization.usage.completions.result",
        "model": model,
        "num_model_requests": 1,
        **counts,
    }


def openai_cost(dollars, line_item=f"{GPT}, input", currency="usd", **fields):
    amount = {"value": dollars, "currency": currency}
    return {"object": "organization.costs.result", "amount": amount, "line_item": line_item, **fields}


def split_page(page):
    """One page for each bucket."""
    last = len(page["data"]) - 1
    return [
        page
        | {
            "data": [bucket],
            "has_more": number < last,
            "next_page": f"p{number + 1}" if number < last else None,
        }
        for number, bucket in enumerate(page["data"])
    ]


class Books:
    """A ledger and files in one folder."""

    def __init__(self, folder):
        self.folder, self.ledger = folder, folder / "ledger.db"
        self.record()

    def record(self, *calls, **fields):
        fill_ledger(self.ledger, [record(one, **fields) for one in calls])

    def save(self, content, name=None):
        path = self.folder / (name or f"file-{len(list(self.folder.iterdir()))}")
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return path

    def bill(self, *calls, prices=PRICES):
        return [self.save(page) for page in simulate_reports(calls, prices)]

    def render(self, files, format, seller="anthropic", **flags):
        period = {} if "since" in flags else {"month": MONTH}
        settings = ReconcileSettings(ledger=str(self.ledger), seller=seller, files=files, **period | flags)
        make_sheet(reconcile(settings)).write(format, out := io.StringIO(newline=""))
        return out.getvalue()

    def reconcile(self, files=(), **flags):
        result = json.loads(self.render(list(files), "json", **flags))
        for row in (result["total"], *result["rows"]):
            difference = Decimal(row["billed"]) - Decimal(row["recorded"])
            assert sum(map(Decimal, row["causes"].values())) == Decimal(row["difference"]) == difference
        return result


def list_causes(row):
    return {cause: dollars for cause, dollars in row["causes"].items() if dollars != "0"}


@contextmanager
def run_admin_api(reports, interfere=lambda number: None):
    """Serves each path's report a bucket at a time. Gives its URL, and the requests that it got.

    `interfere` may return another response for the request of that number.
    """
    requests = []

    async def answer(request):
        requests.append(request)
        if response := interfere(len(requests)):
            return response
        if KEY not in (request.headers.get("x-api-key"), request.headers.get("authorization", "")[7:]):
            return JSONResponse({"error": {"message": f"Incorrect key: {request.headers}"}}, 401)
        return JSONResponse(
            split_page(reports[request.url.path])[int(request.query_params.get("page", "p0")[1:])]
        )

    with run_app(Starlette(routes=[Route(path, answer) for path in reports])) as url:
        yield url, requests
