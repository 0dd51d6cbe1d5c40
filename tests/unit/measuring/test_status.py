"""`shapes` says what is true now."""

import json

from msgspec import structs

from tests.support.measuring import deployment, dropping
from tests.support.wire import MODEL, READ
from usage_gateway.cli.main import main
from usage_gateway.demo.simulator import Simulator, fold
from usage_gateway.measuring.probes.fit import Declaration
from usage_gateway.records.clock import format_time

from .site import DAY, HOUR, SECOND


def mark(site):
    site.ask()
    site.work()
    site.now += DAY
    assert site.ask() == "normalized"


def test_a_route_whose_shape_was_replaced_is_marked_since_then(site):
    mark(site)
    site.upstream.put(Simulator(fold()))
    site.work(HOUR)
    assert (site.show().is_marked, site.show().since) == (True, format_time(site.now))


def test_a_route_whose_shape_was_disproved_is_not_marked(site):
    mark(site)
    site.upstream.put(Simulator(dropping(READ)))
    site.work(HOUR)
    assert not site.show().is_marked
    assert "reads lost" in site.show().next_step


def test_a_route_whose_word_was_taken_back_is_not_marked(site):
    site.upstream.put(Simulator(has_writes=False))
    site.tables.declare(site.database, MODEL, Declaration(no_cache_writes=True))
    mark(site)
    site.tables.take_declaration_back(site.database, MODEL)
    site.now += SECOND
    assert not site.show().is_marked


def test_a_deployment_that_probes_found_gone_does_not_speak_for_its_route(site):
    site.upstream.put(deployment("gone"))
    site.ask()
    site.upstream.put(deployment("new"))
    site.work(SECOND)
    assert site.ask() == "normalized"
    assert site.show().is_marked


def test_a_response_that_was_cut_before_the_measurement_does_not_speak_for_its_route(site):
    site.ask()
    [whole] = site.tables.traffic.read_traffic(site.database)
    site.database.query("DELETE FROM traffic")
    cut = structs.replace(whole, kind=structs.replace(whole.kind, signature=None))
    site.tables.traffic.add_traffic(site.database, [cut])
    assert site.work(SECOND)
    assert site.show().is_marked


def test_a_backoff_that_is_over_names_no_time_in_the_past(site):
    site.upstream.put(deployment("a"))
    site.ask()
    site.upstream.put(deployment("b"))
    site.work(SECOND)
    assert "is tried again from" in site.show().next_step
    site.now += HOUR
    assert "waits for its next request" in site.show().next_step


def test_a_route_that_was_not_used_for_a_week_is_listed_only_by_name(site, ledger_flag, capsys):
    def list_models(*flags):
        assert main(["shapes", "--json", "--ledger", ledger_flag, *flags]) == 0
        return [(one["model"], one["share"]) for one in json.loads(capsys.readouterr().out)["routes"]]

    site.now -= 8 * DAY
    site.ask("gone")
    site.now += 7 * DAY
    site.ask()
    assert list_models() == [(MODEL, 1)]
    assert list_models("--model", "gone") == [("gone", 0.5)]
