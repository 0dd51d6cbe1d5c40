import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.records import build_record
from usage_gateway.records import new_series
from usage_gateway.records.metrics import Metrics

PROMETHEUS, CURL = "text/plain;version=0.0.4", "*/*"


@pytest.fixture
def metrics(monkeypatch):
    monkeypatch.setattr(new_series, "monotonic", lambda: 0)
    return Metrics()


@pytest.fixture
def scrape(metrics, monkeypatch):
    def scrape(second, accept=PROMETHEUS):
        monkeypatch.setattr(new_series, "monotonic", lambda: second)
        environ = {"REQUEST_METHOD": "GET", "PATH_INFO": "/metrics", "HTTP_ACCEPT": accept}
        families = text_string_to_metric_families(b"".join(metrics.serve(environ, lambda *_: None)).decode())
        samples = (one for family in families for one in family.samples if one.labels)
        return {(one.name, *one.labels.values()): one.value for one in samples}

    return scrape


def test_every_new_series_starts_at_zero_for_each_scraper_and_loses_nothing(metrics, scrape):
    assert scrape(10) == {}
    metrics.add_counters("cost_dollars", "", ["tenant"], {"new": 15.0})
    metrics.take(build_record(duration_ms=70, ttfb_ms=60, double_counted_tokens=90))
    totals = scrape(1000, CURL)
    assert totals["usage_gateway_cost_dollars_total", "new"] == 15
    assert scrape(2000) == scrape(2015) == scrape(2060) == dict.fromkeys(totals, 0)
    assert scrape(2075) == totals
    metrics.take(build_record(model="second"))
    later = scrape(2090)
    assert later["usage_gateway_records_total", "exact"] == 2
    assert later["usage_gateway_tokens_total", "input", "second"] == 0


@pytest.mark.parametrize(("second", "shown"), [(15, 0), (86_400, 1)])
def test_a_first_scrape_takes_only_a_young_gateways_totals_for_an_increase(metrics, scrape, second, shown):
    metrics.take(build_record())
    assert scrape(second)["usage_gateway_records_total", "exact"] == shown
