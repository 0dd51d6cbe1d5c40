"""Makes the bill from the report's settings."""

from collections.abc import Iterator

from ..config.report import ReportSettings
from .bill import BillReport, add_up
from .budgets import read_budgets
from .grouping import make_grouping
from .inquiry import ShowProgress, open_inquiry

CHART_GROUPINGS = ("day", "tenant", "model")


def build_report(settings: ReportSettings, show_progress: ShowProgress | None = None) -> BillReport:
    grouping = make_grouping(settings)
    charts = grouping.regroup(CHART_GROUPINGS) if settings.format == "html" else None
    # A report for one tenant may be sent to that tenant, so it shows nobody else's budget.
    budgets = read_budgets(settings.budgets, grouping.wanted.get("tenant", ())) if settings.budgets else None
    with open_inquiry(settings, show_progress) as inquiry:
        report = BillReport(inquiry.basis, settings.groupings, grouping.wanted, settings.top, budgets)
        add_up(report, inquiry.scan(), inquiry.book, grouping, charts)
    limits = [*_describe_limits(report)]
    report.scope = [*grouping.describe_scope(), *limits] if report.total.requests else []
    report.basis.notices += [*grouping.list_notices(), *limits, *(budgets.list_notices() if budgets else ())]
    return report


def _describe_limits(report: BillReport) -> Iterator[str]:
    if report.where and not report.total.requests:
        yield f"The period has none. To see the values in use, run it with --by {','.join(report.where)}."
    if report.budgets and report.where.keys() - {"tenant"}:
        yield "Each budget is held against all of its tenant's requests in the period."
    if report.rows_left_out:
        shown, count = len(report.rows), len(report.rows) + report.rows_left_out
        yield f"The rows are the dearest {shown:,} of {count:,}. The total covers them all."
