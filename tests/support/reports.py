"""Makes reports in this process, where the price list loads only once."""

import io
import json

from usage_gateway.config.report import ReportSettings
from usage_gateway.reports.bill import open_report
from usage_gateway.reports.formats.bill import BillSheet


def render_report(ledger, format, **flags):
    """The period is January 2027, unless `flags` give one."""
    period = {} if flags.keys() & {"since", "until", "month"} else {"month": "2027-01"}
    settings = ReportSettings(ledger=str(ledger), format=format, **period, **flags)
    with open_report(settings) as report, io.StringIO(newline="") as out:
        BillSheet(report).write(format, out)
        return out.getvalue()


def read_report(ledger, **flags):
    return json.loads(render_report(ledger, "json", **flags))


def pick(report, figure):
    """One figure of each row, by the row's names."""
    return {" ".join(str(row[name]) for name in report["by"]): row[figure] for row in report["rows"]}
