"""What each address answers with. These run in a worker thread, since they wait for DuckDB."""

from collections.abc import Iterator
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Any

from fastapi import HTTPException
from fastapi.responses import HTMLResponse, Response, StreamingResponse

from ..config.dashboard import DashboardSettings, Query
from ..config.fields import BudgetSettings
from ..config.questions import TAG
from ..ledger.opening import open_database
from ..ledger.shapes import list_upstreams
from ..measuring.budget import read_limit
from ..measuring.ledger_store import MeasuringTables
from ..measuring.route_states import read_route_states
from ..reports.bill import BillReport
from ..reports.cache.sheet import CacheSheet
from ..reports.formats.bill import BillSheet
from ..reports.formats.overview import Overview
from ..reports.formats.sheet import Headline, Sheet
from ..reports.formats.templates import load_templates
from ..reports.formats.text import format_money
from ..reports.line_items.export import list_line_items
from ..reports.period import Period
from ..reports.question import describe_short_memory
from .answers import Answer, Answers
from .files import OperatorFiles
from .tables import make_bill_table, make_cache_table
from .viewers import Tokens, Viewer
from .views import Choice, View

MOST_ROWS = 100_000  # in a download, or in a comparison
MOST_TAGS = 3  # that the overview lists
MOST_LINE_ITEMS = 20  # that a request's page shows
USUAL_GROUPINGS = ("tenant", "user", "model", "key", "day", "session", "request")
# A filter on one of these leaves nothing in the previous period to compare with.
_OF_ONE_PERIOD = {"hour", "day", "week", "month", "session", "request", "request_id"}


@dataclass
class Visit:
    viewer: Viewer
    view: View
    origin: str  # the dashboard's address, as the browser has it


def render(template: str, status: int = 200, **values: object) -> HTMLResponse:
    return HTMLResponse(load_templates(__package__).get_template(template).render(**values), status)


@dataclass
class Pages:
    settings: DashboardSettings
    files: OperatorFiles
    answers: Answers
    tokens: Tokens

    def show_overview(self, visit: Visit) -> Response:
        """Return the front page: headlines, a chart and the costliest names, compared where possible."""
        query = self._read_query(visit.view.drop("by", "top"))
        query.compare = not query.wanted.keys() & _OF_ONE_PERIOD
        answer = self.answers.open(visit.viewer, query, may_wait=True)
        report = answer.report
        overview = Overview(report, most_entries=7)
        headlines = [*overview.list_headlines()]
        headlines[1:1] = _make_todays_headline(report)
        tags = [TAG + name for name in report.items.list_tags()[:MOST_TAGS]]
        team_link = None
        if visit.viewer.is_operator and report.tenant is not None:
            team_link = self._make_link(visit, report.tenant)
        values = {"overview": overview, "headlines": headlines, "tags": tags, "team_link": team_link}
        return self._render("overview.html", visit, answer, **values)

    def show_table(self, visit: Visit) -> Response:
        """Return one page of the table of costs, grouped and sorted as the address asks."""
        view = self._choose_grouping(visit)
        answer = self._open_table(visit.viewer, view)
        report = answer.report
        if report.previous_period:
            _check_size(report)
        groupings = self._list_groupings(visit, view, report)
        can_compare = not {*report.question.by} & _OF_ONE_PERIOD
        table = make_bill_table(view, report)
        return self._render(
            "table.html", visit, answer, table=table, groupings=groupings, can_compare=can_compare
        )

    def show_waste(self, visit: Visit) -> Response:
        """Return the page of what cache misses cost, with their causes and a table."""
        view = self._choose_grouping(visit)
        answer = self._open_table(visit.viewer, view.drop("compare"))
        report = answer.report
        if visit.viewer.is_operator:  # the notice shows how busy the whole gateway is
            report.basis.notices += describe_short_memory(answer.snapshot.shortest_memory)
        sheet = CacheSheet(report.question)
        table = make_cache_table(view, report, sheet)
        groupings = self._list_groupings(visit, view, report)
        return self._render(
            "misses.html", visit, answer, **sheet.list_template_values(), table=table, groupings=groupings
        )

    def show_exactness(self, visit: Visit) -> Response:
        return self._render("exactness.html", visit, self._open_plainly(visit))

    def show_budgets(self, visit: Visit) -> Response:
        answer = self.answers.open(visit.viewer, self._read_query(visit.view.go_to("budgets")))
        return self._render("budgets.html", visit, answer)

    def show_request(self, visit: Visit) -> Response:
        answer = self._open_plainly(visit)
        calls = list_line_items(answer.report.items, MOST_LINE_ITEMS)
        return self._render("request.html", visit, answer, calls=calls)

    def show_links(self, visit: Visit) -> Response:
        """Return the operator's page with a sign-in link for each tenant of the period or of --tenants."""
        _require_operator(visit)
        answer = self._open_plainly(visit)
        listed = (owner.tenant for owners in self.files.owners.contents.by_key.values() for owner in owners)
        tenants = sorted({*answer.report.items.list_values("tenant"), *listed})
        links = [(tenant, self._make_link(visit, tenant)) for tenant in tenants]
        return self._render("links.html", visit, answer, links=links)

    def show_routes(self, visit: Visit) -> Response:
        """Return the operator's page of how far each upstream's routes are measured, read from the ledger."""
        _require_operator(visit)
        limit = read_limit(BudgetSettings())
        with open_database(self.settings.locate_ledger(), "read") as database:
            states = {
                url: read_route_states(
                    database, MeasuringTables(url, lambda: self.files.shapes.contents), limit
                )
                for url in list_upstreams(database)
            }
        return render("routes.html", viewer=visit.viewer, view=visit.view, states=states)

    def send_json(self, visit: Visit) -> Response:
        """Answer with the report as JSON, with the times at which its figures were read and priced."""
        answer = self.answers.open(visit.viewer, self._read_query(visit.view), has_all_notices=True)
        _check_size(answer.report)
        sheet = BillSheet(answer.report)
        sheet.extras = {
            "read_at": answer.read_at.isoformat(timespec="seconds"),
            "priced_at": answer.priced_at.isoformat(timespec="seconds"),
        }
        return _send(sheet, "json", answer)

    def send_bill_csv(self, visit: Visit) -> Response:
        answer = self.answers.open(visit.viewer, self._read_query(visit.view), has_budgets=False)
        _check_size(answer.report)
        return _send(BillSheet(answer.report), "csv", answer)

    def send_waste_csv(self, visit: Visit) -> Response:
        """Answer with the table of cache misses as a CSV download."""
        answer = self.answers.open(
            visit.viewer, self._read_query(visit.view.drop("compare")), has_budgets=False
        )
        _check_size(answer.report)
        return _send(CacheSheet(answer.report.question), "csv", answer)

    def _read_query(self, view: View) -> Query:
        return view.read_query(self.settings.timezone)

    def _open_plainly(self, visit: Visit) -> Answer:
        """Return the answer for a view's period and filters, with no comparison and no budgets."""
        return self.answers.open(visit.viewer, self._read_query(visit.view.go_to("")), has_budgets=False)

    def _open_table(self, viewer: Viewer, view: View) -> Answer:
        """Return the answer for a table, without --top or budgets. Rows by request get four fixed columns."""
        answer = self.answers.open(viewer, self._read_query(view.drop("top")), has_budgets=False)
        question = answer.report.question
        if "request" in question.by:  # a request's own page has the rest
            question.by = ("started_at", "user", "requested_model", "request")
        return answer

    def _choose_grouping(self, visit: Visit) -> View:
        """Give a view that has no grouping the widest one that its scope and its filters leave open."""
        if visit.view.get("by"):
            return visit.view
        fixed = self._list_fixed_names(visit)
        by = next(name for name in (*USUAL_GROUPINGS, "certainty") if name not in fixed)
        return visit.view.add([("by", by)])

    def _list_fixed_names(self, visit: Visit) -> set[str]:
        """Return the names not worth grouping by, since a filter or the viewer's scope fixes them."""
        fixed = {condition.partition("=")[0] for condition in visit.view.list_all("where")}
        if visit.viewer.key_hash:
            fixed.add("key")
        if "key" in fixed:
            fixed.add("user")
        if not visit.viewer.is_operator or "user" in fixed:
            fixed.add("tenant")
        return fixed

    def _list_groupings(self, visit: Visit, view: View, report: BillReport) -> list[Choice]:
        """Return a link for each name and tag by which the table can be grouped, marking the current one."""
        fixed = self._list_fixed_names(visit)
        names = [*USUAL_GROUPINGS, *(TAG + name for name in report.items.list_tags())]
        return [
            Choice(name, str(view.go_to(view.page, by=name)), name == view.get("by"))
            for name in names
            if name not in fixed
        ]

    def _make_link(self, visit: Visit, tenant: str) -> str:
        return f"{visit.origin}/sign-in?key={self.tokens.make_link(tenant)}"

    def _render(self, template: str, visit: Visit, answer: Answer, **values: Any) -> Response:
        view = visit.view
        values |= {"viewer": visit.viewer, "view": view, "link": view.narrow, "zone": self.settings.zone}
        return render(template, answer=answer, report=answer.report, **values)


