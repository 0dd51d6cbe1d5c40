"""Reaches one worker of a gateway, which the kernel otherwise chooses."""

import http.client
import json
import socket
from contextlib import suppress

import psutil

from . import wire
from .measuring import build_block
from .process import wait_until


def find_holders(gateway):
    """The worker that has accepted each connection, by the client's port."""
    return {
        one.raddr.port: worker
        for worker in gateway.list_workers()
        for one in worker.net_connections("tcp4")
        if one.raddr and one.laddr.port == gateway.address[1]
    }


def connect_to(gateway, worker):
    """A keep-alive connection."""
    for _ in range(200):
        connection = http.client.HTTPConnection(*gateway.address, timeout=20)
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        if find_holders(gateway)[connection.sock.getsockname()[1]] == worker:
            return connection
        connection.close()
    raise AssertionError(f"no connection reached {worker}")


def connect_to_each(gateway):
    return [connect_to(gateway, worker) for worker in gateway.list_workers()]


def post(connection, model=wire.MODEL, stream=False):
    """Returns the response, with its body unread."""
    request = wire.request(stream, system=[build_block(1200)]) | {"model": model}
    connection.request("POST", "/v1/messages", json.dumps(request))
    return connection.getresponse()


def is_marked(connection, model=wire.MODEL):
    response = post(connection, model)
    assert response.status == 200
    return wire.MARKER.encode() in response.read()


def is_refusing(gateway):
    with socket.socket() as probe:
        return probe.connect_ex(gateway.address) != 0


def has_ended(process):
    """In a container, nobody may reap an orphan."""
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def wait_for_new_worker(gateway, known):
    """It may not have started to serve yet."""
    return wait_until(lambda: set(gateway.list_workers()) - set(known)).pop()
