"""Who gets in, and with what."""

import asyncio
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from types import SimpleNamespace

import pytest
from fastapi import HTTPException

from usage_gateway.cli.main import main
from usage_gateway.config.errors import SetupError
from usage_gateway.dashboard import gate, viewers
from usage_gateway.dashboard.viewers import OPERATOR, SESSION_SECONDS, Tokens, Viewer

from .company import ACCENTED_KEY, CALLER_KEY, FIFTEEN, MONTH, SIXTEEN
from .served import OPERATOR_KEY, OPERATOR_PAGES, ROUTES, Page, hash_key


def read_status(dashboard, key=None, cookie=None):
    """Return 200 for the operator, 403 for another viewer and 401 for nobody."""
    return dashboard.get("routes", key, cookie).status_code


def replace_contents(token, old, new):
    purpose, contents, signature = token.split(".")
    decoded = urlsafe_b64decode(contents + "==")
    assert old in decoded
    return f"{purpose}.{urlsafe_b64encode(decoded.replace(old, new)).decode().rstrip('=')}.{signature}"


@pytest.mark.parametrize("route", ROUTES)
def test_nobody_gets_a_sign_in_page_or_a_401(dashboard, route):
    response = dashboard.get(route, month=MONTH)
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    if route == "api/report":
        assert response.json().keys() == {"error"}
    else:
        assert "password" in Page(response).list_values("type")
    assert "search" not in response.text


@pytest.mark.parametrize("route", OPERATOR_PAGES)
@pytest.mark.parametrize("viewer", ["team", "caller"])
def test_the_operators_pages_are_refused_to_others(dashboard, keys, viewer, route):
    response = dashboard.get(route, cookie=dashboard.sign_in(keys[viewer]), month=MONTH)
    assert response.status_code == 403
    assert "hidden-" not in response.text


def test_only_the_health_check_is_open(dashboard):
    assert dashboard.get("healthz").text == "ok"
    for route in ("docs", "openapi.json", "table/", "dashboard.css", "%2e%2e/ledger.db"):
        assert dashboard.get(route, OPERATOR_KEY).status_code == 404
    assert dashboard.send("POST", "api/report", OPERATOR_KEY).status_code == 405


@pytest.mark.parametrize(("viewer", "status"), [("operator", 200), ("team", 403)])
def test_a_link_becomes_a_cookie_and_leaves_the_address(dashboard, keys, viewer, status):
    response = dashboard.get(f"sign-in?key={keys[viewer]}")
    assert (response.status_code, response.headers["location"]) == (303, "./")
    assert read_status(dashboard, cookie=response.cookies["ugw_session"]) == status


def test_forged_and_altered_links_are_refused(dashboard, keys):
    link = keys["team"]
    unsigned = link.rpartition(".")[0]
    for forged in (
        replace_contents(link, b"search", b"hidden-team"),
        Tokens("an earlier key of the operator").make_link("search"),
        link[:-1],
        link + "0",
        unsigned,
        unsigned + ".",
        unsigned + ".é",
        "..",
        dashboard.sign_in(OPERATOR_KEY),  # a cookie is no link
    ):
        response = dashboard.get(f"sign-in?key={forged}")
        assert (response.status_code, "set-cookie" in response.headers) == (401, False)
        assert read_status(dashboard, forged) == 401


def test_forged_and_altered_cookies_are_refused(dashboard, keys):
    cookie = dashboard.sign_in(keys["team"])
    for forged in (
        replace_contents(cookie, b'"search"', b"null"),
        Tokens("an earlier key of the operator").make_session(OPERATOR),
        cookie[:-1],
        cookie.rpartition(".")[0] + ".",
        keys["team"],  # a link is no cookie
        keys["team"].replace("team.", "session."),
        OPERATOR_KEY,
        CALLER_KEY,
        "",
    ):
        assert read_status(dashboard, cookie=forged) == 401