def _make_todays_headline(report: BillReport) -> Iterator[Headline]:
    """Yield today's cost, if today is one of several days in the period."""
    period = report.basis.period
    today = period.today
    if period.day_count > 1 and period.first_day <= today <= period.last_day:
        cost = report.items.during(Period(today, today, period.zone)).sum_cost()
        yield Headline("Today", format_money(cost), f"{today.day} {today:%B}, so far")


def _require_operator(visit: Visit) -> None:
    if not visit.viewer.is_operator:
        raise HTTPException(403, "This page is only for whoever runs the gateway.")


def _check_size(report: BillReport) -> None:
    """Refuse an answer that would keep other viewers waiting for long."""
    question = report.question
    if question.top and question.top <= MOST_ROWS and not report.previous_period:
        return
    periods = filter(None, (report.basis.period, report.previous_period))
    if any(question.select(period).count_rows(question.by) > MOST_ROWS for period in periods):
        raise HTTPException(
            400,
            f"This would have over {MOST_ROWS:,} rows. Choose a shorter period or add a filter. For every"
            " request, ask the operator to run `usage-gateway report --line-items`.",
        )


def _send(sheet: Sheet, format: str, answer: Answer) -> Response:
    """Answer with a file. It waits on disk, so that a slow reader holds neither a thread nor memory."""
    file = TemporaryFile("w+", encoding="utf-8", newline="")  # noqa: SIM115
    sheet.write(format, file)
    file.seek(0)

    def read_chunks() -> Iterator[str]:
        with file:
            yield from iter(lambda: file.read(2**18), "")

    headers = {"X-Read-At": answer.read_at.isoformat(timespec="seconds")}
    if format == "json":
        return StreamingResponse(read_chunks(), headers=headers, media_type="application/json")
    period = sheet.basis.period
    name = f"{sheet.title.lower().replace(' ', '-')}-{period.first_day}-to-{period.last_day}.csv"
    headers["Content-Disposition"] = f'attachment; filename="{name}"'
    return StreamingResponse(read_chunks(), headers=headers, media_type="text/csv")
