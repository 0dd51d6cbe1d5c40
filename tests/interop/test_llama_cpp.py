"""llama.cpp's server: a real tokenizer and a real prompt cache, which has no billed writes."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.installs import install_conda
from tests.support.process import serve
from tests.support.wire import request

from .expect import assert_marked
from .servers import run_peer
from .tiny_model import CONTEXT, write_tiny_model
from .user import ADAPTIVE, BUDGETED, CASES, MODES, Measurement, build_prompts

pytestmark = pytest.mark.interop

PACKAGE = "llama.cpp=9222=cpu*"
MODEL = "tiny"


def run_llama(folder, context):
    model_path = folder / "tiny.gguf"
    write_tiny_model(model_path)
    # Its threads spin while they wait, so on a busy machine one is faster than two.
    flags = f"-c {context} -np 1 --threads 1 --offline --chat-template chatml --metrics".split()
    return run_peer([install_conda(PACKAGE) / "llama-server", "-m", model_path, *flags], "/health")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with run_llama(tmp_path_factory.mktemp("llama"), CONTEXT) as url:
        yield url


@pytest.fixture(scope="module")
def measured(url, tmp_path_factory):
    shapes_path = tmp_path_factory.mktemp("llama") / "shapes.json"
    return Measurement(url, shapes_path, "--model", MODEL, "--no-cache-writes")


@pytest.fixture(scope="module")
def site(measured):
    with measured.serve() as site:
        yield site


def read_work_done(url):
    """Prompt tokens computed and tokens generated so far: a witness that is not `usage`."""
    text = httpx.get(f"{url}/metrics", trust_env=False, timeout=60).text
    names = ("prompt_tokens_total", "tokens_predicted_total")
    return [int(float(re.search(rf"^llamacpp:{name} (\S+)", text, re.MULTILINE)[1])) for name in names]


def test_measure_refuses_until_told_that_there_are_no_writes(url, tmp_path):
    refused = Measurement(url, tmp_path / "shapes.json", "--model", MODEL)
    assert refused.verdicts(MODEL) == {case: ["refused"] for case in CASES}, refused
    assert all("--no-cache-writes" in case["remedy"] for case in refused.cases), refused
    assert refused.exit_code == 1
    assert not refused.shapes_path.exists()


def test_measure_accepts_once_told(measured):
    assert measured.verdicts(MODEL) == {case: ["unseen/excluded"] for case in CASES}, measured
    assert measured.exit_code == 0


def test_the_probes_fit_a_small_context(tmp_path):
    with run_llama(tmp_path, 8192) as url:
        measured = Measurement(url, tmp_path / "shapes.json", "--model", MODEL, "--no-cache-writes")
    assert measured.verdicts(MODEL) == {case: ["unseen/excluded"] for case in CASES}, measured


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("thinking", [None, BUDGETED, ADAPTIVE], ids=["plain", "budgeted", "adaptive"])
def test_the_sdk_gets_the_true_counts(url, site, mode, thinking):
    share_read = {}
    for name, prompt in build_prompts().items():
        size = site.client.messages.count_tokens(model=MODEL, **prompt).input_tokens
        before = read_work_done(url)
        reply = site.ask(MODEL, prompt, mode, thinking)
        fresh, output = (now - then for now, then in zip(read_work_done(url), before, strict=True))
        assert_marked(reply, (fresh, 0, size - fresh, output), mode)
        share_read[name] = (size - fresh) / size
    # Even a cold prompt shares the chat template's first tokens.
    assert share_read["cold"] < 0.02 < share_read["mixed"] < 0.98 < share_read["warm"]


def test_check_is_clean_without_being_told_again(measured):
    checked = measured.check()
    assert (checked.exit_code, checked.changes) == (0, []), checked


def test_concurrent_streams_all_succeed(url):
    """The server promises keep-alive, and then closes the connection after each stream."""
    with serve("--upstream", url) as gateway, httpx.Client(trust_env=False, timeout=60) as http:

        def stream(_):
            return http.post(f"{gateway.url}/v1/messages", json=request(True, max_tokens=1)).status_code

        with ThreadPoolExecutor(4) as pool:
            assert Counter(pool.map(stream, range(400))) == {200: 400}
