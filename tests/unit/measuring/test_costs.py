from tests.support.responses import record_response
from tests.support.wire import usage
from usage_gateway.measuring.costs import UNLISTED_RATES, bound_probe
from usage_gateway.measuring.probes.prompts import BUDGETED, build_short
from usage_gateway.measuring.traffic import TrafficCounter, add_up


def test_a_probe_reserves_its_longest_answer():
    probe = build_short("short", BUDGETED)
    reserved = bound_probe(probe, UNLISTED_RATES)
    # An unlisted model counts at $5 and $25 for a million tokens, which is 5 and 25 microdollars for one.
    assert reserved.microdollars == 5 * reserved.tokens + 25 * probe.options.max_tokens


def test_traffic_that_waited_for_the_ledger_is_added_up():
    counter = TrafficCounter()
    traffic = []
    for _ in range(3):
        counter.take(record_response(usage("100/0/0")))
        traffic += counter.drain()
    (total,) = add_up(traffic)
    assert (total.requests, total.tokens) == (3, (300, 0, 0, 6))