def test_links_and_cookies_outlast_a_restart_with_the_same_key(dashboard, keys):
    restarted = Tokens(OPERATOR_KEY)
    assert restarted.read_link(keys["team"]) == Viewer(tenant="search")
    assert restarted.read_session(dashboard.sign_in(CALLER_KEY)) == Viewer(key_hash=hash_key(CALLER_KEY))


@pytest.mark.parametrize(("age", "status"), [(SESSION_SECONDS - 600, 200), (SESSION_SECONDS + 1, 401)])
def test_a_cookie_ends_after_a_week(dashboard, monkeypatch, age, status):
    cookie = dashboard.sign_in(OPERATOR_KEY)
    monkeypatch.setattr(viewers, "time", SimpleNamespace(time=lambda: time.time() + age))
    assert read_status(dashboard, cookie=cookie) == status


def test_signing_out_ends_that_cookie_and_no_other(dashboard):
    first, second = dashboard.sign_in(OPERATOR_KEY), dashboard.sign_in(OPERATOR_KEY)
    assert "Max-Age=0" in dashboard.send("POST", "sign-out", cookie=first).headers["set-cookie"]
    assert [read_status(dashboard, cookie=one) for one in (first, second)] == [401, 200]
    assert dashboard.send("POST", "sign-out").status_code == 303


@pytest.mark.parametrize(
    ("key", "is_let_in"),
    [
        (SIXTEEN, True),
        (ACCENTED_KEY, True),
        (FIFTEEN, False),  # although the ledger has it
        ("sk-a-key-that-made-no-request", False),
        (hash_key(CALLER_KEY), False),
        (OPERATOR_KEY[:-1], False),
    ],
)
def test_a_key_must_be_long_and_in_the_ledger(dashboard, key, is_let_in):
    assert read_status(dashboard, key) == (403 if is_let_in else 401)
    response = dashboard.send("POST", "sign-in", data={"key": f" {key}\n"})  # as it may be pasted
    assert response.status_code == (303 if is_let_in else 401)
    assert key not in response.text


def test_an_api_key_is_not_taken_from_an_address_nor_put_into_one(dashboard):
    for route in ("sign-in", "", "api/report"):
        response = dashboard.get(f"{route}?key={CALLER_KEY}")
        assert (response.status_code, CALLER_KEY in response.text) == (401, False)
    for route in ("", "api/report"):
        assert CALLER_KEY not in dashboard.get(f"{route}?month={MONTH}&key={CALLER_KEY}", CALLER_KEY).text


@pytest.mark.parametrize("key", [OPERATOR_KEY, CALLER_KEY])
def test_a_cookie_does_not_hold_the_key(dashboard, key):
    cookie = dashboard.sign_in(key)
    assert key not in cookie + urlsafe_b64decode(cookie.split(".")[1] + "==").decode()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_cookies_and_links_follow_the_proxys_scheme(dashboard, scheme):
    headers = {"X-Forwarded-Proto": scheme, "Host": "costs.example"}
    response = dashboard.send("POST", "sign-in", headers=headers, data={"key": CALLER_KEY})
    flags = {*response.headers["set-cookie"].lower().split("; ")}
    assert flags >= {"httponly", "samesite=lax"}
    assert ("secure" in flags) == (scheme == "https")
    links = dashboard.send("GET", f"links?month={MONTH}", OPERATOR_KEY, headers=headers)
    assert f"{scheme}://costs.example/sign-in?key=" in links.text


@pytest.mark.parametrize("route", ["sign-in", "routes", "table?page=0", "api/report", "nowhere"])
def test_no_answer_can_be_framed_or_cached(dashboard, route):
    headers = dashboard.get(route, OPERATOR_KEY).headers
    assert {"frame-ancestors 'none'", "default-src 'none'"} <= {
        *headers["content-security-policy"].split("; ")
    }
    assert headers["x-frame-options"] == "DENY"
    assert headers["cache-control"] == "no-store"
    assert headers["referrer-policy"] == "no-referrer"


@pytest.mark.parametrize("route", ["sign-in", "sign-out"])
def test_a_form_from_another_site_or_a_huge_one_is_refused(dashboard, route):
    foreign = {"Sec-Fetch-Site": "cross-site"}
    assert dashboard.send("POST", route, headers=foreign, data={"key": OPERATOR_KEY}).status_code == 403
    assert dashboard.send("POST", route, data={"key": "k" * 20_000}).status_code == 413


