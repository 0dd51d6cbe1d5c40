"""`usage-gateway report`."""

from ..config.report import ReportSettings
from .printing import loading_prices, print_answer, show_progress


def run(settings: ReportSettings) -> int:
    """Print the bill, and write --line-items if asked. Return 1 if a tenant is over its budget, else 0."""
    with loading_prices():
        from ..reports.bill import open_report
        from ..reports.formats.bill import BillSheet
        from ..reports.formats.bill_text import list_terminal_notices
        from ..reports.line_items.export import export_line_items

    with show_progress() as progress, open_report(settings, progress) as report:
        if settings.line_items:
            export_line_items(report.items, settings.line_items)
        sheet = BillSheet(report)
        notices = list_terminal_notices(report, sheet.basis.notices, settings.format)
        print_answer(settings.format, sheet.write, notices)
        return 1 if any(budget.is_over for budget in report.budgets or ()) else 0
