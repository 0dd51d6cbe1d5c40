import tomllib

import pytest

from tests.support.ledgers import fill_ledger
from tests.support.records import build_record
from tests.support.reports import pick, read_report
from usage_gateway.cli.main import main
from usage_gateway.config.errors import SetupError
from usage_gateway.config.tenants import read_tenants
from usage_gateway.prices.price_file import read_prices
from usage_gateway.usage.charges import Caveat, Certainty, Charge

MILLION = 10**6


@pytest.fixture
def save(tmp_path):
    def save(content):
        (path := tmp_path / "mine").write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def price_with(ledger, prices, charges, **fields):
    fill_ledger(ledger, [build_record(charges=(one,), upstream="http://layer", **fields) for one in charges])
    return read_report(ledger, by="model", prices=prices)


def test_an_entry_prices_its_model_or_alias_and_never_another_listed_model(tmp_path, save):
    prices = """\ufeff
        [models.house]
        like = "claude-sonnet-4-6"
        [models.own]
        input =\xa00.10
        output = "$0.40"
        [models.llama-3.1]
        like = "own"
        [models.deepseek-r1]
        like = "deepseek-r1"
        multiplier = 0.5
        [models.typo]
        input = 1
    """
    names = [
        ("vllm/x", "house"),
        ("gpt-5.2", "house"),
        ("own", "house"),
        ("llama-3.1", None),
        ("deepseek-r1", None),
    ]
    charges = [Charge(model, MILLION, 0, MILLION, MILLION, alias=alias) for model, alias in names]
    report = price_with(tmp_path / "ledger", save(prices), charges)
    expected = {"x": "18.3", "gpt-5.2": "0", "own": "0.6", "llama-3.1": "0.6", "deepseek-r1": "0.36"}
    assert (pick(report, "exact_cost"), pick(report, "cost")["gpt-5.2"]) == (expected, "15.925")
    assert report["prices"][0] == "mine"
    assert 'No request matched these entries of --prices: [models."typo"].' in report["notices"]


def test_each_suggestion_makes_its_requests_exact_once_it_is_filled_in(tmp_path, save):
    charges = [Charge("claude-opus-4-8", MILLION, 0, 0, 0)]
    bedrock = [Charge("bedrock/us.anthropic.claude-sonnet-4-6", MILLION, 0, 0, 0, alias="team")]
    price_with(tmp_path / "ledger", None, charges)
    report = price_with(tmp_path / "ledger", None, bedrock, deployment="d", litellm_version="1")
    assert (report["total"]["cost"], report["total"]["exact_cost"]) == ("8.3", "0")
    lines = "\n".join(one for reason in report["not_exact"] for one in reason["suggestions"])
    report = read_report(tmp_path / "ledger", prices=save(lines.replace("# ", "")))
    assert (report["total"]["exact_cost"], report["not_exact"]) == ("8.3", [])


def test_a_narrowed_report_suggests_nothing_that_would_unprice_another_model(tmp_path, save):
    charges = [Charge(model, MILLION, 0, 0, 0) for model in ("claude-opus-4-8", "gpt-5")]
    cost = price_with(tmp_path / "ledger", None, charges)["total"]["cost"]
    [reason] = read_report(tmp_path / "ledger", where=["model=claude-opus-4-8"])["not_exact"]
    prices = save("\n".join(reason["suggestions"]).replace("# ", ""))
    total = read_report(tmp_path / "ledger", prices=prices)["total"]
    assert (total["cost"], total["exact_cost"]) == (cost, "5")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[models.a]\ninput = 0,10", "not valid TOML.*line 2"),
        ("", "it has no entry"),
        ("[model.a]\ninput = 1", "'model' is not expected"),
        ("[models]\na = 1", "'a' is not a table"),
        ("[models.a]\ninput = 1\nouptut = 2", "'ouptut' is not one of"),
        ("[models.a]\noutput = 2", "either `like`, or the rates"),
        ("[models.a]\nlike = 'gpt-5.4'\ninput = 2", "not both"),
        ("[models.a]\nlike = 5", "in quotes"),
        ("[models.a]\nlike = 'claude-sonnet-4-6x'", "did you mean anthropic/claude-sonnet-4-6"),
        ("[models.a]\nlike = 'b'\n[models.b]\nlike = 'a'", "has rates for 'a'"),
        ("[models.a]\ninput = 3e-6", "price of one token"),
        *(
            (f"[models.a]\ninput = {bad}", "number of dollars")
            for bad in ("-1", "nan", "inf", "true", "'1,5'")
        ),
        ("[sellers.opnai]\nmultiplier = 0.9", "'opnai' is not a seller"),
        ("[sellers.openai]\nmultiplier = 85", "0.85 for 15% off"),
        ("[upstreams.litellm]\nseller = 'openai'", "http"),
    ],
)
def test_a_bad_prices_file_is_explained(save, content, cause):
    with pytest.raises(SetupError, match=f"^--prices .*mine: .*{cause}"):
        read_prices(save(content))


