"""Real Chromium, with scripts turned off."""

import csv
import re
import shutil
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.support.ledgers import fill_ledger
from usage_gateway.demo import months
from usage_gateway.reports.period import Period

from .company import AWKWARD_MONTH, AWKWARD_NAMES
from .served import OPERATOR_KEY, OPERATOR_PAGES, SHARED_PAGES, serve_here

pytestmark = pytest.mark.interop


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo's company. Its last month is whole on any date."""
    now = datetime.now(UTC)
    rest_of_month = Period.of_month(now.date(), UTC).end - now
    if rest_of_month < timedelta(minutes=5):  # "Last month" must not change during the tests
        time.sleep(rest_of_month.total_seconds())
    folder = tmp_path_factory.mktemp("demo")
    tenants, budgets, prices = (folder / name for name in ("tenants.csv", "budgets.csv", "prices.toml"))
    months.write_files(tenants, budgets, prices)
    fill_ledger(folder / "ledger.db", [*months.invent_records(datetime.now(UTC))])
    with serve_here(folder / "ledger.db", tenants=[tenants], budgets=budgets, prices=prices) as dashboard:
        dashboard.read_report(compare=1)
        dashboard.read_report(month="last", compare=1)
        yield dashboard


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "Chromium is not installed: apt-get install chromium"
    only_loopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=only_loopback)


@pytest.fixture
def page(browser):
    """A new window. No page may ask another origin for anything, or try what its own policy forbids."""
    origins = set()
    complaints = []
    with browser.new_context(java_script_enabled=False) as context:
        context.on("request", lambda request: origins.add(request.url.split("/")[2]))
        context.on("console", lambda message: complaints.append(message.text))
        yield context.new_page()
    assert len(origins) == 1
    assert not [one for one in complaints if "Content Security Policy" in one]


def click(page, name, role="link"):
    """Click the first element with this name. A sorted column's has an arrow after it."""
    with page.expect_navigation():
        page.get_by_role(role, name=re.compile(rf"^{re.escape(name)}\W*$")).first.click()


def read_column(page, heading):
    """Return the cells under a heading of the long table, without its total."""
    table = page.get_by_role("region", name="Details")
    headings = [one.strip() for one in table.locator("thead tr > *").all_text_contents()]
    cells = table.locator(f"tbody tr:not(.total) > :nth-child({headings.index(heading) + 1})")
    return [one.strip() for one in cells.all_text_contents()]


def read_costs(page):
    return [Decimal(cell.strip("<$").replace(",", "")) for cell in read_column(page, "Cost")]


def list_filters(page):
    return page.get_by_role("navigation", name="Filters").get_by_role("link").all()


def test_from_signing_in_down_to_one_request_and_back_out(demo, page):
    page.goto(demo.url)
    page.get_by_label("key").fill("not the key of anyone")
    click(page, "Sign in", "button")
    assert "not known" in page.get_by_role("alert").inner_text()
    page.get_by_label("key").fill(OPERATOR_KEY)
    click(page, "Sign in", "button")
    click(page, "Last month")
    company = page.url
    total = Decimal(demo.read_report(month="last")["total"]["cost"])
    assert f"${total:,.2f}" in page.inner_text("main")

    click(page, "payments")
    click(page, "payments-dev-1")
    click(page, "Breakdown")
    click(page, "Session")
    click(page, read_column(page, "Session")[0])
    requests = read_column(page, "Request")
    assert len(requests) == 6
    click(page, requests[0])
    assert "One request" in page.inner_text("h1")
    assert months.SONNET in page.inner_text("main")

    assert len(list_filters(page)) == 4
    for _ in range(4):
        with page.expect_navigation():
            list_filters(page)[-1].click()
    assert page.url == company

    click(page, "Sign out", "button")
    assert page.goto(company).status == 401


def test_choosing_days_sorting_paging_and_downloading(demo, page):
    page.goto(f"{demo.url}/sign-in?key={OPERATOR_KEY}")
    page.goto(f"{demo.url}/table?month=last&by=session")
    first_page = read_costs(page)
    click(page, "Next")
    costs = first_page + read_costs(page)
    assert (len(costs), costs) == (100, sorted(costs, reverse=True))
    click(page, "Cost")
    assert read_costs(page) == sorted(read_costs(page))
    assert read_costs(page)[0] < costs[-1]

    month = demo.read_report(month="last")["period"]["since"][:7]
    page.get_by_label("First day").fill(f"{month}-03")
    page.get_by_label("Last day").fill(f"{month}-05")
    click(page, "Show", "button")
    click(page, "Day")
    days = [f"{month}-0{number}" for number in (3, 4, 5)]
    assert read_column(page, "Day") == days
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as CSV").click()
    with download.value.path().open(newline="") as file:
        assert [row["day"] for row in csv.DictReader(file)] == days

    click(page, "Overview")
    with page.expect_navigation():
        page.locator(f"svg a[href*='since={days[1]}']").click()
    assert page.get_by_label("Last day").input_value() == days[1]
    for label in ("Today", "7 days", "This month"):
        click(page, label)
        assert "New requests were last read" in page.inner_text("main")


def test_an_engineer_needs_only_the_keyboard(demo, page):
    def press_enter():
        with page.expect_navigation():
            page.keyboard.press("Enter")

    def tab_to(text):
        for _ in range(100):
            page.keyboard.press("Tab")
            if [one.strip() for one in page.locator(":focus").all_text_contents()] == [text]:
                return press_enter()
        pytest.fail(f"Tab does not reach {text}")

    page.goto(demo.url)
    page.locator("input:focus").wait_for()
    page.keyboard.type(months.make_key(months.TEAMS[0], 1))
    press_enter()
    tab_to("Last month")
    tab_to("Breakdown")
    assert read_column(page, "Model") == [months.SONNET]
    tab_to(months.SONNET)
    assert len(list_filters(page)) == 1
    tab_to("Sign out")
    assert page.inner_text("h1") == "Sign in"


def list_too_wide(page, dashboard, query):
    """Return the pages that a phone would have to scroll sideways."""
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{dashboard.url}/sign-in?key={OPERATOR_KEY}")
    too_wide = []
    for route in (*SHARED_PAGES, *OPERATOR_PAGES, "sign-in"):
        assert page.goto(f"{dashboard.url}/{route}?{query}").ok
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            too_wide.append(route)
    return too_wide


def test_every_page_fits_a_phone(demo, page):
    assert list_too_wide(page, demo, "month=last&by=request") == []


def test_a_phone_shows_each_requests_cost_without_scrolling(demo, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{demo.url}/sign-in?key={OPERATOR_KEY}")
    page.goto(f"{demo.url}/table?month=last&by=request")
    assert page.get_by_role("region", name="Details").evaluate("one => one.scrollWidth <= one.clientWidth")


def test_awkward_names_fit_a_phone_and_can_be_clicked(dashboard, page):
    assert list_too_wide(page, dashboard, f"month={AWKWARD_MONTH}") == []
    assert list_too_wide(page, dashboard, f"month={AWKWARD_MONTH}&where=tenant={AWKWARD_NAMES[-1]}") == []
    for number in range(len(AWKWARD_NAMES)):
        page.goto(f"{dashboard.url}/table?month={AWKWARD_MONTH}&by=session")
        with page.expect_navigation():
            page.get_by_role("region", name="Details").locator("tbody a").nth(number).press("Enter")
        assert len(read_column(page, "Request")) == 1
