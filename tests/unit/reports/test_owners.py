"""Whose a request is: the columns `user` and `since`, several --tenants files, and keys that none lists."""

from datetime import UTC, datetime

import pytest

from tests.support.ledgers import fill_ledger
from tests.support.reports import pick, read_report, render_report
from usage_gateway.cli.main import main
from usage_gateway.config.errors import SetupError
from usage_gateway.config.tenants import read_tenants

from .test_drilling import spend

A, B, C = (digit * 12 for digit in "abc")
HEADER = "key_hash,tenant,user,since\n"


@pytest.fixture
def save(tmp_path):
    def save(*texts):
        paths = [tmp_path / f"tenants-{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return paths

    return save


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    path = tmp_path_factory.mktemp("owners") / "ledger"
    before_midnight, midnight = datetime(2027, 1, 15, 23, 30, tzinfo=UTC), datetime(2027, 1, 16, tzinfo=UTC)
    moving = [spend(1, key_hash=A, started_at=before_midnight), spend(2, key_hash=A, started_at=midnight)]
    fill_ledger(path, [*moving, spend(4, key_hash=B), spend(8, "header", key_hash=C)])
    return path


@pytest.mark.parametrize(
    ("files", "zone", "costs"),
    [
        ([f"{A},ads,dev-1,"], "UTC", {"ads dev-1": "3"}),
        ([f"{A},ads,,"], "UTC", {f"ads {A}": "3"}),
        ([f"{A},web,,2027-01-16\n{A},ads,dev-1,"], "UTC", {"ads dev-1": "1", "web dev-1": "2"}),
        ([f"{A},web,,2027-01-16\n{A},ads,dev-1,"], "Europe/Berlin", {"web dev-1": "3"}),
        ([f"{A},web,dev-1,2027-01-16"], "UTC", {f"None {A}": "1", "web dev-1": "2"}),
        ([f"{A},ads,dev-1,", f"{A},web,dev-2,"], "UTC", {"web dev-2": "3"}),
        ([f"{A},ads,dev-1,", f"{B},web,dev-2,"], "UTC", {"ads dev-1": "3"}),
        ([f"{A},ads,dev-1,", f"{A},web,,2027-01-16"], "UTC", {"ads dev-1": "1", "web dev-1": "2"}),
        ([f"{A},ads,dev-1,\n{A},ads,dev-2,"], "UTC", {f"ads {A}": "3"}),
    ],
)
def test_a_request_goes_to_whoever_had_its_key_then(ledger, save, files, zone, costs):
    tenants = save(*(HEADER + rows for rows in files))
    report = read_report(ledger, by="tenant,user", where=[f"key={A}"], tenants=tenants, timezone=zone)
    assert pick(report, "cost") == costs


@pytest.mark.parametrize(
    ("cell", "since"),
    [
        *((cell, "2026-12-16T00:00Z") for cell in ("2026/12/16", "12/16/26", "16.12.2026", "16-Dec-26")),
        *((cell, "2026-12-16T00:00Z") for cell in ("12/16/2026 0:00", "2026-12-16 0:00", '"Dec 16, 2026"')),
        *((cell, "2026-12-16T14:30Z") for cell in ("16.12.2026 14:30:00", "12/16/2026 2:30 PM")),
        ("2026-12-16T09:00:00+01:00", "2026-12-16T08:00Z"),
    ],
)
def test_since_is_read_as_spreadsheets_save_it(save, cell, since):
    [owner] = read_tenants(save(f"{HEADER}{A},ads,,{cell}")).by_key[A]
    assert owner.since == datetime.fromisoformat(since)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (f"{A},ads,,01/02/2027", "line 2: since is '01/02/2027'.*two ways"),
        (f"{A},ads,,12/16/2026\n{B},ads,,soon", "line 3: since is 'soon'"),
        (f"{A},ads,,2026-12-16\n{A},web,,2026-12-16", "line 3: .* another tenant"),
    ],
)
def test_a_bad_since_is_explained(save, rows, cause):
    with pytest.raises(SetupError, match=cause):
        read_tenants(save(HEADER + rows))


def test_unlisted_keys_and_unknown_columns_are_noticed(ledger, save):
    tenants, budgets = save(f"key_hash,tenant,from\n{A},ads,2027-01-16", "tenant,budget,period\nads,5,week")
    report = read_report(ledger, tenants=tenants, budgets=budgets)
    assert report["total"]["unlisted_cost"] == "12"
    notices = " ".join(report["notices"])
    assert f"$12.00 was spent by 2 keys that --tenants does not list: {C} ($8.00) and {B} ($4.00)" in notices
    assert "--tenants tenants-0 has columns that are ignored: from." in notices
    assert "--budgets tenants-1 has columns that are ignored: period." in notices
    assert "does not list" not in str(read_report(ledger)["notices"])


def test_a_mistyped_value_names_the_nearest(ledger, save):
    tenants = save(f"{HEADER}{A},payments,dev-1,\n{B},platform,ops-2,")
    notices = read_report(ledger, tenants=tenants, where=["tenant=Paymnets", "user=ops2"])["notices"]
    assert 'No request in January 2027 has the tenant "Paymnets". Did you mean "payments"?' in notices
    assert 'No request in January 2027 has the user "ops2". Did you mean "ops-2"?' in notices


@pytest.mark.parametrize("flag", ["--prices", "--budgets"])
def test_a_second_file_that_would_replace_the_first_is_refused(capsys, flag):
    assert main(["report", flag, "a", flag, "b"]) == 2
    assert f"{flag} takes one file" in capsys.readouterr().err


def test_a_printed_id_is_short_and_works_in_where_and_prices(tmp_path):
    whole = "0123456789ab" + "f" * 52
    fill_ledger(tmp_path / "ledger", [spend(2, deployment=whole), spend(1, deployment="e" * 64)])
    table = render_report(tmp_path / "ledger", "table", by="deployment")
    assert "0123456789ab " in table and whole not in table
    (prices := tmp_path / "prices").write_text('[deployments."0123456789ab"]\nmultiplier = 0.5')
    report = read_report(
        tmp_path / "ledger", by="deployment", where=["deployment=0123456789ab"], prices=prices
    )
    assert pick(report, "cost") == {whole: "1"}
    assert "No request" not in str(report["notices"])
