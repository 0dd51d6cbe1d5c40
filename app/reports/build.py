"""Makes the bill from the report's settings."""

from ..config.report import ReportSettings
from .bill import BillReport, add_up
from .grouping import Grouping
from .inquiry import ShowProgress, open_inquiry
from .tenants import may_be_rounded, read_tenants

CHART_GROUPINGS = ("day", "tenant", "model")


def build_report(settings: ReportSettings, show_progress: ShowProgress | None = None) -> BillReport:
    tenants = read_tenants(settings.tenants) if settings.tenants else {}
    grouping = Grouping(settings.groupings, settings.zone, tenants)
    charts = Grouping(CHART_GROUPINGS, settings.zone, tenants) if settings.format == "html" else None
    with open_inquiry(settings, show_progress) as inquiry:
        report = BillReport(inquiry.basis, settings.groupings)
        add_up(report, inquiry.scan(), inquiry.book, grouping, charts)
    if report.total.requests and (charts or "tenant" in report.by):
        report.basis.notices += [
            f"No request had the hash {key_hash} of --tenants. A spreadsheet may have made a number of it."
            for key_hash in tenants
            if may_be_rounded(key_hash) and key_hash not in (charts or grouping).keys_seen
        ]
    return report
