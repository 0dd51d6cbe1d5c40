"""`usage-gateway reconcile`."""

from ..config.reconcile import ReconcileSettings
from .printing import loading_prices, print_answer, show_progress


def run(settings: ReconcileSettings) -> int:
    """Print how the seller's bill and the ledger differ. Return the exit status: 0 if they agree, else 1."""
    with loading_prices():
        from ..reports.reconcile.build import reconcile
        from ..reports.reconcile.sheet import make_sheet

    with show_progress() as show:
        result = reconcile(settings, show)
    print_answer(settings.format, make_sheet(result).write, result.basis.notices)
    return 0 if result.agrees else 1
