"""How figures and users' text are written for people."""

from collections.abc import Sequence
from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal

from ...config.fields import shorten_deployment
from ...config.printable import NO_NAME, make_printable

CENT = Decimal("0.01")


def show_name(name: str) -> str:
    """Return a user's text with its control characters escaped, or the word for no name if it is empty."""
    return make_printable(name) if name else NO_NAME


def shorten_value(name: str, value: str) -> str:
    """Return a value of --by as people are shown it. LiteLLM's long id for a deployment is cut short."""
    return shorten_deployment(value) if name == "deployment" else value


def format_heading(name: str) -> str:
    """Return a column's heading on a page. A tag keeps its spelling."""
    return name if ":" in name else name.replace("_", " ").capitalize()


def format_money(amount: Decimal) -> str:
    """Return dollars rounded to the cent, such as $1,234.50. A positive amount that rounds to 0 is <$0.01."""
    cents = amount.quantize(CENT, ROUND_HALF_UP)
    if amount > 0 and not cents:
        return "<$0.01"
    return f"{'-' if cents < 0 else ''}${abs(cents):,}"


def format_difference(amount: Decimal) -> str:
    """Return an amount with its sign, such as +$1.50."""
    cents = amount.quantize(CENT, ROUND_HALF_UP)
    return f"+{format_money(cents)}" if cents > 0 else format_money(cents)


def format_decimal(amount: Decimal) -> str:
    """Return an amount with every digit, and never an exponent."""
    return f"{amount.normalize():f}" if amount else "0"


def format_share(part: Decimal, whole: Decimal) -> str:
    """Return a percentage. It is rounded down, so that 100% means all."""
    if not whole:
        return "-"
    return "100%" if part == whole else f"{(100 * part / whole).quantize(Decimal('0.1'), ROUND_DOWN)}%"


def count_things(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 request" or "1,200 requests"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def join_words(words: Sequence[str]) -> str:
    """Return a list as it stands in a sentence, such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
