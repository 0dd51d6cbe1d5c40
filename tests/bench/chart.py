"""Draws the medians as an SVG of bar panels. Its colours are mid-tones, for light and dark pages alike."""

from xml.sax.saxutils import escape

from .apis import chat, messages
from .contenders import GATEWAY, NGINX
from .measures import added_latency, event_cpu, rate
from .peers import PEERS
from .processes import ALL_CORES
from .results import format_number

PANELS = [
    rate(ALL_CORES, messages),
    rate(ALL_CORES, chat),
    added_latency(ALL_CORES, messages),
    event_cpu(ALL_CORES, messages),
]
TEXT, ACCENT, MUTED = "#757d87", "#2f81f7", "#9aa3ad"
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH = 430, 152, 180
MARGIN, HEAD_HEIGHT, ROW_HEIGHT, BAR_HEIGHT = 12, 40, 22, 15
OVERRUN, GAP = 20, 4  # of a bar that is cut short
CAPTION = f"{ALL_CORES.title}. * Stores a record of each request. nginx reads no usage."


def draw_chart(results, gateways, others):
    names = [*gateways, *others]
    panels = {
        quantity: medians
        for quantity in PANELS
        if (
            medians := {
                name: results.median(quantity, name) for name in names if results.values(quantity, name)
            }
        )
    }
    panel_height = HEAD_HEIGHT + ROW_HEIGHT * max(map(len, panels.values()), default=0) + MARGIN
    width = 2 * PANEL_WIDTH + MARGIN
    height = panel_height * ((len(panels) + 1) // 2) + 3 * MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" font-family="sans-serif" font-size="13" fill="{TEXT}">',
        f"<title>Benchmark medians: {escape('; '.join(names))}</title>",
    ]
    for index, (quantity, medians) in enumerate(panels.items()):
        row, column = divmod(index, 2)
        lines.append(
            f'<g transform="translate({MARGIN + column * PANEL_WIDTH} {MARGIN + row * panel_height})">'
        )
        lines += [*_draw_panel(quantity, medians, gateways), "</g>"]
    lines.append(f'<text x="{MARGIN}" y="{height - MARGIN}" font-size="12">{CAPTION}</text>')
    return "\n".join([*lines, "</svg>", ""])


def _draw_panel(quantity, medians, gateways):
    yield f'<text y="13" font-weight="bold">{escape(str(quantity))}</text>'
    yield f'<text y="30" font-size="11">{"higher" if quantity.is_rate else "lower"} is better</text>'
    # On the scale of nginx's rate, the others could not be told apart.
    longest = max([value for name, value in medians.items() if name != NGINX] or medians.values())
    for index, (name, value) in enumerate(medians.items()):
        top = HEAD_HEIGHT + index * ROW_HEIGHT
        baseline = top + BAR_HEIGHT - 3
        stores_records = name in gateways or (name in PEERS and PEERS[name].records)
        label = name.replace(GATEWAY, GATEWAY.capitalize()) + (" *" if stores_records else "")
        yield f'<text y="{baseline}">{escape(label)}</text>'
        length = max(1, round(BAR_WIDTH * value / longest)) if min(value, longest) > 0 else 1
        pieces = [(0, length)]
        if length > BAR_WIDTH + OVERRUN:
            length = BAR_WIDTH + OVERRUN
            pieces = [(0, BAR_WIDTH), *((left, GAP) for left in range(BAR_WIDTH + GAP, length, 2 * GAP))]
        style = f'y="{top}" height="{BAR_HEIGHT}" fill="{ACCENT if name in gateways else MUTED}"'
        yield from (f'<rect x="{LABEL_WIDTH + left}" width="{width}" {style}/>' for left, width in pieces)
        yield f'<text x="{LABEL_WIDTH + length + 6}" y="{baseline}">{format_number(value)}</text>'