@pytest.mark.parametrize(
    ("asked", "reached"),
    [("./table?by=user", "./table?by=user"), ("https://other.example/", "./"), (".//other.example", "./")],
)
def test_signing_in_leads_to_the_page_that_was_asked_for_and_never_to_another_site(dashboard, asked, reached):
    assert 'value="./table?by=user"' in dashboard.send("GET", "table?by=user").text
    answer = dashboard.send("POST", "sign-in", data={"key": OPERATOR_KEY, "next": asked})
    assert answer.headers["location"] == reached


@pytest.fixture
def pauses(monkeypatch):
    """Each pause after a wrong key is noted, and lasts until the test sets `end`."""
    pauses = SimpleNamespace(count=0, end=asyncio.Event())

    async def pause(seconds):
        pauses.count += 1
        await pauses.end.wait()

    monkeypatch.setattr(gate, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": pause}))
    return pauses


@pytest.mark.anyio
async def test_a_wrong_key_holds_up_its_own_address_and_no_other(company, pauses, monkeypatch):
    monkeypatch.setattr(gate, "QUEUE_SECONDS", 0.05)
    entrance = gate.Gate(OPERATOR_KEY, company["ledger"])
    guess = asyncio.create_task(entrance.admit("wrong", gate.Address("first")))
    await asyncio.sleep(0)
    with pytest.raises(HTTPException) as refusal:  # or a guesser would know a right key by its speed
        await entrance.admit(OPERATOR_KEY, gate.Address("first"))
    assert (refusal.value.status_code, refusal.value.headers) == (429, {"Retry-After": "60"})
    assert await entrance.admit(OPERATOR_KEY, gate.Address("second")) == OPERATOR
    pauses.end.set()
    assert await guess is None
    assert await entrance.admit(OPERATOR_KEY, gate.Address("first")) == OPERATOR
    assert pauses.count == 1


@pytest.mark.anyio
async def test_behind_a_proxy_a_wrong_key_holds_up_the_others_only_briefly(company, monkeypatch):
    monkeypatch.setattr(gate, "QUEUE_SECONDS", 0.05)
    pauses = SimpleNamespace(lengths=[], end=asyncio.Event())

    async def pause(seconds):
        pauses.lengths.append(seconds)
        if seconds == gate.WRONG_KEY_SECONDS:
            await pauses.end.wait()

    monkeypatch.setattr(gate, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": pause}))
    entrance = gate.Gate(OPERATOR_KEY, company["ledger"])
    guess = asyncio.create_task(entrance.admit("wrong", gate.Address("proxy", "first")))
    await asyncio.sleep(0)
    with pytest.raises(HTTPException):
        await entrance.admit(OPERATOR_KEY, gate.Address("proxy", "first"))
    monkeypatch.setattr(gate, "QUEUE_SECONDS", 60)  # the next one may have to wait for the proxy's turn
    assert await entrance.admit(OPERATOR_KEY, gate.Address("proxy", "second")) == OPERATOR
    pauses.end.set()
    assert await guess is None
    assert pauses.lengths == [gate.WRONG_KEY_PROXY_SECONDS, gate.WRONG_KEY_SECONDS]


@pytest.mark.anyio
async def test_guesses_are_slowed_also_while_the_ledger_is_away(tmp_path, pauses):
    pauses.end.set()
    with pytest.raises(SetupError, match="no such file"):
        await gate.Gate(OPERATOR_KEY, tmp_path / "missing.db").admit(
            "a guess at the operator's key", gate.Address("")
        )
    assert pauses.count == 1


def test_a_short_operator_key_is_refused_and_not_printed(monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("UGW_DASHBOARD_KEY", "hunter2")
    assert main(["dashboard", "--port", "0"]) == 2
    message = capsys.readouterr().err
    assert "at least 16 characters" in message and "hunter2" not in message
