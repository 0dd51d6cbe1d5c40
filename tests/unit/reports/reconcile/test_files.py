"""Saved pages and the consoles' CSV files."""

import json

import pytest

from tests.support.reconciling import (
    GPT,
    HAIKU,
    PRICES,
    call,
    list_causes,
    openai_cost,
    openai_page,
    openai_usage,
    split_page,
)
from usage_gateway.config.errors import SetupError
from usage_gateway.demo.vendor_report import simulate_reports

ANTHROPIC_COST = """\
usage_date_utc,model,workspace,api_key,token_type,cost_usd,list_price_usd,cost_type,api_key_id
2026-11-01,Claude Haiku 4.5,Default,web,input_no_cache,1200.50,2000.00,token,apikey_1
2026-11-01,Claude Haiku 4.5,Sales,crm,output,5.00,9.00,token,apikey_2
2026-11-01,--,Default,web,--,0.02,0.02,web_search,apikey_1
"""
ANTHROPIC_USAGE = f"""\
usage_date_utc,model_version,workspace,usage_type,usage_input_tokens_no_cache,\
usage_input_tokens_cache_write_5m,usage_input_tokens_cache_write_1h,usage_input_tokens_cache_read,\
usage_output_tokens,web_search_count
2026-11-01,{HAIKU},Default,standard,1200500000,0,0,0,0,2
2026-11-01,{HAIKU},Sales,standard,0,0,0,0,1000000,0
"""
OPENAI_COST = f"""\
start_time,end_time,start_time_iso,amount_value,amount_currency,quantity,line_item,project_id
1793491200,1793577600,2026-11-01T00:00:00,0.2,usd,,"{GPT}, input",proj_a
1793491200,1793577600,2026-11-01T00:00:00,0.1,usd,,"{GPT}, cached input",proj_a
1793491200,1793577600,2026-11-01T00:00:00,0E-6176,usd,,"{GPT}, output",proj_b
1793577600,1793664000,2026-11-02T00:00:00,,,,,
"""
OPENAI_USAGE = f"""\
start_time,end_time,project_id,num_model_requests,model,batch,input_tokens,output_tokens,input_cached_tokens
1793491200,1793577600,proj_a,13.0,{GPT},False,300000.0,0.0,200000.0
1793577600,1793664000,,,,,,,
"""
REPORTS = simulate_reports([call(1), call(2), call(3)], PRICES)
USAGE_PAGES, COST_PAGES = map(split_page, REPORTS)


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text,
        lambda text: "\ufeffMy costs\r\n\r\n" + text.replace("\n", "\r\n") + ",,,\r\nTotal,,,,,1205.52\r\n",
        lambda text: (
            text.replace(",", ";").replace("1200.50", "1.200,50").replace("1200500000", "1.200.500.000")
        ),
        lambda text: text.replace("1200.50", '"$1,200.50"').replace("1200500000", '"1,200,500,000"'),
        lambda text: text.replace(",", "\t").replace("2026-11-01", "2026/11/1 00:00"),
        lambda text: text.replace("usage_date_utc", "Usage Date UTC") + text.partition("\n")[0],
    ],
)
def test_anthropics_csv_files_as_people_save_them(books, respell):
    books.record(call(model=HAIKU, counts=(1_200_500_000, 0, 0, 0), web_search_requests=2))
    result = books.reconcile([books.save(respell(ANTHROPIC_COST)), books.save(respell(ANTHROPIC_USAGE))])
    assert result["total"]["billed"] == "1205.52" and list_causes(result["total"]) == {"unrecorded": "5"}


@pytest.mark.parametrize("flags", [{"workspace": "sales"}, {"api_key_id": "apikey_2"}])
def test_a_file_with_no_counts_has_only_other(books, flags):
    books.record(call(model=HAIKU))
    result = books.reconcile([books.save(ANTHROPIC_COST)], **flags)
    assert list_causes(result["total"]) == {"other": "4.795"}
    assert "no token counts" in result["findings"][0]["advice"]


@pytest.mark.parametrize(
    "days", [("11/1/26", "11/13/26"), ("01/11/2026", "13/11/2026"), ("1.11.2026", "13.11.2026")]
)
def test_a_spreadsheets_dates_are_read_if_they_have_one_meaning(books, days):
    text = ANTHROPIC_COST.replace("2026-11-01", days[0], 2).replace("2026-11-01", days[1])
    assert [row["day"] for row in books.reconcile([books.save(text)])["rows"]] == ["2026-11-01", "2026-11-13"]


def test_openais_csv_files(books):
    books.record(call(1, GPT, (100_000, 0, 100_000, 0)), call(2, GPT, (100_000, 0, 0, 0)))
    files = [books.save(OPENAI_COST), books.save(OPENAI_USAGE)]
    rows = books.reconcile(files, seller="openai", project="proj_a")["rows"]
    assert [list_causes(row) for row in rows] == [{"unrecorded": "0.05"}, {"excess": "-0.2"}]


def test_openais_input_includes_reads_and_writes(books):
    model = "gpt-6.2-sol"
    books.record(call(1, model, (1000, 3000, 6000, 400), cache_write_12h_tokens=1000))
    writes = {"input_cache_write_tokens": 3000, "input_cache_write_12h_tokens": 1000}
    usage = openai_usage(model, input_tokens=10_000, input_cached_tokens=6000, output_tokens=400, **writes)
    cost = openai_cost(1, "renamed", model=model, token_type="input_cache_write_12h")
    files = [books.save(openai_page([usage])), books.save(openai_page([cost]))]
    (row,) = books.reconcile(files, seller="openai")["rows"]
    assert (row["unrecorded_tokens"], row["excess_tokens"], list(list_causes(row))) == (0, 0, ["rate"])


