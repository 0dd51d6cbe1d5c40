"""Makes reports in this process, where the price list loads only once."""

import io
import json

from usage_gateway.config.report import ReportSettings
from usage_gateway.reports.build import build_report
from usage_gateway.reports.formats.csv_json import write_csv, write_json
from usage_gateway.reports.formats.page import write_page
from usage_gateway.reports.formats.table import write_table

WRITERS = {"table": write_table, "csv": write_csv, "json": write_json, "html": write_page}


def render_report(ledger, format, **flags):
    """The period is January 2027, unless `flags` give one."""
    period = {} if flags.keys() & {"since", "until", "month"} else {"month": "2027-01"}
    report = build_report(ReportSettings(ledger=str(ledger), format=format, **period, **flags))
    with io.StringIO(newline="") as out:
        WRITERS[format](report, out)
        return out.getvalue()


def read_report(ledger, **flags):
    return json.loads(render_report(ledger, "json", **flags))


def pick(report, figure):
    """One figure of each row, by the row's names."""
    return {" ".join(str(row[name]) for name in report["by"]): row[figure] for row in report["rows"]}
