"""`usage-gateway close`."""

import re
import sys

from ..config.errors import SetupError
from ..config.printable import NO_NAME, make_printable
from ..config.report import CloseSettings
from .printing import loading_prices, print_answer, show_progress
from .terminal import say


def run(settings: CloseSettings) -> int:
    """Write the period's papers into the folder, print its bill, and return the exit status 0."""
    with loading_prices():
        from ..prices.rates import ZERO
        from ..reports.bill import open_report
        from ..reports.chargeback import share_invoices
        from ..reports.formats.bill import BillSheet
        from ..reports.formats.bill_text import list_terminal_notices
        from ..reports.formats.text import count_things, format_money
        from ..reports.line_items.export import export_line_items
        from ..reports.papers import CHARGEBACK, COMPANY_PAGE, LINE_ITEMS, check_folder, write_papers
        from ..reports.period import choose_period

    [folder] = settings.folders
    check_folder(folder)
    # "close 2026-11" reads as if it chose the month.
    if settings.month == "last" and re.fullmatch(r"\d{4}-(0[1-9]|1[0-2])", folder.name):
        last_month = choose_period(settings, None)
        if folder.name != f"{last_month.first_day:%Y-%m}":
            raise SetupError(
                f"the folder is named {folder.name}, but last month is {last_month.title}."
                f" Add --month {folder.name} to close that month, or name another folder"
            )
    with show_progress() as progress, open_report(settings, progress, for_pages=True) as report:
        period = report.basis.period
        if not report.total.requests:
            raise SetupError(" ".join(["there is nothing to close.", *report.basis.notices]))
        charges = share_invoices(report.sum_costs("tenant", "seller"), settings.invoice, settings.yes)
        if settings.line_items and settings.line_items.resolve() != (folder / LINE_ITEMS).resolve():
            export_line_items(report.items, settings.line_items)
        write_papers(report, charges, bool(settings.invoice), folder)
        sheet = BillSheet(report)
        notices = list_terminal_notices(report, sheet.basis.notices, settings.format)
        if period.last_day >= period.today:
            notices.append(f"{period.title} has not ended, so these papers have only a part of it.")
        if nobodys := sum((one.amount for one in charges if not one.tenant), ZERO):
            notices.append(
                f"{format_money(nobodys)} is charged to {NO_NAME}, because its requests have no tenant."
                " To charge it to teams, say whose each key is with --tenants."
            )
        charged = format_money(sum((one.amount for one in charges), ZERO))
        notices.append(
            make_printable(
                f"Wrote the papers for {period.title}. {folder / CHARGEBACK} charges {charged} to"
                f" {count_things(len(charges), 'tenant')}. {folder / COMPANY_PAGE} links to their pages."
            )
        )
        try:
            print_answer(settings.format, sheet.write, notices=())
        except SetupError as error:
            advice = "To print the bill, run `usage-gateway report` for the same period"
            raise SetupError(make_printable(f"{error}. The papers in {folder} are whole. {advice}")) from None
        finally:  # the notices are about the papers, which stay
            for notice in notices:
                say(notice, sys.stderr)
    return 0
