"""Draws the medians as an SVG of bar panels. Its colours are mid-tones, for light and dark pages alike."""

from xml.sax.saxutils import escape

from . import measures
from .apis import messages
from .content import TEXT as ASCII_TEXT
from .results import format_number

EVENT_CPU = measures.EVENT_CPU[messages, ASCII_TEXT]
PANELS = {
    measures.RATE[64]: "higher",
    measures.ADDED_LATENCY: "lower",
    EVENT_CPU: "lower",
    measures.MEMORY: "lower",
}
TITLES = {EVENT_CPU: "CPU for each streamed event (µs)"}
TEXT, ACCENT, MUTED = "#757d87", "#2f81f7", "#9aa3ad"
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH = 380, 76, 230
MARGIN, HEAD_HEIGHT, ROW_HEIGHT, BAR_HEIGHT = 12, 44, 24, 16


def draw_chart(results, gateways, peers):
    names = [*gateways, *peers]
    panels = [quantity for quantity in PANELS if any(results.values(quantity, name) for name in names)]
    panel_height = HEAD_HEIGHT + ROW_HEIGHT * len(names) + MARGIN
    width = PANEL_WIDTH * min(len(panels), 2) + MARGIN
    height = panel_height * ((len(panels) + 1) // 2) + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" font-family="sans-serif" font-size="13" fill="{TEXT}">',
        f"<title>Benchmark medians: {escape(', '.join(names))}</title>",
    ]
    for index, quantity in enumerate(panels):
        row, column = divmod(index, 2)
        lines.append(
            f'<g transform="translate({MARGIN + column * PANEL_WIDTH} {MARGIN + row * panel_height})">'
        )
        lines += _draw_panel(quantity, {name: results.median(quantity, name) for name in names}, gateways)
        lines.append("</g>")
    return "\n".join([*lines, "</svg>", ""])


def _draw_panel(quantity, medians, gateways):
    yield f'<text y="13" font-weight="bold">{escape(TITLES.get(quantity, str(quantity)))}</text>'
    yield f'<text y="30" font-size="11">{PANELS[quantity]} is better</text>'
    longest = max(value for value in medians.values() if value is not None)
    for index, (name, value) in enumerate(medians.items()):
        top = HEAD_HEIGHT + index * ROW_HEIGHT
        baseline = top + BAR_HEIGHT - 3
        yield f'<text y="{baseline}">{escape(name)}</text>'
        if value is None:
            yield f'<text x="{LABEL_WIDTH}" y="{baseline}" font-style="italic">not measured</text>'
            continue
        length = max(1, round(BAR_WIDTH * value / longest)) if value > 0 else 1
        colour = ACCENT if name in gateways else MUTED
        yield f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length}" height="{BAR_HEIGHT}" fill="{colour}"/>'
        yield f'<text x="{LABEL_WIDTH + length + 6}" y="{baseline}">{format_number(value)}</text>'
