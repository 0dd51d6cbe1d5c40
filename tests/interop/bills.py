"""What the vendors would bill for the backend's calls, worked out without the gateway's prices."""

import json
from decimal import Decimal

from tests.support.process import run_command
from tests.support.wire import COUNTS

# List prices in dollars for a million tokens: fresh input, 5-minute writes, reads and output.
RATES = {
    "claude-haiku-5-5": "0.1 0.125 0.01 0.5",
    "claude-opus-4-8": "5 6.25 0.5 25",
    "claude-opus-5-6": "4 5 0.2 20",
    "claude-sonnet-4-6": "3 3.75 0.3 15",
    "claude-sonnet-5-6": "2 2.5 0.1 10",
    "gpt-5": "1.25 1.25 0.125 10",  # Filling its cache costs no more than other input.
    "gpt-6.3-astra": "8 10 0.4 40",
}


def compute_cost(calls):
    return sum(
        count * Decimal(rate) / 1_000_000
        for call in calls
        for count, rate in zip(call.truth, RATES[call.model].split(), strict=True)
    )


def sum_counts(calls):
    return [sum(column) for column in zip(*(call.truth for call in calls), strict=True)]


def work_out_bill(calls):
    """In the form that `read_bill` gives. All of it is exact."""
    return len(calls), sum_counts(calls), compute_cost(calls), compute_cost(calls)


def read_bill(row):
    return row["requests"], [row[key] for key in COUNTS], Decimal(row["cost"]), Decimal(row["exact_cost"])


def run_report(*flags, env=None):
    """The period is all time, since a test may run past the end of a month."""
    result = run_command("report", "--since=2020-01-01", "--format=json", *flags, env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