def test_the_suggested_lines_name_the_model_and_price_nothing_until_filled_in(tmp_path, save):
    name = 'a"]\n[models.b\\\x1b\u202e'
    [unpriced] = price_with(tmp_path / "ledger", None, [Charge(name, MILLION, 0, 0, 0)])["unpriced"]
    assert tomllib.loads(unpriced["add_to_prices"]) == {"models": {name: {}}}
    report = read_report(tmp_path / "ledger", prices=save(unpriced["add_to_prices"]))
    assert report["total"]["unpriced_requests"] == 1
    assert any("say nothing yet" in notice for notice in report["notices"])


@pytest.mark.parametrize(
    "content",
    [
        'key_hash,tenant\n0012345678ab,"Café, Inc"',
        "\ufeffKeys of 2027\r\n\r\nTenant;Owner;Key Hash\r\n Café, Inc ;x; 0012345678AB \r\n;;\r\n",
        "key_hash\ttenant\r'0012345678ab\tCafé,\xa0Inc\r# a note\r0012345678ab\tCafé, Inc",
        "key_hash\ttenant\r\n0012345678ab\tCafé, Inc\r\n".encode("utf-16"),
        "key_hash;tenant\r\n0012345678ab;Café, Inc\r\n".encode("cp1252"),
        "key_hash, tenant\n0012345678ab" + "f" * 52 + ', "Café, Inc"',
    ],
)
def test_a_tenants_file_is_read_as_people_save_it(save, content):
    [(key_hash, [owner])] = read_tenants([save(content)]).by_key.items()
    assert (key_hash, owner.tenant) == ("0012345678ab", "Café, Inc")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("", "no rows"),
        ("12345678,a", "line 2: 12345678 .* spreadsheet"),
        ("1.2E+11,a", r"line 2: 1\.2E\+11 .* spreadsheet"),
        ("1.234567E+11,a", "spreadsheet"),
        ("sk-secret,a", "line 2: the key_hash is not 12 hex digits; `report --by key` lists the hashes$"),
        ("0012345678ab,", "line 2: the tenant is empty"),
        ("0012345678ab,Acme, Inc", "line 2 has more cells"),
        ('0012345678ab,"a\n0012345678ac,b', "closing quote"),
        ("0012345678ab,a\n0012345678AB,b", "line 3: .* another tenant"),
    ],
)
def test_a_bad_tenants_file_is_explained(save, rows, cause):
    with pytest.raises(SetupError, match=f"^--tenants .*mine: .*{cause}"):
        read_tenants([save("key_hash,tenant\n" + rows)])


def test_the_tenants_file_wins_over_the_header_and_a_rounded_hash_is_noticed(tmp_path, save):
    pairs = [("aaaaaaaaaaaa", "header"), ("bbbbbbbbbbbb", None), ("123456789e03", "header"), (None, None)]
    fill_ledger(tmp_path / "ledger", [build_record(key_hash=key, tenant=tenant) for key, tenant in pairs])
    tenants = save("key_hash,tenant\naaaaaaaaaaaa,file\nbbbbbbbbbbbb,file\n123456789000,rounded")
    report = read_report(tmp_path / "ledger", by="tenant", tenants=tenants)
    assert pick(report, "requests") == {"file": 2, "header": 1, "None": 1}
    assert sum("123456789000" in notice for notice in report["notices"]) == 1


@pytest.mark.parametrize("line", ["multiplier = 1", 'like = "gpt-5.4"'])
def test_an_entry_for_the_listed_model_keeps_a_regions_premium(tmp_path, save, line):
    charges = (Charge("gpt-5.4", 100_000, 0, 0, 0),)
    fill_ledger(tmp_path / "ledger", [build_record(charges=charges, upstream="https://eu.api.openai.com")])
    report = read_report(tmp_path / "ledger", prices=save(f'[models."gpt-5.4"]\n{line}'))
    assert report["total"]["exact_cost"] == "0.275"


def test_an_entry_does_not_erase_the_stated_cost_of_what_has_no_tokens(tmp_path, save):
    fields = {"charges": (), "certainty": Certainty.UNKNOWN, "caveat": Caveat.UNREAD_ENDPOINT}
    fill_ledger(tmp_path / "ledger", [build_record("painter", stated_cost=0.04, **fields)])
    report = read_report(tmp_path / "ledger", prices=save("[models.painter]\ninput = 1"))
    assert (report["total"]["cost"], report["total"]["exact_cost"]) == ("0.04", "0")


@pytest.mark.parametrize(
    "flags",
    [
        ["report", "--prices"],
        ["report", "--tenants"],
        ["report", "--budgets"],
        ["reconcile", "--seller=anthropic"],
    ],
)
def test_a_wrong_file_of_200_mb_is_refused(tmp_path, capfd, flags):
    fill_ledger(tmp_path / "ledger", [build_record()])
    with (wrong := tmp_path / "video").open("wb") as file:
        file.truncate(200 * 10**6)
    assert main([*flags, str(wrong), f"--ledger={tmp_path}/ledger", "--month=2027-01"]) == 2
    assert "MB; is it the right file?" in capfd.readouterr().err
