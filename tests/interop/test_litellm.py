"""Three releases of LiteLLM, each of which counts in its own way, before one backend."""

from types import SimpleNamespace

import anthropic
import pytest

from .expect import assert_true_counts, assert_untouched
from .litellm_proxy import deploy, run_litellm
from .user import ADAPTIVE, BUDGETED, CASES, Measurement, ask, build_prompts, connect

pytestmark = pytest.mark.interop

ROUTES = ["openai/m", "hosted_vllm/m", "openai/gpt-5"]
BOTH, WRITES, NEITHER = "folded/folded", "folded/excluded", "excluded/excluded"
REFUSED, REJECTS = "refused", "rejects_thinking"

# In the order of CASES: JSON, stream, JSON with thinking, stream with thinking.
# gpt-5 with a thinking budget goes by the Responses API, and loses cache counts on the way back.
VERDICTS = {
    "1.81.12": {
        "openai/m": [BOTH, BOTH, BOTH, BOTH],
        "hosted_vllm/m": [BOTH, REFUSED, BOTH, REFUSED],  # its streams report a constant
        "openai/gpt-5": [BOTH, BOTH, REFUSED, REFUSED],
    },
    "1.88.6": {
        "openai/m": [WRITES, WRITES, REJECTS, REJECTS],
        "hosted_vllm/m": [WRITES, WRITES, WRITES, WRITES],
        "openai/gpt-5": [WRITES, WRITES, REFUSED, REFUSED],
    },
    "1.91.0": {
        "openai/m": [NEITHER, NEITHER, REJECTS, REJECTS],
        "hosted_vllm/m": [NEITHER, NEITHER, NEITHER, NEITHER],
        "openai/gpt-5": [NEITHER, NEITHER, REFUSED, REFUSED],
    },
}


def name_model(route):
    return route.replace("/", "-")


@pytest.fixture(scope="module", params=VERDICTS)
def site(request, backend_url, tmp_path_factory):
    version, shapes_path = request.param, tmp_path_factory.mktemp("litellm") / "shapes.json"
    with run_litellm(version, [deploy(name_model(route), route, backend_url) for route in ROUTES]) as url:
        measured = Measurement(url, shapes_path, *(f"--model={name_model(route)}" for route in ROUTES))
        with measured.serve() as gateway, connect(gateway.url) as client, connect(url) as direct:
            yield SimpleNamespace(version=version, measured=measured, client=client, direct=direct)


@pytest.mark.parametrize("route", ROUTES)
def test_measure_finds_how_the_route_counts(site, route):
    found = site.measured.verdicts(name_model(route))
    assert list(found.values()) == [[verdict] for verdict in VERDICTS[site.version][route]], site.measured


def test_measure_pins_the_release_and_exits_1_for_the_refusals(site):
    measured = [case for case in site.measured.cases if case["status"] == "measured"]
    assert {case["headers"]["x-litellm-version"] for case in measured} == {site.version}
    assert site.measured.exit_code == 1


@pytest.mark.parametrize("thinking", [None, BUDGETED, ADAPTIVE], ids=["plain", "budgeted", "adaptive"])
@pytest.mark.parametrize("mode", ["json", "stream"])
@pytest.mark.parametrize("route", ROUTES)
def test_the_sdk_gets_the_true_counts_or_no_marker(site, backend, route, mode, thinking):
    model, verdict = name_model(route), VERDICTS[site.version][route][CASES.index((mode, bool(thinking)))]
    # On 1.81.12 this route takes only adaptive thinking, and that is what was measured.
    if verdict == REJECTS or (route, thinking) == ("openai/m", BUDGETED):
        with pytest.raises(anthropic.BadRequestError, match="reasoning_effort"):
            ask(site.client, model, build_prompts()["cold"], mode, thinking)
    elif verdict == REFUSED:
        assert_untouched(site.client, site.direct, model, mode, thinking)
    else:
        assert_true_counts(site.client, backend, model, mode, thinking)


def test_check_is_clean(site):
    checked = site.measured.check()
    assert (checked.exit_code, checked.changes) == (0, []), checked
