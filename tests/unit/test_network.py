import pytest

from usage_gateway.config.network import find_proxy

PROXY = "http://proxy.test:3128"


@pytest.fixture(autouse=True)
def _only_these_variables(monkeypatch):
    for scheme in ("http", "https", "all", "no"):
        for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY"):
            monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_exempt"),
    [
        ("10.0.0.0/8", "http://10.1.2.3:4000", True),
        ("10.0.0.0/8", "http://11.1.2.3", False),
        ("localhost, ::1", "http://[::1]:4000", True),
        ("[::1]", "http://[::1]", True),
        ("fd00::/8 other.test", "http://[fd12::1]", True),
        ("2.3", "http://10.1.2.3", False),
        (".LLM.test", "https://api.llm.test", True),
        ("llm.test", "https://llm.test", True),
        ("llm.test", "https://myllm.test", False),
        ("llm.test:4000", "http://llm.test:4000", True),
        ("llm.test:4000", "http://llm.test:5000", False),
        ("10.1.2.3:4000", "http://10.1.2.3:4000", True),
        ("*", "http://llm.test", True),
    ],
)
def test_no_proxy_works_as_in_curl(monkeypatch, no_proxy, url, is_exempt):
    monkeypatch.setenv("ALL_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert find_proxy(url) == (None if is_exempt else PROXY)


def test_a_schemes_own_proxy_wins_over_all_proxy(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "other.test:1")
    monkeypatch.setenv("https_proxy", PROXY)
    assert (find_proxy("https://llm.test"), find_proxy("http://llm.test")) == (PROXY, "http://other.test:1")
