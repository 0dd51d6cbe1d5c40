"""`usage-gateway serve`."""

from ..config.settings import Settings
from ..server.run import serve


def run(settings: Settings) -> int:
    serve(settings)
    return 0
