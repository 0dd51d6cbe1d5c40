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
    sink = LineSink(STDERR)
    logging.basicConfig(handlers=[_SinkHandler(sink)], format=f"{prefix}%(message)s", force=True)
    logging.getLogger(__name__.partition(".")[0]).setLevel(logging.INFO)
    try:
        yield
    finally:
        sink.close(timeout=1)


class UnmarkedRoutes:
    """Says once for each route that it passes unmarked. Callers choose the names, so the total is bounded."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._announced: dict[bool, set[Route]] = {True: set(), False: set()}

    def take(self, record: Record) -> None:
        if record.outcome not in MENDED_BY_MEASURING or record.model is None or record.mode is None:
            return
        route = Route(record.model, record.mode, bool(record.thinking))
        # Made-up names must not use up the notices of routes that were measured.
        announced = self._announced[record.outcome is Outcome.NO_SHAPE]
        if route in announced or len(announced) >= ANNOUNCED_ROUTES:
            return
        announced.add(route)
        remedy = "Measuring is under way, or `usage-gateway shapes` says what it waits for"
        if not self._settings.measure_key:
            remedy = f"To mend it: {_format_remedy(self._settings, route.model)}"
        logger.warning("%s", make_printable(f"{route} passes unmarked: {record.reason}. {remedy}"))
        if len(announced) == ANNOUNCED_ROUTES:
            logger.warning("further unmarked routes will show only in the usage log")


def describe_upstreams(settings: Settings) -> list[str]:
    lines = [
        f"Anthropic API -> {settings.anthropic_url or 'no upstream (404); see --anthropic-upstream'}",
        f"OpenAI API -> {settings.openai_url or 'no upstream (404); see --openai-upstream'}",
    ]
    if (url := settings.anthropic_upstream) and url != clean_root_url(url):
        lines.append(f"Messages will go to {url}/v1/messages; --anthropic-upstream normally has no /v1")
    if (url := settings.openai_upstream) and url.count("/") == 2:
        lines.append(f"Chat will go to {url}/chat/completions; --openai-upstream normally ends in /v1")
    return lines


def describe_shapes(settings: Settings, catalog: Catalog) -> list[str]:
    shapes = catalog.in_force()
    lines = [f"shape: {shape.name}: {shape.treatment}" for shape in shapes[:LISTED_SHAPES]]
    if len(shapes) > LISTED_SHAPES:
        lines.append(f"and {len(shapes) - LISTED_SHAPES:,} more shapes")
    if settings.measure_key:
        budget = (
            f"${settings.measure_dollars:,.2f} and {settings.measure_budget:,} input tokens in any 24 hours"
        )
        return [*lines, f"routes are measured as traffic uses them, with at most {budget}"]
    if lines or not settings.anthropic_url:
        return lines
    where = f" in {settings.shapes}" if settings.shapes else ""
    return [
        f"no shape{where} applies to {settings.anthropic_url}, so every response will pass unmarked",
        *(f"the file has shapes for {url}, which is not the same URL" for url in catalog.other_upstreams),
        f"to measure it: {_format_remedy(settings, 'MODEL')}",
        "or set UGW_MEASURE_KEY, and the gateway measures by itself",
    ]


def _format_remedy(settings: Settings, model: str) -> str:
    file = str(settings.shapes or "shapes.json")
    flags = ["--upstream", settings.anthropic_url or "", f"--model={model}", "--shapes", file]
    command = shlex.join(["usage-gateway", "measure", *flags])
    return command if settings.shapes else f"{command} (then start again with --shapes {file})"
