"""`close` writes all of a month's papers or none, and each tenant's page is only about that tenant."""

import csv
import errno
import os
import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.clock import stop_clock
from tests.support.ledgers import fill_ledger
from tests.support.records import build_record
from tests.support.reports import read_report, render_report
from usage_gateway.cli.main import main
from usage_gateway.demo import months
from usage_gateway.reports import papers
from usage_gateway.reports.papers import make_page_filename

from .test_drilling import spend

DECEMBER = datetime(2026, 12, 15, tzinfo=UTC)
TEAMS = [team.name for team in months.TEAMS]


def read_chargeback(folder):
    with (folder / "chargeback.csv").open(encoding="utf-8-sig") as file:
        return {row.pop("tenant"): [*row.values()] for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    """Returns the flags for a few days of the demo's company, and the folder with their papers."""
    folder = tmp_path_factory.mktemp("company")
    files = {name: folder / name for name in ("tenants", "budgets", "prices")}
    months.write_files(**files)
    files["budgets"].write_text("tenant,budget\n" + "".join(f"{team},15\n" for team in TEAMS))
    records = [*months.invent_records(datetime(2026, 12, 3, tzinfo=UTC))]
    records = [one for one in records if one.started_at.day in (1, 2, 30)]
    strays = [
        spend(1, started_at=DECEMBER, key_hash="f" * 12),
        build_record("house", DECEMBER, tenant="search"),
    ]
    fill_ledger(folder / "ledger", records + strays)
    flags = files | {"month": "2026-12", "timezone": "Asia/Tokyo"}
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    assert main(["close", str(folder / "papers"), f"--ledger={folder}/ledger", *arguments]) == 0
    return folder, flags


def read_page(text):
    return re.sub(r"<footer.*</footer>", "", text)  # it has the time


@pytest.mark.parametrize("tenant", ["payments", "support", "search", ""])
def test_a_tenants_page_is_that_of_its_own_report(company, tenant):
    folder, flags = company
    own = render_report(
        folder / "ledger", "html", where=[f"tenant={tenant}"], by="user,model", compare=True, **flags
    )
    assert read_page((folder / "papers" / make_page_filename(tenant)).read_text()) == read_page(own)


@pytest.mark.parametrize("tenant", TEAMS)
def test_a_tenants_page_names_nobody_else(company, tenant):
    folder, flags = company
    page = (folder / "papers" / make_page_filename(tenant)).read_text()
    assert f"LLM costs of {tenant}" in page and "A discount of 10%" in page and "Budget used" in page
    page = re.sub(r"<style.*</style>", "", page, flags=re.DOTALL)
    for owner in csv.DictReader(flags["tenants"].read_text().splitlines()):
        is_named = any(re.search(rf"\b{name}\b", page) for name in owner.values())
        assert is_named == (owner["tenant"] == tenant), owner
    assert "f" * 12 not in page and "--tenants" not in page and "Double counting" not in page


def test_the_papers_agree_with_one_another_and_with_the_report(company):
    folder, flags = company
    total = read_report(folder / "ledger", **flags)["total"]
    [(cost,)] = duckdb.execute(f"SELECT sum(cost) FROM '{folder}/papers/line-items.parquet'").fetchall()
    assert cost == Decimal(total["cost"])
    charges = read_chargeback(folder / "papers")
    assert sum(Decimal(amount) for *_, amount in charges.values()) == round(cost, 2)
    links = set(re.findall(r'href="(tenant-[^"]*)"', (folder / "papers/company.html").read_text()))
    assert (
        links
        == {page.name for page in (folder / "papers").glob("tenant-*")}
        == {*map(make_page_filename, [*TEAMS, ""])}
    )
    assert "Lost to cache misses" in (folder / "papers/tenant-support.html").read_text()


def test_the_papers_have_the_cache_misses_of_a_report_that_compares_nothing(company):
    folder, flags = company
    pages = [(folder / "papers/company.html").read_text(), render_report(folder / "ledger", "html", **flags)]
    closed, plain = (re.findall(r"Lost to cache misses.*?(\$[\d.]+)", page, re.DOTALL) for page in pages)
    assert closed == plain != []


@given(
    st.sets(st.text() | st.text("aA -_./é", max_size=3) | st.text("aA", max_size=2).map(("x" * 40).__add__))
)
def test_any_names_make_safe_and_distinct_file_names(tenants):
    names = {*map(make_page_filename, tenants)}
    assert len(names) == len(tenants)
    assert all(re.fullmatch(r"tenant-[a-z0-9_-]{1,60}\.html", name) for name in names)


@pytest.fixture
def close(tmp_path, capfd, monkeypatch):
    stop_clock(monkeypatch, "2027-01-04T12:00Z")
    records = [spend(dollars, name, started_at=DECEMBER) for name, dollars in (("ads", 30), ("../Web", 10))]
    fill_ledger(tmp_path / "ledger", [*records, build_record("house", DECEMBER, tenant="ads")])

    def close(*flags, status=0, folder="papers"):
        actual_status = main(["close", f"{tmp_path}/{folder}", f"--ledger={tmp_path}/ledger", *flags])
        errors = capfd.readouterr().err
        assert actual_status == status, errors
        return errors

    return close


def test_a_folder_named_after_another_month_needs_that_month_said(tmp_path, close):
    assert "Add --month 2026-11" in close(folder="2026-11", status=2)
    assert not (tmp_path / "2026-11").exists()
    assert "papers for December 2026" in close(folder="2026-12")
    assert "papers for December 2026" in close("--month=2026-12", folder="2027-01")


def test_it_says_what_is_charged_to_nobody(tmp_path, close):
    assert "(none)" not in close()
    fill_ledger(tmp_path / "ledger", [spend(7, None, started_at=DECEMBER)])
    assert "$7.00 is charged to (none)" in close(folder="again")


def test_last_months_invoice_is_shared_although_a_tenant_is_over_budget(tmp_path, close):
    (tmp_path / "budgets").write_text("tenant,budget\nads,1")
    errors = close("--invoice=Anthropic=41.00", f"--budgets={tmp_path}/budgets", "--format=csv")
    assert "Over budget: ads" in errors and "charges $41.00 to 2 tenants" in errors
    assert "The cost leaves out 1 model with no price" in errors
    charges = read_chargeback(tmp_path / "papers")
    assert charges == {"ads": ["30.00", "0.75", "30.75"], "../Web": ["10.00", "0.25", "10.25"]}
    assert "$30.75" in (tmp_path / "papers/tenant-ads.html").read_text()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        (
            "--where=tenant=adds",
            'nothing to close. No request in December 2026 has the tenant "adds". Did you mean',
        ),
        ("--month=2026-10", "It has requests in 2026-12"),
        ("--invoice=anthropic=50", "usage-gateway reconcile"),
        ("--invoice=anthropic=", "expected SELLER=AMOUNT"),
        ("--invoice=anthropic=40.0012", "a fraction of a cent"),
    ],
)
def test_a_mistake_writes_nothing(tmp_path, close, flag, cause):
    assert cause in close(flag, status=2)
    assert not (tmp_path / "papers").exists()


