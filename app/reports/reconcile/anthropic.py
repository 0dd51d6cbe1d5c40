"""Anthropic's usage and cost reports. Its counts are disjoint. The API has cents, and the console dollars."""

from collections.abc import Iterator
from datetime import timedelta

from ...config.reconcile import ReconcileSettings
from ..period import Period
from .rows import ReportRow
from .vendor import (
    NO_MODEL,
    ApiQuery,
    BilledItem,
    Report,
    TokenKind,
    Vendor,
    find_premium,
    normalize_model,
    normalize_tier,
)

_API_COUNTS = {
    "input": "uncached_input_tokens",
    "write": "cache_creation.ephemeral_5m_input_tokens",
    "write_1h": "cache_creation.ephemeral_1h_input_tokens",
    "read": "cache_read_input_tokens",
    "output": "output_tokens",
}
_CONSOLE_COUNTS = {
    "input": "usage_input_tokens_no_cache",
    "write": "usage_input_tokens_cache_write_5m",
    "write_1h": "usage_input_tokens_cache_write_1h",
    "read": "usage_input_tokens_cache_read",
    "output": "usage_output_tokens",
}


def _list_queries(period: Period, settings: ReconcileSettings) -> Iterator[tuple[str, ApiQuery]]:
    """Yield the path and the query of the cost report, and then of the usage report."""
    days: ApiQuery = {
        "starting_at": f"{period.start:%FT%TZ}",
        "ending_at": f"{period.end:%FT%TZ}",
        "limit": 31,
    }
    # Costs have no filter, and the default workspace has no id to filter by.
    owner = ["workspace_id"] if settings.workspace else []
    yield "/v1/organizations/cost_report", days | {"group_by[]": ["description", *owner]}
    yield (
        "/v1/organizations/usage_report/messages",
        days | {"bucket_width": "1d", "group_by[]": ["model", "service_tier", *owner]},
    )


def _read_item(row: ReportRow) -> BilledItem:
    """Read a row of the API or the console as a cost or as token counts.

    Raise ValueError if it is neither.
    """
    if "cost_usd" in row.cells:
        return _read_cost(row, "cost_usd", 1)
    if "amount" in row.cells and "currency" in row.cells:
        row.require_usd_currency("currency")
        return _read_cost(row, "amount", 100)
    for names in (_API_COUNTS, _CONSOLE_COUNTS):
        if names["input"] in row.cells:
            # Older reports lack the count of one-hour writes.
            row.require(*(name for unit, name in names.items() if unit != "write_1h"))
            tier = normalize_tier(row.text("service_tier", "usage_type").lower().removesuffix("_on_demand"))
            tokens = {TokenKind(unit, tier): row.count(name) for unit, name in names.items()}
            model = normalize_model(row.text("model_version", "model"))
            return BilledItem(Report.USAGE, model or None, _read_owners(row), tokens)
    raise ValueError(
        "it has neither the costs (cost_usd) nor the token counts of Anthropic's reports"
        f" ({', '.join(_CONSOLE_COUNTS.values())}). Export it again from the console"
    )


def _read_cost(row: ReportRow, name: str, units_in_a_dollar: int) -> BilledItem:
    """Read a row's cost from the cell `name`: as a model's tokens, or else as a fee or an ungrouped sum."""
    row.require(name)
    dollars = row.number(name) / units_in_a_dollar
    model = normalize_model(row.text("model"))
    is_fee = row.text("cost_type").lower() not in ("", "token", "tokens")
    if model and not is_fee:
        length = "long context" if row.text("context_window").lower().endswith("1m") else ""
        premium = find_premium(length, *row.texts("speed", "inference_geo"))
        return BilledItem(Report.COST, model, _read_owners(row), token_dollars=dollars, premium=premium)
    line_model = NO_MODEL if is_fee else None
    return BilledItem(Report.COST, line_model, _read_owners(row), other_dollars=dollars)


def _read_owners(row: ReportRow) -> dict[str, list[str]]:
    """Return the id and the name of a row's workspace and key, under the flag that chooses each."""
    return {
        "--workspace": row.texts("workspace_id", "workspace") or ["default"],
        "--api-key-id": row.texts("api_key_id", "api_key"),
    }


ANTHROPIC = Vendor(
    id="anthropic",
    name="Anthropic",
    url="https://api.anthropic.com",
    delay=timedelta(hours=1),  # it is documented as about five minutes, and at times longer
    bucket_times=("starting_at", "ending_at"),
    day_column="usage_date_utc",
    usage_column=_CONSOLE_COUNTS["input"],
    account_flag="--workspace",
    unbilled_tier="priority",
    make_headers=lambda key: {"x-api-key": key, "anthropic-version": "2023-06-01"},
    list_queries=_list_queries,
    filters_by_itself=False,
    read_item=_read_item,
)
