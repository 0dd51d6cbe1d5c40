"""Fetching, from an admin API on loopback."""

import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from tests.support.reconciling import (
    ANTHROPIC_COST,
    ANTHROPIC_USAGE,
    GPT,
    KEY,
    OPENAI_COST,
    OPENAI_USAGE,
    PRICES,
    call,
    list_causes,
    openai_cost,
    openai_page,
    openai_usage,
    run_admin_api,
)
from usage_gateway.config.errors import SetupError
from usage_gateway.config.reconcile import read_admin_key
from usage_gateway.demo.vendor_report import simulate_reports

CALLS = [call(1, web_search_requests=1), call(2, workspace="wrkspc_a"), call(3, cache_write_1h_tokens=1000)]
ANTHROPIC = dict(zip((ANTHROPIC_USAGE, ANTHROPIC_COST), simulate_reports(CALLS, PRICES), strict=True))
OPENAI = {
    OPENAI_USAGE: openai_page([], [openai_usage(input_tokens=100_000, output_tokens=0, batch=False)]),
    OPENAI_COST: openai_page([], [openai_cost(0.2, model=GPT, token_type="input")]),
}


@pytest.fixture(autouse=True)
def slept(monkeypatch):
    monkeypatch.setenv("UGW_ADMIN_KEY", f" {KEY}\n")
    monkeypatch.setattr("usage_gateway.reports.reconcile.admin_api.sleep", (seconds := []).append)
    return seconds


def test_every_page_of_anthropics_is_read(books):
    books.record(*CALLS, call(30))
    with run_admin_api(ANTHROPIC) as (url, requests):
        result = books.reconcile(admin_url=f"{url}/v1/")
        narrowed = books.reconcile(admin_url=url, workspace="wrkspc_a")
    assert result["total"]["billed"] == "1.85725" and list_causes(result["total"]) == {"excess": "-0.615"}
    assert narrowed["total"]["billed"] == "0.615"
    assert requests[2].headers["anthropic-version"] == "2023-06-01"
    assert requests[2].query_params.multi_items() == [
        ("starting_at", "2026-11-01T00:00:00Z"),
        ("ending_at", "2026-12-01T00:00:00Z"),
        ("limit", "31"),
        ("group_by[]", "description"),
        ("page", "p2"),
    ]
    assert requests[-1].query_params.getlist("group_by[]") == ["model", "service_tier", "workspace_id"]


def test_openai_is_asked_as_its_sdk_would_ask(books):
    import openai

    books.record(call(2, GPT, (100_000, 0, 0, 0)))
    ids = {"project_ids": ["proj_a", "proj_b"], "api_key_ids": ["key_1"]}
    query = {"start_time": 1793491200, "end_time": 1796083200, "bucket_width": "1d", **ids}
    with run_admin_api(OPENAI) as (url, requests):
        result = books.reconcile(seller="openai", admin_url=url, project="proj_a,proj_b", api_key_id="key_1")
        with openai.OpenAI(
            base_url=f"{url}/v1", admin_api_key=KEY, _strict_response_validation=True
        ) as client:
            for page in ({}, {"page": "p1"}):
                client.admin.organization.usage.costs(**query, **page, limit=180, group_by=["line_item"])
            for page in ({}, {"page": "p1"}):
                group_by = ["model", "batch", "service_tier"]
                client.admin.organization.usage.completions(**query, **page, limit=31, group_by=group_by)
    asked = [
        (one.url.path, one.headers["authorization"], sorted(one.query_params.multi_items()))
        for one in requests
    ]
    assert asked[:4] == asked[4:]
    assert result["total"]["billed"] == "0.2" and not list_causes(result["total"])


def test_the_simulated_reports_fit_anthropics_sdk():
    """The SDK has types only for the Analytics API, whose results have the same fields and `list_amount`."""
    from anthropic.types.beta import organization

    for bucket in ANTHROPIC[ANTHROPIC_USAGE]["data"]:
        assert organization.BetaAnalyticsUsageReportTimeBucket.model_validate(bucket).results
    for bucket in ANTHROPIC[ANTHROPIC_COST]["data"]:
        results = [one | {"list_amount": one["amount"]} for one in bucket["results"]]
        assert organization.BetaAnalyticsCostReportTimeBucket.model_validate(
            bucket | {"results": results}
        ).results


@pytest.mark.parametrize("status", [429, 503])
def test_a_temporary_failure_is_retried(books, slept, status):
    failures = {
        2: Response(status_code=status, headers={"retry-after": "7"}),
        3: Response(status_code=status),
    }
    with run_admin_api(ANTHROPIC, failures.get) as (url, _):
        assert books.reconcile(admin_url=url)["total"]["billed"] == "1.85725"
    assert slept == [7, 4]


@pytest.mark.parametrize(
    ("response", "message", "count"),
    [
        (Response(status_code=429), "429, so it is limiting the rate", 10),
        (Response(status_code=429, headers={"retry-after": "3600"}), "429", 5),
        (JSONResponse({"error": {"message": f"broken\nfor {KEY}"}}, 500), r"500: broken\\nfor \*\*\*$", 10),
        (JSONResponse({"error": {"message": KEY[:12]}}, 401), "401, so UGW_ADMIN_KEY is wrong", 5),
        (RedirectResponse(ANTHROPIC_COST), "307, and the key is never sent after a redirect", 5),
        (Response("<html>"), "not valid JSON", 5),
        (Response(""), "not a page", 5),
        (JSONResponse({"data": [], "has_more": True}), "never end", 5),
        (JSONResponse({"data": [], "has_more": True, "next_page": "p1"}), "never end", 5),
    ],
)
def test_a_failed_page_fails_the_whole(books, response, message, count):
    with (
        run_admin_api(ANTHROPIC, lambda number: response if number >= 5 else None) as (url, requests),
        pytest.raises(SetupError, match=f"{ANTHROPIC_USAGE}: .*{message}") as caught,
    ):
        books.reconcile(admin_url=url)
    assert len(requests) == count and KEY[:12] not in str(caught.value)


def test_the_environments_proxy_is_used(books, monkeypatch):
    with run_admin_api(ANTHROPIC) as (url, direct), run_admin_api(ANTHROPIC) as (proxy, proxied):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        books.reconcile(admin_url=url)
    assert not direct and {request.headers["host"] for request in proxied} == {url.removeprefix("http://")}


@pytest.mark.parametrize(("seller", "key"), [("openai", "sk-ant-admin01-x"), ("anthropic", "sk-admin-x")])
def test_one_sellers_key_is_not_sent_to_the_other(monkeypatch, seller, key):
    monkeypatch.setenv("UGW_ADMIN_KEY", key)
    with pytest.raises(SetupError, match="another seller's key"):
        read_admin_key(seller)
