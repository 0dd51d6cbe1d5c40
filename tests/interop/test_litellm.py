"""Releases of LiteLLM, each of which counts in its own way, before the same backends."""

import anthropic
import pytest

from .expect import assert_true_counts, assert_untouched
from .litellm_proxy import ANTHROPIC, BEDROCK, VLLM
from .user import ADAPTIVE, BUDGETED, CASES, MODES, Measurement, build_prompts

pytestmark = pytest.mark.interop

MODELS = ["openai", "gpt-5", VLLM, ANTHROPIC, BEDROCK]
BOTH, WRITES, NEITHER = "folded/folded", "folded/excluded", "excluded/excluded"
REFUSED, REJECTS = "refused", "rejects_thinking"

# In the order of CASES: JSON, stream, JSON with thinking, stream with thinking.
# gpt-5 with a thinking budget goes by the Responses API, where early releases lose cache counts.
VERDICTS = {
    "1.81.12": {
        "openai": [BOTH] * 4,
        "gpt-5": [BOTH, BOTH, REFUSED, REFUSED],
        VLLM: [BOTH, REFUSED, BOTH, REFUSED],  # Its streams report a constant.
        ANTHROPIC: [NEITHER] * 4,
        BEDROCK: [BOTH] * 4,
    },
    "1.88.6": {
        "openai": [WRITES, WRITES, REJECTS, REJECTS],
        "gpt-5": [WRITES, WRITES, REFUSED, REFUSED],
        VLLM: [WRITES] * 4,
        ANTHROPIC: [NEITHER] * 4,
        BEDROCK: [WRITES] * 4,
    },
    "1.91.0": {
        "openai": [NEITHER, NEITHER, REJECTS, REJECTS],
        "gpt-5": [NEITHER, NEITHER, REFUSED, REFUSED],
        VLLM: [NEITHER] * 4,
        ANTHROPIC: [NEITHER] * 4,
        BEDROCK: [NEITHER] * 4,
    },
    "1.108.22": {
        "openai": [NEITHER] * 4,
        "gpt-5": [NEITHER] * 4,
        VLLM: [NEITHER] * 4,
        ANTHROPIC: [NEITHER] * 4,
        BEDROCK: [NEITHER] * 4,
    },
}


@pytest.fixture(scope="module", params=VERDICTS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def measured(version, proxies, tmp_path_factory):
    flags = [f"--model={model}" for model in MODELS]
    # Release 1.81.12 answers 500 when the first requests of two `openai/` routes arrive together.
    return Measurement(proxies.get_url(version), tmp_path_factory.mktemp("litellm") / "shapes.json", *flags)


@pytest.fixture(scope="module")
def site(measured):
    with measured.serve() as site:
        yield site


@pytest.mark.parametrize("model", MODELS)
def test_measure_finds_how_the_route_counts(version, measured, model):
    found = measured.verdicts(model)
    assert list(found.values()) == [[verdict] for verdict in VERDICTS[version][model]], measured


def test_measure_pins_the_release_and_exits_1_for_a_refusal(version, measured):
    shaped = [case for case in measured.cases if case["status"] == "measured"]
    assert {case["headers"]["x-litellm-version"] for case in shaped} == {version}
    assert measured.exit_code == any(REFUSED in verdicts for verdicts in VERDICTS[version].values())


@pytest.mark.parametrize("thinking", [None, BUDGETED, ADAPTIVE], ids=["plain", "budgeted", "adaptive"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("model", MODELS)
def test_the_sdk_gets_the_true_counts_or_no_marker(version, site, backend, model, mode, thinking):
    verdict = VERDICTS[version][model][CASES.index((mode, bool(thinking)))]
    # On 1.81.12 and 1.108.22 this route takes only adaptive thinking, and that is what was measured.
    if verdict == REJECTS or (model, thinking) == ("openai", BUDGETED):
        with pytest.raises(anthropic.BadRequestError, match=r"reasoning[._]effort"):
            site.ask(model, build_prompts()["cold"], mode, thinking)
    elif verdict == REFUSED:
        assert_untouched(site, model, mode, thinking)
    else:
        assert_true_counts(site, backend, model, mode, thinking)


def test_check_is_clean(measured):
    checked = measured.check()
    assert (checked.exit_code, checked.changes) == (0, []), checked
