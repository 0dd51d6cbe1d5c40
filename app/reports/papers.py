"""The papers that close a month: a page for the company and for each tenant, the chargeback and the items."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

from ..config.errors import SetupError
from ..config.printable import make_printable
from ..ledger.scratch import make_scratch_folder
from .bill import BillReport
from .chargeback import TenantCharge, write_chargeback
from .formats.bill import BillSheet
from .formats.overview import Overview
from .line_items.export import export_line_items
from .line_items.sums import TenantItems

COMPANY_PAGE = "company.html"
CHARGEBACK = "chargeback.csv"
LINE_ITEMS = "line-items.parquet"
_PAPERS = (CHARGEBACK, COMPANY_PAGE, LINE_ITEMS, "tenant-*.html")
_LONGEST_NAME = 40
_PEOPLE_ON_A_TEAM_PAGE = 50


def write_papers(
    report: BillReport, charges: Sequence[TenantCharge], is_invoiced: bool, folder: Path
) -> None:
    """Write all the papers into a folder, or none."""
    amounts = {one.tenant: one.amount for one in charges} if is_invoiced else {}
    pages = {one.tenant: make_page_filename(one.tenant) for one in charges}

    def link(name: str, value: str) -> str | None:
        return quote(pages[value]) if name == "tenant" and value in pages else None

    with _fill_at_once(folder) as scratch:
        for team_report in _split_by_tenant(report, [*pages]):
            tenant = team_report.tenant or ""
            overview = Overview(team_report, amounts.get(tenant), _PEOPLE_ON_A_TEAM_PAGE)
            with (scratch / pages[tenant]).open("w", encoding="utf-8") as out:
                BillSheet(team_report).write_overview(overview, out)
        charged = sum(amounts.values()) or None
        with (scratch / COMPANY_PAGE).open("w", encoding="utf-8") as out:
            BillSheet(report).write_overview(Overview(report, charged), out, link)
        export_line_items(report.items, scratch / LINE_ITEMS)
        write_chargeback(charges, scratch / CHARGEBACK)


def make_page_filename(tenant: str) -> str:
    """Return a file name that is safe anywhere, is no other tenant's, and is the same each month."""
    words = "-".join(re.findall(r"[a-z0-9]+", tenant.lower()))[:_LONGEST_NAME]
    if tenant and words == tenant:
        return f"tenant-{tenant}.html"
    digest = sha256(tenant.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"tenant-{words if tenant else 'none'}_{digest}.html"


def check_folder(folder: Path) -> None:
    """Refuse a folder that holds earlier papers."""
    with _explain_failures(folder):
        if folder.exists() and not folder.is_dir():
            raise SetupError(make_printable(f"{folder} is a file; name a folder"))
        earlier = [path for pattern in _PAPERS for path in folder.glob(pattern)]
    if earlier:
        raise SetupError(
            make_printable(f"{earlier[0]} exists, and earlier papers are never replaced; name another folder")
        )


def _split_by_tenant(report: BillReport, tenants: Sequence[str]) -> Iterator[BillReport]:
    """Yield a report for each tenant, by user and model, with only its own requests and budget."""
    question = report.question
    where = {name: values for name, values in question.where.items() if name != "tenant"}
    for items in TenantItems.split(question.priced, tenants):
        tenant_question = replace(question, priced=items, by=("user", "model"), where=where, top=None)
        budgets = report.budgets.keep_only([items.tenant]) if report.budgets else None
        yield BillReport(tenant_question, budgets, report.previous_period, items.tenant)


@contextmanager
def _fill_at_once(folder: Path) -> Iterator[Path]:
    """Give a scratch folder, whose files move into `folder` once all are whole. A failure leaves nothing."""
    with _explain_failures(folder), ExitStack() as undo:
        if not folder.exists():
            folder.mkdir(parents=True)
            undo.callback(folder.rmdir)
        with make_scratch_folder(folder) as scratch:
            yield scratch
            # The chargeback goes last, so that it is empty if the process is killed among the moves.
            files = sorted(scratch.iterdir(), key=lambda file: file.name == CHARGEBACK)
            check_folder(folder)
            (folder / CHARGEBACK).touch(exist_ok=False)  # of two runs at once, only one gets past this
            for file in reversed(files):
                undo.callback((folder / file.name).unlink, missing_ok=True)
            for file in files:
                file.replace(folder / file.name)
        undo.pop_all()


@contextmanager
def _explain_failures(folder: Path) -> Iterator[None]:
    """Turn an OSError in this block into a SetupError that names the folder."""
    try:
        yield
    except OSError as error:
        raise SetupError(make_printable(f"can't write into {folder}: {error.strerror}")) from None
