"""`usage-gateway cache`."""

from ..config.cache import CacheSettings
from .printing import loading_prices, print_answer, show_progress


def run(settings: CacheSettings) -> int:
    """Print what the period's cache misses cost, and return the exit status 0."""
    with loading_prices():
        from ..reports.cache.sheet import open_sheet

    with show_progress() as progress, open_sheet(settings, progress) as sheet:
        print_answer(settings.format, sheet.write, sheet.basis.notices)
    return 0