@pytest.mark.parametrize(
    "folder", ["ledger", "ledger/papers", "x" * 300], ids=["file", "in a file", "too long"]
)
def test_a_folder_that_cannot_be_made_is_explained_in_one_line(close, folder):
    [line] = close(status=2, folder=folder).splitlines()
    assert "is a file" in line or "can't write into" in line


def test_other_files_stay_and_earlier_papers_are_never_replaced(tmp_path, close):
    (folder := tmp_path / "papers").mkdir()
    (folder / "teams.json").write_text("[]")
    close()
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert len(before) == 6
    assert "never replaced" in close("--invoice=anthropic=50", "--yes", status=2)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_line_items_that_are_asked_for_in_their_usual_place_are_no_earlier_paper(tmp_path, close):
    (tmp_path / "papers").mkdir()
    close(f"--line-items={tmp_path}/papers/line-items.parquet")
    assert len([*(tmp_path / "papers").iterdir()]) == 5


@pytest.mark.parametrize("step", ["writing", "moving"])
@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), 2, "papers: No space left on device"),
    ],
)
def test_a_failure_leaves_no_paper(tmp_path, close, monkeypatch, step, error, status, message):
    def fail(*_):
        raise error

    def move(file, target):
        return fail() if target == tmp_path / "papers/tenant-ads.html" else os.replace(file, target)

    with monkeypatch.context() as patch:
        if step == "writing":
            patch.setattr(papers, "write_chargeback", fail)
        else:
            patch.setattr(Path, "replace", move)
        assert message in close(status=status)
    assert not (tmp_path / "papers").exists()


def test_a_bill_that_cannot_be_printed_says_that_the_papers_are_whole(tmp_path, monkeypatch, capfd):
    fill_ledger(tmp_path / "ledger", [spend(1, started_at=DECEMBER, tenant="search")])
    folder = tmp_path / "papers"
    with open(os.devnull) as unwritable, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", unwritable)
        assert main(["close", str(folder), f"--ledger={tmp_path}/ledger", "--month=2026-12"]) == 2
    message = capfd.readouterr().err
    assert "could not be written" in message and f"The papers in {folder} are whole" in message
    assert "charges $1.00 to 1 tenant" in message and read_chargeback(folder)["search"][0] == "1.00"
