"""What a request asks for that sets its price. An answer does not always say how that went."""

from msgspec import Struct

# A tier, a speed, a region, a completion window or a payer that has the usual price.
STANDARD_TERMS = (
    None,
    "auto",
    "default",
    "global",
    "not_available",
    "on_demand",
    "self",
    "soonest",
    "standard",
    "standard_only",
)


class Asked(Struct, frozen=True, omit_defaults=True, gc=False):
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    cache_ttl: str | None = None  # a lifetime of hours, such as "1h"
    completion_window: str | None = None
    bill_to: str | None = None
    tools: tuple[str, ...] = ()  # those that the seller runs, and other extras that it bills, by name


UNREAD = Asked(tools=("a request that can't be read",))  # it may have asked for anything
