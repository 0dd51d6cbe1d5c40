"""The verdict, and the findings that explain a difference."""

from random import Random

import pytest

from tests.support.reconciling import (
    GPT,
    HAIKU,
    PRICES,
    SONNET,
    call,
    list_causes,
    openai_cost,
    openai_page,
    openai_usage,
)
from usage_gateway.config.errors import SetupError
from usage_gateway.demo.vendor_report import simulate_reports
from usage_gateway.usage.charges import Caveat, Certainty

COST_HEADER = "usage_date_utc,model,api_key,token_type,cost_usd,api_key_id\n"
USAGE_HEADER = (
    "usage_date_utc,model_version,api_key,usage_input_tokens_no_cache,usage_input_tokens_cache_write_5m,"
    "usage_input_tokens_cache_read,usage_output_tokens\n"
)
DISCOUNT = "[sellers.anthropic]\nmultiplier = 0.85"


def list_findings(result):
    return [(one["kind"], one["dollars"]) for one in result["findings"]]


def spend(day, dollars, model=HAIKU):
    """At Haiku's list price."""
    return call(day, model, (int(dollars * 10**6), 0, 0, 0))


def export(books, *uses, ratio=lambda day: 1):
    """Anthropic's two CSV files. Each use is a day, a key's name and dollars at Haiku's list price."""
    cost = "".join(
        f"2026-11-{day:02},Claude Haiku 4.5,{key},input,{dollars * ratio(day):.2f},apikey_{key}\n"
        for day, key, dollars in uses
    )
    usage = "".join(f"2026-11-{day:02},{HAIKU},{key},{dollars * 10**6},0,0,0\n" for day, key, dollars in uses)
    return [books.save(COST_HEADER + cost), books.save(USAGE_HEADER + usage)]


def reconcile_openai(books, usage, costs):
    return books.reconcile([books.save(openai_page(usage)), books.save(openai_page(costs))], seller="openai")


@pytest.mark.parametrize(("model", "tokens"), [("gpt-5", 20_000_000), (GPT, 12_500_000)])
@pytest.mark.parametrize("tier", ["flex-tier", None])
def test_flex_that_went_around_the_gateway_is_no_discount(books, model, tokens, tier):
    books.record(call(1, model, (tokens, 0, 0, 0)))
    usage = [
        openai_usage(model, input_tokens=tokens, service_tier=tier and "default"),
        openai_usage(model, input_tokens=2 * tokens, service_tier=tier),
    ]
    costs = [openai_cost(25, f"{model}, input"), openai_cost(25, f"flex | {model}, input")]
    result = reconcile_openai(books, usage, costs)
    assert list_causes(result["total"]) == {"unrecorded": "25"} and not result["multipliers"]


