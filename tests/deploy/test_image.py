"""Builds the Dockerfile and runs the image, with no engine and no registry. Needs root."""

import asyncio
import json
import os
import signal
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support import wire
from tests.support.installs import claim
from tests.support.process import find_free_port, wait_until
from usage_gateway.demo.background import run_app

from .tools import ROOT, run, tool

pytestmark = pytest.mark.deploy

BASE, IMAGE, CONTAINER = "localhost/base", "localhost/usage-gateway", "gateway"
CHROOT = ["--isolation", "chroot"]
USER_ID = 10001


def install_debian():
    with claim("bookworm") as (folder, is_new):
        root = folder / "root"
        if is_new:
            packages = "--include=python3,python3-venv,ca-certificates"
            run("debootstrap", "--variant=minbase", packages, "bookworm", root)
            # vfs copies the whole base for each container.
            run(
                "rm",
                "-rf",
                *(root / part for part in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc")),
            )
            # debootstrap copies these two from the host.
            for name in ("hostname", "resolv.conf"):
                (root / "etc" / name).write_text("")
    return root


class Image:
    def __init__(self, folder):
        self.folder = folder
        self.buildah = ["buildah", "--storage-driver", "vfs"]
        self.buildah += ["--root", str(folder / "storage"), "--runroot", str(folder / "run")]

    def build(self):
        base = run(*self.buildah, "from", "scratch").strip()
        run(*self.buildah, "add", base, install_debian(), "/")
        run(*self.buildah, "commit", "--rm", base, BASE)

        # pip trusts what this host trusts. Mounts leave nothing of that in a layer.
        (self.folder / "pip.conf").write_text("[global]\ncert = /run/ca.crt\n")
        flags = ["-v", f"{self.folder}/pip.conf:/etc/pip.conf:ro"]
        flags += ["-v", f"{ssl.get_default_verify_paths().cafile}:/run/ca.crt:ro"]
        # The OCI format has no health check.
        flags += ["--format", "docker", "--pull-never", "--build-arg", f"BASE_IMAGE={BASE}"]
        run(*self.buildah, "build", *CHROOT, *flags, "-t", IMAGE, ROOT)

        self.config = json.loads(run(*self.buildah, "inspect", "--type", "image", IMAGE))["Docker"]["config"]
        run(*self.buildah, "from", "--pull-never", "--name", CONTAINER, IMAGE)
        self.files = Path(run(*self.buildah, "mount", CONTAINER).strip())
        (self.folder / "shapes").mkdir()
        (self.folder / "empty").mkdir()

    def command(self, *arguments, **env):
        flags = [f"--env={name}={value}" for name, value in env.items()]
        flags += ["-v", f"{self.folder}/shapes:/etc/usage-gateway:ro"]
        # buildah has no --read-only, so the folders that anyone may write to are covered instead.
        for path in ("/tmp", "/var/tmp", "/run/lock"):
            flags += ["-v", f"{self.folder}/empty:{path}:ro"]
        return [*self.buildah, "run", *CHROOT, *flags, CONTAINER, "--", *arguments]

    def write_shapes(self, shapes):
        """By renaming, as `measure` does."""
        draft = self.folder / "shapes/draft"
        draft.write_bytes(wire.shapes_file(shapes))
        draft.replace(self.folder / "shapes/shapes.json")

    def check_health(self, port):
        kind, *command = self.config["Healthcheck"]["Test"]
        assert kind == "CMD"
        return subprocess.run(self.command(*command, UGW_PORT=port), capture_output=True).returncode

    @contextmanager
    def serve(self, upstream):
        port = find_free_port()
        command = self.command(
            *self.config["Entrypoint"],
            *self.config["Cmd"],
            UGW_HOST="127.0.0.1",  # a chroot shares the host's network
            UGW_PORT=port,
            UGW_METRICS_PORT=0,
            UGW_UPSTREAM=upstream,
            UGW_SHAPES="/etc/usage-gateway/shapes.json",
        )
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as runner:
            try:
                wait_until(lambda: is_up(port) or runner.poll() is not None, 60)
                assert runner.poll() is None
                yield port, psutil.Process(runner.pid).children(recursive=True)[-1], runner
            finally:
                if runner.poll() is None:
                    with suppress(psutil.NoSuchProcess):
                        for child in reversed(psutil.Process(runner.pid).children(recursive=True)):
                            child.kill()
                    runner.kill()


def is_up(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/healthz").is_success


def ask(port):
    system = [{"type": "text", "text": "word " * 5000, "cache_control": {"type": "ephemeral"}}]
    response = httpx.post(f"http://127.0.0.1:{port}/v1/messages", json=wire.request(system=system))
    return response.raise_for_status().json()["usage"]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    assert os.geteuid() == 0, "debootstrap and buildah's chroot isolation need root"
    image = Image(tmp_path_factory.mktemp("image"))
    try:
        image.build()
        yield image
    finally:
        run(*image.buildah, "rm", "--all")
        run(*image.buildah, "rmi", "--all")


def test_hadolint_finds_nothing():
    run(tool("hadolint"), "--failure-threshold", "style", ROOT / "Dockerfile")


def test_it_marks_a_response_as_an_unprivileged_user(image, simulator, upstream):
    image.write_shapes(wire.both_modes(upstream))
    with image.serve(upstream) as (port, gateway, _):
        usage = ask(port)
        assert gateway.cmdline()[-2:] == ["/opt/venv/bin/usage-gateway", "serve"]
        assert set(gateway.uids()) == set(gateway.gids()) == {USER_ID}
    assert usage[wire.MARKER_KEY] == wire.MARKER
    assert wire.counts(usage) == simulator.last_truth
    assert usage[wire.CREATION] == 5000


def test_its_user_can_write_nowhere(image):
    find = "find / -xdev ( -path /dev -o -path /proc -o -path /sys -o -type d ! -readable ) -prune -o"
    assert run(*image.command(*find.split(), "!", "-type", "l", "-writable", "-print")) == ""


def test_the_health_check_passes_only_while_it_serves(image, upstream):
    image.write_shapes([])
    with image.serve(upstream) as (port, gateway, runner):
        assert image.check_health(port) == 0
        gateway.terminate()
        runner.wait(20)
    assert image.check_health(port) == 1


def test_sighup_reads_a_replaced_file_from_the_mounted_folder(image, upstream):
    image.write_shapes([])
    with image.serve(upstream) as (port, gateway, _):
        assert wire.MARKER_KEY not in ask(port)
        image.write_shapes(wire.both_modes(upstream))
        gateway.send_signal(signal.SIGHUP)
        wait_until(lambda: wire.MARKER_KEY in ask(port))


def test_sigterm_lets_an_open_stream_finish_and_logs_it(image):
    released = threading.Event()

    async def hold_stream(scope, receive, send):
        headers = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        start = wire.start(wire.usage("19357/19349/-"))
        await send({"type": "http.response.body", "body": start, "more_body": True})
        await asyncio.to_thread(released.wait, 30)
        await send({"type": "http.response.body", "body": wire.delta({wire.OUTPUT: 2}) + wire.STOP})

    with run_app(hold_stream) as upstream:
        image.write_shapes(wire.both_modes(upstream))
        with image.serve(upstream) as (port, gateway, runner):
            url = f"http://127.0.0.1:{port}/v1/messages"
            with httpx.stream("POST", url, json=wire.request(stream=True)) as response:
                chunks = response.iter_bytes()
                body = next(chunks)
                gateway.terminate()
                wait_until(lambda: not is_up(port))
                with pytest.raises(subprocess.TimeoutExpired):
                    runner.wait(2)
                released.set()
                body += b"".join(chunks)
            log, _ = runner.communicate(timeout=20)

    assert runner.returncode == 0
    assert body.endswith(wire.STOP)
    assert wire.counts(wire.merge(body)) == (8, 19349, 0, 2)
    line = json.loads(log)
    assert (line["outcome"], line["complete"]) == ("normalized", True)


def test_nothing_of_the_build_stays_in_it(image):
    assert not (image.files / "src").exists()
    assert not (image.files / "opt/venv/bin/pip").exists()
    for mounted in (image.files / "etc/pip.conf", image.files / "run/ca.crt"):
        assert not mounted.exists() or mounted.read_bytes() == b""
    assert {variable.partition("=")[0] for variable in image.config["Env"]} == {"PATH", "UGW_HOST"}
