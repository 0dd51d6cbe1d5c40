"""Names that callers choose stay text, and bad addresses get a clear refusal."""

import csv
import io
import socket
from urllib.parse import parse_qs, urlsplit

import pytest

from .company import AWKWARD_MONTH, AWKWARD_NAMES, MONTH
from .served import OPERATOR_KEY, ROUTES, SHARED_PAGES, Page

FIELDS = ("tenant", "requested_model", "session", "deployment", "tag:x-tag")


def read_csv(response):
    return [*csv.DictReader(io.StringIO(response.raise_for_status().text, newline=""))]


def list_filter_links(response, field):
    """Return each address on a page that narrows to one value of a field, by that value."""
    links = {}
    for address in Page(response).list_values("href"):
        for condition in parse_qs(urlsplit(address).query).get("where", []):
            if condition.startswith(f"{field}="):
                links[condition.removeprefix(f"{field}=")] = address
    return links


@pytest.mark.parametrize("route", [*SHARED_PAGES, "links"])
def test_names_stay_text_on_every_page(dashboard, route):
    conditions = [f"session={name}" for name in AWKWARD_NAMES]
    response = dashboard.get(route, OPERATOR_KEY, month=AWKWARD_MONTH, by=",".join(FIELDS), where=conditions)
    assert response.status_code == 200
    assert "&lt;script&gt;" in response.text
    elements = Page(response).elements
    assert not {one["tag"] for one in elements} & {"script", "img"}
    assert not any("onmouseover" in one for one in elements)
    shown = "".join(part.partition(">")[2] for part in response.text.split("<"))
    assert not {*shown} & {"\0", "\u202e"}


@pytest.mark.parametrize("route", ["costs.csv", "waste.csv"])
def test_names_stay_text_in_a_spreadsheet(dashboard, route):
    rows = read_csv(dashboard.get(route, OPERATOR_KEY, month=AWKWARD_MONTH, by=",".join(FIELDS)))
    assert len(rows) == len(AWKWARD_NAMES)
    for field in FIELDS:
        assert "'=SUM(A1)" in [row[field] for row in rows]
        assert not {*"".join(row[field] for row in rows)} & {"\0", "\n", "\u202e"}


@pytest.mark.parametrize(
    "field", [FIELDS[0], *(pytest.param(one, marks=pytest.mark.slow) for one in FIELDS[1:])]
)
def test_a_click_on_a_name_narrows_to_that_name_alone(dashboard, field):
    links = list_filter_links(dashboard.get("table", OPERATOR_KEY, month=AWKWARD_MONTH, by=field), field)
    assert links.keys() == {*AWKWARD_NAMES}
    ids = set()
    for address in links.values():
        [row] = read_csv(dashboard.get(f"costs.csv?{urlsplit(address).query}&by=request", OPERATOR_KEY))
        ids.add(row["request"])
    assert len(ids) == len(AWKWARD_NAMES)


@pytest.mark.slow
@pytest.mark.parametrize("tenant", AWKWARD_NAMES, ids=range(len(AWKWARD_NAMES)))
def test_any_tenant_can_have_a_link(dashboard, tenant):
    cookie = dashboard.sign_in(dashboard.copy_link(tenant, month=AWKWARD_MONTH))
    assert len(cookie) < 4000  # browsers drop a longer one
    report = dashboard.get("api/report", cookie=cookie, month=AWKWARD_MONTH, by="tenant").json()
    assert [row["tenant"] for row in report["rows"]] == [tenant]
    page = dashboard.get("", cookie=cookie, month=AWKWARD_MONTH)
    assert not {one["tag"] for one in Page(page.raise_for_status()).elements} & {"script", "img"}


