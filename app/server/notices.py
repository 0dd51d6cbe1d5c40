"""What `serve` tells the operator: at start, after a reload, and when a route goes unmarked."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from ..config.printable import make_printable
from ..config.settings import Settings
from ..config.urls import clean_root_url
from ..records.record import Record
from ..records.sink import LineSink
from ..shapes.catalog import Catalog
from ..shapes.model import Route
from ..usage.verdicts import MENDED_BY_MEASURING, Outcome

STDERR = 2
LISTED_SHAPES = 40
ANNOUNCED_ROUTES = 100

logger = logging.getLogger(__name__)


class _SinkHandler(logging.Handler):
    def __init__(self, sink: LineSink) -> None:
        super().__init__()
        self._sink = sink

    def emit(self, record: logging.LogRecord) -> None:
        self._sink.write(f"usage-gateway: {self.format(record)}\n".encode(errors="backslashreplace"))


@contextmanager
def send_notices_to_stderr(prefix: str = "") -> Iterator[None]:
    """Send log messages to standard error from a thread, until the block ends."""
    sink = LineSink(STDERR)
    logging.basicConfig(handlers=[_SinkHandler(sink)], format=f"{prefix}%(message)s", force=True)
    logging.getLogger(__name__.partition(".")[0]).setLevel(logging.INFO)
    try:
        yield
    finally:
        sink.close(timeout=1)


class UnmarkedRoutes:
    """Warns once for each route whose responses pass unmarked, up to a limit, since callers name routes."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._announced: dict[bool, set[Route]] = {True: set(), False: set()}

    def take(self, record: Record) -> None:
        """Warn if this record is its route's first that measuring could have marked."""
        if record.outcome not in MENDED_BY_MEASURING or record.model is None or record.mode is None:
            return
        route = Route(record.model, record.mode, bool(record.thinking))
        # Made-up names must not use up the notices of routes that were measured.
        announced = self._announced[record.outcome is Outcome.NO_SHAPE]
        if route in announced or len(announced) >= ANNOUNCED_ROUTES:
            return
        announced.add(route)
        remedy = "The gateway will measure it. Run `usage-gateway shapes` to see the progress."
        if not self._settings.measure_key:
            remedy = f"To measure it, run: {_format_remedy(self._settings, route.model)}"
        notice = f"{route} passes unmarked, so its token counts are not verified: {record.reason}. {remedy}"
        logger.warning("%s", make_printable(notice))
        if len(announced) == ANNOUNCED_ROUTES:
            logger.warning("further unmarked routes get no notice; `usage-gateway shapes` lists them")


def describe_upstreams(settings: Settings) -> list[str]:
    """Return the start-up notices that say where each API is forwarded, and warn of a likely wrong URL."""
    lines = [
        f"Anthropic API -> {settings.anthropic_url or 'no upstream (404); see --anthropic-upstream'}",
        f"OpenAI API -> {settings.openai_url or 'no upstream (404); see --openai-upstream'}",
    ]
    url = settings.anthropic_upstream
    if url and url != clean_root_url(url):
        lines.append(f"Messages will go to {url}/v1/messages; --anthropic-upstream normally has no /v1")
    url = settings.openai_upstream
    if url and url.count("/") == 2:
        lines.append(f"Chat will go to {url}/chat/completions; --openai-upstream normally ends in /v1")
    return lines


def describe_shapes(settings: Settings, catalog: Catalog) -> list[str]:
    """Return the notices that list the shapes in force, or say how to measure the upstream."""
    shapes = catalog.in_force()
    lines = [f"shape: {shape.name}: {shape.treatment}" for shape in shapes[:LISTED_SHAPES]]
    if len(shapes) > LISTED_SHAPES:
        lines.append(f"and {len(shapes) - LISTED_SHAPES:,} more shapes")
    if settings.measure_key:
        budget = (
            f"${settings.measure_dollars:,.2f} and {settings.measure_budget:,} input tokens in any 24 hours"
        )
        return [
            *lines,
            f"each model is measured when it is first used, with test requests of at most {budget}",
        ]
    if lines or not settings.anthropic_url:
        return lines
    where = f" in {settings.shapes}" if settings.shapes else ""
    return [
        f"no shape{where} applies to {settings.anthropic_url}: how it counts tokens has not been measured,"
        " so Messages responses pass unchanged and are recorded as unverified",
        *(f"the file has shapes for {url}, which is not the same URL" for url in catalog.other_upstreams),
        f"to measure it, run: {_format_remedy(settings, 'MODEL')}",
        "or set UGW_MEASURE_KEY to an API key for the upstream, and the gateway measures by itself",
    ]


def _format_remedy(settings: Settings, model: str) -> str:
    """Return the `usage-gateway measure` command for this model, ready to paste into a shell."""
    file = str(settings.shapes or "shapes.json")
    flags = ["--upstream", settings.anthropic_url or "", f"--model={model}", "--shapes", file]
    command = shlex.join(["usage-gateway", "measure", *flags])
    return command if settings.shapes else f"{command} (then start again with --shapes {file})"
