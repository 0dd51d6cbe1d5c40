"""Decides when a route that was just tried is not measured again, and for how long. No I/O."""

from collections.abc import Sequence

from msgspec import structs

from ..ledger.traffic import Backoff, BackoffCause
from ..records.clock import DAY_US
from ..shapes.signatures import Signature, read_signature
from .budget import CostsMoreThanClaimed
from .needs import Gap, Need
from .probes.driver import Measurement
from .probes.obstacles import Obstacle
from .probes.results import RouteResult

FIRST_WAIT_US = 10_000_000
WAIT_FACTOR = 3
# An upstream whose traits keep changing must not be measured for each new one.
TRIES_FOR_NEW_SIGNATURES = 8
RECENT_US = 600_000_000
UNFINISHED = ("error", "dearer")


def is_backing_off(need: Need, backoff: Backoff, now_us: int) -> bool:
    """Return whether the backoff still keeps this route from being measured.

    Responses of a kind that the last try did not see end it early, for the first few tries.
    """
    if backoff.tries < TRIES_FOR_NEW_SIGNATURES and not all(_covers(backoff, one) for one in need.signatures):
        return False
    # After an unfinished try the traffic so far is still worth settling. Otherwise it takes new traffic.
    is_wanted = (
        backoff.cause in UNFINISHED
        or need.due
        or any(g.traffic.last_us > backoff.tried_us for g in need.gaps)
    )
    return now_us < backoff.until_us or not is_wanted


def compute_wait_us(tries: int) -> int:
    """Return the wait after this many failed tries: 10 seconds, tripled each time, up to a day."""
    return int(min(FIRST_WAIT_US * WAIT_FACTOR ** min(tries - 1, 20), DAY_US))


def decide_backoff(
    need: Need, measurement: Measurement, left: Sequence[Gap], earlier: Backoff | None, now_us: int
) -> Backoff:
    """Return why and until when to leave a route alone, after a measurement that did not fix it.

    `left` holds the need's gaps that remain. `earlier` is the backoff of the previous such try.
    """
    results = measurement.results
    if earlier and now_us > earlier.until_us + DAY_US:
        earlier = None
    tries = earlier.tries + 1 if earlier else 1
    without_shape = [one for one in results if not one.shape]
    # The backoff skips a deployment that got its shape, so it is measured at once if that is withdrawn.
    signatures = need._replace(gaps=left).signatures if left or without_shape else need.signatures
    for result in without_shape:
        signatures += [read_signature(dict(one.deployment), one.reported) for one in result.samples]
    identities = frozenset(one.identity for one in signatures)
    keys = frozenset(key for one in signatures for key in one.usage_keys)
    if earlier:
        identities |= earlier.identities
        keys |= earlier.usage_keys

    def back_off(cause: BackoffCause, why: str, remedy: str | None = None) -> Backoff:
        """Return a backoff from now: a day for an unmeasurable route, and otherwise by the tries."""
        wait_us = DAY_US if cause == "unmeasurable" else compute_wait_us(tries)
        return Backoff(cause, why, tries, now_us, now_us + wait_us, identities, keys, remedy)

    if isinstance(measurement.stopped_by, CostsMoreThanClaimed):
        # The queue holds it back if it must. This wait is only for a cost that keeps growing.
        backoff = back_off("dearer", str(measurement.stopped_by))
        return structs.replace(backoff, until_us=backoff.until_us - FIRST_WAIT_US)
    if lasting := [one for one in without_shape if _is_lasting(one)]:
        return back_off("unmeasurable", str(lasting[0].reason), lasting[0].remedy)
    if without_shape:
        return back_off("error", str(without_shape[0].reason), without_shape[0].remedy)
    answered = {one.deployment for one in results}
    for gap in left:
        signature = gap.traffic.kind.signature
        goes_on = earlier and gap.traffic.last_us > max(earlier.tried_us, now_us - RECENT_US)
        if goes_on and signature and signature.pins in answered:
            return back_off("unmeasurable", f"its traffic is not answered as the probes are ({gap.why})")
    if left:
        return back_off("no_effect", "the probes did not meet what answered its traffic")
    return back_off("no_effect", "it was just measured")


def _covers(backoff: Backoff, signature: Signature) -> bool:
    """Return whether the backoff was made for responses with this signature."""
    return signature.identity in backoff.identities and backoff.usage_keys.issuperset(signature.usage_keys)


def _is_lasting(result: RouteResult) -> bool:
    """Return whether trying again soon would give the same result, unlike after a passing error."""
    return result.status != "failed" or result.obstacle is Obstacle.SHORT_CONTEXT