@pytest.mark.parametrize(("recorded_tokens", "around"), [(250_000, "10"), (500_000, "5")])
def test_long_prompts_beside_unrecorded_tokens_are_no_other_price(books, recorded_tokens, around):
    """Two million tokens cost $5 in short prompts, and $10 in long ones. The gateway had one of the two."""
    books.record(*[call(1, "gpt-5.4", (recorded_tokens, 0, 0, 0))] * (2_000_000 // recorded_tokens))
    costs = [openai_cost(5, "gpt-5.4, input"), openai_cost(10, "gpt-5.4, input, long context")]
    result = reconcile_openai(books, [openai_usage("gpt-5.4", input_tokens=4_000_000)], costs)
    assert list_findings(result) == [("unrecorded", around)] and not result["multipliers"]


@pytest.mark.parametrize(
    ("terms", "tokens", "dollars", "findings"),
    [
        ("0-200k,global,fast", 10**7, 60, [("unrecorded", "60")]),
        ("0-200k,us,--", 10**7, 11, [("unrecorded", "11")]),
        ("200k-1M,global,--", 10**7, 20, [("unrecorded", "20")]),
        ("200k-1M,global,--", 10**6, 12, [("above", "10"), ("unrecorded", "2")]),
    ],
)
def test_a_premium_explains_unrecorded_tokens_only_as_far_as_it_goes(books, terms, tokens, dollars, findings):
    books.record(spend(1, 10))
    costs = (
        "usage_date_utc,model,cost_usd,context_window,inference_geo,speed\n"
        f"2026-11-01,{HAIKU},10,0-200k,global,--\n2026-11-01,{HAIKU},{dollars},{terms}\n"
    )
    usage = f"{USAGE_HEADER}2026-11-01,{HAIKU},gateway,{10**7 + tokens},0,0,0\n"
    assert list_findings(books.reconcile([books.save(costs), books.save(usage)])) == findings


def test_usage_on_days_that_the_costs_lack_is_unchecked_although_the_ledger_has_none(books):
    books.record(spend(1, 10))
    costs, _ = export(books, (1, "gateway", 10))
    _, usage = export(books, (1, "gateway", 10), (9, "other", 300))
    result = books.reconcile([costs, usage])
    assert not result["agrees"] and list_findings(result) == [("unchecked", "300")]


def test_the_rounding_of_many_keys_does_not_hide_a_discount(books):
    chance = Random(1)
    uses = [(day, key, chance.randrange(10_000, 50_000)) for day in range(1, 21) for key in range(150)]
    books.record(*(call(day, HAIKU, (tokens, 0, 0, 0)) for day, _, tokens in uses))
    costs = "".join(f"2026-11-{day:02},{HAIKU},{key},input,{n * 0.85e-6:.2f},\n" for day, key, n in uses)
    usage = "".join(f"2026-11-{day:02},{HAIKU},{key},{n},0,0,0\n" for day, key, n in uses)
    [found] = books.reconcile([books.save(COST_HEADER + costs), books.save(USAGE_HEADER + usage)])[
        "multipliers"
    ]
    assert float(found["multiplier"]) == pytest.approx(0.85, abs=0.005)


def test_a_tier_that_no_cost_report_has_is_not_unchecked(books):
    books.record(spend(1, 10), call(9, service_tier="priority"))
    assert books.reconcile(export(books, (1, "gateway", 10)))["agrees"]


@pytest.mark.parametrize(
    ("billed", "findings", "multipliers"),
    [(18, [("free", "2")], []), (9, [("below", "9"), ("free", "2")], ["0.5"])],
)
def test_free_tokens_are_no_discount(books, billed, findings, multipliers):
    books.record(call(1, GPT, (10_000_000, 0, 0, 0)))
    usage = [
        openai_usage(input_tokens=9 * 10**6),
        openai_usage(input_tokens=10**6, service_tier="incentivized-tier"),
    ]
    result = reconcile_openai(books, usage, [openai_cost(billed)])
    assert list_findings(result) == findings and result["total"]["free_tokens_cost"] == "2"
    assert [one["multiplier"] for one in result["multipliers"]] == multipliers


@pytest.mark.parametrize("label", ["{} text, input", "default | {} image, input, long context"])
def test_a_line_item_names_its_model_whatever_else_it_says(books, label):
    books.record(call(1, GPT, (100_000, 0, 0, 0)))
    result = reconcile_openai(
        books, [openai_usage(input_tokens=100_000)], [openai_cost(0.2, label.format(GPT))]
    )
    assert result["agrees"] and [row["model"] for row in result["rows"]] == ["gpt-4.1"]


@pytest.mark.parametrize(("elsewhen", "verdict"), [(300, "Not fully checked."), (0.25, "They agree.")])
def test_they_do_not_agree_while_much_went_unchecked(books, elsewhen, verdict):
    books.record(spend(1, 33), spend(9, elsewhen))
    files = export(books, (1, "web", 33))
    result = books.reconcile(files)
    assert (result["agrees"], result["unchecked"]) == (elsewhen < 1, str(elsewhen))
    assert books.render(files, "table").startswith(verdict) and result["findings"][0]["days"] == [
        "2026-11-09"
    ]


def test_an_idle_month_is_a_header_alone_and_a_files_name_gives_its_days(books):
    unnamed = books.save(COST_HEADER)
    named = books.save(COST_HEADER, "claude_api_cost_2026_11_01_to_2026_11_30 (1).csv")
    assert books.reconcile([unnamed])["agrees"] and books.reconcile([named])["days_left_out"] == []
    books.record(spend(30, 5))
    assert list_findings(books.reconcile([unnamed])) == [("unchecked", "5")]
    assert list_findings(books.reconcile([named])) == [("excess", "5")]


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("first_line", [0, 1, 3], ids=["whole", "without its header", "its last day"])
def test_an_export_that_is_pasted_twice_is_refused(books, which, first_line):
    files = export(books, (1, "web", 3), (1, "crm", 4), (2, "web", 3), (2, "crm", 5))
    lines = files[which].read_text().splitlines(keepends=True)
    files[which].write_text("".join(lines + lines[first_line:]))
    with pytest.raises(SetupError, match="pasted twice"):
        books.reconcile(files)


def test_rows_that_are_alike_by_chance_are_added(books):
    files = export(books, (1, "web", 3), (1, "web", 3), (1, "crm", 4), (2, "web", 1), (2, "web", 1))
    assert books.reconcile(files)["total"]["billed"] == "12"


def test_a_forgotten_discount_gets_no_lines_and_its_day_is_named(books):
    books.record(*(spend(day, 100) for day in range(1, 7)))
    files = export(
        books, *((day, "web", 100) for day in range(1, 7)), ratio=lambda day: 0.85 if day < 4 else 1
    )
    prices = books.save(DISCOUNT)
    text = books.render(files, "table", prices=prices)
    assert "1. Billed $45.00 above your prices" in text and "On 2026-11-04 to 2026-11-06" in text
    assert "85% of the list price, then 100% from 2026-11-04" in text and "multiplier" not in text
    assert not books.reconcile(files, prices=prices)["multipliers"]


@pytest.mark.parametrize(
    ("own", "ratios", "entries", "left"),
    [
        (None, (1, 0.78), ["since = 2026-11-04\nmultiplier = 0.78"], "0"),
        (None, (0.85, 0.78), ["multiplier = 0.85", "since = 2026-11-04\nmultiplier = 0.78"], "0"),
        (None, (0.85, 1), ["multiplier = 0.85", "since = 2026-11-04\n# the usual price"], "0"),
        (DISCOUNT, (0.85, 0.78), ["multiplier = 0.85", "since = 2026-11-04\nmultiplier = 0.78"], "0"),
        (
            DISCOUNT,
            (0.78, 1),
            [
                "multiplier = 0.85",
                "since = 2026-11-01\nmultiplier = 0.78",
                "since = 2026-11-04\nmultiplier = 0.85",
            ],
            "45",
        ),
    ],
)
def test_a_ratio_that_steps_gets_lines_with_since_and_none_above_the_own_price(
    books, own, ratios, entries, left
):
    books.record(*(spend(day, 100) for day in range(1, 7)))
    files = export(books, *((day, "web", 100) for day in range(1, 7)), ratio=lambda day: ratios[day >= 4])
    flags = {"prices": books.save(own)} if own else {}
    [advice] = books.reconcile(files, **flags)["multipliers"]
    lines = advice["add_to_prices"]
    assert lines == "\n\n".join(f'[[sellers."anthropic"]]\n{entry}' for entry in entries)
    assert lines in books.render(files, "table", **flags)
    mended = books.reconcile(files, prices=books.save(lines))
    assert mended["absolute_difference"] == left and not mended["multipliers"]


def test_a_bill_above_the_list_price_gets_no_lines(books):
    books.record(spend(1, 100))
    result = books.reconcile(export(books, (1, "web", 100), ratio=lambda _: 1.2))
    assert list_findings(result) == [("above", "20")] and not result["multipliers"]


def test_a_models_lines_leave_the_prices_of_earlier_months_alone(books):
    books.record(call(), call(model=HAIKU))
    prices = books.save("[[sellers.anthropic]]\nmultiplier = 0.5\n[[sellers.anthropic]]\nsince = 2026-11-01")
    files = books.bill(call(), call(model=HAIKU), prices=PRICES | {HAIKU: ("0.8", "4")})
    [advice] = books.reconcile(files, prices=prices)["multipliers"]
    assert advice["add_to_prices"] == '[[models."claude-haiku-4-5"]]\nsince = 2026-11-01\nmultiplier = 0.8'


@pytest.mark.parametrize(("tolerance", "findings"), [("1", [("rounding", "0.012")]), ("10", [])])
def test_a_small_bill_that_differs_by_its_rounding_says_so(books, tolerance, findings):
    books.record(*(spend(day, 0.1) for day in (1, 2, 3)), *(spend(day, 0.004) for day in (1, 2, 3)))
    cost, usage = export(books, *((day, "web", 0.104) for day in (1, 2, 3)))
    assert list_findings(books.reconcile([cost, usage], tolerance=tolerance)) == findings


def test_a_model_with_its_own_rates_gets_no_lines_that_would_replace_them(books):
    books.record(spend(1, 100))
    prices = books.save('[models."claude-haiku-4-5"]\ninput = 0.9\noutput = 4')
    result = books.reconcile(export(books, (1, "web", 100), ratio=lambda _: 0.8), prices=prices)
    assert list_findings(result) == [("below", "10")] and not result["multipliers"]


@pytest.mark.parametrize("key", ["web", "apikey_web", "WEB"])
def test_a_key_is_chosen_by_its_name_or_its_id(books, key):
    books.record(spend(1, 3))
    files = export(books, (1, "web", 4), (1, "crm", 50))
    result = books.reconcile(files, api_key_id=key, since="2026-11-01", until="2026-11-01")
    assert list_causes(result["total"]) == {"unrecorded": "1"} and "nothing for" not in str(result["notices"])


def test_an_id_whose_name_another_key_shares_is_refused(books):
    files = export(books, (1, "web", 4), (1, "crm", 50))
    files[0].write_text(files[0].read_text().replace(",crm,", ",web,"))
    with pytest.raises(SetupError, match="only the name web, which several keys share"):
        books.reconcile(files, api_key_id="apikey_web")


@pytest.mark.parametrize("has_usage", [True, False])
@pytest.mark.parametrize(
    ("recorded", "others", "named"),
    [
        (10, {"crm": 25}, "the key crm,"),
        (10, {"crm": 25, "lab": 2}, "the keys crm, lab,"),
        (10, {"crm": 10}, None),  # either could be the gateway's
        (18, {"crm": 20}, None),  # a part of crm's use went through the gateway
    ],
)
def test_the_key_that_went_around_is_named_only_if_the_files_show_it(
    books, has_usage, recorded, others, named
):
    books.record(spend(1, recorded))
    files = export(books, (1, "gateway", 10), *((1, *other) for other in others.items()))
    [finding] = books.reconcile(files[: 1 + has_usage])["findings"]
    assert named in finding["advice"] if named else "matches" not in finding["advice"]


def test_without_counts_a_key_is_named_only_for_the_days_that_were_billed_more(books):
    books.record(spend(1, 10), spend(2, 10))
    cost, _ = export(books, (1, "gateway", 10), (1, "crm", 25), (2, "gateway", 7))
    more, less = books.reconcile([cost])["findings"]
    assert (more["kind"], more["dollars"], less["kind"], less["dollars"]) == (
        "billed_more",
        "25",
        "billed_less",
        "3",
    )
    assert (
        "the key crm" in more["advice"] and "crm" not in less["advice"] and "usage export" in less["advice"]
    )


def test_without_counts_the_rounding_of_other_days_is_not_added_to_a_finding(books):
    books.record(spend(1, 10), spend(2, 10))
    cost, _ = export(books, (1, "gateway", 50), (2, "gateway", 10.01))
    [finding] = books.reconcile([cost])["findings"]
    assert (finding["kind"], finding["dollars"]) == ("billed_more", "40")  # $50 billed less $10 recorded


@pytest.mark.parametrize("has_usage", [True, False])
@pytest.mark.parametrize("around", [0, 3])
def test_cancelled_streams_explain_their_estimate_and_no_more(books, has_usage, around):
    books.record(*[call()] * 98, request_bytes=1000)
    cut = {"certainty": Certainty.UNKNOWN, "caveat": Caveat.CUT_BEFORE_COUNTS, "complete": False}
    books.record(call(), call(), request_bytes=1000, charges=(), **cut)
    result = books.reconcile(books.bill(*[call()] * (100 + around))[not has_usage :])
    assert (result["total"]["cut_estimate"], result["agrees"]) == ("1.23", not around)
    assert result["unexplained_difference"] == ("1.845" if around else "0")


def test_a_keys_name_stays_text(books):
    books.record(spend(1, 10))
    files = export(books, (1, "gateway", 10), (1, "<b>-\x1b[2J", 25))
    text, page = books.render(files, "table"), books.render(files, "html")
    assert "the key <b>-" in text and "&lt;b&gt;-" in page and "<b>" not in page and "\x1b" not in text + page


def test_a_month_of_rows_gets_a_short_answer_with_the_dearest_finding_first(books):
    calls = [call(day, model) for day in range(1, 31) for model in (SONNET, HAIKU)]
    books.record(*calls, spend(20, 2))
    files = [books.save(page) for page in simulate_reports([*calls, call(3), spend(4, 9)], PRICES)]
    result = books.reconcile(files)
    assert list_findings(result) == [("unrecorded", "9.615"), ("excess", "2")] and len(result["rows"]) == 60
    text, page = books.render(files, "table"), books.render(files, "html")
    assert text.startswith("They differ.") and text.count("\n") < 15
    assert f"On 2026-11-03 to 2026-11-04, for claude-haiku-4-5, {SONNET}." in text
    assert page.index("They differ") < page.index("1. Billed $9.62") < page.index("Rows that differ")
    assert page.count("<bdi>2026-11-") == 3


@pytest.mark.parametrize("where", ["ledger", "usage"])
def test_they_do_not_agree_while_a_model_with_no_price_went_unchecked(books, where):
    books.record(spend(1, 10))
    costs, usage = export(books, (1, "gateway", 10))
    if where == "ledger":
        books.record(spend(9, 300, "claude-unlisted"))
    else:
        usage.write_text(f"{usage.read_text()}2026-11-09,claude-unlisted,other,{10**8},0,0,0\n")
    text = " ".join(books.render([costs, usage], "table").split())
    assert text.startswith("Not fully checked.") and "no price were used on 2026-11-09" in text
    result = books.reconcile([costs, usage])
    assert not result["agrees"] and result["unchecked_days_without_price"] == ["2026-11-09"]
    assert books.reconcile([costs, usage], since="2026-11-01", until="2026-11-08")["agrees"]


def test_a_few_cents_in_the_ledger_do_not_hide_the_rest_of_an_unchecked_day(books):
    books.record(spend(1, 10), spend(9, 0.05))
    costs, _ = export(books, (1, "gateway", 10))
    _, usage = export(books, (1, "gateway", 10), (9, "other", 300))
    result = books.reconcile([costs, usage])
    assert not result["agrees"] and list_findings(result) == [("unchecked", "300")]


def test_a_usage_file_with_no_rows_does_not_stand_for_costs(books):
    books.record(spend(1, 10), spend(9, 5))
    costs, _ = export(books, (1, "gateway", 10))
    usage = books.save(USAGE_HEADER, "claude_api_tokens_2026_11_01_to_2026_11_30.csv")
    assert list_findings(books.reconcile([costs, usage])) == [("unchecked", "5")]
    with pytest.raises(SetupError, match="add Anthropic's cost report"):
        books.reconcile([usage])


def test_a_usage_file_of_idle_days_does_not_stand_for_costs(books):
    books.record(call(1, GPT, (10**6, 0, 0, 0)), call(9, GPT, (10**6, 0, 0, 0)))
    usage = books.save("start_time,model,input_tokens\n2026-11-02,,\n2026-11-30,,\n")
    result = books.reconcile([books.save(openai_page([openai_cost(2)])), usage], seller="openai")
    assert list_findings(result) == [("unchecked", "2")]


@pytest.mark.parametrize(
    ("recorded_millions", "flex", "findings"),
    [
        (9, 0, []),
        (9.5, 0, [("free", "0.625")]),
        (7, 0, [("unrecorded", "2.5")]),
        (0, 0, [("unrecorded", "11.25")]),
        (10, 8, [("unrecorded", "5"), ("free", "1.25")]),
    ],
)
def test_free_tokens_that_went_around_the_gateway_cost_nothing(books, recorded_millions, flex, findings):
    """Nine million tokens were billed at $1.25 a million, and one million were free. Flex is half price."""
    books.record(call(1, "gpt-5", (int(recorded_millions * 10**6), 0, 0, 0)))
    usage = [
        openai_usage("gpt-5", input_tokens=millions * 10**6, service_tier=tier)
        for tier, millions in (("default", 9), ("incentivized-tier", 1), ("flex-tier", flex))
    ]
    costs = [openai_cost(11.25, "gpt-5, input"), openai_cost(flex * 0.625, "flex | gpt-5, input")]
    result = reconcile_openai(books, usage, costs)
    assert list_findings(result) == findings and not result["multipliers"]
