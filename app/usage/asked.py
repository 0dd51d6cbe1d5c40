"""The options of a request that affect its price. The response does not always repeat them."""

from msgspec import Struct

# The values of tier, speed, region, completion window and payer that mean the standard price.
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
    """The price options that a request asked for. Each is None or empty at the standard price."""

    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    cache_ttl: str | None = None  # only if it is given in hours, such as "1h"
    completion_window: str | None = None
    bill_to: str | None = None
    tools: tuple[str, ...] = ()  # the names of server-side tools, and of other billed extras


UNREAD = Asked(tools=("a request that can't be read",))  # it may have asked for anything
