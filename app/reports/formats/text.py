"""How figures and users' text are written for people."""

from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal

from ...config.printable import NO_NAME, make_printable

CENT = Decimal("0.01")


def show_name(name: str) -> str:
    return make_printable(name) if name else NO_NAME


def format_money(amount: Decimal) -> str:
    cents = amount.quantize(CENT, ROUND_HALF_UP)
    if amount > 0 and not cents:
        return "<$0.01"
    return f"{'-' if cents < 0 else ''}${abs(cents):,}"


def format_decimal(amount: Decimal) -> str:
    """Every digit, and never an exponent."""
    return f"{amount.normalize():f}" if amount else "0"


def format_share(part: Decimal, whole: Decimal) -> str:
    """It rounds down, so that 100% means all."""
    if not whole:
        return "-"
    return "100%" if part == whole else f"{(100 * part / whole).quantize(Decimal('0.1'), ROUND_DOWN)}%"


def count_things(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
