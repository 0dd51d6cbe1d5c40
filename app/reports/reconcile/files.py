"""Reads the reports that an operator has saved as files."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from ...config.errors import SetupError
from ...config.printable import make_printable
from ...config.user_files import list_json_documents, read_user_file
from ..period import Period
from .pages import Page, fill_from_csv, fill_from_json
from .vendor import Report, Vendor


def read_files(paths: Sequence[Path], vendor: Vendor, period: Period) -> list[Page]:
    """Return the pages in these files. Raise SetupError if a next page is missing, or none has costs."""
    pages = [
        page for path in paths for page in read_user_file("the file", path, partial(_parse, path, vendor))
    ]
    for page in pages:
        if page.has_more and not _is_continued(page, pages, period):
            raise SetupError(
                f"{page.source}: it has has_more set; save the next page too, and give both files"
            )
    if not any(Report.COST in page.reports for page in pages):
        raise SetupError(f"the files have token counts and no costs; add {vendor.name}'s cost report")
    return pages


def _parse(path: Path, vendor: Vendor, text: str) -> list[Page]:
    """Return a file's pages: one for a CSV, or one for each JSON answer, dated by when it was saved."""
    # A file says nothing of what happened after it was saved.
    saved_at = min(datetime.fromtimestamp(path.stat().st_mtime, UTC), datetime.now(UTC))
    source = make_printable(f"the file {path}")
    if not text.lstrip().startswith(("{", "[")):
        page = fill_from_csv(Page(source, saved_at), text, vendor)
        _add_range_in_name(page, path.name)
        return [page]
    return [
        fill_from_json(Page(source, saved_at), document, vendor) for document in list_json_documents(text)
    ]


def _add_range_in_name(page: Page, name: str) -> None:
    """Add the days that a file's name gives. Anthropic's exports have no rows for idle days."""
    if found := re.search(r"(\d{4}_\d\d_\d\d)_to_(\d{4}_\d\d_\d\d)", name):
        with suppress(ValueError):
            days = [datetime.strptime(day, "%Y_%m_%d").replace(tzinfo=UTC) for day in found.groups()]
            page.spans |= {(day, day) for day in days if 2000 <= day.year < 3000}


def _is_continued(page: Page, pages: list[Page], period: Period) -> bool:
    """True if the page reaches the period's end, or another page starts where it ends."""
    if not page.spans:
        return False
    _, end = max(page.spans)
    return end >= period.end or any(
        other.spans and min(other.spans)[0] == end and other.reports & page.reports for other in pages
    )
