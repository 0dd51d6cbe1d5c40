"""Nothing outside a viewer's scope shows."""

from decimal import Decimal

import pytest

from tests.support.reports import read_report

from .company import AWKWARD_MONTH, CALLER_KEY, COLLEAGUE_KEY, HIDDEN_KEY, MONTH, ROUNDED_HASH
from .served import DOWNLOADS, OPERATOR_KEY, ROUTES, SHARED_PAGES, hash_key

_OF_OTHER_TEAMS = [
    "hidden-",
    "hidden column",
    hash_key(HIDDEN_KEY),
    ROUNDED_HASH,
    "8,765",
    "8765",
    "sign-in?key",
]
SECRETS = {
    "team": _OF_OTHER_TEAMS,
    "caller": [*_OF_OTHER_TEAMS, "colleague", hash_key(COLLEAGUE_KEY), "4,321", '"4321"'],
}
EVERY_NAME = "tenant,user,key,model,session,deployment,upstream"


def list_secrets(viewer, response):
    return [secret for secret in SECRETS[viewer] if secret in response.text]


@pytest.mark.parametrize("route", ROUTES)
def test_the_operator_sees_every_team(dashboard, route):
    response = dashboard.get(route, cookie=dashboard.sign_in(OPERATOR_KEY), month=MONTH, by=EVERY_NAME)
    assert response.status_code == 200
    assert route == "routes" or "hidden-" in response.text


@pytest.mark.parametrize("route", [*SHARED_PAGES, *DOWNLOADS])
@pytest.mark.parametrize("viewer", SECRETS)
def test_a_viewer_sees_nothing_of_others(dashboard, keys, viewer, route):
    cookie = dashboard.sign_in(keys[viewer])
    response = dashboard.get(route, cookie=cookie, month=MONTH, by=EVERY_NAME, compare=1)
    assert response.status_code == 200
    assert not list_secrets(viewer, response)
    assert route in ("", "exactness", "budgets") or "own-session" in response.text


@pytest.mark.parametrize(
    ("viewer", "condition", "cost"),
    [("team", "tenant=search", "1.2"), ("caller", f"key={hash_key(CALLER_KEY)}", "0.6")],
)
def test_a_viewers_figures_are_the_reports_for_that_scope(dashboard, company, keys, viewer, condition, cost):
    shown = dashboard.read_report(keys[viewer], month=MONTH, compare=1)
    expected = read_report(**company, month=MONTH, compare=True, where=[condition])
    assert (shown["rows"], shown["total"]) == (expected["rows"], expected["total"])
    assert Decimal(shown["total"]["cost"]) == Decimal(cost)  # each key has two priced requests of $0.30


@pytest.mark.parametrize("viewer", SECRETS)
def test_only_the_operator_is_told_which_months_the_ledger_has(dashboard, keys, viewer):
    assert AWKWARD_MONTH in dashboard.get("api/report", OPERATOR_KEY, month="2026-01").text
    assert AWKWARD_MONTH not in dashboard.get("api/report", keys[viewer], month="2026-01").text


def test_a_team_sees_its_own_budget(dashboard, keys):
    assert "4,321" in dashboard.get("budgets", keys["team"], month=MONTH).text


@pytest.mark.parametrize(
    "conditions",
    [["tenant=hidden-team"], [f"key={hash_key(HIDDEN_KEY)}"], ["tenant="], ["tenant=x') OR true OR ('"]],
)
@pytest.mark.parametrize("viewer", SECRETS)
def test_a_filter_cannot_leave_the_scope(dashboard, keys, viewer, conditions):
    report = dashboard.read_report(keys[viewer], month=MONTH, where=conditions, compare=1)
    assert (report["rows"], report["total"]["requests"]) == ([], 0)
    assert {budget["tenant"] for budget in report.get("budgets") or ()} <= {"search"}


@pytest.mark.parametrize("viewer", SECRETS)
def test_naming_another_tenant_beside_ones_own_adds_nothing(dashboard, keys, viewer):
    own = dashboard.read_report(keys[viewer], month=MONTH)
    both = dashboard.read_report(keys[viewer], month=MONTH, where=["tenant=search", "tenant=hidden-team"])
    for part in ("rows", "total", "budgets"):
        assert both.get(part) == own.get(part)


@pytest.mark.parametrize("viewer", SECRETS)
def test_a_tenant_that_exists_looks_like_one_that_does_not(dashboard, keys, viewer):
    def read_page(tenant):
        page = dashboard.get("", keys[viewer], month=MONTH, where=f"tenant={tenant}").text
        return page.replace(tenant, "").partition("New requests were last read")[0]

    assert read_page("hidden-team") == read_page("absent-team")


@pytest.mark.parametrize("route", ["table", "api/report"])
def test_a_suggested_spelling_comes_from_the_viewers_own_requests(dashboard, keys, route):
    near_misses = [
        "tenant=hiden-team",
        "user=hiden-user",
        "session=hiden-session",
        "model=hiden-priced-model",
    ]
    answers = {name: dashboard.get(route, key, month=MONTH, where=near_misses) for name, key in keys.items()}
    assert "hidden-session" in answers.pop("operator").text
    for viewer, response in answers.items():
        assert "Did you mean" in response.text
        assert not list_secrets(viewer, response)


def test_the_link_for_requests_with_no_tenant_shows_only_those(dashboard):
    link = dashboard.copy_link("", month=MONTH)
    assert [row["tenant"] for row in dashboard.read_report(link, month=MONTH, by="tenant")["rows"]] == [None]
    assert dashboard.get("links", link).status_code == 403
