"""`usage-gateway report`."""

from ..config.report import ReportSettings
from .printing import loading_prices, print_answer, show_progress


def run(settings: ReportSettings) -> int:
    with loading_prices():
        from ..reports.bill import open_report
        from ..reports.formats.bill import BillSheet
        from ..reports.formats.bill_text import describe_unpriced
        from ..reports.formats.budgets import describe_overruns
        from ..reports.formats.sentences import describe_scope
        from ..reports.line_items.export import export_line_items

    with show_progress() as progress, open_report(settings, progress) as report:
        if settings.line_items:
            export_line_items(report.items, settings.line_items)
        overruns = [*describe_overruns(report.budgets)]
        sheet = BillSheet(report)
        notices = sheet.basis.notices
        # The table has its scope and the unpriced models. The other formats go to a file, perhaps unread.
        if settings.format != "table":
            notices = [*notices, *describe_unpriced(report)]
        elif report.total.requests:
            scope = [*describe_scope(report)]
            notices = [notice for notice in notices if notice not in scope]
        print_answer(settings.format, sheet.write, [*notices, *overruns])
    return 1 if overruns else 0
