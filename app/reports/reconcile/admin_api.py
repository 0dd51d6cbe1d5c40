"""Fetches every page of a seller's reports. The key goes to one address, and into no message."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from time import sleep

import httpx

from ...config.errors import SetupError
from ...config.network import find_proxy, load_trusted_certificates
from ...config.printable import make_printable
from ...config.reconcile import ADMIN_KEY, ReconcileSettings, read_admin_key
from ...config.user_files import list_json_documents
from ...measuring.probes.sender import read_retry_after
from ..period import DAY, Period
from .pages import Page, fill_from_json
from .vendor import ApiQuery, Vendor

RETRIES = 5
LONGEST_WAIT_SECONDS = 120
TIMEOUT_SECONDS = 60
MOST_PAGES = 1000  # of one report
_TEMPORARY_FAILURES = (429, 500, 502, 503, 504, 529)


def fetch_pages(settings: ReconcileSettings, vendor: Vendor, period: Period) -> list[Page]:
    """Fetch the period's cost and usage reports from the seller's admin API, or raise SetupError.

    A last page with no items marks the whole period as covered.
    """
    key = read_admin_key(vendor.id)
    root = settings.admin_url or vendor.url
    pages: list[Page] = []
    with httpx.Client(
        headers=vendor.make_headers(key),
        proxy=find_proxy(root),
        verify=load_trusted_certificates(),
        timeout=TIMEOUT_SECONDS,
        follow_redirects=False,
        trust_env=False,
    ) as client:
        for path, query in vendor.list_queries(period, settings):
            try:
                pages += _fetch_report(client, root + path, query, vendor)
            except (ValueError, RecursionError, httpx.HTTPError, httpx.InvalidURL) as error:
                cause = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
                raise SetupError(make_printable(f"{root}{path}: {cause.replace(key, '***')[:300]}")) from None
    # All these days were asked for, so one that has no bucket was idle.
    asked = {(period.start, period.start + DAY), (period.end - DAY, period.end)}
    return [*pages, Page(root, datetime.now(UTC), spans=asked)]


def _fetch_report(client: httpx.Client, url: str, query: ApiQuery, vendor: Vendor) -> Iterator[Page]:
    """Yield every page of one report, following its cursor. Raise ValueError if the pages never end."""
    cursors: set[str] = set()
    while True:
        document = next(list_json_documents(_get(client, url, query).text), None)
        yield (page := fill_from_json(Page(url, datetime.now(UTC)), document, vendor))
        if not page.has_more:
            return
        if not page.next_page or page.next_page in cursors or len(cursors) >= MOST_PAGES:
            raise ValueError("its pages never end; try again, or give the reports as files")
        cursors.add(page.next_page)
        query = query | {"page": page.next_page}


def _get(client: httpx.Client, url: str, query: ApiQuery) -> httpx.Response:
    """Fetch one page, and retry if the seller is busy or limits the rate."""
    response = client.get(url, params=query)
    for attempt in range(RETRIES):
        seconds = read_retry_after(response.headers.get("retry-after", ""), default=2 ** (attempt + 1))
        if response.status_code not in _TEMPORARY_FAILURES or seconds > LONGEST_WAIT_SECONDS:
            break
        sleep(seconds)
        response = client.get(url, params=query)
    if response.status_code != 200:
        raise ValueError(f"it answered {response.status_code}{_explain(response)}")
    return response


def _explain(response: httpx.Response) -> str:
    """Return the rest of the message for a failed response: its likely cause, or the seller's own words."""
    if response.status_code in (401, 403):  # its own message may quote a part of the key
        return f", so {ADMIN_KEY} is wrong, or is not an admin key that may read usage"
    if response.status_code == 429:
        return ", so it is limiting the rate; try again later"
    if response.is_redirect:
        return ", and the key is never sent after a redirect; give the final address as --admin-url"
    with suppress(ValueError, LookupError, TypeError):
        return f": {response.json()['error']['message']}"
    return ""
