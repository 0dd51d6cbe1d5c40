"""Ollama: a real tokenizer, no cache counts, and a context past which it cuts a prompt without a word."""

import subprocess

import httpx
import pytest

from tests.support.installs import install_conda
from tests.support.process import bare_environment, find_free_port

from .expect import assert_marked
from .servers import run_peer
from .tiny_model import write_tiny_model
from .user import BUDGETED, CASES, MODES, QUESTION, Measurement, build_block, build_prompt

pytestmark = pytest.mark.interop

PACKAGE = "ollama=0.24=cpu*"
CONTEXTS = {"usual": 4096, "cramped": 1024, "tiny": 512}  # The probes overflow all three.
MODELFILE = """FROM ./tiny.gguf
TEMPLATE "{{{{ .System }}}} {{{{ .Prompt }}}}"
PARAMETER num_thread 1
PARAMETER num_ctx {context}
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    ollama, folder, port = (
        install_conda(PACKAGE) / "ollama",
        tmp_path_factory.mktemp("ollama"),
        find_free_port(),
    )
    env = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    write_tiny_model(folder / "tiny.gguf")
    with run_peer([ollama, "serve"], "/", port=port, env=env) as url:
        for model, context in CONTEXTS.items():
            (folder / "Modelfile").write_text(MODELFILE.format(context=context))
            options = {"cwd": folder, "env": bare_environment(folder) | env, "capture_output": True}
            subprocess.run([ollama, "create", model], check=True, timeout=60, **options)
        yield url


@pytest.fixture(scope="module")
def measured(url, tmp_path_factory):
    return Measurement(url, tmp_path_factory.mktemp("ollama") / "shapes.json", "--model=usual", "--no-cache")


def count_natively(url, model, system):
    """The prompt's size by Ollama's own API: a witness that is not `usage`."""
    request = {
        "model": model,
        "system": system,
        "prompt": QUESTION,
        "stream": False,
        "options": {"num_predict": 1},
    }
    return httpx.post(f"{url}/api/generate", json=request, trust_env=False, timeout=60).json()[
        "prompt_eval_count"
    ]


def test_measure_refuses_until_told_that_there_is_no_cache(url, tmp_path):
    refused = Measurement(url, tmp_path / "shapes.json", "--model=usual")
    assert refused.verdicts("usual") == {case: ["refused"] for case in CASES}, refused
    assert all("--no-cache" in case["remedy"] for case in refused.cases), refused


def test_measure_accepts_once_told(measured):
    assert measured.verdicts("usual") == {case: ["unseen/unseen"] for case in CASES}, measured
    assert measured.exit_code == 0


def test_check_is_clean_without_being_told_again(measured):
    checked = measured.check()
    assert (checked.exit_code, checked.changes) == (0, []), checked


@pytest.mark.parametrize("mode", MODES)
def test_the_sdk_gets_the_true_counts(url, measured, mode):
    """A stream starts with an estimate. A long prompt with no cache activity is no cause for doubt here."""
    with measured.serve() as site:
        for words, thinking in [(4, None), (4, BUDGETED), (1100, None)]:
            block = build_block(words)
            reply = site.ask("usual", build_prompt([block]), mode, thinking)
            size = count_natively(url, "usual", block["text"])
            assert_marked(reply, (size, 0, 0, reply.usage.output_tokens), mode)


def test_measure_fits_a_cramped_context_or_names_it_as_the_cause(url, tmp_path):
    measured = Measurement(url, tmp_path / "shapes.json", "--model=cramped", "--no-cache")
    for case in measured.cases:
        assert case["status"] == "measured" or "context" in case["reason"], measured


def test_a_context_that_cuts_even_the_medium_probe_is_named(url, tmp_path):
    measured = Measurement(url, tmp_path / "shapes.json", "--model=tiny", "--no-cache")
    assert measured.verdicts("tiny") == {case: ["failed"] for case in CASES}, measured
    for case in measured.cases:
        assert "context is too short" in case["reason"] and "OLLAMA_CONTEXT_LENGTH" in case["remedy"]
