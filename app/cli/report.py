"""`usage-gateway report`."""

from ..config.report import ReportSettings
from .printing import loading_prices, print_answer, show_progress


def run(settings: ReportSettings) -> int:
    with loading_prices():
        from ..reports.build import build_report
        from ..reports.formats.csv_json import write_csv, write_json
        from ..reports.formats.page import write_page
        from ..reports.formats.table import describe_unpriced, write_table

    with show_progress() as show:
        report = build_report(settings, show)
    writers = {"table": write_table, "csv": write_csv, "json": write_json, "html": write_page}
    # The table ends with the unpriced models. The other formats go to a file, which nobody may read.
    notices = (*report.basis.notices, *(() if settings.format == "table" else describe_unpriced(report)))
    print_answer(settings.format, lambda format, out: writers[format](report, out), notices)
    return 0
