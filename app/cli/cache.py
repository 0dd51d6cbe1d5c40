"""`usage-gateway cache`."""

from ..config.cache import CacheSettings
from .printing import loading_prices, print_answer, show_progress


def run(settings: CacheSettings) -> int:
    with loading_prices():
        from ..reports.cache.sheet import build_sheet

    with show_progress() as show:
        sheet = build_sheet(settings, show)
    print_answer(settings.format, sheet.write, sheet.basis.notices)
    return 0