def test_openais_costs_count_tokens_that_its_usage_lacks_and_keep_fees_apart(books):
    books.record(call(1, "text-embedding-3-small", (1_000_000, 0, 0, 0)), upstream="https://api.openai.com")
    costs = [
        openai_cost(0.06, "text-embedding-3-small", quantity=3000, quantity_unit="1000_tokens"),
        openai_cost(0.1 + 0.2, "web search tool calls", model=GPT),
        openai_cost(0.5, "whisper", model="whisper-1", quantity=5000, quantity_unit="duration_seconds"),
    ]
    rows = books.reconcile([books.save(openai_page(costs))], seller="openai")["rows"]
    assert {row["model"]: list_causes(row) for row in rows} == {
        None: {"other": "0.3"},
        "text-embedding-3-small": {"unrecorded": "0.04"},
        "whisper-1": {"other": "0.5"},
    }


def test_costs_that_name_no_model_are_compared_by_day(books):
    books.record(call(1, GPT, (100_000, 0, 0, 0)), call(1, "gpt-4.1-mini", (100_000, 0, 0, 0)))
    files = [books.save(openai_page([openai_cost(0.24, None)])), books.save(OPENAI_USAGE)]
    result = books.reconcile(files, seller="openai")
    assert [(row["model"], row["difference"]) for row in result["rows"]] == [(None, "0")]
    assert "compared as a whole" in result["notices"][-1]


@pytest.mark.parametrize(
    "contents",
    [
        [*COST_PAGES[::-1], *USAGE_PAGES],
        [[*USAGE_PAGES, *COST_PAGES]],
        ["\n".join(json.dumps(page, indent=1) for page in COST_PAGES), REPORTS.usage],
    ],
    ids=["a file each", "a list", "one after another"],
)
def test_saved_pages(books, contents):
    total = books.reconcile(map(books.save, contents))["total"]
    assert total["billed"] == total["causes"]["unrecorded"] == "1.845"


@pytest.mark.parametrize(
    ("seller", "contents", "message"),
    [
        ("anthropic", [OPENAI_COST], "nor a CSV of Anthropic's"),
        ("anthropic", [openai_page([])], "not a page of Anthropic's .* no starting_at"),
        ("openai", [REPORTS.cost], "not a page of OpenAI's"),
        ("anthropic", [{"type": "error"}], "not a page"),
        ("anthropic", [json.dumps(REPORTS.cost)[:-9]], "not valid JSON"),
        ("anthropic", [""], "neither JSON nor a CSV"),
        ("anthropic", [ANTHROPIC_USAGE], "no costs"),
        ("anthropic", [ANTHROPIC_COST[:-33]], "line 4: the header has 9 cells, and this line 5"),
        ("anthropic", [ANTHROPIC_COST.replace("cost_usd", "cost_eur")], "line 2: it has neither the costs"),
        ("anthropic", [ANTHROPIC_COST.replace("5.00", "NaN")], "line 3: cost_usd is 'NaN'"),
        ("anthropic", [ANTHROPIC_COST.replace("5.00", '"5,000"')], "line 3: .* two ways"),
        ("anthropic", [ANTHROPIC_COST.replace("2026-11-01", "01/11/2026")], "line 2: .* YYYY-MM-DD"),
        ("anthropic", [ANTHROPIC_COST.replace("2026-11", "2026-10")], "for 2026-10-01, not November 2026"),
        ("anthropic", [ANTHROPIC_USAGE.replace("cache_read", "hits")], "no usage_input_tokens_cache_read"),
        ("anthropic", [json.dumps(REPORTS.cost).replace("USD", "EUR")], "'EUR', and only US dollars"),
        ("anthropic", [COST_PAGES[0], COST_PAGES[2], *USAGE_PAGES], "has_more"),
        ("anthropic", [REPORTS.cost, ANTHROPIC_COST], "repeats the cost of 2026-11-01"),
        ("anthropic", [ANTHROPIC_COST.replace("5.00", "")], "line 3: it has no cost_usd"),
        ("openai", [openai_page([openai_cost(None)])], "it has no amount.value"),
        ("openai", [OPENAI_COST.replace("usd", "eur")], "line 2: .* only US dollars"),
        ("openai", [OPENAI_COST.replace("1793577600,2026", "1793664000,2026")], "not within one UTC day"),
        ("openai", [OPENAI_COST, OPENAI_USAGE.replace(GPT, "")], "grouped by model"),
        ("openai", [OPENAI_COST, OPENAI_USAGE.replace("300000", "100000")], "more cached tokens than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_whole_is_refused(books, seller, contents, message):
    with pytest.raises(SetupError, match=message):
        books.reconcile(map(books.save, contents), seller=seller)


def test_a_workspace_named_like_a_total_is_no_total(books):
    text = "workspace,usage_date_utc,model,cost_usd\nTotal Rewards,2026-11-01,Claude Haiku 4.5,90\nTotal,,,90"
    assert books.reconcile([books.save(text)])["total"]["billed"] == "90"
