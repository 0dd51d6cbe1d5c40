"""chargeback.csv adds up to the invoices, to the cent."""

import csv
from decimal import ROUND_HALF_UP, Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from usage_gateway.config.errors import SetupError
from usage_gateway.reports.chargeback import share_invoices, write_chargeback

CENT = Decimal("0.01")
SELLERS = st.sampled_from(["anthropic", "openai", "xai"])
COSTS = st.dictionaries(
    st.tuples(st.sampled_from("abcdefg"), SELLERS),
    st.decimals(0, 10**7, places=12) | st.decimals(0, "0.02", places=3),
    min_size=1,
)


def round_cents(amount):
    return Decimal(amount).quantize(CENT, ROUND_HALF_UP)


@given(COSTS, st.dictionaries(SELLERS, st.decimals(0, 10**8, places=2)))
def test_the_amounts_add_up_and_each_is_within_a_cent_of_its_share(costs, invoices):
    def add_up(seller):
        return sum(cost for (_, own), cost in costs.items() if own == seller)

    invoices = {seller: amount for seller, amount in invoices.items() if add_up(seller)}
    charges = share_invoices(costs.items(), [*invoices.items()], accepts_any=True)
    uninvoiced = sum(cost for (_, seller), cost in costs.items() if seller not in invoices)
    assert sum(one.amount for one in charges) == sum(invoices.values()) + round_cents(uninvoiced)
    assert sum(one.cost for one in charges) == round_cents(sum(costs.values()))
    assert sorted(one.tenant for one in charges) == sorted({tenant for tenant, _ in costs})
    for one in charges:
        share = sum(
            cost * invoices[seller] / add_up(seller) if seller in invoices else cost
            for (tenant, seller), cost in costs.items()
            if tenant == one.tenant
        )
        assert abs(one.amount - share) < CENT
        assert one.amount.as_tuple().exponent == one.cost.as_tuple().exponent == -2
        assert invoices or not one.adjustment


@pytest.mark.parametrize(
    ("seller", "amount", "cause"),
    [
        ("anthropic", "105.01", "more than 5% apart.*reconcile.*--yes"),
        ("anthropic", "94.99", "more than 5% apart"),
        ("antropic", "100", r"nothing was spent there.*anthropic \(\$100.00\)"),
    ],
)
def test_an_invoice_that_does_not_fit_is_refused(seller, amount, cause):
    with pytest.raises(SetupError, match=cause):
        share_invoices([(("a", "anthropic"), Decimal(100))], [(seller, Decimal(amount))], accepts_any=False)


def test_a_spreadsheet_gets_names_as_text_and_amounts_as_numbers(tmp_path):
    costs = [((name, "openai"), Decimal(1000)) for name in ("=1+1", 'Café, "Inc"', "")]
    invoices = [("openai", Decimal(2000)), ("openai", Decimal(900))]
    write_chargeback(share_invoices(costs, invoices, accepts_any=False), path := tmp_path / "chargeback.csv")
    assert [*csv.reader(path.read_text(encoding="utf-8").splitlines())] == [
        ["\ufefftenant", "cost", "adjustment", "amount"],
        ["'=1+1", "1000.00", "-33.33", "966.67"],
        ['Café, "Inc"', "1000.00", "-33.33", "966.67"],
        ["(none)", "1000.00", "-33.34", "966.66"],
    ]
