"""A line on standard output is whole or absent."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.process import serve, wait_until

pytestmark = pytest.mark.slow

# Escaped, these make a line longer than a pipe takes at once.
LONG = "\U0001f600" * 256
FLAGS = ("--upstream", "http://127.0.0.1:9", "--ledger", "off", "--tenant-header", "x-tenant")


def send_refused_requests(gateway, count):
    """The gateway answers these itself, so the upstream is never called."""
    with httpx.Client(headers={"x-tenant": LONG.encode(), "session-id": LONG.encode()}) as client:
        for _ in range(count):
            assert client.get(f"{gateway.url}/nothing").status_code == 404


def test_two_gateways_share_a_slow_pipe():
    def read_slowly():
        pieces = []
        while piece := os.read(reader, 3000):
            pieces.append(piece)
            time.sleep(0.001)
        return b"".join(pieces)

    reader, writer = os.pipe()
    with (
        ThreadPoolExecutor() as pool,
        serve(*FLAGS, stdout=writer) as one,
        serve(*FLAGS, stdout=writer) as two,
    ):
        os.close(writer)
        output = pool.submit(read_slowly)
        list(pool.map(send_refused_requests, (one, two), (400, 400)))
        one.process.terminate()
        two.process.terminate()
        lines = output.result(60).splitlines()
    os.close(reader)
    assert min(map(len, lines)) > 4096
    assert len({json.loads(line)["id"] for line in lines}) == 800


@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_full_disk_fuses_no_lines(disk, mode):
    log = disk.folder / "usage.log"
    with log.open(mode) as file, serve(*FLAGS, stdout=file) as gateway:
        send_refused_requests(gateway, 5)
        wait_until(lambda: log.read_bytes().count(b"\n") == 5)
        disk.fill()
        while "being dropped" not in gateway.stderr:
            send_refused_requests(gateway, 5)
        disk.free()
        send_refused_requests(gateway, 5)
        gateway.process.terminate()
        gateway.process.wait(30)
    assert len([json.loads(line) for line in log.read_bytes().splitlines()]) >= 10
