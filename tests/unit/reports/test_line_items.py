"""The file of --line-items, as other programs read it."""

import json
from decimal import Decimal

import duckdb
import pandas
import pytest

from tests.support.ledgers import fill_ledger
from tests.support.records import build_record
from tests.support.tangled import PRICES, SONNET, fill_tangled_ledger
from usage_gateway.cli.main import main
from usage_gateway.config.questions import GROUPINGS
from usage_gateway.records.record import clip
from usage_gateway.reports import question
from usage_gateway.reports.line_items.files import connect
from usage_gateway.usage.buckets import COUNT_LIMIT, COUNTS
from usage_gateway.usage.charges import Caveat, Certainty, Charge

SUFFIXES = [".csv", ".parquet"]


@pytest.fixture
def report(tmp_path, capfd):
    def report(*flags, status=0):
        common = [f"--ledger={tmp_path}/ledger", "--since=2026-10-01", "--until=2027-01-31", "--format=json"]
        actual_status = main(["report", *common, *map(str, flags)])
        out, err = capfd.readouterr()
        assert actual_status == status, err
        return err if status else json.loads(out)

    return report


def read_with_pandas(path):
    if path.suffix == ".csv":
        return pandas.read_csv(path, dtype=str, keep_default_na=False)
    return pandas.read_parquet(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_file_opens_in_pandas_and_duckdb_and_adds_up_to_the_bill(tmp_path, report, suffix):
    fill_tangled_ledger(tmp_path / "ledger", 1)
    (prices := tmp_path / "prices.toml").write_text(PRICES)
    path = tmp_path / f"it's [1]{suffix}"
    total = report("--prices", prices, "--line-items", path)["total"]

    frame = read_with_pandas(path)
    assert {"started_at", *GROUPINGS} <= set(frame.columns)
    assert frame["request"].nunique() == total["requests"] < len(frame)
    for name in ("cost", "exact_cost", "unreported_cost", *COUNTS):
        assert sum(Decimal(str(cell)) for cell in frame[name]) == Decimal(total[name]), name
    is_estimate = frame["cost"].map(Decimal) != frame["exact_cost"].map(Decimal)
    assert is_estimate.any() and frame["why_not_exact"][is_estimate].str.len().min() > 0
    assert str(pandas.to_datetime(frame["started_at"]).dt.tz) == "UTC"

    plain = path.rename(tmp_path / f"items{suffix}")
    [(cost,)] = duckdb.execute(f"SELECT sum(cost) FROM '{plain}'").fetchall()
    assert float(cost) == pytest.approx(float(total["cost"]), rel=1e-12)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_empty_period_gives_a_file_with_only_its_columns(tmp_path, report, suffix):
    fill_ledger(tmp_path / "ledger", [])
    report("--line-items", path := tmp_path / f"items{suffix}")
    frame = read_with_pandas(path)
    assert frame.empty and "cost" in frame.columns


def test_duckdb_reads_the_quotes_and_fractions_that_a_csvs_first_lines_lack(tmp_path, report):
    free = [build_record(SONNET, certainty=Certainty.FREE, charges=()) for _ in range(2100)]
    last = build_record(SONNET, tenant="search, ads", charges=(Charge(SONNET, 100_000, 0, 0, 0),))
    fill_ledger(tmp_path / "ledger", [*free, last])
    report("--line-items", path := tmp_path / "items.csv")
    query = f"SELECT max(tenant), sum(cost) FROM read_csv('{path}', sample_size = 1)"  # by default 20,480
    assert duckdb.execute(query).fetchall() == [("search, ads", 0.3)]


def test_text_in_the_csv_is_never_a_formula(tmp_path, report):
    names = {"tenant": "=1+1", "session": "a;@b", "request_id": "+1", "tags": {"x-team": "-2"}}
    fill_ledger(tmp_path / "ledger", [build_record("=cmd", **names)])
    report("--line-items", path := tmp_path / "items.csv")
    [row] = read_with_pandas(path).to_dict("records")
    cells = [row[name] for name in ("tenant", "session", "request_id", "tag:x-team", "model")]
    assert cells == ["'=1+1", "a;'@b", "'+1", "'-2", "'=cmd"]


@pytest.mark.parametrize("name", ["a\0b", clip("half \ud83d"), 'it\'s "x"\\\n\u2028', "?$1%", "😀" * 256])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_any_name_is_reported(tmp_path, report, name, suffix):
    names = dict.fromkeys(["tenant", "session", "deployment", "request_id"], name)
    fill_ledger(
        tmp_path / "ledger", [build_record(name, **names, tags={"x-team": name}), build_record(SONNET)]
    )
    path = tmp_path / f"items{suffix}"
    answer = report("--by=tenant,model,session,deployment,tag:x-team", "--line-items", path)
    assert [one["model"] for one in answer["unpriced"]] == [name]
    assert {answer["rows"][1][column] for column in answer["by"]} == {name}
    assert len(read_with_pandas(path)) == 2


def test_the_largest_counts_and_rates_add_up(tmp_path, report):
    count = COUNT_LIMIT - 1
    huge = {"charges": (Charge("dear", count, 0, 0, count, web_search_requests=count),), "request_bytes": 50}
    cut = {"certainty": Certainty.UNKNOWN, "caveat": Caveat.NO_ANSWER, "charges": (), "request_bytes": 10**8}
    fill_ledger(tmp_path / "ledger", [build_record("dear", **fields) for fields in (huge, huge, cut)])
    (prices := tmp_path / "prices.toml").write_text("[models.dear]\ninput = 1_000_000\noutput = 1_000_000")
    total = report("--prices", prices, "--line-items", tmp_path / "items.parquet")["total"]
    assert (total["input_tokens"], total["cost"]) == (2 * count, str(4 * count))  # a dollar for each token


def test_a_huge_number_in_an_upstreams_usage_breaks_no_report(tmp_path, report):
    usage = {"input_tokens": 10**600, "cost": 1e300}
    fill_ledger(tmp_path / "ledger", [build_record(upstream_usage=usage, stated_cost=1e300), build_record()])
    usual, huge = sorted(report("--by=request")["rows"], key=lambda row: row["request"], reverse=True)
    assert huge["cost"] == usual["cost"] != "0"


def test_duckdb_downloads_nothing(tmp_path):
    with connect(tmp_path, 1, 100) as connection:
        statement = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
        assert connection.execute(statement).fetchall() == [("false",), ("false",)]


def test_running_out_of_memory_is_explained(tmp_path, report, monkeypatch):
    fill_tangled_ledger(tmp_path / "ledger", 1)
    monkeypatch.setattr(question, "QUERY_MEMORY_MB", 1)
    message = report("--by=request", status=2)
    assert message.startswith("usage-gateway: the report ran out of memory")
