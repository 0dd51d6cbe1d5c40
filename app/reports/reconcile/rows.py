"""A result of an API's page, or a line of a console's CSV: cells by name, read as people save them."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from ...config.user_cells import parse_moment
from ...prices.rates import ZERO

_EMPTY = ("", "-", "--")
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,4})?")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"-?([1-9]\d{0,2}(\.\d{3})+|\d+),\d+(e[-+]?\d{1,4})?")
_GROUPED_BY_POINTS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")
_DECORATION = re.compile(r"[\s$'\u2019]|usd")
_LARGEST = 10**15


class ReportRow(NamedTuple):
    cells: Mapping[str, Any]  # a nested member has its dotted path as its name

    def text(self, *names: str) -> str:
        """Return the first of these cells that is not empty."""
        return next(iter(self.texts(*names)), "")

    def texts(self, *names: str) -> list[str]:
        """Return those of these cells that are not empty."""
        cells = (str(cell).strip() for name in names if (cell := self.cells.get(name)) is not None)
        return [cell for cell in cells if cell not in _EMPTY]

    def require(self, *names: str) -> None:
        """Raise if one of these cells is missing. Any other missing number is read as zero."""
        for name in names:
            if self.cells.get(name) is None or not str(self.cells[name]).strip():
                raise ValueError(f"it has no {name}")

    def number(self, name: str) -> Decimal:
        """Read a cell as a decimal, with a point or a comma.

        An empty one is 0, and an ambiguous one raises.
        """
        text = self._strip_number(name)
        if _DECIMAL_COMMA.fullmatch(text):
            if _GROUPED.fullmatch(text):
                raise self._refuse(name, "which can be read in two ways; write it with a decimal point")
            text = text.replace(".", "").replace(",", ".")
        return self._parse_number(name, text)

    def count(self, name: str) -> int:
        """Read a whole number. Three digits after a comma or a point are thousands."""
        text = self._strip_number(name)
        if _GROUPED_BY_POINTS.fullmatch(text):
            text = text.replace(".", "")
        if _GROUPED.fullmatch(text) or "," not in text:
            number = self._parse_number(name, text)
        else:
            number = self.number(name)
        if number < 0 or number % 1:
            raise self._refuse(name, "which is not a count")
        return int(number)

    def moment(self, name: str) -> datetime:
        """Read a cell as a time in UTC, from Unix seconds or a date that starts with its year."""
        text = self.text(name)
        if re.fullmatch(r"\d{10}", seconds := re.sub(r"[.,]0{1,2}$|[\s,.'\u2019]", "", text)):
            return datetime.fromtimestamp(int(seconds), UTC)
        moment = parse_moment(text)
        if moment and moment.year >= 2000:
            return moment
        raise self._refuse(name, "which is neither a date as YYYY-MM-DD nor a time in Unix seconds")

    def require_usd_currency(self, name: str) -> None:
        """Raise ValueError unless the cell of this name is empty or gives the currency as USD."""
        if self.text(name).lower() not in ("", "usd"):
            raise self._refuse(name, "and only US dollars can be compared")

    def _strip_number(self, name: str) -> str:
        """Return a cell without its spaces and currency signs, and with "(5)" as "-5"."""
        text = _DECORATION.sub("", self.text(name).lower()).replace("\u2212", "-")
        return re.sub(r"^\((.*)\)$", r"-\1", text)  # as accountants write a credit

    def _parse_number(self, name: str, text: str) -> Decimal:
        """Convert the stripped text of the cell `name`, with any commas as thousands. Empty text is 0."""
        if text in _EMPTY:
            return ZERO
        text = text.replace(",", "") if _GROUPED.fullmatch(text) else text
        if not _PLAIN.fullmatch(text) or abs(Decimal(text)) >= _LARGEST:
            raise self._refuse(name, "which is not a count or an amount in US dollars")
        return Decimal(text)

    def _refuse(self, name: str, why: str) -> ValueError:
        """Return, without raising it, an error that quotes the cell and says what is wrong with it."""
        return ValueError(f"{name} is {self.text(name)[:40]!r}, {why}")
