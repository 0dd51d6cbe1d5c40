"""What an address asks for, and the addresses of the views around it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

from fastapi import HTTPException
from pydantic import ValidationError

from ..config.dashboard import Query
from ..config.printable import NO_NAME
from ..reports.period import DAY

PERIOD = ("month", "since", "until")
TABLE = ("by", "sort", "page", "compare", "top")
API = "api/report"
MOST_NAMES = 20  # in `where`, and in `by`
_REPEATABLE = ("where", "by")
_SINGLE = (*PERIOD, "top", "compare")
# A click on one of these chooses a page, and not only a filter.
_PAGES = {"session": ("table", {"by": "request"}), "request": ("request", {})}


class Choice(NamedTuple):
    label: str
    address: str
    is_current: bool = False


@dataclass(frozen=True)
class View:
    """A page with its query parameters. Its addresses are relative, so a proxy may put it under any path."""

    page: str
    parameters: tuple[tuple[str, str], ...]

    @classmethod
    def read(cls, page: str, parameters: Iterable[tuple[str, str]]) -> Self:
        """Return the view of an address. The API refuses an unknown parameter with a 400.

        A page drops it, or its links would repeat it.
        """
        view = cls(page, tuple(parameters))
        names = (*_SINGLE, *_REPEATABLE) if page == API else (*PERIOD, *TABLE, "where")
        unknown = {name for name, _ in view.parameters} - {*names}
        if unknown and page == API:  # a script would take the whole total for what it had asked for
            raise HTTPException(400, f"A parameter is not known. Use only {', '.join(names)}.")
        return view.drop(*unknown)

    def __str__(self) -> str:
        query = urlencode(self.parameters, safe=":,")
        return f"./{self.page}?{query}" if query else f"./{self.page}"

    def get(self, name: str, default: str = "") -> str:
        return dict(self.parameters).get(name, default)

    def list_all(self, name: str) -> list[str]:
        return [value for other, value in self.parameters if other == name]

    def drop(self, *names: str) -> Self:
        return replace(self, parameters=tuple(one for one in self.parameters if one[0] not in names))

    def set(self, **values: object) -> Self:
        """Return this view with other values. It starts at its first page, unless `page` is among them."""
        return self.drop("page", *values).add((name, str(value)) for name, value in values.items())

    def add(self, parameters: Iterable[tuple[str, str]]) -> Self:
        return replace(self, parameters=(*self.parameters, *parameters))

    def go_to(self, page: str, **values: object) -> Self:
        """Return another page, for the same period and filters."""
        return replace(self.drop(*TABLE), page=page).set(**values)

    def narrow(self, name: str, value: str) -> str | None:
        """Return the address that narrows this view to one value, or None if it can't be narrowed so."""
        page = "waste" if self.page == "waste" else ""
        view = self.go_to(page)
        if name == "day":
            return str(view.drop(*PERIOD).set(since=value, until=value))
        if name == "month":
            return str(view.drop(*PERIOD).set(month=value))
        if name in ("year", "started_at", "request_id"):
            return None
        if name in _PAGES:
            page, values = _PAGES[name]
            view = view.go_to(page, **values)
        others = [one for one in self.list_all("where") if one.partition("=")[0] != name]
        return str(view.drop("where").add(("where", one) for one in [*others, f"{name}={value}"]))

    def list_filters(self) -> Iterator[Choice]:
        """Yield each filter, with the address that steps back out of it."""
        for condition in self.list_all("where"):
            name, _, value = condition.partition("=")
            rest = replace(
                self, parameters=tuple(one for one in self.parameters if one != ("where", condition))
            )
            wider = rest.go_to("") if self.page == "request" else rest.set()
            yield Choice(f"{name}: {value or NO_NAME}", str(wider))

    def list_periods(self, zone: tzinfo) -> Iterator[Choice]:
        """Yield the links for today, 7 days, this month and last month, marking the one that is shown."""
        week_ago = datetime.now(zone).date() - 6 * DAY
        shown_period = {name: self.get(name) for name in PERIOD if self.get(name)}
        presets: dict[str, dict[str, str]] = {
            "Today": {"since": "today"},
            "7 days": {"since": str(week_ago)},
            "This month": {},
            "Last month": {"month": "last"},
        }
        for label, values in presets.items():
            yield Choice(label, str(self.drop(*PERIOD).set(**values)), values == shown_period)

    def read_query(self, timezone: str) -> Query:
        """Return the report's question that this view asks, or raise a 400 that names the bad parameter."""
        values: dict[str, Any] = {name: self.get(name) for name in _SINGLE}
        values |= {name: self.list_all(name) for name in _REPEATABLE}
        if self.list_all("compare") == [""]:  # as in ?compare
            values["compare"] = True
        try:
            query = Query(timezone=timezone, **values)
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            cause = problem["msg"].removeprefix("Value error, ").replace("--", "")
            raise HTTPException(400, ": ".join([*map(str, problem["loc"][:1]), cause])) from None
        if max(len(query.where), len(query.by)) > MOST_NAMES:
            raise HTTPException(400, f"Give at most {MOST_NAMES} names in where, and as many in by.")
        if self.page != API:
            query.where = [*map(_restore_spaces, query.where, values["where"])]
        return query


def _restore_spaces(condition: tuple[str, str], text: str) -> tuple[str, str]:
    """Return a condition with the spaces around its value. --where drops them, but a name may have some."""
    name, value = condition
    whole_value = text.partition("=")[2]
    return (name, whole_value) if whole_value.strip() == value else condition
