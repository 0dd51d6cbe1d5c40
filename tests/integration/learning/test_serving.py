"""The real command, with the key, before the simulator."""

from tests.support.learning import KEY, WITH_KEY, ask, read_metric, run_upstream
from tests.support.ledgers import open_ledger, read_ledger
from tests.support.measuring import deployment
from tests.support.process import serve, wait_until


def test_a_route_is_measured_from_its_traffic_and_again_when_its_pins_change(ledger_flag):
    first = deployment("first")
    with run_upstream(first) as upstream:
        flags = ("--upstream", upstream.url, "--ledger", ledger_flag, "--metrics-port", 0)
        with serve(*flags, env=WITH_KEY) as gateway:
            assert not ask(gateway, upstream, stream=True)
            wait_until(lambda: read_metric(gateway, "shapes") == 1)
            assert ask(gateway, upstream, stream=True)
            assert {(one["stream"], "thinking" in one) for one in upstream.probes if "system" in one} == {
                (True, False)
            }

            upstream.put(deployment("second"))
            assert not ask(gateway, upstream, stream=True)
            wait_until(lambda: read_metric(gateway, "shapes") == 2)
            assert ask(gateway, upstream, stream=True)
            upstream.put(first)
            assert ask(gateway, upstream, stream=True)

            wait_until(lambda: read_metric(gateway, "measure_budget_used_tokens") == upstream.probe_tokens)
            assert read_metric(gateway, "measure_budget_tokens") == 2_000_000
            assert read_metric(gateway, "measurements_total") == 2
            assert read_metric(gateway, "unmarked_routes") == 0
            records = gateway.log(len(upstream.truths))
            assert sum(one["tenant"] == "usage-gateway" for one in records) == len(upstream.probes)
            wait_until(lambda: sum(one["complete"] for one in read_ledger(ledger_flag)) == len(records))
            assert "Measuring is under way" in gateway.stderr
            assert "usage-gateway measure" not in gateway.stderr
            assert "not a setting" not in gateway.stderr
            with open_ledger(ledger_flag) as database:
                rows = [database.query(f"SELECT * FROM {one}") for one in ("records", "shapes", "traffic")]
            assert KEY not in gateway.stderr + gateway.stdout + str(rows)
