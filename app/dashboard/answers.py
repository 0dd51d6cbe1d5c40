"""Opens a report for a viewer. Every figure on the dashboard comes through here, and so does all scope."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from ..config.dashboard import DashboardSettings, Query
from ..reports.bill import BillReport, list_other_periods, make_report
from ..reports.budgets import Budgets
from ..reports.inquiry import describe_old_price_list, make_basis
from ..reports.line_items.files import connect, write_files
from ..reports.line_items.sums import LineItems
from ..reports.period import Period, choose_period
from ..reports.question import Question
from .files import OperatorFiles
from .store import Snapshot, Store
from .viewers import Viewer

QUERY_THREADS = 2
QUERY_MEMORY_MB = 300


@dataclass
class NotPriced(Exception):
    """Some of the days that an answer needs are not priced yet."""

    progress: float
    problem: str | None  # why no more can be priced just now


@dataclass
class Answer:
    report: BillReport
    snapshot: Snapshot  # the report's files last as long as this does
    is_waiting: bool  # for the days that its comparison and its budgets need

    @property
    def read_at(self) -> datetime:
        return self.snapshot.read_at.astimezone(self.report.basis.period.zone)

    @property
    def priced_at(self) -> datetime:
        return self.snapshot.priced_at.astimezone(self.report.basis.period.zone)


class Answers:
    """Opens reports on the priced days, each limited to what its viewer may see."""

    def __init__(self, settings: DashboardSettings, files: OperatorFiles, store: Store, folder: Path) -> None:
        """Start DuckDB, and write an empty file of line items into `folder`."""
        self._settings = settings
        self._files = files
        self._store = store
        self._connection = connect(folder, QUERY_THREADS, QUERY_MEMORY_MB)
        self._empty_files = write_files((), folder, "empty")  # they give an empty period its columns

    def open(
        self,
        viewer: Viewer,
        query: Query,
        *,
        has_budgets: bool = True,
        may_wait: bool = False,
        has_all_notices: bool = False,
    ) -> Answer:
        """Return the report within the viewer's scope, or raise NotPriced.

        With `may_wait`, a report whose own period is priced comes without what needs other days.
        With `has_all_notices`, the operator gets every notice of `report`, also those too slight for a page.
        """
        store = self._store
        if not store.ledger:  # a period may begin where the ledger does
            raise NotPriced(0, store.problem)
        ledger_start = store.ledger.start
        period = choose_period(query, ledger_start)
        budgets = self._choose_budgets(viewer) if has_budgets else None
        compares = query.compare
        periods: Sequence[Period] = [period, *list_other_periods(period, compares, budgets)]
        snapshot = store.take_snapshot(periods)
        is_waiting = not snapshot
        if not snapshot and may_wait:
            periods = [period]
            snapshot = store.take_snapshot(periods)
            compares = False
            budgets = None
        if not snapshot:
            raise NotPriced(store.measure_progress(periods), store.problem)

        book = snapshot.edition.pricer.book
        basis = make_basis(period, self._settings, book.price_list, ledger_start)
        question = Question(
            basis, book, self._select(viewer, snapshot), query.groupings, query.wanted, query.top
        )
        owners = snapshot.edition.owners
        basis.notices += self._list_notices(viewer, snapshot)
        if not viewer.is_operator:
            basis.notices += question.describe_unmatched()
        elif has_all_notices:
            basis.notices += question.list_notices(owners, store.ledger.first_days)
        else:
            basis.notices += [
                *describe_old_price_list(basis),
                *owners.notices,
                *question.describe_unmatched(),
            ]
        report = make_report(question, compares, budgets)
        if viewer.tenant is not None:
            report = replace(report, tenant=viewer.tenant)
        return Answer(report, snapshot, is_waiting)

    def _select(self, viewer: Viewer, snapshot: Snapshot) -> LineItems:
        """Return the line items that a viewer may see. A question can only narrow them."""
        files = [file for day in snapshot.days for file in day.files]
        items = LineItems(self._connection, files or self._empty_files)
        if viewer.tenant is not None:
            return items.where("tenant", [viewer.tenant])
        if viewer.key_hash is not None:
            return items.where("key", [viewer.key_hash])
        return items

    def _choose_budgets(self, viewer: Viewer) -> Budgets | None:
        """Return the budgets that a viewer may see. A caller gets none: a header can name any tenant."""
        budgets = self._files.budgets.contents
        if viewer.is_operator:
            return budgets
        if not budgets or viewer.tenant is None:
            return None
        team_budget = budgets.find(viewer.tenant)
        return Budgets([team_budget]) if team_budget else None

    def _list_notices(self, viewer: Viewer, snapshot: Snapshot) -> list[str]:
        """Return notices on what is wrong with the ledger or the files.

        Only the operator gets the details.
        """
        notices = []
        if problem := self._store.problem:
            cause = problem if viewer.is_operator else "Tell whoever runs the gateway."
            notices.append(f"The figures can't be updated just now, so some costs may be missing. {cause}")
        if snapshot.edition is not self._store.edition:
            notices.append("The prices or the list of keys have changed. These figures are from before that.")
        problems = self._files.list_problems()
        if viewer.is_operator:
            notices += problems
        elif problems:
            notices.append("One of the operator's files is broken, so its last good version is in use.")
        return notices
