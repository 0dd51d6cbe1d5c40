"""The keys, projects and workspaces in a seller's reports: which are chosen, and which the ledger lacks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from typing import TypeAlias

from ...config.errors import SetupError
from ...config.printable import make_printable
from .pages import Page
from .vendor import NO_MODEL, BilledItem, LineKey, Report

Narrowing: TypeAlias = Mapping[str, list[str]]  # the names that were given with each flag

_NOUNS = {"--api-key-id": "key", "--project": "project", "--workspace": "workspace"}
_LEEWAY = 0.05  # the share by which a key's use may differ from what the ledger lacks
_MOST_NAMES = 5


def make_chooser(pages: Sequence[Page], narrowing: Narrowing) -> Callable[[BilledItem], bool]:
    """Return a function that says whether the flags choose an item.

    One report may have a key's id and its name, and another only the name. Either chooses the key in both.
    """
    chosen = {}
    for flag, names in narrowing.items():
        given = {name.lower() for name in names}
        owners = _list_owners(pages, flag)
        direct = {owner for owner in owners if owner & given}
        aliases = {owner for owner in owners - direct if any(owner and owner < one for one in direct)}
        for alias in aliases:
            if any(alias < other for other in owners - direct):
                cause = f"a report has only the name {min(alias)}, which several {_NOUNS[flag]}s share"
                raise SetupError(make_printable(f"{flag}: {cause}; give that name, or all their ids"))
        chosen[flag] = direct | aliases
    return lambda item: all(_list_names(item, flag) in owners for flag, owners in chosen.items())


def describe_unmatched(pages: Sequence[Page], narrowing: Narrowing) -> Iterator[str]:
    """Yield a notice for each given name that a report lacks. Raise if a page has no such names at all."""
    for flag, names in narrowing.items():
        for page in pages:
            if page.items and not any(item.owners[flag] for _, item in page.items):
                remedy = f"export it again, grouped by {_NOUNS[flag]}"
                raise SetupError(f"{page.source}: it has no ids for {flag} to choose from; {remedy}")
        owners = _list_owners(pages, flag)
        for name in names:
            aliases = frozenset[str]().union(*(owner for owner in owners if name.lower() in owner))
            for report in Report:
                items = [item for page in pages for _, item in page.items if item.report is report]
                if items and not any(_list_names(item, flag) & aliases for item in items):
                    others = ", ".join(sorted({one for item in items for one in item.owners[flag]})[:10])
                    yield f"The {report} report has nothing for {flag} {name}. It has {others}."


def find_bypassers(
    items: Sequence[tuple[date, BilledItem]], report: Report, missing: Mapping[LineKey, float]
) -> str | None:
    """Name the keys, or else the projects or workspaces, whose use equals what the ledger lacks.

    The ledger has no ids of the seller's, so only the amounts can show this.
    `missing` is in tokens for the usage report, and in dollars for the cost report.
    """
    for flag, noun in _NOUNS.items():
        uses: dict[str, dict[LineKey, float]] = defaultdict(lambda: defaultdict(float))
        for day, item in items:
            names = item.owners.get(flag)
            if item.report is report and names:
                size = sum(item.tokens.values()) if report is Report.USAGE else item.dollars
                uses[names[-1]][day, item.model or NO_MODEL] += float(size)
        if names := _match_uses(uses, missing):
            more = " and more" if len(names) > _MOST_NAMES else ""
            plural = "s" if len(names) > 1 else ""
            return f"the {noun}{plural} {', '.join(names[:_MOST_NAMES])}{more}"
    return None


def _match_uses(uses: Mapping[str, Mapping[LineKey, float]], missing: Mapping[LineKey, float]) -> list[str]:
    """Return the names whose uses add up to what is missing, on each day and for each model."""
    left = Counter(missing)
    names = []
    for name, use in sorted(uses.items(), key=lambda pair: -sum(pair[1].values())):
        owners_use = Counter(use)
        if (owners_use - left).total() < _LEEWAY * owners_use.total():
            left -= owners_use
            names.append(name)
    # Of two keys with the same use, either could be the gateway's.
    has_twin = any(uses[name] == uses[other] for name in names for other in uses.keys() - names)
    return [] if has_twin or left.total() > _LEEWAY * sum(missing.values()) else names


def _list_owners(pages: Sequence[Page], flag: str) -> set[frozenset[str]]:
    return {_list_names(item, flag) for page in pages for _, item in page.items}


def _list_names(item: BilledItem, flag: str) -> frozenset[str]:
    return frozenset(map(str.lower, item.owners[flag]))
