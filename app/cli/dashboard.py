"""`usage-gateway dashboard`."""

import logging
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..config.dashboard import DASHBOARD_KEY, DashboardSettings, read_operator_key
from ..wire.background import run_app
from ..wire.server import listen
from .printing import loading_prices
from .terminal import say


def run(settings: DashboardSettings) -> int:
    """Serve the dashboard until Ctrl-C. If no operator key is set, make one and print its sign-in link."""
    configured_key = read_operator_key()
    key = configured_key or secrets.token_urlsafe(24)
    with suppress(KeyboardInterrupt), serve_dashboard(settings, key) as url:
        say(f"usage-gateway: the dashboard is listening on {url}", sys.stderr)
        if not configured_key:
            url = url.replace("//0.0.0.0:", "//127.0.0.1:")  # browsers refuse that address
            say(f"usage-gateway: sign in as the operator at {url}/sign-in?key={key}", sys.stderr)
            say(
                f"usage-gateway: to keep this and the teams' links across restarts, set {DASHBOARD_KEY}",
                sys.stderr,
            )
        wait_for_signal()
    return 0


def wait_for_signal() -> None:
    """Sleep until Ctrl-C or SIGTERM. One endless wait would miss a signal that another thread has got."""
    while True:
        time.sleep(0.5)


@contextmanager
def serve_dashboard(settings: DashboardSettings, operator_key: str) -> Iterator[str]:
    """Serve the dashboard until this block ends, and give its address."""
    with loading_prices():
        from ..dashboard.app import open_dashboard

    logging.getLogger("usage_gateway.ledger.opening").setLevel(
        logging.WARNING
    )  # it is opened every few seconds
    listener = listen(settings.dashboard_host, settings.dashboard_port)
    with open_dashboard(settings, operator_key) as app, run_app(app, listener) as url:
        yield url
