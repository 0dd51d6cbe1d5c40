"""When a route is left alone, and for how long. No I/O."""

from collections.abc import Sequence

from ..ledger.routes import Hold, HoldCause
from ..ledger.schema import DAY_US
from ..measure.results import SHORT_CONTEXT, RouteResult
from ..shapes.signatures import Signature, read_signature
from .needs import Gap, Need

FIRST_WAIT_US, WAIT_FACTOR = 10_000_000, 3
# An upstream whose traits never settle must not be measured for each new one.
TRIES_FOR_NEW_SIGNATURES = 8
RECENT_US = 600_000_000


def is_held(need: Need, hold: Hold | None, now_us: int) -> bool:
    if hold is None:
        return False
    if hold.tries < TRIES_FOR_NEW_SIGNATURES and not all(_covers(hold, one) for one in need.signatures):
        return False
    # After an error the traffic so far is still worth settling. Otherwise only new traffic is worth a try.
    is_wanted = hold.cause == "error" or need.due or any(g.traffic.last_us > hold.tried_us for g in need.gaps)
    return now_us < hold.until_us or not is_wanted


def compute_wait_us(tries: int) -> int:
    return int(min(FIRST_WAIT_US * WAIT_FACTOR ** min(tries - 1, 20), DAY_US))


def decide_hold(
    need: Need, results: Sequence[RouteResult], left: Sequence[Gap], earlier: Hold | None, now_us: int
) -> Hold:
    """`left` are those of the need's gaps that remain. `earlier` is the hold of the last fruitless try."""
    if earlier and now_us > earlier.until_us + DAY_US:
        earlier = None
    tries, without_shape = earlier.tries + 1 if earlier else 1, [one for one in results if not one.shape]
    # A deployment that got its shape is not held back, so a withdrawal of that shape is mended at once.
    signatures = need._replace(gaps=left).signatures if left or without_shape else need.signatures
    for result in without_shape:
        signatures += [read_signature(dict(one.deployment), one.reported) for one in result.samples]
    identities = frozenset(one.identity for one in signatures) | (earlier.identities if earlier else set())
    keys = frozenset(key for one in signatures for key in one.usage_keys)
    keys |= earlier.usage_keys if earlier else set()

    def hold(cause: HoldCause, why: str) -> Hold:
        wait_us = DAY_US if cause == "unmeasurable" else compute_wait_us(tries)
        return Hold(cause, why, tries, now_us, now_us + wait_us, identities, keys)

    if lasting := [one for one in without_shape if _is_lasting(one)]:
        return hold("unmeasurable", _explain(lasting[0]))
    if without_shape:
        return hold("error", _explain(without_shape[0]))
    answered = {one.deployment for one in results}
    for gap in left:
        signature = gap.traffic.kind.signature
        goes_on = earlier and gap.traffic.last_us > max(earlier.tried_us, now_us - RECENT_US)
        if goes_on and signature and signature.pins in answered:
            return hold("unmeasurable", f"its traffic is not answered as the probes are ({gap.why})")
    return hold(
        "no_effect", "the probes did not meet what answered its traffic" if left else "it was just measured"
    )


def _covers(hold: Hold, signature: Signature) -> bool:
    return signature.identity in hold.identities and hold.usage_keys.issuperset(signature.usage_keys)


def _is_lasting(result: RouteResult) -> bool:
    return result.status != "failed" or (result.reason or "").startswith(SHORT_CONTEXT)


def _explain(result: RouteResult) -> str:
    return f"{result.reason}. To mend it: {result.remedy}" if result.remedy else str(result.reason)