BAD_QUERIES = {
    "month=2026-13": "month",
    "month=%00": "month",
    "since=yesteryear": "since",
    "until=0001-01-01": "until",
    "since=2026-11-02&until=2026-11-01": "before",
    "month=2026-11&since=2026-11-01": "either",
    "by=colour": "by",
    "by=tag:a%22b": "by",
    "by=request&compare=1": "compare",
    "by=" + ",".join(f"tag:x{number}" for number in range(21)): "at most 20",
    "where=tenant": "where",
    "where=%3Cscript%3E=1": "where",
    "where=day=never": "where",
    "&".join(["where=tenant=a"] * 21): "at most 20",
    "compare=perhaps": "compare",
}
ODD_QUERIES = (
    "since=1971-01-01&until=9998-12-31",
    "month=1971-01&compare",
    "month=9998-12&compare=1",
    "until=1971-01-01",
    "since=9998-12-31",
    "month=&since=&by=&top=&sort=",
    f"month={MONTH}&by=,",
    f"month={MONTH}&by=request_id,hour,week,month,seller,outcome,certainty&sort=week&page=2000",
    f"month={MONTH}&by=tag:it's&where=tag:it's=%ff%00&where=week=1971-01-01",
    f"month={MONTH}&by=day&compare=1&sort=-change&top=1",
    f"month={MONTH}&by=request&sort=started_at&top=4611686018427387903",
    f"month={MONTH}&where=session={'x' * 30_000}",
    *BAD_QUERIES,
)


@pytest.mark.parametrize(("query", "cause"), BAD_QUERIES.items(), ids=range(len(BAD_QUERIES)))
def test_a_bad_parameter_gets_a_400_that_names_it(dashboard, query, cause):
    response = dashboard.get(f"api/report?{query}", OPERATOR_KEY)
    assert (response.status_code, cause in response.json()["error"]) == (400, True)
    page = dashboard.get(f"table?{query}", OPERATOR_KEY)
    assert (page.status_code, "<script" in page.text) == (400, False)


@pytest.mark.parametrize("query", ["page=0", "page=x", "page=2001", "page=%C2%B2", "sort=colour", "sort=-"])
def test_a_bad_page_or_order_gets_a_400(dashboard, query):
    assert dashboard.get(f"table?month={MONTH}&{query}", OPERATOR_KEY).status_code == 400


@pytest.mark.parametrize("query", ["tenant=search", "timezone=Asia/Tokyo", "ledger=other.db", "top=0"])
def test_the_api_refuses_what_it_would_otherwise_ignore(dashboard, query):
    response = dashboard.get(f"api/report?{query}", OPERATOR_KEY)
    assert (response.status_code, "top" in response.json()["error"]) == (400, True)


def test_a_page_ignores_what_a_chat_program_adds_to_its_address(dashboard):
    response = dashboard.get("table", OPERATOR_KEY, month=MONTH, utm_source="chat")
    assert (response.status_code, "utm_source" in response.text) == (200, False)


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_no_address_gets_a_500(dashboard, route):
    for query in ODD_QUERIES:
        assert dashboard.get_when_priced(f"{route}?{query}").status_code in (200, 400), query[:200]


@pytest.mark.parametrize("host", ["[", "a/b?c", "x:y", ""])
def test_a_bad_host_header_gets_no_500(dashboard, host):
    assert dashboard.send("GET", "api/report", headers={"Host": host}).json().keys() == {"error"}
    assert dashboard.send("GET", "routes", OPERATOR_KEY, headers={"Host": host}).status_code == 200


def test_a_form_that_breaks_off_is_no_error(dashboard, caplog):
    with socket.create_connection(("127.0.0.1", urlsplit(dashboard.url).port)) as connection:
        connection.sendall(b"POST /sign-in HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\nkey=")
        dashboard.get("healthz")
    for _ in range(3):
        dashboard.get("healthz")
    assert not caplog.records


def test_too_many_rows_are_refused_with_advice(dashboard, monkeypatch):
    monkeypatch.setattr("usage_gateway.dashboard.pages.MOST_ROWS", 3)
    refused = dashboard.get("api/report", OPERATOR_KEY, month=MONTH, by="request")
    assert (refused.status_code, "shorter period" in refused.text) == (400, True)
    assert len(dashboard.read_report(month=MONTH, by="request", top=3)["rows"]) == 3
