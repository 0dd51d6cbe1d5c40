"""`usage-gateway report`."""

from ..config.report import ReportSettings
from .printing import loading_prices, print_answer, show_progress


def run(settings: ReportSettings) -> int:
    with loading_prices():
        from ..reports.build import build_report
        from ..reports.formats.budgets import describe_overruns
        from ..reports.formats.csv_json import write_csv, write_json
        from ..reports.formats.page import write_page
        from ..reports.formats.table import describe_unpriced, write_table

    with show_progress() as show:
        report = build_report(settings, show)
    writers = {"table": write_table, "csv": write_csv, "json": write_json, "html": write_page}
    overruns = [*describe_overruns(report.budgets)]
    # The table has its scope and the unpriced models. The other formats go to a file, which nobody may read.
    if settings.format == "table":
        notices = [notice for notice in report.basis.notices if notice not in report.scope]
    else:
        notices = [*report.basis.notices, *describe_unpriced(report)]
    print_answer(settings.format, lambda format, out: writers[format](report, out), [*notices, *overruns])
    return 1 if overruns else 0
