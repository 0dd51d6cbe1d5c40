import base64
import socket
import ssl
import threading
import time
from contextlib import suppress

import pytest
import trustme

from tests.integration.conftest import assert_clean
from tests.integration.test_http import assert_an_early_refusal_is_heard
from tests.support.process import run_command, serve
from tests.support.sockets import ENDPOINTS, KEY, begin, build_request, connect, exchange, scripted_upstream

pytestmark = pytest.mark.slow  # each test starts a gateway with variables of its own

AUTHORITY = trustme.CA()
LOGIN = "Basic " + base64.b64encode(b"me:word").decode()


def build_server_context(name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.issue_cert(name).configure_cert(context)
    return context


def serve_tls(name):
    return scripted_upstream(build_server_context(name))


def tunnel(call):
    def copy(source, destination):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)

    call.server.received.append(call.headers)
    with socket.create_connection(("127.0.0.1", int(call.line.split()[1].rpartition(":")[2]))) as far:
        call.send(b"HTTP/1.1 200 OK\r\n\r\n")
        threading.Thread(target=copy, args=(far, call.connection), daemon=True).start()
        copy(call.connection, far)


@pytest.fixture
def trust():
    with AUTHORITY.cert_pem.tempfile() as path:
        yield {"SSL_CERT_FILE": path}


@pytest.mark.parametrize(
    ("name", "is_trusted", "status"),
    [("127.0.0.1", True, 200), ("127.0.0.1", False, 502), ("other.test", True, 502)],
)
def test_certificates_are_verified(trust, name, is_trusted, status):
    with (
        serve_tls(name) as upstream,
        serve("--upstream", upstream.url, env=trust if is_trusted else None) as gateway,
    ):
        answers = [exchange(gateway, build_request(path)) for path in ENDPOINTS]
        assert [(answer.status, b"certificate" in answer.body) for answer in answers] == [
            (status, status == 502)
        ] * 3
        assert len(upstream.requests) == (3 if status == 200 else 0)
        assert_clean(gateway)


@pytest.mark.parametrize(("no_proxy", "tunnels"), [("", 1), ("llm.test, 127.0.0.1", 0)])
def test_a_connect_proxy(trust, no_proxy, tunnels):
    with serve_tls("127.0.0.1") as upstream, scripted_upstream() as proxy:
        proxy.play(tunnel)
        env = trust | {"HTTPS_PROXY": proxy.url.replace("//", "//me:word@"), "NO_PROXY": no_proxy}
        with serve("--upstream", upstream.url, env=env) as gateway:
            assert [exchange(gateway, build_request(path)).status for path in ENDPOINTS] == [200] * 3
        assert [headers["proxy-authorization"] for headers in proxy.received] == [LOGIN] * tunnels
        assert KEY not in "".join(map(str, proxy.received))
        assert not any(headers["proxy-authorization"] for _, headers, _ in upstream.received)


def test_a_proxy_for_a_plain_upstream():
    with scripted_upstream() as proxy:
        env = {"HTTP_PROXY": proxy.url.replace("http://", "me:word@")}
        with serve("--upstream", "http://llm.test", env=env) as gateway:
            assert exchange(gateway, build_request()).status == 200
        [(line, headers, _)] = proxy.received
        assert (line, headers["proxy-authorization"]) == ("POST http://llm.test/v1/messages HTTP/1.1", LOGIN)


@pytest.mark.parametrize(
    "env", [{"SSL_CERT_FILE": "no-such.pem"}, {"HTTPS_PROXY": "socks5://me:word@127.0.0.1:1"}]
)
def test_a_bad_variable_stops_the_start(env):
    result = run_command("serve", "--upstream", "https://127.0.0.1:1", "--port", 0, env=env)
    [line] = result.stderr.splitlines()
    assert (result.returncode, *env.keys() & line.split()) == (2, *env)
    assert "word" not in line


def test_nothing_is_lost_when_the_upstream_closes(trust):
    body = bytes(range(256)) * 20_000

    def close(call):
        call.connection.unwrap()

    with serve_tls("127.0.0.1") as upstream, serve("--upstream", upstream.url, env=trust) as gateway:
        for path in ENDPOINTS[:2]:
            assert_an_early_refusal_is_heard(gateway, upstream, path)
        upstream.answer(b"HTTP/1.1 200 OK\r\n\r\n" + body, then=close)
        for _ in range(8):
            with connect(gateway, build_request("/v1/files")) as connection:
                answer, size = begin(connection), 0
                while piece := answer.read(65_536):
                    size += len(piece)
                    time.sleep(0.002)  # slowly, so that the gateway holds the upstream back
                assert size == len(body)
        assert_clean(gateway)
