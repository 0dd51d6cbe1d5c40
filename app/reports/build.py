"""Makes the bill from the report's settings."""

from ..config.report import ReportSettings
from .bill import BillReport, add_up
from .grouping import make_grouping
from .inquiry import ShowProgress, open_inquiry

CHART_GROUPINGS = ("day", "tenant", "model")


def build_report(settings: ReportSettings, show_progress: ShowProgress | None = None) -> BillReport:
    grouping = make_grouping(settings)
    charts = grouping.regroup(CHART_GROUPINGS) if settings.format == "html" else None
    with open_inquiry(settings, show_progress) as inquiry:
        report = BillReport(inquiry.basis, settings.groupings)
        add_up(report, inquiry.scan(), inquiry.book, grouping, charts)
    report.basis.notices += grouping.list_notices()
    return report
