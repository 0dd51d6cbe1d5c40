"""OpenAI's usage and cost reports. Costs are in dollars, and `input_tokens` includes the cache."""

import re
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

# A cost's unit follows from the first of these words in its `token_type`, or at the end of its `line_item`.
_UNITS = {
    "12h": "write_12h",
    "write": "write",
    "uncached": "input",
    "cached": "read",
    "input": "input",
    "output": "output",
    "total": "input",
}
_TOKENS_IN = {"tokens": 1, "1000_tokens": 1000}


def _list_queries(period: Period, settings: ReconcileSettings) -> Iterator[tuple[str, ApiQuery]]:
    """Yield the path and the query of the cost report, and then of the usage report."""
    common: ApiQuery = {
        "start_time": int(period.start.timestamp()),
        "end_time": int(period.end.timestamp()),
        "bucket_width": "1d",
        "project_ids[]": settings.project,
        "api_key_ids[]": settings.api_key_id,
    }
    yield "/v1/organization/costs", common | {"limit": 180, "group_by[]": ["line_item"]}
    # Embeddings and images have usage paths of their own, but their costs state their tokens too.
    yield (
        "/v1/organization/usage/completions",
        common | {"limit": 31, "group_by[]": ["model", "batch", "service_tier"]},
    )


def _read_item(row: ReportRow) -> BilledItem | None:
    """Read a row as a cost or as token counts. Return None for an idle day's, and raise if it is neither."""
    owners = {"--project": row.texts("project_id"), "--api-key-id": row.texts("api_key_id")}
    if "amount_value" in row.cells:
        return _read_cost(row, "amount_", owners) if row.text("amount_value", "line_item") else None
    if "amount" in row.cells:
        return _read_cost(row, "amount.", owners) if row.text("amount.value", "line_item") else None
    if "input_tokens" in row.cells:
        return _read_usage(row, owners) if row.text("input_tokens", "model") else None
    raise ValueError("it has neither the costs (amount_value) nor the token counts of OpenAI's reports")


def _read_usage(row: ReportRow, owners: dict[str, list[str]]) -> BilledItem:
    """Read a row's token counts, taking the cache's reads and writes out of its input tokens."""
    row.require("input_tokens")
    read = row.count("input_cached_tokens")
    long_writes = row.count("input_cache_write_12h_tokens")
    writes = row.count("input_cache_write_tokens") or row.count("input_cache_write_30m_tokens") + long_writes
    counts = {
        "input": row.count("input_tokens") - read - writes,
        "write": writes - long_writes,
        "write_12h": long_writes,
        "read": read,
        "output": row.count("output_tokens"),
    }
    if min(counts.values()) < 0:
        raise ValueError("it has more cached tokens than input_tokens, which should include them")
    tier = "batch" if row.text("batch").lower() == "true" else normalize_tier(row.text("service_tier"))
    tokens = {TokenKind(unit, tier): count for unit, count in counts.items()}
    return BilledItem(Report.USAGE, normalize_model(row.text("model")) or None, owners, tokens)


def _read_cost(row: ReportRow, prefix: str, owners: dict[str, list[str]]) -> BilledItem:
    """Read a row's dollars, with the model, tier and tokens that its label names.

    The rest are fees. `prefix` is what the names of its amount's cells begin with.
    """
    row.require(f"{prefix}value")
    row.require_usd_currency(f"{prefix}currency")
    dollars = row.number(f"{prefix}value")
    label = row.text("line_item").lower()
    if not (label or row.text("model")):
        return BilledItem(Report.COST, None, owners, other_dollars=dollars)
    # A label is "[tier | ]model[ modality][, kind][, long context]".
    tier_name, _, rest = label.rpartition("|")
    product, _, ending = rest.partition(",")
    product = re.sub(r" (text|image|audio|video)$", "", product.strip())
    model = normalize_model(row.text("model") or product)
    kind = row.text("token_type") or ending
    units = (unit for word, unit in _UNITS.items() if word in kind)
    default_unit = "input" if "embedding" in model else None
    unit = next(units, default_unit)
    if not unit:
        is_for_model = row.text("model") and not re.search(r"search|tool", label)
        line_model = model if is_for_model else NO_MODEL
        return BilledItem(Report.COST, line_model, owners, other_dollars=dollars)
    tier = "batch" if "batch" in label else normalize_tier(tier_name.strip())
    premium = find_premium(*map(str.strip, ending.split(",")))
    item = BilledItem(Report.COST, model, owners, token_dollars=dollars, tier=tier, premium=premium)
    if size := _TOKENS_IN.get(row.text("quantity_unit")):
        item.tokens[TokenKind(unit, tier)] = round(row.number("quantity") * size)
    return item


OPENAI = Vendor(
    id="openai",
    name="OpenAI",
    url="https://api.openai.com",
    delay=timedelta(hours=6),  # it is not documented
    bucket_times=("start_time", "end_time"),
    day_column="start_time",
    usage_column="input_tokens",
    account_flag="--project",
    unbilled_tier=None,
    make_headers=lambda key: {"authorization": f"Bearer {key}"},
    list_queries=_list_queries,
    filters_by_itself=True,
    read_item=_read_item,
)
