"""When a route is left alone, and for how long. No I/O."""

from collections.abc import Sequence

from ..ledger.routes import DAY_US, Hold
from ..measure.results import SHORT_CONTEXT, RouteResult
from ..shapes.signatures import Signature, read_signature
from .needs import Gap, Need

FIRST_WAIT_US, WAIT_FACTOR = 10_000_000, 3
# An upstream whose traits never settle must not be measured for each new one.
TRIES_FOR_NEW_SIGNATURES = 8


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
    """For a measurement that left gaps, failed, or changed nothing. `left` are the gaps that remain."""
    if earlier and now_us > earlier.until_us + DAY_US:
        earlier = None
    tries = earlier.tries + 1 if earlier else 1
    signatures = need.signatures + [gap.traffic.kind.signature for gap in left if gap.traffic.kind.signature]
    signatures += [
        read_signature(dict(sample.deployment), sample.reported) for one in results for sample in one.samples
    ]
    identities = frozenset(one.identity for one in signatures) | (earlier.identities if earlier else set())
    keys = frozenset(key for one in signatures for key in one.usage_keys)
    keys |= earlier.usage_keys if earlier else set()
    wait_us, facts = compute_wait_us(tries), (identities, keys)

    without_shape = [one for one in results if not one.shape]
    if lasting := [one for one in without_shape if _is_lasting(one)]:
        return Hold("unmeasurable", _explain(lasting[0]), tries, now_us, now_us + DAY_US, *facts)
    if without_shape:
        return Hold("error", _explain(without_shape[0]), tries, now_us, now_us + wait_us, *facts)
    answered = {one.deployment for one in results}
    for gap in left:
        if (signature := gap.traffic.kind.signature) and signature.pins in answered and earlier:
            why = f"its traffic is answered in another way than the probes are ({gap.why})"
            return Hold("unmeasurable", why, tries, now_us, now_us + DAY_US, *facts)
    why = "the probes did not meet what answered its traffic" if left else "it was measured a moment ago"
    return Hold("no_effect", why, tries, now_us, now_us + wait_us, *facts)


def _covers(hold: Hold, signature: Signature) -> bool:
    return signature.identity in hold.identities and hold.usage_keys.issuperset(signature.usage_keys)


def _is_lasting(result: RouteResult) -> bool:
    return result.status != "failed" or (result.reason or "").startswith(SHORT_CONTEXT)


def _explain(result: RouteResult) -> str:
    return f"{result.reason}. To mend it: {result.remedy}" if result.remedy else str(result.reason)
